"""What the planners of all sessions know about the cluster.

Several tasks may hold a shared variable of one name. A session that leaves the choice of a task to
the master gets, among those that it allows, the copy that was assigned last.
"""

import math
import secrets
import time
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from graphspan.graph.node import Node
from graphspan.ops.state.variable_ops import ShardedVariable, VariableOp, is_private
from graphspan.placement.rules.placer import Choice
from graphspan.protocol.locations import MAX_LOCATIONS, Copies, Identity, VariableLocation
from graphspan.protocol.placement import TaskTraits
from graphspan.protocol.settings import task_of
from graphspan.sharding.mesh import Sharding


class _Use(NamedTuple):
    """Where an open session looks for a variable."""

    node_id: int
    device: str
    # Where else it could. Empty without automatic placement.
    choices: Collection[str]


class News(NamedTuple):
    """What the tasks and the registered plans have to catch up with."""

    locations: Sequence[VariableLocation]
    # The task where each session now has to look, by the session and the variable's node id.
    moves: Mapping[tuple[Hashable, int], str]


class VariableLocator:
    """Each task's traits, and each shared variable's device. Used only on the planning thread."""

    def __init__(
        self,
        traits: Callable[[], Mapping[str, TaskTraits]] = dict,
        devices: Mapping[str, Sequence[str]] | None = None,
        patience_s: float = math.inf,
    ) -> None:
        """`traits` gives those of each task that has reported them.

        The tasks in `devices` may hold variables from the time of an earlier master: see `learn`.
        Those that have not reported within `patience_s` count as absent until they do.
        """
        # Tells this master from the earlier ones. Any thread may read it.
        self.incarnation = secrets.randbits(63)
        self.traits = traits
        self._copies = Copies()
        self._used: dict[Hashable, dict[Identity, _Use]] = {}
        self._shardings: dict[Identity, Sharding] = {}
        self._inherited: set[Identity] = set()
        self._unreported = dict(devices or {})
        self._deadline = time.monotonic() + patience_s

    def learn(self, task: str, locations: Sequence[VariableLocation]) -> News:
        """Take a task's report, of which only its first can hold news. The locations are for it."""
        new = []
        if self._unreported.pop(task, None) is not None:
            new = [location for location in locations if self._copies.add(location)]
            self._inherited.update(location.identity for location in new)
        return News(list(filter(self._may_be_mistaken, self._copies)), self._follow(new))

    def unreported_devices(self) -> list[str]:
        """Those of the tasks that have yet to say what they hold."""
        return [device for own in self._unreported.values() for device in own]

    def absent_devices(self) -> list[str]:
        """The unreported ones, once it is no longer worth waiting for them."""
        return self.unreported_devices() if time.monotonic() > self._deadline else []

    def note(
        self,
        session: Hashable,
        needed: Sequence[Node],
        placed: Mapping[int, Choice],
        choices: Callable[[Node], Collection[str]],
    ) -> None:
        """Record where a step of `session` uses variables."""
        for node in needed:
            if is_whole_variable(node) and not is_private(node.op):
                use = _Use(node.id, placed[node.id].device, choices(node))
                self._used.setdefault(session, {})[_identity(node)] = use

    def note_sharding(self, variable: Node, sharding: Sharding) -> None:
        """Record that automatic placement has split a variable."""
        if is_private(variable.op):
            return
        self._shardings[_identity(variable)] = sharding
        if len(self._shardings) > MAX_LOCATIONS:
            del self._shardings[next(iter(self._shardings))]

    @property
    def has_shardings(self) -> bool:
        """Whether it has split any."""
        return bool(self._shardings)

    def sharding_of(self, variable: Node) -> Sharding | None:
        """How it last split this one."""
        return self._shardings.get(_identity(variable))

    def assign(self, session: Hashable, variables: Sequence[Node], planned_ns: int) -> News:
        """Record that a plan assigns these placed variables. The locations are for every task."""
        new = []
        for node in variables:
            identity = _identity(node)
            self._shardings.pop(identity, None)  # The whole copy is newer.
            use = self._used.get(session, {}).get(identity)
            replaced = () if use is None else self._left_behind(identity, node.device, use.choices)
            location = VariableLocation(*identity, node.device, planned_ns, replaced)
            if self._copies.add(location):
                new.append(location)
        return News(list(filter(self._may_be_mistaken, new)), self._follow(new))

    def _left_behind(
        self, identity: Identity, device: str, choices: Collection[str]
    ) -> tuple[str, ...]:
        """The other tasks where a session with these choices would have found the variable."""
        devices = [other for other in self.unreported_devices() if other in choices]
        if (latest := self._copies.latest(identity, choices)) is not None:
            devices.append(latest)
        return tuple(sorted(set(map(task_of, devices)) - {task_of(device)}))

    def _may_be_mistaken(self, location: VariableLocation) -> bool:
        """Whether a later master could find another copy, and so has to hear of this one."""
        return bool(location.replaces) or self._copies.count(location.identity) > 1

    def _follow(self, locations: Iterable[VariableLocation]) -> dict[tuple[Hashable, int], str]:
        moves = {}
        for identity in {location.identity for location in locations}:
            for session, uses in self._used.items():
                if (use := uses.get(identity)) is not None:
                    latest = self._copies.latest(identity, use.choices)
                    if latest is not None and task_of(latest) != task_of(use.device):
                        uses[identity] = use._replace(device=latest)
                        moves[session, use.node_id] = task_of(latest)
        return moves

    def latest(self, variable: Node, choices: Collection[str]) -> str | None:
        """The one of these devices on which the variable was last assigned."""
        return self._copies.latest(_identity(variable), choices)

    def location_of(
        self, variable: Node, choices: Collection[str], *, initializing: bool
    ) -> str | None:
        """The one of these devices that keeps the variable shared, or None if any will do.

        One that is about to lose its value may move, unless an open session uses it.
        """
        identity = _identity(variable)
        latest = self._copies.latest(identity, choices)
        uses = (own[identity] for own in self._used.values() if identity in own)
        used = [use.device for use in uses if use.device in choices]
        # A session of the earlier master may still be open, and says so only at its next step.
        if latest and (not initializing or latest in used or identity in self._inherited):
            return latest
        return used[0] if used else None

    def leave(self, session: Hashable) -> None:
        """Let the variables of a session that has closed move again."""
        self._used.pop(session, None)

    def keep_only(self, devices: Sequence[str]) -> None:
        """Record that the cluster now has these devices, and has lost what was on any other."""
        left = set(devices)
        self._copies.keep_only(left)
        self._unreported = {k: own for k, own in self._unreported.items() if left.issuperset(own)}
        self._shardings = {k: s for k, s in self._shardings.items() if lies_on(s, left)}
        for session, uses in self._used.items():
            self._used[session] = {k: use for k, use in uses.items() if use.device in left}

    def forget(self, containers: Container[str]) -> None:
        """Record that a reset has cleared the variables of these containers."""
        self._copies.forget(containers)
        self._shardings = {k: own for k, own in self._shardings.items() if k[0] not in containers}
        self._inherited = {own for own in self._inherited if own[0] not in containers}


def is_whole_variable(node: Node) -> bool:
    """Whether it is a variable that lies on one device."""
    return node.op.is_variable and not isinstance(node.op, ShardedVariable)


def lies_on(sharding: Sharding, devices: Container[str]) -> bool:
    """Whether a sharding that automatic placement chose needs no other devices than these."""
    return all(device in devices for device in sharding.mesh.devices)


def _identity(variable: Node) -> Identity:
    op = variable.op
    assert isinstance(op, VariableOp)
    return op.container, variable.name, op.dtype.name, op.shape
