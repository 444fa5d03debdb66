"""Loops that only count. Each device can count for itself, and need not be sent the predicate.

That takes a message off the critical path of every iteration.
"""

from collections.abc import Mapping

from graphspan.graph.node import Node
from graphspan.graph.region import BODY, CONDITION
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.master.passes.order import Blocks
from graphspan.ops.control.control_flow import loop_updates

# On scalar integers and bools, these cannot fail, and give the same on every device.
_COUNTING_UFUNCS = {
    *("add", "subtract", "multiply", "minimum", "maximum"),
    *("less", "less_equal", "greater", "greater_equal", "equal", "not_equal"),
    *("logical_and", "logical_or", "logical_not"),
}
# Every device repeats them in every iteration.
_MAX_NODES = 16


def counting_nodes(test: Node, blocks: Blocks, by_id: Mapping[int, Node]) -> list[Node] | None:
    """All the nodes of a loop that its LoopCond `test` follows from, in their order.

    None if one of them does more than count on the test's device, or has to wait for anything.
    """
    assert test.region is not None
    regions = (test.region[0], CONDITION), (test.region[0], BODY)
    updates = loop_updates(blocks[regions[1]])
    found, pending = set(), [test]
    while pending:
        node = pending.pop()
        if node.id in found:
            continue
        found.add(node.id)
        op = node.op
        counts = op.kernel_ufunc in _COUNTING_UFUNCS or op.is_identity or op.is_constant
        if op.stateful or node.controls or node.device != test.device:
            return None
        if node.id in updates:
            pending.append(updates[node.id])
        elif not counts:
            return None
        for source_id, output in node.inputs:
            source = by_id[source_id]
            if not _is_count(source.outputs[output]):
                return None
            if source.device and source.region in regions:
                pending.append(source)
    if len(found) > _MAX_NODES:
        return None
    return [node for region in regions for node in blocks[region] if node.id in found]


def _is_count(spec: Spec) -> bool:
    return spec.shape == () and (spec.dtype.is_integer or spec.dtype is dtypes.bool)
