"""Groups of nodes that must share a device."""

from collections.abc import Iterator, Sequence

from graphspan.graph.disjoint_sets import DisjointSets
from graphspan.graph.node import Node


def anchors(node: Node) -> Iterator[int]:
    """The nodes that this one must sit with: those it was told to, and the variables it holds."""
    yield from node.colocate
    for source, _ in node.inputs[: node.op.variable_inputs]:
        yield source


def colocation_groups(nodes: Sequence[Node]) -> list[list[Node]]:
    """Split `nodes`, which include all their anchors, into groups. The order is kept."""
    sets = DisjointSets()
    for node in nodes:
        if node.colocate or node.op.variable_inputs:
            for anchor in anchors(node):
                sets.join(node.id, anchor)
    groups: dict[int, list[Node]] = {}
    for node in nodes:
        groups.setdefault(sets.leader_of(node.id), []).append(node)
    return list(groups.values())
