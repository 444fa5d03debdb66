"""Looking at a traced step."""

from graphspan.graph.graph import Graph
from graphspan.graph.user_code import warn
from graphspan.tracing.chrome import chrome_trace
from graphspan.tracing.records import Span, Transfer
from graphspan.tracing.step_stats import StepStats

__all__ = ["Span", "Timeline", "Transfer"]


class Timeline:
    """One step on every task, on one clock. Times are microseconds since the step began."""

    def __init__(self, step_stats: StepStats, graph: Graph | None = None) -> None:
        """`step_stats` is a `RunMetadata`'s. It holds all that TensorFlow needs `graph` for."""
        if not isinstance(step_stats, StepStats):
            raise TypeError(f"expected the step_stats of a RunMetadata; got {step_stats!r}")
        self._stats = step_stats

    @property
    def step(self) -> int:
        """The step's number, counted from 1 for each set of feeds and fetches."""
        return self._stats._recording.step

    @property
    def duration_us(self) -> float:
        """How long the client waited for the step."""
        return self._stats._recording.duration_us

    @property
    def spans(self) -> list[Span]:
        """Every kernel, Send and wait, and the master's and the client's own time."""
        return self._stats._recording.spans

    @property
    def transfers(self) -> list[Transfer]:
        """Every message between devices, with the feeds and the fetches."""
        return self._stats._recording.transfers

    @property
    def memory(self) -> dict[str, list[tuple[float, int]]]:
        """For each device, pairs of a time and the bytes of the step's live tensors from then."""
        return self._stats._recording.memory

    def critical_path(self) -> list[Span | Transfer]:
        """The chain of spans and transfers, in order, that decided when the step ended."""
        return self._stats._recording.critical_path()

    def to_chrome_trace(self) -> str:
        """JSON that Perfetto opens, with flow arrows and memory counters."""
        return chrome_trace(self._stats._recording)

    def generate_chrome_trace_format(
        self, show_dataflow: bool = True, show_memory: bool = False, op_time: str = "schedule"
    ) -> str:
        """`to_chrome_trace` as TensorFlow spells it, where arrows and counters are optional.

        A kernel has one time here, so an `op_time` of "gpu" or "all" changes nothing, and warns.
        """
        if op_time not in ("schedule", "gpu", "all"):
            raise ValueError(f'op_time must be "schedule", "gpu" or "all"; got {op_time!r}')
        if op_time != "schedule":
            warn(f"op_time={op_time!r} has no effect: graphspan records one time for a kernel")
        return chrome_trace(self._stats._recording, flows=show_dataflow, memory=show_memory)

    def to_html(self) -> str:
        """A self-contained page that says where the step's time went."""
        from graphspan.tracing.report.timeline_page import timeline_page

        return timeline_page(self._stats._recording)

    def _repr_html_(self) -> str:
        from graphspan.tracing.report.parts import framed

        return framed(self.to_html())

    def __repr__(self) -> str:
        return f"<Timeline of step {self.step}: {self.duration_us / 1000:.3g} ms>"
