"""The devices, drawn with the bytes that pass between them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from graphspan._wording import clipped, counted, size
from graphspan.protocol.placement import PlannedTransfer
from graphspan.tracing.labels import in_order, short_name
from graphspan.tracing.records import Transfer
from graphspan.tracing.report.markup import Html, join, svg, table, tag
from graphspan.tracing.report.parts import code, note, route

_WIDTH, _BOX_WIDTH, _BOX_HEIGHT, _REACH = 500, 150, 42, 135
# More links than `_ARROWS` would be a tangle, and are drawn as a grid.
_ARROWS, _CELLS, _ROWS = 16, 1024, 10


@dataclass
class Link:
    """All that goes from one device to another. `unknown` counts tensors of unknown size."""

    source: str
    target: str
    largest: Transfer | PlannedTransfer
    known_bytes: int = 0
    count: int = 0
    unknown: int = 0


def links_of(transfers: Iterable[Transfer | PlannedTransfer]) -> list[Link]:
    """Add up the transfers of each link. The busiest link is first."""
    links: dict[tuple[str, str], Link] = {}
    for transfer in transfers:
        ends = transfer.source, transfer.target
        link = links.setdefault(ends, Link(*ends, transfer))
        link.count += 1
        link.unknown += transfer.wire_bytes is None
        link.known_bytes += transfer.wire_bytes or 0
        if (transfer.wire_bytes or 0) > (link.largest.wire_bytes or 0):
            link.largest = transfer
    return sorted(links.values(), key=lambda link: -link.known_bytes)


def volume(*links: Link) -> str:
    """The bytes of these links together, as far as they are known."""
    known_bytes = sum(link.known_bytes for link in links)
    if not any(link.unknown for link in links):
        return size(known_bytes)
    return f"≥ {size(known_bytes)}" if known_bytes else "unknown"


def traffic(captions: Mapping[str, str], links: list[Link]) -> Html:
    """A drawing of the devices in `captions`, beside a table of the busiest links."""
    rows = [
        [
            join(
                [
                    route(link.source, link.target),
                    tag("small", "largest: ", code(link.largest.name)),
                ]
            ),
            f"{link.count:,}",
            volume(link),
        ]
        for link in links[:_ROWS]
    ]
    listing = [table(["Link", ">Transfers", ">Bytes"], rows) if rows else note("Nothing is sent.")]
    if rest := links[_ROWS:]:
        listing.append(note(f"And {counted(len(rest), 'more link')}, with {volume(*rest)}."))
    between = [link for link in links if link.source in captions and link.target in captions]
    drawing = _drawing(captions, between) if len(between) <= _ARROWS else _grid(captions, between)
    return tag("div", drawing, tag("div", *listing), class_="pair")


def _grid(devices: Iterable[str], links: list[Link]) -> Html:
    """A row for each sender and a column for each receiver."""
    margin, names = 115, in_order(devices)
    cell = max((_WIDTH - margin) // len(names), 14)
    places = {device: margin + cell * index for index, device in enumerate(names)}
    side = cell * len(names)
    shapes = [tag("rect", x=margin, y=margin, width=side, height=side)]
    for device, place in places.items():
        label, middle = clipped(short_name(device), 16), place + cell / 2 + 4
        shapes += [
            tag("text", label, x=margin - 6, y=middle, text_anchor="end"),
            tag("text", label, x=6 - margin, y=middle, transform="rotate(-90)"),
        ]
    cells = []
    for link in links[:_CELLS]:
        box = {"x": places[link.target], "y": places[link.source], "width": cell - 1}
        strength = 0.15 + 0.85 * link.known_bytes / max(links[0].known_bytes, 1)
        cells.append(tag("rect", _tooltip(link), **box, height=cell - 1, opacity=f"{strength:.2f}"))
    shapes.append(tag("g", *cells, class_="transfer"))
    drawing = svg(margin + side, margin + side, "Bytes between devices", *shapes)
    caption = f"Rows send to columns. The strongest colour is {volume(links[0])}."
    if len(links) > _CELLS:
        caption += f" Only the busiest {_CELLS:,} links are drawn."
    return tag("div", drawing, note(caption))


def _tooltip(link: Link) -> Html:
    ends = f"{short_name(link.source)} → {short_name(link.target)}"
    return tag("title", f"{clipped(ends)}: {volume(link)}")


def _drawing(captions: Mapping[str, str], links: list[Link]) -> Html:
    """The devices in a column. Arrows go down on its right, and up on its left."""
    pitch = 84 if len(captions) <= 5 else 50
    middles = {device: 26 + pitch * row for row, device in enumerate(in_order(captions))}
    height = max(middles.values(), default=0) + 26
    shapes = list(_arrows(links, middles))
    for device, y in middles.items():
        centred: dict[str, str | float] = {"x": _WIDTH / 2, "text_anchor": "middle"}
        box = {"x": (_WIDTH - _BOX_WIDTH) / 2, "y": y - _BOX_HEIGHT / 2, "rx": 7}
        shapes += [
            tag("rect", **box, width=_BOX_WIDTH, height=_BOX_HEIGHT, class_="box"),
            tag("text", clipped(short_name(device), 19), y=y - 3, font_weight=600, **centred),
            tag("text", captions[device], y=y + 12, class_="axis", **centred),
        ]
    return svg(_WIDTH, height, "Bytes between devices", *shapes)


def _arrows(links: list[Link], middles: Mapping[str, int]) -> Iterator[Html]:
    longest = max((abs(middles[link.target] - middles[link.source]) for link in links), default=1)
    labels: dict[tuple[float, float], Html] = {}
    for link in links:
        y0, y1 = middles[link.source], middles[link.target]
        side = 1 if y1 > y0 else -1
        y0, y1 = y0 + 9 * side, y1 - 9 * side
        edge = (_WIDTH + side * _BOX_WIDTH) / 2
        bulge = side * (25 + (_REACH - 25) * abs(y1 - y0) / longest)
        # A cubic curve gets three quarters of the way to its control points.
        pull, tip = edge + bulge * 4 / 3, edge + 10 * side
        curve = tag(
            "path",
            d=f"M{edge:g} {y0}C{pull:.0f} {y0} {pull:.0f} {y1} {tip:g} {y1}",
            stroke_width=1.2 + 4 * link.known_bytes / max(links[0].known_bytes, 1),
            stroke_dasharray="5 3" if link.unknown else "none",
            opacity=0.7 if len(links) <= _ROWS else 0.4,
        )
        head = tag("path", d=f"M{edge:g} {y1}L{tip:g} {y1 - 6}v12z", class_="solid")
        yield tag("g", _tooltip(link), curve, head, class_="transfer")
        x, y = edge + bulge + 4 * side, (y0 + y1) / 2 + 4
        if all(abs(x - other_x) > 62 or abs(y - other_y) > 16 for other_x, other_y in labels):
            labels[x, y] = tag("text", volume(link), x=x, y=y, class_="halo", text_anchor="middle")
    yield from labels.values()
