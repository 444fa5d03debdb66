"""Makes the site's sidebar from `index.md`, so that the pages are listed in one place.

Each of its sections becomes a group of the pages that it links to. Sphinx warns of a page that is
in no group, which fails the build.
"""

import re

from sphinx.application import Sphinx


def _add_groups(app: Sphinx, page: str, source: list[str]) -> None:
    if page != app.config.root_doc:
        return
    for section in re.split(r"^## ", source[0], flags=re.MULTILINE)[1:]:
        caption = section.splitlines()[0]
        pages = "\n".join(re.findall(r"\]\(([\w/-]+)\.md\)", section))
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def setup(app: Sphinx) -> None:
    app.connect("source-read", _add_groups)
