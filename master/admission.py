"""Holding back steps whose tensors would pile up between a fast task and a slow one."""

from collections.abc import Iterable, Iterator
from typing import Any

from graphspan.master.routes import Route
from graphspan.protocol.partition import Recv
from graphspan.wire.limits import MAX_STEPS

# What the running steps of one plan may send between tasks, going by the static shapes.
MAX_BYTES_IN_FLIGHT = 256 << 20
# Enough for the stages of a pipeline to overlap, however large its tensors.
MIN_STEPS_IN_FLIGHT = 4


class Window:
    """The steps of one plan. They begin in the order in which they came, on every task."""

    def __init__(self, size: int) -> None:
        # The feeds of each step that has not begun.
        self.waiting: dict[int, list[Any]] = {}
        self._room = size

    def admit(self) -> Iterator[tuple[int, list[Any]]]:
        """Yield each step that can begin now, with its feeds."""
        while self.waiting and self._room:
            self._room -= 1
            step_id = next(iter(self.waiting))
            yield step_id, self.waiting.pop(step_id)

    def leave(self, step_id: int) -> bool:
        """A step has ended. Return whether that lets another begin."""
        if self.waiting.pop(step_id, None) is not None:
            return False
        self._room += 1
        return bool(self.waiting)


def window_for(routes: Iterable[Route]) -> Window | None:
    """None if the plan sends too little to need one."""
    nbytes = sum(
        (spec.size or 0) * spec.dtype.size
        for route in routes
        for partition in route.plan.partitions
        for node in partition.nodes
        if isinstance(node.op, Recv)
        for spec in node.outputs
    )
    if nbytes * MAX_STEPS <= MAX_BYTES_IN_FLIGHT:
        return None
    return Window(max(MAX_BYTES_IN_FLIGHT // nbytes, MIN_STEPS_IN_FLIGHT))
