"""Sharding the variables that fit no device."""

from collections.abc import Container, Sequence

from graphspan.graph.disjoint_sets import DisjointSets
from graphspan.graph.node import Node
from graphspan.graph.types import dtypes
from graphspan.master.placing.locations import VariableLocator
from graphspan.master.placing.splits import along_longest_axis, room_for
from graphspan.ops.state.variable_ops import Assign, ShardedVariable, VariableOp
from graphspan.placement.model.hardware import Hardware
from graphspan.placement.rules.devices import DeviceSet
from graphspan.sharding.mesh import Sharding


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

    def choose(self, hardware: Hardware, whole: Container[int]) -> None:
        """Decide for the graph as it now is. Steps have used the variables `whole` unsharded."""
        self._chosen = dict(self._settled)
        if hardware.limited or (self._locator and self._locator.has_shardings):
            for variables, operand_bytes in self._updated_together():
                is_free = not any(node.id in whole for node in variables)
                if is_free and (sharding := self._sharding(variables, operand_bytes, hardware)):
                    self._chosen = {node.id: sharding for node in variables} | self._chosen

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

    def _updated_together(self) -> list[tuple[list[Node], int]]:
        """Each variable with its optimizer's slots, and the bytes of their largest gradient."""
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
        return [(own, max(operands.get(node.id, 0) for node in own)) for own in groups.values()]

    def _sharding(
        self, variables: Sequence[Node], operand_bytes: int, hardware: Hardware
    ) -> Sharding | None:
        spec, devices, locator = variables[0].outputs[0], self._devices, self._locator
        if not spec.shape or not spec.nbytes or spec.dtype is dtypes.string:
            return None
        if any(type(n.op) is not VariableOp or n.outputs[0].shape != spec.shape for n in variables):
            return None
        requests = {node.device for node in variables}
        for node in variables:
            known = self._settled.get(node.id) or (locator and locator.sharding_of(node))
            if known and all(devices.allows(r, d) for r in requests for d in known.mesh.devices):
                return known
        needed_bytes = spec.nbytes * len(variables) + operand_bytes
        if all(needed_bytes <= (memory.limit or needed_bytes) for memory in hardware.memories):
            return None
        if (room := room_for(requests, devices, hardware)) is None or needed_bytes <= room.limit:
            return None
        # A whole copy has a value that must not be lost, unless it was too large to get one.
        has_copy = locator and any(locator.latest(node, devices.names) for node in variables)
        if has_copy and spec.nbytes <= room.limit:
            return None
        return along_longest_axis(room.mesh, spec)


def _sharded(variable: Node, sharding: Sharding) -> Node:
    op = variable.op
    assert isinstance(op, VariableOp)
    return variable._replace(
        op=ShardedVariable(op.dtype, op.shape, op.container, sharding._encoded())
    )
