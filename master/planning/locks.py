"""A readers-writer lock for each sharded variable, which a step holds from start to end.

Each part has its own lock on its own task. So two steps at once could see half of each other's
update, or apply their updates to two copies in different orders.
"""

from collections.abc import Collection, Hashable, Iterator
from typing import Any, NamedTuple

from graphspan.master.planning.routes import Route
from graphspan.ops.state.variable_ops import VariablePart, is_private


class Claims(NamedTuple):
    """The sharded variables that a plan uses, and those of them that it updates."""

    uses: frozenset[Hashable]
    updates: frozenset[Hashable]

    def conflicts_with(self, other: "Claims") -> bool:
        """Whether either updates what the other uses."""
        return not (self.updates.isdisjoint(other.uses) and other.updates.isdisjoint(self.uses))


def claims_of(routes: Collection[Route], session: int, is_isolated: bool) -> Claims | None:
    """None if it has none."""
    if not any(route.parts for route in routes):
        return None
    nodes = [node for route in routes for own in route.plan.partitions for node in own.nodes]
    names = {
        node.id: (
            session if is_isolated or is_private(node.op) else None,
            node.op.container,
            node.op.whole,
        )
        for node in nodes
        if isinstance(node.op, VariablePart)
    }
    # A step that waits for others would wait for ever, if they waited for it.
    if not names or any(node.op.steps_awaited > 1 for node in nodes):
        return None
    held = [n.inputs[: n.op.variable_inputs] for n in nodes if n.op.updates_variables]
    updates = {names[source] for inputs in held for source, _ in inputs if source in names}
    return Claims(frozenset(names.values()), frozenset(updates))


class VariableLocks:
    """A step begins once no step that came before it, and has not ended, conflicts with it."""

    def __init__(self) -> None:
        self._open: dict[int, Claims] = {}
        # The feeds of each step that has not begun.
        self._waiting: dict[int, list[Any]] = {}

    def enter(self, step_id: int, claims: Claims, feeds: list[Any]) -> bool:
        """Return whether a step can begin now. If not, it waits for `admit`."""
        is_free = not any(map(claims.conflicts_with, self._open.values()))
        self._open[step_id] = claims
        if not is_free:
            self._waiting[step_id] = feeds
        return is_free

    def leave(self, step_id: int) -> bool:
        """A step has ended. Return whether that may let another begin."""
        self._open.pop(step_id, None)
        self._waiting.pop(step_id, None)
        return bool(self._waiting)

    def admit(self) -> Iterator[tuple[int, list[Any]]]:
        """Yield each waiting step that can begin now, with its feeds."""
        earlier: set[Claims] = set()
        for step_id, claims in list(self._open.items()):
            if step_id in self._waiting and not any(map(claims.conflicts_with, earlier)):
                yield step_id, self._waiting.pop(step_id)
            earlier.add(claims)
