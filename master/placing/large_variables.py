"""Sharding the variables that fit no device, alone or beside the others."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphspan.graph.disjoint_sets import DisjointSets
from graphspan.graph.node import Node
from graphspan.graph.types import dtypes
from graphspan.master.placing.locations import VariableLocator, lies_on
from graphspan.master.placing.packing import Load, can_pack
from graphspan.master.placing.splits import Room, along_longest_axis, room_for
from graphspan.ops.state.variable_ops import Assign, ShardedVariable, VariableOp
from graphspan.placement.model.hardware import Hardware
from graphspan.placement.rules.devices import DeviceSet
from graphspan.sharding.mesh import Sharding, decode_sharding


class _Group(NamedTuple):
    """A variable with its optimizer's slots, and the bytes of their largest gradient."""

    variables: list[Node]
    operand_bytes: int

    @property
    def nbytes(self) -> int:
        return sum(node.outputs[0].nbytes or 0 for node in self.variables)

    @property
    def requests(self) -> frozenset[str]:
        return frozenset(node.device for node in self.variables)

    @property
    def can_be_sharded(self) -> bool:
        spec = self.variables[0].outputs[0]
        return bool(spec.shape and spec.nbytes and spec.dtype is not dtypes.string) and all(
            type(node.op) is VariableOp and node.outputs[0].shape == spec.shape
            for node in self.variables
        )


class VariableSharder:
    """One session's. `graph` is its planner's list, and grows.

    The choice follows from the graph and the limits, and not from a step. So it is the same for
    every signature, and after a restart of the master.
    """

    def __init__(
        self, graph: Sequence[Node], devices: DeviceSet, locator: VariableLocator | None
    ) -> None:
        """Private variables need no `locator`."""
        self._graph = graph
        self._devices = devices
        self._locator = locator
        # By node id: those that a step has used, and those along with the ones that none has.
        self._settled: dict[int, Sharding] = {}
        self._chosen: dict[int, Sharding] = {}

    def note_resize(self) -> None:
        """Choose again for the variables that have lost a part."""
        names = self._devices.names
        self._settled = {node: own for node, own in self._settled.items() if lies_on(own, names)}

    def choose(self, hardware: Hardware, whole: Mapping[int, str]) -> None:
        """Decide for the graph as it now is. `whole` has the devices of those used unsharded."""
        self._chosen = dict(self._settled)
        if not (hardware.limited or (self._locator and self._locator.has_shardings)):
            return
        groups, options = self._updated_together(), list[tuple[int, Sharding]]()
        rooms = functools.cache(lambda requests: room_for(requests, self._devices, hardware))
        for index, group in enumerate(groups):
            if not group.can_be_sharded or any(node.id in whole for node in group.variables):
                continue
            if known := self._known_sharding(group):
                self._take(group, known)
            elif (room := rooms(group.requests)) and not self._has_whole_copy(group, room):
                sharding = along_longest_axis(room.mesh, group.variables[0].outputs[0])
                if group.nbytes + group.operand_bytes > room.limit:
                    self._take(group, sharding)
                else:
                    options.append((index, sharding))
        if options and hardware.limited:
            self._make_room(groups, options, hardware, whole)

    def _make_room(
        self,
        groups: Sequence[_Group],
        options: Sequence[tuple[int, Sharding]],
        hardware: Hardware,
        whole: Mapping[int, str],
    ) -> None:
        """Shard the largest of the `options`, as few as it takes for all groups to fit."""
        devices = self._devices
        options = sorted(options, key=lambda option: -groups[option[0]].nbytes)

        @functools.cache
        def allowed(requests: frozenset[str]) -> list[str]:
            return [d for d in devices.names if all(devices.allows(r, d) for r in requests)]

        @functools.cache
        def memories(names: tuple[str, ...]) -> list[int]:
            return sorted({hardware.memory_of[hardware.index[name]] for name in names})

        def load(group: _Group, sharding: Sharding | None) -> Load:
            first = group.variables[0]
            if isinstance(first.op, ShardedVariable):
                sharding = decode_sharding(first.op.sharding)
            if sharding is None:
                used = [whole[node.id] for node in group.variables if node.id in whole]
                names = used[:1] or allowed(group.requests) or devices.names
                return Load(group.nbytes, group.operand_bytes, memories(tuple(names)))
            found = (devices.best(devices.parse(name)) for name in sharding.mesh.devices)
            names = [name for name in found if name] or devices.names
            copies = math.prod(n for a, n in sharding.mesh.axes.items() if a not in sharding.axes)
            nbytes, operand_bytes = group.nbytes * copies, group.operand_bytes * copies
            return Load(nbytes, operand_bytes, memories(tuple(names)), in_parts=True)

        def fits(count: int) -> bool:
            tried = dict(options[:count])
            loads = [
                load(group, tried.get(index) or self._chosen.get(group.variables[0].id))
                for index, group in enumerate(groups)
            ]
            return can_pack(loads, hardware.memories)

        if not fits(0) and fits(len(options)):
            for index, sharding in options[: next(filter(fits, itertools.count(1)))]:
                self._take(groups[index], sharding)

    def _take(self, group: _Group, sharding: Sharding) -> None:
        for node in group.variables:
            self._chosen.setdefault(node.id, sharding)

    def applied(self, needed: list[Node]) -> list[Node]:
        """The nodes, as if the user had given those variables their shardings."""
        if not self._chosen:
            return needed
        return [_sharded(n, self._chosen[n.id]) if n.id in self._chosen else n for n in needed]

    def keep(self, needed: Sequence[Node]) -> None:
        """Record that a step uses these nodes."""
        for node in needed:
            if sharding := self._chosen.get(node.id):
                self._settled[node.id] = sharding
                if self._locator is not None:
                    self._locator.note_sharding(node, sharding)

    def _updated_together(self) -> list[_Group]:
        graph, sets, operands = self._graph, DisjointSets(), dict[int, int]()
        for node in graph:
            if node.op.updates_variables and not isinstance(node.op, Assign):
                first, *others = (source for source, _ in node.inputs[: node.op.variable_inputs])
                for other in others:
                    sets.join(first, other)
                for source, port in node.inputs[node.op.variable_inputs :]:
                    nbytes = graph[source].outputs[port].nbytes or 0
                    operands[first] = max(operands.get(first, 0), nbytes)
        groups: dict[int, list[Node]] = {}
        for node in graph:
            if node.op.is_variable:
                groups.setdefault(sets.leader_of(node.id), []).append(node)
        return [
            _Group(own, max(operands.get(node.id, 0) for node in own)) for own in groups.values()
        ]

    def _known_sharding(self, group: _Group) -> Sharding | None:
        """The one that this session, or another, has already given it."""
        allows, locator = self._devices.allows, self._locator
        for node in group.variables:
            known = self._settled.get(node.id) or (locator and locator.sharding_of(node))
            if known and all(allows(r, d) for r in group.requests for d in known.mesh.devices):
                return known
        return None

    def _has_whole_copy(self, group: _Group, room: Room) -> bool:
        """That has a value which must not be lost, unless it was too large to get one."""
        locator, names = self._locator, self._devices.names
        if locator is None or (group.variables[0].outputs[0].nbytes or 0) > room.limit:
            return False
        return any(locator.latest(node, names) for node in group.variables)


def _sharded(variable: Node, sharding: Sharding) -> Node:
    op = variable.op
    assert isinstance(op, VariableOp)
    return variable._replace(
        op=ShardedVariable(op.dtype, op.shape, op.container, sharding._encoded())
    )
