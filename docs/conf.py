"""Sphinx's settings for the manual. `make docs` builds it."""

import sys
from pathlib import Path

from graphspan import __version__

sys.path.insert(0, str(Path(__file__).parent / "_site"))

project = "graphspan"
release = __version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinxcontrib.mermaid",
    "docstrings",
    "navigation",
    "reference",
]

# The pages are plain Markdown, with the anchors and diagrams that GitHub gives them.
myst_heading_anchors = 4
myst_fence_as_directive = ["mermaid"]
smartquotes = False

# In a docstring, backticks mark code.
default_role = "literal"
autodoc_member_order = "bysource"
autodoc_default_options = {"members": True, "undoc-members": True}
python_use_unqualified_type_names = True
maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"graphspan {release}"
html_show_copyright = False
