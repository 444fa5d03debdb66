"""What was measured in one step. All times are microseconds since it began, on one clock."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

# These two stand where a task's or a device's name would.
CLIENT, MASTER = "client", "master"

SpanKind = Literal[
    "kernel",
    "send",  # Handing a tensor to a link, with any copy or narrowing that this needs.
    "wait",  # In a Recv.
    "input",  # Waiting for an iterator's next element.
    "queue",  # Waiting for the device's thread.
    "feed",
    "fetch",
    "plan",  # The client waits while the master plans or compares clocks.
    "master",
]


class Output(NamedTuple):
    """One tensor that a node made."""

    dtype: str
    shape: tuple[int, ...]
    nbytes: int


class Span(NamedTuple):
    """A stretch of time on one device. Those of one device never overlap."""

    kind: SpanKind
    name: str
    op: str
    task: str
    device: str
    start_us: float
    end_us: float
    outputs: tuple[Output, ...] = ()
    # How much of the outputs is memory that the step did not hold before.
    new_bytes: int = 0

    @property
    def duration_us(self) -> float:
        """How long it took."""
        return self.end_us - self.start_us


class Transfer(NamedTuple):
    """A message between two devices, the master or the client: a tensor, feeds, or fetches."""

    name: str
    source: str
    target: str
    wire_bytes: int
    # "bfloat16", another dtype's name, or "" for a control edge or for several tensors.
    wire_dtype: str
    # "shared memory", "tcp" or "in process"; "" for the master's and the client's.
    transport: str
    start_us: float
    end_us: float
    # How long it then lay at the target before its Recv took it.
    queued_us: float
    # The indices in `Recording.spans` of the spans that sent it and took it.
    sender: int
    receiver: int
    # The kind of collective that it is a message of, such as "all-reduce"; or else "".
    collective: str = ""

    @property
    def duration_us(self) -> float:
        """From the start of the Send until the last byte had arrived."""
        return self.end_us - self.start_us


@dataclass
class Recording:
    """One step, on every device of every task."""

    # Counted from 1, for each set of feeds and fetches.
    step: int = 0
    # When the step began, in microseconds since 1970 on the client's clock.
    epoch_us: int = 0
    duration_us: float = 0.0
    # Those of each device are in order of time.
    spans: list[Span] = field(default_factory=list)
    transfers: list[Transfer] = field(default_factory=list)
    # For each device, (time, bytes of the step's live tensors from then on).
    memory: dict[str, list[tuple[float, int]]] = field(default_factory=dict)
    # For each device, the bytes of the variables and constants that the step used.
    persistent_bytes: dict[str, int] = field(default_factory=dict)
    # The same for each variable and constant, by its device and name.
    persistent_by_node: dict[tuple[str, str], int] = field(default_factory=dict)
    # For each node of the user's, and each that was made out of one: "file:line".
    origins: dict[str, str] = field(default_factory=dict)
    # A long loop made more spans than a device keeps, and its later ones are missing.
    truncated: bool = False
    # The total time of those, by device and name.
    unrecorded_us: dict[tuple[str, str], float] = field(default_factory=dict)

    def critical_path(self) -> list[Span | Transfer]:
        """The chain of spans and transfers, in order, that decided when the step ended.

        A device runs its spans one after the other. So each waited for the one before it, unless a
        transfer to it came later than that ended.
        """
        previous: list[int | None] = []
        last_on: dict[str, int] = {}
        for index, span in enumerate(self.spans):
            previous.append(last_on.get(span.device))
            last_on[span.device] = index
        latest = {t.receiver: t for t in sorted(self.transfers, key=lambda t: t.end_us)}
        path: list[Span | Transfer] = []
        current = last_on.get(CLIENT)
        while current is not None:
            span, before = self.spans[current], previous[current]
            transfer = latest.pop(current, None)
            if transfer and (before is None or transfer.end_us > self.spans[before].end_us):
                if span.kind != "wait":
                    path.append(span)
                elif span.end_us > transfer.end_us:  # The time that it took to wake.
                    path.append(span._replace(start_us=transfer.end_us))
                path.append(transfer)
                current = transfer.sender
                if self.spans[current].start_us >= transfer.start_us and transfer.transport:
                    current = previous[current]  # The transfer's time includes its Send's.
            else:
                path.append(span)
                current = before
        return path[::-1]
