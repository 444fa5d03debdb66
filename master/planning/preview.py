"""Describing a plan for `Session.explain`."""

from collections.abc import Iterator, Mapping, Sequence

from graphspan.graph.node import Node, Ref
from graphspan.placement.model.shapes import Shapes
from graphspan.placement.model.work import is_copied
from graphspan.placement.rules.placer import Choice
from graphspan.protocol.partition import Feed, Partition, Recv, Send, carried_name
from graphspan.protocol.placement import PlannedTransfer


def node_rows(
    needed: Sequence[Node], placed: Mapping[int, Choice], feeds: Sequence[Ref], automatic: bool
) -> list[tuple[int, str, str]]:
    """The id, device and reason of each of the user's nodes that a step needs."""
    first_users = {
        source: node.id for node in reversed(needed) if node.id >= 0 for source, _ in node.inputs
    }
    rows = {}
    for node in needed:
        if isinstance(node.op, Feed) and (source := feeds[node.op.index][0]) in placed:
            beside = first_users.get(node.id, source) if automatic else source
            rows[source] = placed[beside].device, "it is fed, straight to whoever uses it"
        elif node.id >= 0:
            device, reason = placed[node.id]
            rows[node.id] = device, "a copy goes to whoever uses it" if is_copied(node) else reason
    return [(node_id, *rows[node_id]) for node_id in sorted(rows)]


def transfer_rows(partitions: Sequence[Partition], shapes: Shapes) -> Iterator[PlannedTransfer]:
    """One for each tensor that goes between devices."""
    nodes = [node for partition in partitions for node in partition.nodes]
    sent = {n.op.edge: n.inputs[0] for n in nodes if isinstance(n.op, Send) and n.inputs}
    for node in nodes:
        if isinstance(node.op, Recv) and node.outputs:
            ref = sent[node.op.edge]
            size = None if ref in shapes.guessed else shapes.specs[ref].size
            nbytes = None if size is None else size * node.outputs[0].dtype.size
            yield PlannedTransfer(carried_name(node), node.op.source, node.device, nbytes)
