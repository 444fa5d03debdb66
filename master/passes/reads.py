"""Making the reads of variables explicit."""

import collections
from collections.abc import Hashable, Iterator, Sequence

from graphspan.graph.node import Node, RegionId
from graphspan.ops.control.control_flow import RESULTS
from graphspan.ops.state.variable_ops import ReadVariable, Snapshot
from graphspan.protocol.partition import Fetch

_ALL = -1  # Every bit is set.


def add_reads(nodes: Sequence[Node], new_ids: Iterator[int]) -> list[Node]:
    """Put a ReadVariable node, on the variable's device, before each use of a variable's value.

    A read waits for its user's control inputs, and for every update of the variable that its user
    depends on by any path. Uses that agree in those, and in their region, share one read. A fetch
    of a variable comes after all the step's updates, as it does in practice in TensorFlow.

    An op with a form `on_variable`, such as a gather, takes that beside its variable. Unlike a read
    it has to wait for its other inputs, so the updates that were made after it wait for it.
    """
    variables = {node.id: node for node in nodes if node.op.is_variable}
    if not variables:
        return list(nodes)
    updates = _Updates()
    reads: dict[Hashable, int] = {}
    read_by: dict[tuple[int, int], int] = {}  # By user and variable.
    gathers: dict[tuple[int, RegionId | None], list[int]] = {}
    result = []
    for node in nodes:
        if gathers and node.op.updates_variables:
            held = (ref[0] for ref in node.inputs[: node.op.variable_inputs])
            before = [pick for source in held for pick in gathers.get((source, node.region), ())]
            node = node._replace(controls=(*node.controls, *before))
        earlier = updates.visit(node)
        if isinstance(node.op, Fetch):
            earlier = _ALL
        table = variables.get(node.inputs[0][0]) if node.inputs else None
        if table and table.device == node.device and (direct := node.op.on_variable()):
            controls = (*node.controls, *updates.of_variable(table.id, earlier))
            node = node._replace(op=direct, controls=controls)
            gathers.setdefault((table.id, node.region), []).append(node.id)
        inputs = list(node.inputs)
        for index in range(node.op.variable_inputs, len(inputs)):
            variable = variables.get(inputs[index][0])
            if variable is None:
                continue
            if isinstance(node.op, Snapshot) and (node.op.reader, variable.id) in read_by:
                inputs[index] = read_by[node.op.reader, variable.id], 0
                continue
            waits_for = (*node.controls, *updates.of_variable(variable.id, earlier))
            key = variable.id, node.region, frozenset(waits_for)
            if key not in reads:
                reads[key] = next(new_ids)
                result.append(
                    variable._replace(
                        id=reads[key],
                        name=f"{variable.name}/_read_{len(reads)}",
                        op=ReadVariable(),
                        inputs=(inputs[index],),
                        controls=waits_for,
                        region=node.region,
                        part_of=variable.id,
                    )
                )
            inputs[index] = reads[key], 0
            read_by[node.id, variable.id] = reads[key]
        result.append(node if node.inputs == tuple(inputs) else node._replace(inputs=tuple(inputs)))
    return result


class _Updates:
    """Which updates each node depends on, as a set of bits."""

    def __init__(self) -> None:
        self._count = 0
        self._by_variable: dict[int, list[tuple[int, int]]] = collections.defaultdict(list)
        self._through: dict[int, int] = {}
        self._inside: dict[int, int] = collections.defaultdict(int)  # By If or While node.

    def visit(self, node: Node) -> int:
        """Take in the next node, and return the updates that come before it."""
        if not self._count and not node.op.updates_variables:
            return 0
        earlier = 0
        sources = [source for source, _ in node.inputs]
        for source in (*sources, *node.controls, *(node.region or ())[:1]):
            earlier |= self._through.get(source, 0)
        if isinstance(node.op, RESULTS):
            earlier |= self._inside[node.op.owner]
        through = earlier
        if node.op.updates_variables:
            for variable in sources[: node.op.variable_inputs]:
                self._by_variable[variable].append((self._count, node.id))
            through |= 1 << self._count
            self._count += 1
        self._through[node.id] = through
        if node.region is not None:
            self._inside[node.region[0]] |= through
        return earlier

    def of_variable(self, variable: int, bits: int) -> list[int]:
        """The ids of those updates that change `variable`, less any that a later one follows."""
        latest = []
        for bit, node_id in reversed(self._by_variable[variable]):
            if not bits:
                break
            if bits >> bit & 1:
                latest.append(node_id)
                bits &= ~self._through[node_id]
        return latest
