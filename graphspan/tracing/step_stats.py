"""A recording in the shape of TensorFlow's `StepStats`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from graphspan.graph.types.shape_proto import TensorShapeProto
from graphspan.tracing.records import CLIENT, MASTER, Output, Recording, Span

# For each device, in the `repr`.
_MAX_NODES_SHOWN = 50


class AllocationDescription(NamedTuple):
    """`requested_bytes` is the size of a tensor's elements."""

    requested_bytes: int


class TensorDescription(NamedTuple):
    """A tensor as it was measured. `dtype` is a name, such as "float32"."""

    dtype: str
    shape: TensorShapeProto
    allocation_description: AllocationDescription


class NodeOutput(Output):
    """An `Output` with TensorFlow's field names too. `slot` says which output of its node it is."""

    slot: int

    @property
    def tensor_description(self) -> TensorDescription:
        """The dtype, shape and size."""
        allocation = AllocationDescription(self.nbytes)
        return TensorDescription(self.dtype, TensorShapeProto(self.shape), allocation)


class NodeExecStats(NamedTuple):
    """One run of a node. `all_start_*` and `scheduled_*` count from 1970, `*_rel_*` from the start.

    It was scheduled when it began to wait for its device's thread, or else when it started.
    """

    node_name: str
    all_start_micros: int
    op_start_rel_micros: int
    op_end_rel_micros: int
    all_end_rel_micros: int
    timeline_label: str
    output: tuple[NodeOutput, ...]
    scheduled_micros: int
    all_start_nanos: int
    op_start_rel_nanos: int
    op_end_rel_nanos: int
    all_end_rel_nanos: int
    scheduled_nanos: int


class DeviceStepStats(NamedTuple):
    """What one device ran, in order."""

    device: str
    node_stats: list[NodeExecStats]


class StepStats:
    """What a traced step measured; empty for any other. `timeline.Timeline` shows it.

    It is worked out when it is first read, so a step pays only for taking the measurements.
    """

    def __init__(self, assemble: Callable[[], Recording] = Recording) -> None:
        self._assemble = assemble

    @functools.cached_property
    def _recording(self) -> Recording:
        return self._assemble()

    @functools.cached_property
    def dev_stats(self) -> list[DeviceStepStats]:
        """An entry for each device that took part."""
        recording = self._recording
        by_device: dict[str, list[NodeExecStats]] = {}
        queued_us: dict[str, float] = {}
        for span in recording.spans:
            if span.kind == "queue":
                queued_us[span.device] = span.start_us
            elif span.device not in (CLIENT, MASTER) and span.op:
                scheduled_us = queued_us.pop(span.device, span.start_us)
                stats = _node_stats(span, scheduled_us, recording.epoch_us)
                by_device.setdefault(span.device, []).append(stats)
        return [DeviceStepStats(*entry) for entry in by_device.items()]

    def __getstate__(self) -> dict[str, Any]:
        # The raw measurements refer to the graph, which a copy must not take with it.
        return {"_recording": self._recording}

    def __repr__(self) -> str:
        if not self._recording.spans:
            return "<StepStats of a step that was not traced>"
        lines = [f"StepStats of step {self._recording.step}, {self._recording.duration_us:.0f} us"]
        for device, node_stats in self.dev_stats:
            lines.append(f"  {device}")
            lines += [
                f"    at {node.all_start_micros - self._recording.epoch_us} us, "
                f"for {node.all_end_rel_micros} us: {node.timeline_label}"
                for node in node_stats[:_MAX_NODES_SHOWN]
            ]
            if len(node_stats) > _MAX_NODES_SHOWN:
                lines.append(f"    and {len(node_stats) - _MAX_NODES_SHOWN} more in dev_stats")
        return "\n".join(lines)


def _node_stats(span: Span, scheduled_us: float, epoch_us: int) -> NodeExecStats:
    scheduled, start, end = (
        epoch_us * 1000 + int(us * 1000) for us in (scheduled_us, span.start_us, span.end_us)
    )
    took_us = end // 1000 - start // 1000
    outputs = tuple(
        NodeOutput(dtype, TensorShapeProto(shape), nbytes) for dtype, shape, nbytes in span.outputs
    )
    for slot, output in enumerate(outputs):
        output.slot = slot
    return NodeExecStats(
        node_name=span.name,
        all_start_micros=start // 1000,
        op_start_rel_micros=0,
        op_end_rel_micros=took_us,
        all_end_rel_micros=took_us,
        timeline_label=f"{span.name} = {span.op}()",
        output=outputs,
        scheduled_micros=scheduled // 1000,
        all_start_nanos=start,
        op_start_rel_nanos=0,
        op_end_rel_nanos=end - start,
        all_end_rel_nanos=end - start,
        scheduled_nanos=scheduled,
    )
