"""What the planners of all sessions know about the cluster."""

import itertools
import secrets
from collections.abc import Callable, Container, Hashable, Mapping, Sequence

from graphspan.graph.node import Node
from graphspan.ops.state.variable_ops import Assign, VariableOp
from graphspan.placement.rules.placer import Choice
from graphspan.protocol.placement import MAX_LOCATIONS, TaskTraits, VariableLocation

# A variable's container, and what tells it from the others there.
_Identity = tuple[str, Hashable]


class VariableLocator:
    """Each task's traits, and each shared variable's device. Used only on the planning thread."""

    def __init__(
        self,
        traits: Callable[[], Mapping[str, TaskTraits]] = dict,
        devices: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        """`traits` gives those of each task that has reported them.

        The tasks in `devices` may hold variables from the time of an earlier master: see `learn`.
        """
        # Tells this master from the earlier ones. Any thread may read it.
        self.incarnation = secrets.randbits(63)
        self.traits = traits
        # Where each variable was last given a value, and where each open session looks for it.
        self._assigned: dict[_Identity, str] = {}
        self._used: dict[Hashable, dict[_Identity, str]] = {}
        self._inherited: dict[_Identity, VariableLocation] = {}
        self._unreported = dict(devices or {})

    def learn(self, task: str, locations: Sequence[VariableLocation]) -> None:
        """Take a task's report of its variables. Only its first can hold news."""
        if self._unreported.pop(task, None) is None:
            return
        for location in locations:
            identity = location.container, (location.name, location.dtype, location.shape)
            other = self._inherited.get(identity)
            if other is None or other.planned_ns < location.planned_ns:
                self._inherited[identity] = location

    def unreported_devices(self) -> list[str]:
        """Those of the tasks that have yet to say what they hold."""
        return [device for own in self._unreported.values() for device in own]

    def note(self, session: Hashable, needed: Sequence[Node], placed: Mapping[int, Choice]) -> None:
        """Record where a step of `session` uses and assigns variables."""
        variables = {n.id: _identity(n) for n in needed if n.op.is_variable}
        if not variables:
            return
        used = self._used.setdefault(session, {})
        used.update((identity, placed[node_id].device) for node_id, identity in variables.items())
        for node in needed:
            if isinstance(node.op, Assign):
                identity = variables[node.inputs[0][0]]
                self._assigned[identity] = used[identity]
        excess = max(len(self._assigned) - MAX_LOCATIONS, 0)
        for oldest in list(itertools.islice(self._assigned, excess)):
            del self._assigned[oldest]

    def location_of(self, variable: Node, *, initializing: bool) -> str | None:
        """The device that keeps the variable shared, or None if any will do.

        One that is about to lose its value may move, unless an open session would be left behind.
        """
        identity = _identity(variable)
        assigned = self._assigned.get(identity)
        used = [own[identity] for own in self._used.values() if identity in own]
        if identity in self._inherited:
            # A session of the earlier master may still be open, and says so only at its next step.
            used.append(self._inherited[identity].device)
            assigned = assigned or used[-1]
        if assigned is not None and (assigned in used or not initializing):
            return assigned
        return used[0] if used else None

    def leave(self, session: Hashable) -> None:
        """Let the variables of a session that has closed move again."""
        self._used.pop(session, None)

    def forget(self, containers: Container[str]) -> None:
        """Record that a reset has cleared the variables of these containers."""
        self._assigned = {
            k: location for k, location in self._assigned.items() if k[0] not in containers
        }
        self._inherited = {
            k: location for k, location in self._inherited.items() if k[0] not in containers
        }


def _identity(variable: Node) -> _Identity:
    op = variable.op
    assert isinstance(op, VariableOp)
    return op.container, (variable.name, op.dtype.name, op.shape)
