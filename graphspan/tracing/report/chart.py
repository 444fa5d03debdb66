"""The chart of devices and transfers over time. Its size is bounded by its width, not the step."""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from graphspan._wording import clipped, duration, size
from graphspan.tracing.labels import in_order, short_name
from graphspan.tracing.records import Recording, Span, Transfer
from graphspan.tracing.report.breakdown import ACTIVITIES, Stretch, by_device, stretch_of
from graphspan.tracing.report.markup import Html, join, svg, tag
from graphspan.tracing.report.parts import legend

_LEFT, _WIDTH, _RIGHT, _TOP = 128, 884, 20, 22
_BAR, _ROW = 20, 36
_CHARACTER = 6.8  # The width of one, with a little to spare.
# Only so many spans get a shape with a tooltip, and so many transfers a line.
_SHAPES, _LINES = 300, 60


def chart(recording: Recording, path: list[Stretch]) -> Html:
    """The critical path, a row for each device, and the transfers as lines between the rows."""
    spans = by_device(recording)
    tops = {device: _TOP + 6 + _ROW * row for row, device in enumerate(in_order(spans), 1)}
    height = _TOP + _ROW * (len(tops) + 1)
    canvas = _Canvas(recording.duration_us, itertools.chain(path, *spans.values()))
    arriving, critical = defaultdict(list), defaultdict(list)
    for transfer in recording.transfers:
        arriving[transfer.target].append(stretch_of(transfer))
    for stretch in path:
        if isinstance(stretch.item, Span):
            critical[stretch.item.device].append(stretch._replace(activity="critical"))

    shapes = [*canvas.axis(height), *canvas.row("Critical path", path, _TOP)]
    for device, top in tops.items():
        shapes += canvas.row(short_name(device), spans[device], top)
        shapes += canvas.band(arriving[device], top - 3, 3)
        shapes += canvas.band(critical[device], top + _BAR + 2, 2)
    shapes += canvas.lines(recording.transfers, path, tops)

    everything = itertools.chain(path, *spans.values(), *arriving.values())
    drawn = {s.activity for s in everything if s.duration_us > 0}
    keys = {activity: label for activity, label in ACTIVITIES.items() if activity in drawn}
    drawing = svg(_LEFT + _WIDTH + _RIGHT, height, "Devices and transfers over time", *shapes)
    return join(
        [tag("div", drawing, class_="scroll chart"), legend(keys | {"critical": "Critical path"})]
    )


class _Canvas:
    def __init__(self, step_us: float, stretches: Iterable[Stretch]) -> None:
        self._step_us = step_us
        visible = (s for s in stretches if s.duration_us >= 3 * step_us / _WIDTH)
        self._shaped = set(heapq.nlargest(_SHAPES, visible, key=lambda s: s.duration_us))

    def _x(self, time_us: float) -> float:
        return _LEFT + _WIDTH * min(max(time_us / self._step_us, 0), 1)

    def axis(self, height: float) -> Iterator[Html]:
        power = 10 ** math.floor(math.log10(self._step_us / 10))
        tick_us = next(power * n for n in (1, 2, 5, 10) if self._step_us <= 10 * power * n)
        for tick in range(int(self._step_us / tick_us) + 1):
            x = self._x(tick * tick_us)
            yield tag("path", d=f"M{x:.1f} {_TOP - 5}V{height}")
            yield tag(
                "text", duration(tick * tick_us), x=x, y=11, class_="axis", text_anchor="middle"
            )

    def row(self, label: str, stretches: list[Stretch], top: float) -> Iterator[Html]:
        yield tag("text", clipped(label, 17), tag("title", clipped(label)), x=0, y=top + 14)
        yield tag("rect", x=_LEFT, y=top, width=_WIDTH, height=_BAR)
        yield from self.band([s for s in stretches if s not in self._shaped], top + _BAR / 2, _BAR)
        for stretch in filter(self._shaped.__contains__, stretches):
            x, activity = self._x(stretch.start_us), stretch.activity
            width = self._x(stretch.end_us) - x
            tooltip = tag("title", _describe(stretch))
            yield tag("rect", tooltip, x=x, y=top, width=width, height=_BAR, class_=activity)
            room, name = int((width - 8) / _CHARACTER), stretch.item.name
            if activity != "wait" and room >= min(len(name), 9):
                text = tag("text", clipped(name, room), x=4, y=14, class_=f"inside {activity}")
                # An inner drawing cuts off a name whose letters are wider than most.
                yield tag("svg", text, x=x, y=top, width=width, height=_BAR, pointer_events="none")

    def band(self, stretches: Iterable[Stretch], middle: float, height: float) -> Iterator[Html]:
        """Give each column of one pixel the colour of the activity that has most of it."""
        columns: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for activity, start_us, end_us in _merged(stretches):
            left, right = self._x(start_us), self._x(end_us)
            for x in range(int(left), math.ceil(right)):
                columns[x][activity] += min(right, x + 1) - max(left, x)
        winners = {x: max(shares, key=shares.__getitem__) for x, shares in columns.items()}
        strokes: dict[str, str] = defaultdict(str)
        for winner, run in itertools.groupby(range(_LEFT, _LEFT + _WIDTH), winners.get):
            if winner:
                first, *others = run
                strokes[winner] += f"M{first} {middle:g}h{len(others) + 1}"
        for activity, stroke in strokes.items():
            yield tag("path", d=stroke, class_=activity, stroke_width=height)

    def lines(
        self, transfers: list[Transfer], path: list[Stretch], tops: dict[str, int]
    ) -> Iterator[Html]:
        critical = {stretch.item for stretch in path}
        chosen = heapq.nlargest(_LINES, transfers, key=lambda t: (t in critical, t.duration_us))
        for transfer in reversed(chosen):
            source, target = tops[transfer.source], tops[transfer.target]
            y0, y1 = (source + _BAR, target - 3) if source < target else (source, target + _BAR)
            stretch = stretch_of(transfer)
            yield tag(
                "path",
                tag("title", _describe(stretch)),
                d=f"M{self._x(transfer.start_us):.1f} {y0}L{self._x(transfer.end_us):.1f} {y1}",
                class_="critical" if transfer in critical else stretch.activity,
                stroke_width=1.4 if transfer in critical else 1,
                opacity=0.9 if transfer in critical else 0.5,
            )


def _merged(stretches: Iterable[Stretch]) -> Iterator[tuple[str, float, float]]:
    """Each activity's time without overlaps, so that a thousand long transfers cost as one."""
    covered_us: dict[str, float] = defaultdict(float)
    for _, activity, start_us, end_us in sorted(stretches, key=lambda s: s.start_us):
        if end_us > covered_us[activity]:
            yield activity, max(start_us, covered_us[activity]), end_us
            covered_us[activity] = end_us


def _describe(stretch: Stretch) -> str:
    item = stretch.item
    if isinstance(item, Transfer):
        what = f"{size(item.wire_bytes)}, {short_name(item.source)} → {short_name(item.target)}"
        what = f"{item.collective}, {what}" if item.collective else what
    else:
        what = item.op if item.kind == "kernel" else item.kind
    return f"{clipped(item.name)} ({clipped(what)}): {duration(stretch.duration_us)}"
