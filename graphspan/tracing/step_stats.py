"""A recording in the shape of TensorFlow's `StepStats`."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from graphspan.tracing.records import CLIENT, MASTER, Output, Recording


class NodeExecStats(NamedTuple):
    """One run of a node. `all_start_micros` counts from 1970, and the others from that."""

    node_name: str
    all_start_micros: int
    op_start_rel_micros: int
    op_end_rel_micros: int
    all_end_rel_micros: int
    timeline_label: str
    output: tuple[Output, ...]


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
        for span in recording.spans:
            if span.device not in (CLIENT, MASTER) and span.op and span.kind != "queue":
                start = int(span.start_us)
                took = int(span.end_us) - start
                label = f"{span.name} = {span.op}()"
                by_device.setdefault(span.device, []).append(
                    NodeExecStats(
                        span.name, recording.epoch_us + start, 0, took, took, label, span.outputs
                    )
                )
        return [DeviceStepStats(*entry) for entry in by_device.items()]
