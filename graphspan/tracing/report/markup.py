"""Building HTML and SVG. Every string is escaped, unless it was built here."""

import html
from collections.abc import Iterable, Sequence


class Html(str):
    """Markup that goes into a page as it is."""


def join(parts: Iterable[str]) -> Html:
    """The parts one after the other, with the plain strings escaped."""
    return Html("".join(part if isinstance(part, Html) else _escape(part) for part in parts))


def tag(name: str, /, *children: str, **attributes: str | float) -> Html:
    """An element. `class_` gives the attribute `class`, and `text_anchor` gives `text-anchor`."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_attribute(value)}"'
        for key, value in attributes.items()
    )
    return Html(f"<{name}{written}>{join(children)}</{name}>")


def svg(width: float, height: float, description: str, *shapes: str) -> Html:
    """A drawing that scales to the width of what holds it."""
    box = f"0 0 {width:.0f} {height:.0f}"
    return tag("svg", *shapes, viewBox=box, role="img", aria_label=description)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Html:
    """A table. A heading that starts with ">" marks a column of figures, set to the right."""
    styles = [{"class": "figure"} if heading.startswith(">") else {} for heading in headings]

    def row(cell: str, cells: Iterable[str]) -> Html:
        return tag("tr", *(tag(cell, c, **style) for c, style in zip(cells, styles, strict=True)))

    head = tag("thead", row("th", (heading.removeprefix(">") for heading in headings)))
    body = tag("tbody", *(row("td", cells) for cells in rows))
    return tag("div", tag("table", head, body), class_="scroll")


def _attribute(value: str | float) -> str:
    return _escape(value) if isinstance(value, str) else f"{round(value, 1):g}"


def _escape(text: str) -> str:
    if not text.isprintable():
        # Such a character would be invisible, reorder its neighbours, or fail to encode.
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return html.escape(text)
