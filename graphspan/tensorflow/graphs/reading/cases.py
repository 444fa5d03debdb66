"""Rewriting the many-sided Switch that freezing makes of a Case, as a chain of two-sided ones."""

import dataclasses

from graphspan.tensorflow import schemas
from graphspan.tensorflow.graphs.reading.faults import MAX_NESTING, too_deep
from graphspan.tensorflow.graphs.reading.nodes import MERGES, Node, Nodes, Ref, behind_identities

INDEX_TEST = "test of an index"


def with_two_sided_switches(nodes: Nodes) -> Nodes:
    """An index that is out of range takes the last side. A Merge has its inputs in that order."""
    added: Nodes = {}
    sides: dict[Ref, Ref] = {}
    for node in nodes.values():
        if node.op == "_SwitchN" and len(node.inputs) == 2 and "num_outs" in node.attr:
            if (last := node.attr["num_outs"].i - 1) > MAX_NESTING:
                raise too_deep("its branches")
            rest, (index, controls) = node.inputs[0], behind_identities(nodes, node.inputs[1])
            for side in range(last):
                test = f"{index.node}/{index.output}_is_{side}"
                switch = f"{node.name}/{side}" if side else node.name
                attr = {"index": schemas.AttrValue(i=side)}
                added[test] = Node(test, INDEX_TEST, (index,), attr=attr)
                added[switch] = Node(
                    switch, "Switch", (rest, Ref(test)), (*node.controls, *controls)
                )
                sides[Ref(node.name, side)], rest = Ref(switch, 1), Ref(switch, 0)
            sides[Ref(node.name, last)] = rest
    if not added:
        return nodes
    result = {}
    for name, node in nodes.items():
        inputs = [sides.get(ref, ref) for ref in node.inputs]
        while node.op in MERGES and len(inputs) > 2:
            inner = f"{name}/{len(inputs)}"
            result[inner] = Node(inner, "Merge", tuple(inputs[-2:]))
            inputs[-2:] = [Ref(inner)]
        result[name] = dataclasses.replace(node, inputs=tuple(inputs))
    return result | added
