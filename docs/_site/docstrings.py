"""Adapts graphspan's docstrings and signatures to Sphinx."""

import re

from docutils import nodes
from sphinx.addnodes import pending_xref
from sphinx.application import Sphinx

# Such as "bind, port: where the master listens". Further lines of it are indented.
_FIELD = re.compile(r"([a-z_]\w*(?:, [a-z_]\w*)*): ")


def _list_fields(
    app: Sphinx, what: str, name: str, value: object, options: object, lines: list[str]
) -> None:
    """Turn each paragraph of fields into a list."""
    in_list = False
    for index, line in enumerate(lines):
        field = _FIELD.match(line)
        if field and (in_list or (index and not lines[index - 1])):
            lines[index] = f"* `{field[1]}`: {line[field.end() :]}"
            in_list = True
        elif in_list and line:
            lines[index] = f"  {line.lstrip()}"
        else:
            in_list = False


def _unlink_foreign_types(app: Sphinx, page: nodes.document) -> None:
    """Otherwise Python's `bool` and `tuple` would link to graphspan's names of that spelling."""
    for link in list(page.findall(pending_xref)):
        if link["refdomain"] == "py" and not link["reftarget"].startswith("graphspan"):
            link.parent.replace(link, nodes.Text(link.children[0].astext()))


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", _list_fields)
    app.connect("doctree-read", _unlink_foreign_types)
