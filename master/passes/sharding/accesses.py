"""Giving every part of a variable its reads and updates in the same order."""

import collections
from collections.abc import Sequence

from graphspan.graph.node import Node, Ref
from graphspan.master.passes.order import as_run, order


def keep_order_of_accesses(nodes: Sequence[Node]) -> Sequence[Node]:
    """Make each update wait for the reads and the update that come before it without sharding.

    A path between two nodes is not enough, since it may lead through only some devices' parts. For
    the same reason each read waits for the update before it.
    """
    updated = {ref[0] for node in nodes if node.op.updates_variables for ref in _variables(node)}
    uses = collections.Counter(ref[0] for node in nodes for ref in _variables(node))
    if all(uses[variable] < 2 for variable in updated):
        return nodes
    positions = {node.id: position for position, node in enumerate(nodes)}
    last_update: dict[int, list[int]] = collections.defaultdict(list)
    reads_since: dict[int, list[int]] = collections.defaultdict(list)
    result = list(nodes)
    for node in as_run(order(nodes)):
        earlier: list[int] = []
        for variable, _ in _variables(node):
            earlier += last_update[variable]
            if node.op.updates_variables:
                earlier += reads_since.pop(variable, ())
                last_update[variable] = [node.id]
            else:
                reads_since[variable].append(node.id)
        # Later stages need each node after its sources. A node made later has no path to it.
        if waits := [other for other in earlier if positions[other] < positions[node.id]]:
            controls = tuple(dict.fromkeys([*node.controls, *waits]))
            result[positions[node.id]] = node._replace(controls=controls)
    return result


def _variables(node: Node) -> Sequence[Ref]:
    return node.inputs[: node.op.variable_inputs]
