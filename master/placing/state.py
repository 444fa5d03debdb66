"""Where automatic placement has to leave the nodes that have state."""

import itertools
from collections.abc import Sequence

from graphspan import errors
from graphspan.graph.node import Node
from graphspan.master.placing.locations import VariableLocator, is_whole_variable
from graphspan.master.placing.ordinary import OrdinaryPlacer
from graphspan.ops.io.checkpoints import RestoreBeside
from graphspan.ops.state.variable_ops import Assign
from graphspan.placement.rules.devices import DeviceSet
from graphspan.protocol.settings import task_of


class StateLocations:
    """One session's. `own` has where its steps have left state, by node id."""

    def __init__(
        self,
        devices: DeviceSet,
        ordinary: OrdinaryPlacer,
        locator: VariableLocator | None,
        locations: Sequence[tuple[int, str]],
    ) -> None:
        """Private variables need no `locator`. The nodes in `locations` have state there."""
        self.own = {node_id: device for node_id, device in locations if device in devices.names}
        # The devices of the tasks that are away.
        self.absent: frozenset[str] = frozenset()
        self._devices, self._ordinary, self._locator = devices, ordinary, locator
        self._choices: dict[str, frozenset[str]] = {}

    def choices(self, variable: Node) -> frozenset[str]:
        """The devices that its request allows."""
        if (request := variable.device) not in self._choices:
            allowed = (name for name in self._devices.names if self._devices.allows(request, name))
            self._choices[request] = frozenset(allowed)
        return self._choices[request]

    def note_resize(self) -> None:
        """Forget the devices that are gone, and offer the new ones."""
        self.own = {node: name for node, name in self.own.items() if name in self._devices.names}
        self._choices.clear()

    def catch_up(self, needed: Sequence[Node]) -> bool:
        """Give up the places of shared variables that have moved, or that now have to.

        Returns whether earlier placements are out of date.
        """
        if self._locator is None:
            return False
        absent = frozenset(self._locator.absent_devices())
        has_changed, self.absent = absent != self.absent, absent
        movable = _dispensable(needed) if absent else ()
        for node in self._ordinary.related(needed):
            if node.op.is_variable and (own := self.own.get(node.id)):
                latest = self._locator.latest(node, self.choices(node)) or own
                moved = latest != own and task_of(latest) != task_of(own)
                if moved or (own in absent and node.id in movable):
                    del self.own[node.id]
                    has_changed = True
        return has_changed

    def shared(self, needed: Sequence[Node]) -> dict[int, str]:
        """Where other sessions have put the variables that have a bearing on this step."""
        if self._locator is None:
            return {}
        fresh = _initialised(needed)
        movable = _dispensable(needed) if self.absent else ()
        locations = {}
        for node in self._ordinary.related(needed):
            if is_whole_variable(node):
                choices = self.choices(node) - (self.absent if node.id in movable else set())
                if found := self._locator.location_of(node, choices, initializing=node.id in fresh):
                    locations[node.id] = found
        # Had an absent task got a newer copy of any of those, the others would have heard of it.
        known = {*self.own, *movable, *(locations if self.absent else ())}
        unknown = [node for node in needed if is_whole_variable(node) and node.id not in known]
        self._check_reported(unknown, self._locator.unreported_devices())
        return locations

    def _check_reported(self, variables: Sequence[Node], unreported: Sequence[str]) -> None:
        for node, device in itertools.product(variables, unreported):
            if device in self.choices(node):
                raise errors.UnavailableError(
                    message=f"{task_of(device)} has not reached the master since that started, "
                    f"and may hold the shared variable {node.name!r}.",
                    remedy="run the step again once the task is back. If it stays away for longer "
                    "than the heartbeat timeout, you can initialise or restore the variable "
                    "without it.",
                )


def _initialised(needed: Sequence[Node]) -> set[int]:
    return {n.inputs[0][0] for n in needed if isinstance(n.op, Assign) and n.op.initializes}


def _dispensable(needed: Sequence[Node]) -> set[int]:
    """The variables that the step initialises, or whose values it does not use."""
    used = {ref[0] for n in needed for ref in n.inputs[isinstance(n.op, Assign | RestoreBeside) :]}
    return _initialised(needed) | {n.id for n in needed if n.op.is_variable and n.id not in used}
