"""Adding up a recording: along its critical path, for each device, and for each node."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from graphspan.tracing.records import CLIENT, MASTER, Recording, Span, Transfer

# What time can be spent on. The keys are also the style sheet's classes.
ACTIVITIES = {
    "compute": "Compute",
    "transfer": "Transfers",
    "session": "Client and master",
    "queue": "Queued for the device",
    "input": "Waiting for input",
    "plan": "Planning",
    "wait": "Waiting",
    "gap": "Between events",
}

_OF_KIND = {
    "kernel": "compute",
    "send": "transfer",
    "wait": "wait",
    "queue": "queue",
    "input": "input",
    "plan": "plan",
}


class Stretch(NamedTuple):
    """The part of the step's time for which one span or transfer is to blame."""

    item: Span | Transfer
    activity: str
    start_us: float
    end_us: float

    @property
    def duration_us(self) -> float:
        """How long it lasted."""
        return self.end_us - self.start_us


@dataclass
class Total:
    """All runs of one node on one device, or of one transfer on one link. `item` is the first."""

    item: Span | Transfer
    activity: str
    start_us: float
    duration_us: float = 0.0
    runs: int = 0


class Line(NamedTuple):
    """The nodes that one line of the user's made, together."""

    origin: str
    nodes: int
    duration_us: float


def is_device(name: str) -> bool:
    """Whether this is neither the client nor the master."""
    return name not in (CLIENT, MASTER)


def activity_of(item: Span | Transfer) -> str:
    """A key of `ACTIVITIES`."""
    if isinstance(item, Transfer):
        return "transfer" if is_device(item.source) and is_device(item.target) else "session"
    return _OF_KIND.get(item.kind, "session")


def identity(item: Span | Transfer) -> tuple[str, ...]:
    """What the runs of one node, or of one transfer, have in common."""
    if isinstance(item, Transfer):
        return "transfer", item.name, item.source, item.target
    return item.kind, item.name, item.device


def stretch_of(item: Span | Transfer) -> Stretch:
    """The whole of a span or a transfer."""
    return Stretch(item, activity_of(item), item.start_us, item.end_us)


def critical_stretches(recording: Recording) -> list[Stretch]:
    """The critical path in order, cut so that no moment counts twice.

    A transfer overlaps the spans at both its ends. It gets the time from the start of its Send
    until its Recv has taken it.
    """
    path = recording.critical_path()
    stretches = []
    until_us = recording.duration_us
    for before, item in reversed(list(zip([None, *path], path, strict=False))):
        start_us, end_us = max(item.start_us, 0), item.end_us
        activity = activity_of(item)
        if isinstance(item, Transfer):
            taker = recording.spans[item.receiver]
            end_us = max(end_us, taker.end_us if taker.kind == "wait" else taker.start_us)
        elif isinstance(before, Transfer):
            start_us = max(start_us, before.end_us)
        if activity == "wait" and isinstance(item, Span):
            # What it waited for was there already, so this is the cost of taking it.
            activity = "transfer" if is_device(item.device) else "session"
        end_us = min(end_us, until_us)
        if start_us < end_us:
            stretches.append(Stretch(item, activity, start_us, end_us))
        until_us = min(until_us, start_us)
    return stretches[::-1]


def time_by_activity(stretches: Iterable[Stretch], duration_us: float) -> dict[str, float]:
    """The time of each activity that occurs. What is left of `duration_us` is the "gap"."""
    times: dict[str, float] = defaultdict(float)
    for stretch in stretches:
        times[stretch.activity] += stretch.duration_us
    times["gap"] = duration_us - sum(times.values())
    return {activity: times[activity] for activity in ACTIVITIES if times[activity] > 1e-6}


def totals(stretches: Iterable[Stretch]) -> list[Total]:
    """Add up the runs of each node and transfer, as a loop makes them. The longest is first."""
    found: dict[tuple[str, ...], Total] = {}
    for stretch in stretches:
        first = Total(stretch.item, stretch.activity, stretch.start_us)
        total = found.setdefault(identity(stretch.item), first)
        total.duration_us += stretch.duration_us
        total.runs += 1
    return sorted(found.values(), key=lambda total: -total.duration_us)


def by_origin(nodes: Iterable[Total], recording: Recording) -> list[Line]:
    """Add up the nodes of each line. The slowest line is first."""
    times: dict[str, list[float]] = defaultdict(list)
    for total in nodes:
        if origin := recording.origins.get(total.item.name):
            times[origin].append(total.duration_us)
    lines = (Line(origin, len(own), sum(own)) for origin, own in times.items())
    return sorted(lines, key=lambda line: -line.duration_us)


def by_device(recording: Recording) -> dict[str, list[Stretch]]:
    """The spans of each device, of the client and of the master."""
    spans = defaultdict(list)
    for span in recording.spans:
        spans[span.device].append(stretch_of(span))
    return dict(spans)


def peak_bytes(recording: Recording) -> Counter[str]:
    """For each device, the most that the step's live tensors took at once."""
    peaks: Counter[str] = Counter()
    for device, samples in recording.memory.items():
        peaks[device] = max((live_bytes for _, live_bytes in samples), default=0)
    return peaks
