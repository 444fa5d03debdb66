"""Holding back steps whose tensors would pile up between a fast task and a slow one."""

from collections.abc import Collection, Iterator
from typing import Any

from graphspan.graph.types import dtypes
from graphspan.master.planning.routes import Route
from graphspan.protocol.partition import Recv
from graphspan.wire.limits import MAX_STEPS
from graphspan.wire.memory.buffers import bytes_held

# What the running steps of one plan may send between devices.
MAX_BYTES_IN_FLIGHT = 256 << 20
# Enough for the stages of a pipeline to overlap, however large its tensors. A longer one gets a
# step for each device.
MIN_STEPS_IN_FLIGHT = 4
# What a tensor with no static size, or of strings, counts as. It errs high, since too low a guess
# costs memory.
UNKNOWN_BYTES = 8 << 20


class Window:
    """The steps of one plan. They begin in the order in which they came, on every task."""

    def __init__(
        self,
        static_bytes: int,
        unknown_tensors: int,
        devices: int,
        most: int = MAX_STEPS,
        together: int = 1,
    ) -> None:
        """`together` steps may wait for each other, and so are let in whatever they take."""
        self._most = most
        self._least = max(min(max(MIN_STEPS_IN_FLIGHT, devices), most), together)
        self._static_bytes = static_bytes
        self._unknown_tensors = unknown_tensors
        # The feeds of each step that has not begun.
        self._waiting: dict[int, list[Any]] = {}
        self._running = 0

    def enter(self, step_id: int, feeds: list[Any]) -> bool:
        """Return whether a step can begin now. If not, it waits for `admit`."""
        if not self._waiting and (self._running < self._least or self._fits(feeds)):
            self._running += 1
            return True
        self._waiting[step_id] = feeds
        return False

    def admit(self) -> Iterator[tuple[int, list[Any]]]:
        """Yield each waiting step that can begin now, with its feeds."""
        while self._waiting:
            step_id = next(iter(self._waiting))
            if self._running >= self._least and not self._fits(self._waiting[step_id]):
                return
            self._running += 1
            yield step_id, self._waiting.pop(step_id)

    def leave(self, step_id: int) -> bool:
        """A step has ended. Return whether that may let another begin."""
        if self._waiting.pop(step_id, None) is None:
            self._running -= 1
        return bool(self._waiting)

    def _fits(self, feeds: list[Any]) -> bool:
        nbytes = self._static_bytes
        if self._unknown_tensors:
            # Such shapes mostly follow from the feeds'. A small feed is still packed, as a tuple.
            largest = max((bytes_held(f) for f in feeds if type(f) is not tuple), default=0)
            nbytes += max(largest * self._unknown_tensors, UNKNOWN_BYTES)
        return self._running < self._most and (self._running + 1) * nbytes <= MAX_BYTES_IN_FLIGHT


def window_for(routes: Collection[Route]) -> Window | None:
    """None if the plan sends too little to need one, or any of its steps may wait for any other."""
    partitions = [own for route in routes for own in route.plan.partitions]
    nodes = [node for own in partitions for node in own.nodes]
    sent = [spec for node in nodes if isinstance(node.op, Recv) for spec in node.outputs]
    nbytes = sum(spec.nbytes or 0 for spec in sent)
    unknown = sum(spec.size is None or spec.dtype is dtypes.string for spec in sent)
    most = min([MAX_STEPS, *(route.max_steps for route in routes if route.max_steps)])
    if most == MAX_STEPS and not unknown and nbytes * MAX_STEPS <= MAX_BYTES_IN_FLIGHT:
        return None
    together = max([1, *(node.op.steps_awaited for node in nodes)])
    if together >= MAX_STEPS:
        return None
    return Window(nbytes, unknown, len(partitions), most, together)
