"""A recording in Chrome's Trace Event Format, which Perfetto opens."""

import heapq
import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from graphspan.tracing.labels import in_order, short_name
from graphspan.tracing.records import Recording, Span, Transfer

Event = dict[str, Any]

# A reader ties a flow to the slice that encloses its time, so every slice needs an inside.
_SHORTEST_NS = 8


class _Track(NamedTuple):
    pid: int
    tid: int


class _Slice(NamedTuple):
    track: _Track
    start_ns: int
    end_ns: int

    def event(self, category: str, name: str, args: dict[str, Any]) -> Event:
        duration_us = (self.end_ns - self.start_ns) / 1000
        return _event(
            "X", name, self.track, self.start_ns, cat=category, dur=duration_us, args=args
        )


def chrome_trace(recording: Recording, *, flows: bool = True, memory: bool = True) -> str:
    """Return the trace as JSON. Its times count from the start of the step."""
    layout = _Layout(recording.spans)
    slices = _span_slices(recording.spans, layout)
    events = [
        where.event(span.kind, span.name, _span_args(span, recording))
        for span, where in zip(recording.spans, slices, strict=True)
    ]
    events += _link_events(recording, layout)
    if flows:
        events += _flow_events(recording, slices)
    if memory:
        events += _memory_events(recording, layout)
    trace = {
        "traceEvents": layout.events + events,
        "displayTimeUnit": "ns",
        "otherData": {
            "step": recording.step,
            "epoch_us": recording.epoch_us,
            "truncated": recording.truncated,
        },
    }
    return json.dumps(trace, separators=(",", ":"))


class _Layout:
    """Numbers the processes and the tracks, and collects the events that name them."""

    def __init__(self, spans: list[Span]) -> None:
        self.events: list[Event] = []
        self._task_of = {span.device: span.task for span in spans}
        self._pids = {task: n for n, task in enumerate(in_order(self._task_of.values()), 1)}
        # Readers take a track whose number is a process's for that process's main thread.
        self._tids = itertools.count(len(self._pids) + 1)
        self.devices = {
            device: self.add_track(device, short_name(device)) for device in in_order(self._task_of)
        }
        for task, pid in self._pids.items():
            self._describe("process", _Track(pid, 0), task, pid)

    def add_track(self, device: str, name: str) -> _Track:
        track = _Track(self._pids[self._task_of[device]], next(self._tids))
        self._describe("thread", track, name, track.tid)
        return track

    def _describe(self, what: str, track: _Track, name: str, rank: int) -> None:
        self.events += [
            _event("M", f"{what}_name", track, 0, args={"name": name}),
            _event("M", f"{what}_sort_index", track, 0, args={"sort_index": rank}),
        ]


def _event(phase: str, name: str, track: _Track, time_ns: int, **more: Any) -> Event:
    return {"ph": phase, "name": name, **track._asdict(), "ts": time_ns / 1000, **more}


def _ns(time_us: float) -> int:
    # Perfetto drops events before time zero.
    return max(0, round(time_us * 1000))


def _extent(item: Span | Transfer, not_before_ns: int = 0) -> tuple[int, int]:
    start_ns = max(_ns(item.start_us), not_before_ns)
    return start_ns, max(_ns(item.end_us), start_ns + _SHORTEST_NS)


def _span_slices(spans: list[Span], layout: _Layout) -> list[_Slice]:
    slices = []
    free_from_ns: dict[str, int] = {}
    for span in spans:
        start_ns, end_ns = _extent(span, free_from_ns.get(span.device, 0))
        free_from_ns[span.device] = end_ns
        slices.append(_Slice(layout.devices[span.device], start_ns, end_ns))
    return slices


def _span_args(span: Span, recording: Recording) -> dict[str, Any]:
    args = {
        "op": span.op,
        "created_at": recording.origins.get(span.name),
        "outputs": ", ".join(f"{output.dtype}{list(output.shape)}" for output in span.outputs),
        "output_bytes": sum(output.nbytes for output in span.outputs),
        "new_bytes": span.new_bytes,
    }
    return {key: value for key, value in args.items() if value}


def _link_events(recording: Recording, layout: _Layout) -> Iterator[Event]:
    """A link's tracks are in the process at its far end."""
    links: dict[tuple[str, str], list[Transfer]] = defaultdict(list)
    for transfer in recording.transfers:
        links[transfer.source, transfer.target].append(transfer)
    for (source, target), transfers in links.items():
        tracks: list[_Track] = []
        for lane, transfer in _lanes(transfers):
            if lane == len(tracks):
                # ASCII, because Perfetto does not decode JSON's escapes in the name of a track.
                name = f"{short_name(source)} -> {short_name(target)}"
                tracks.append(layout.add_track(target, f"{name} #{lane + 1}" if lane else name))
            args = {
                "wire_bytes": transfer.wire_bytes,
                "wire_dtype": transfer.wire_dtype,
                "transport": transfer.transport,
                "queued_us": round(transfer.queued_us, 3),
            }
            if transfer.collective:
                args["collective"] = transfer.collective
                args["created_at"] = recording.origins.get(transfer.name, "")
            yield _Slice(tracks[lane], *_extent(transfer)).event("transfer", transfer.name, args)


def _lanes(transfers: Iterable[Transfer]) -> Iterator[tuple[int, Transfer]]:
    """Give each transfer the lowest free lane, since slices of one track must not overlap."""
    free: list[int] = []
    busy: list[tuple[int, int]] = []
    for transfer in sorted(transfers, key=lambda transfer: transfer.start_us):
        start_ns, end_ns = _extent(transfer)
        while busy and busy[0][0] <= start_ns:
            heapq.heappush(free, heapq.heappop(busy)[1])
        lane = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (end_ns, lane))
        yield lane, transfer


def _flow_events(recording: Recording, slices: list[_Slice]) -> Iterator[Event]:
    arrivals: dict[int, Transfer] = {}
    for number, transfer in enumerate(sorted(recording.transfers, key=lambda t: t.end_us), 1):
        sender, receiver = slices[transfer.sender], slices[transfer.receiver]
        flow = {"cat": "flow", "id": number}
        yield _event("s", transfer.name, sender.track, sender.start_ns + 2, **flow)
        yield _event("f", transfer.name, receiver.track, receiver.end_ns - 3, bp="e", **flow)
        arrivals[transfer.receiver] = transfer
    # An arrow is drawn to the start of a slice, and a wait often starts before its Send. So that
    # the arrow points forward, it ends in an inner slice that starts at the arrival.
    for index, transfer in arrivals.items():
        if recording.spans[index].kind == "wait":
            track, start_ns, end_ns = slices[index]
            arrival_ns = min(max(_ns(transfer.end_us), start_ns + 3), end_ns - 5)
            yield _Slice(track, arrival_ns, end_ns - 1).event("recv", transfer.name, {})


def _memory_events(recording: Recording, layout: _Layout) -> Iterator[Event]:
    for device, track in layout.devices.items():
        for time_us, live_bytes in recording.memory.get(device, ()):
            name = f"{short_name(device)} live tensor"
            yield _event("C", name, track, _ns(time_us), args={"bytes": live_bytes})
