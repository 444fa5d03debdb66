"""The pieces that both pages are made of."""

import linecache
import os
from collections.abc import Iterable, Mapping

from graphspan._wording import clipped
from graphspan.tracing.labels import short_name
from graphspan.tracing.report.markup import Html, join, tag
from graphspan.tracing.report.style import CSS

FRAME_HEIGHT = 760
_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def page(title: str, *sections: str) -> str:
    """A whole document. It is ASCII, so it survives being written in any encoding."""
    head = tag("head", _HEAD, tag("title", title), tag("style", Html(CSS)))
    document = tag("html", head, tag("body", tag("main", *sections)), lang="en")
    return f"<!doctype html>{document}\n".encode("ascii", "xmlcharrefreplace").decode()


def framed(document: str, height: int = FRAME_HEIGHT) -> str:
    """A page for a notebook's cell, in a frame that keeps its styles in and the notebook's out."""
    source = document.replace("&", "&amp;").replace('"', "&quot;")
    style = f"width: 100%; height: {height}px; border: 0; resize: vertical"
    return f'<iframe title="graphspan report" sandbox style="{style}" srcdoc="{source}"></iframe>'


def header(kicker: str, headline: str, *body: str, figures: Mapping[str, str]) -> Html:
    """The top of a page: the answer, what supports it, and a row of key figures."""
    row = (tag("div", tag("dt", label), tag("dd", value)) for label, value in figures.items())
    return tag("header", tag("small", kicker), tag("h1", headline), *body, tag("dl", *row))


def section(anchor: str, heading: str, explanation: str, *body: str) -> Html:
    """A card with a heading."""
    return tag("section", tag("h2", heading), note(explanation), *body, id=anchor)


def note(text: str) -> Html:
    """A paragraph in small print."""
    return tag("p", text, class_="note")


def bar(parts: Iterable[tuple[str, float]], whole: float) -> Html:
    """A stacked bar of (activity, amount), which `whole` would fill."""
    pieces = (
        tag("i", class_=activity, style=f"width:{amount / whole:.2%}")
        for activity, amount in parts
        if amount > 0 and whole > 0
    )
    return tag("div", *pieces, class_="bar")


def key(activity: str, *text: str) -> Html:
    """Text behind a patch of an activity's colour."""
    return tag("span", tag("i", class_=activity), *text, class_="key")


def legend(entries: Mapping[str, str]) -> Html:
    """A row of keys, from the text for each activity."""
    return tag("div", *(key(*entry) for entry in entries.items()), class_="legend")


def code(name: str) -> Html:
    """The name of a node or of a tensor."""
    return tag("code", clipped(name))


def device_name(device: str) -> Html:
    """A device's short name, with the full one as its tooltip."""
    return tag("span", clipped(short_name(device), 40), title=clipped(device), class_="device")


def route(source: str, target: str) -> Html:
    """The two ends of a link."""
    return join([device_name(source), " → ", device_name(target)])


def place_in_code(origin: str) -> Html:
    """A "file:line" without its folder, which is in the tooltip."""
    return tag("span", clipped(os.path.basename(origin), 60), title=origin)


def users_line(origin: str) -> Html:
    """A "file:line", and under it the line itself if its file can be read."""
    filename, _, number = origin.rpartition(":")
    line = linecache.getline(filename, int(number)).strip() if number.isdecimal() else ""
    line = line if len(line) <= 80 else f"{line[:79]}…"
    return join([place_in_code(origin), tag("small", tag("code", line)) if line else ""])
