"""Tensors, drawn as their parts in the colours of the devices that hold them."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from graphspan._wording import clipped, counted, size
from graphspan.graph.types.dtypes import as_dtype
from graphspan.sharding.layout import even_ranges
from graphspan.tracing.labels import in_order, short_name
from graphspan.tracing.plan import Plan, TensorLayout
from graphspan.tracing.report import parts, sharded
from graphspan.tracing.report.markup import Html, join, svg, table, tag

_TENSORS, _SHEETS, _KEYS, _ROWS = 12, 4, 16, 8
_WIDTH, _HEIGHT, _MARGIN, _THIN = 240, 124, 18, 22
# The first hues are those of the other drawings.
_HUES = 217, 34, 170, 345, 263, 95, 195, 305

# A stretch of an axis in the drawing, as fractions of its length.
_Stretch = tuple[float, float]


def layouts(plan: Plan) -> Html:
    """The section with a figure for each of the largest tensors."""
    groups = sharded.largest_layouts(plan)
    # A scalar has no parts to draw.
    shown = [group for group in groups if group[0].shape][:_TENSORS] or groups[:1]
    rest = len(plan.layouts) - sum(map(len, shown))
    devices = in_order(device for group in shown for device in group[0].devices)
    colours = _colours(devices)
    keys = [_key(device, colours) for device in devices[:: -(-len(devices) // _KEYS)]]
    if len(keys) < len(devices):
        keys.append(tag("small", f"and {counted(len(devices) - len(keys), 'device')} between"))
    return parts.section(
        "layouts",
        "How the largest tensors are laid out",
        "Each colour is a device. Sheets behind one another are copies; with a dashed edge, "
        "they are partial sums that have yet to be added. Hover for a part's range.",
        tag("div", *keys, class_="legend"),
        tag("div", *(_figure(group, colours) for group in shown), class_="figures"),
        parts.note(f"And {counted(rest, 'smaller tensor')}, in Plan.layouts.") if rest else "",
    )


def array_card(layout: TensorLayout, text: str) -> str:
    """For a notebook: a stored array's drawing, each device's part of it, and below them a text."""
    colours, mesh = _colours(in_order(layout.devices)), layout.sharding.mesh
    itemsize, rows = as_dtype(layout.dtype).size, []
    for device, at in zip(layout.devices[:_ROWS], mesh._places, strict=False):
        place, shape = dict(zip(mesh.axes, at, strict=True)), [n or 0 for n in layout.shape or ()]
        for axis, ranges in layout.ranges.items():
            start, stop = (ranges or ())[place[str(layout.sharding.axes[axis])]]
            shape[axis] = stop - start
        block, nbytes = tag("code", _range_text(layout, place)), math.prod(shape) * itemsize
        rows.append([_key(device, colours), block, str(tuple(shape)), size(nbytes)])
    how, rest = "; ".join(sharded.phrases(layout)), len(layout.devices) - len(rows)
    listing = tag(
        "div",
        table(["Device", "Block", ">Shape", ">Size"], rows),
        parts.note(f"And {counted(rest, 'more device')}.") if rest else "",
    )
    lines = text.split("\n")
    card = tag(
        "section",
        tag("h2", f"{layout.name} of {sharded.type_of(layout)}"),
        parts.note(how),
        tag("div", svg(_WIDTH, _HEIGHT, how, *_shapes(layout, colours)), listing, class_="shards"),
        tag("pre", Html("\n".join(join([line]) for line in lines))),
        class_="array",
    )
    # A frame without scripts cannot fit itself to what it holds.
    height = 112 + max(_HEIGHT, 30 * (len(rows) + 1 + bool(rest))) + 17 * len(lines)
    return parts.framed(parts.page(layout.name, card), min(height, parts.FRAME_HEIGHT))


def _key(device: str, colours: Mapping[str, str]) -> Html:
    return tag("span", tag("i", style=colours[device]), parts.device_name(device), class_="key")


def _colours(devices: Sequence[str]) -> dict[str, str]:
    return {device: _colour(index, len(devices)) for index, device in enumerate(devices)}


def _colour(index: int, count: int) -> str:
    if count <= len(_HUES):
        return f"--c:hsl({_HUES[index]} 66% 62%)"
    return f"--c:hsl({(_HUES[0] + 330 * index // count) % 360} 62% {60 + 10 * (index % 2)}%)"


def _figure(group: Sequence[TensorLayout], colours: Mapping[str, str]) -> Html:
    first, *others = group
    names = clipped(", ".join(own.name for own in others[:20]), 400)
    more = tag("small", f" and {len(others):,} more", title=names) if others else ""
    how = sharded.phrases(first)
    facts = [clipped(sharded.type_of(first), 60), *how, parts.place_in_code(first.origin)]
    caption = [
        tag("code", clipped(first.name, 60)),
        more,
        *(tag("p", f, class_="note") for f in facts),
    ]
    drawing = svg(_WIDTH, _HEIGHT, "; ".join(how), *_shapes(first, colours))
    return tag("figure", drawing, tag("figcaption", *caption))


def _shapes(layout: TensorLayout, colours: Mapping[str, str]) -> Iterator[Html]:
    """The tensor as a sheet, of which the devices that hold the same range make a stack."""
    down, across = _drawn_axes(layout)
    # By the places along the mesh axes that split the drawn axes.
    stacks: dict[tuple[int, ...], list[tuple[str, dict[str, int]]]] = defaultdict(list)
    splitting = [str(layout.sharding.axes[a]) for a in layout.ranges if a in (down, across)]
    mesh = layout.sharding.mesh
    for device, at in zip(layout.devices, mesh._places, strict=True):
        place = dict(zip(mesh.axes, at, strict=True))
        stacks[tuple(place[name] for name in splitting)].append((device, place))
    depth = len(layout.devices) // len(stacks)
    sheets = min(depth, _SHEETS)
    offset = 11 if sheets < 3 else 7
    behind = offset * (sheets - 1)
    width, height = _extent(layout, down, across, behind)
    for sheet in reversed(range(sheets)):
        left, top = _MARGIN + offset * sheet, _MARGIN + offset * sheet
        for holders in stacks.values():
            device, place = holders[sheet]
            (y0, y1), (x0, x1) = _stretch(layout, down, place), _stretch(layout, across, place)
            text = _range_text(layout, place)
            if y0 < y1 and x0 < x1:
                yield tag(
                    "rect",
                    tag("title", f"{clipped(short_name(device), 40)}: {text}"),
                    x=left + x0 * width,
                    y=top + y0 * height,
                    width=(x1 - x0) * width,
                    height=(y1 - y0) * height,
                    style=colours[device],
                    stroke_width=min(1.2, (x1 - x0) * width / 8, (y1 - y0) * height / 8),
                    class_="part",
                )
        if layout.partial:
            yield tag("path", d=f"M{left} {top}h{width}v{height}h{-width}z", class_="owed")
    x, y = _MARGIN + width / 2, _MARGIN + height / 2
    if across is not None:
        yield tag("text", _length(layout, across), x=x, y=12, class_="axis", text_anchor="middle")
    if down is not None:
        turned = {"transform": "rotate(-90)", "class_": "axis", "text_anchor": "middle"}
        yield tag("text", _length(layout, down), x=-y, y=12, **turned)
    if depth > 1:
        terms = math.prod(mesh.axes[name] for name in layout.partial)
        mark = f"Σ{terms}" if terms > 1 else f"\N{MULTIPLICATION SIGN}{depth}"
        x, y = _MARGIN + width + behind + 5, _MARGIN + height + behind
        yield tag("text", mark, x=x, y=y, class_="halo")


def _drawn_axes(layout: TensorLayout) -> tuple[int | None, int | None]:
    """Those that go down and across: the ones that are split, and else the longest."""
    shape = layout.shape or ()
    ranked = sorted(range(len(shape)), key=lambda a: (a not in layout.ranges, -_assumed(layout, a)))
    *_, down, across = itertools.chain([None, None], sorted(ranked[:2]))
    return down, across


def _assumed(layout: TensorLayout, axis: int) -> int:
    length = (layout.shape or ())[axis]
    return sharded.ASSUMED_LENGTH if length is None else length


def _extent(
    layout: TensorLayout, down: int | None, across: int | None, behind: int
) -> tuple[int, int]:
    """Roughly the tensor's proportions, but an axis that is split always has room for its parts."""
    width, height = _WIDTH - _MARGIN - 34 - behind, _HEIGHT - _MARGIN - 2 - behind
    if down is None or across is None:
        return _THIN if across is None else width, _THIN
    ratio = (max(_assumed(layout, across), 1) / max(_assumed(layout, down), 1)) ** 0.5
    least_width = height if across in layout.ranges else _THIN
    least_height = height if down in layout.ranges else _THIN
    return (
        round(min(max(height * ratio, least_width), width)),
        round(min(max(width / ratio, least_height), height)),
    )


def _stretch(layout: TensorLayout, axis: int | None, place: Mapping[str, int]) -> _Stretch:
    if axis is None or axis not in layout.ranges:
        return 0, 1
    name = str(layout.sharding.axes[axis])
    count = layout.sharding.mesh.axes[name]
    ranges = layout.ranges[axis] or even_ranges(count, count) or ()
    (start, stop), length = ranges[place[name]], max(ranges[-1][1], 1)
    return start / length, stop / length


def _range_text(layout: TensorLayout, place: Mapping[str, int]) -> str:
    entries = []
    for axis, name in enumerate(layout.sharding.axes):
        if name is None:
            entries.append(":")
        elif ranges := layout.ranges[axis]:
            entries.append("{}:{}".format(*ranges[place[name]]))
        else:
            entries.append(f"part {place[name]}")
    text = f"[{', '.join(entries)}]" if entries else "all of it"
    return f"a partial sum for {text}" if layout.partial else text


def _length(layout: TensorLayout, axis: int) -> str:
    shape = layout.shape or ()
    length = "?" if shape[axis] is None else f"{shape[axis]:,}"
    return f"axis {axis}: {length}" if len(shape) > 2 else length
