"""Describing a plan for `Session.explain`."""

from collections.abc import Iterator, Mapping, Sequence

from graphspan.graph.node import Node, Ref
from graphspan.placement.model.shapes import Shapes
from graphspan.placement.model.work import is_copied
from graphspan.placement.rules.placer import Choice
from graphspan.protocol.partition import Feed, Partition, Recv, Send, carried_name, collective_users
from graphspan.protocol.placement import PlannedCollective, PlannedTransfer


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
    for node, nbytes in _received(partitions, shapes):
        assert isinstance(node.op, Recv)
        yield PlannedTransfer(carried_name(node), node.op.source, node.device, nbytes)


def collective_rows(
    partitions: Sequence[Partition],
    shapes: Shapes,
    planned: Mapping[int, PlannedCollective],
    graph: Sequence[Node],
) -> list[PlannedCollective]:
    """Those that move anything, with the bytes of their transfers, in the order of their causes.

    `planned` has the row of each node that the sharding pass made. The rest are of `all_reduce`.
    """
    sizes = {node.id: nbytes for node, nbytes in _received(partitions, shapes)}
    by_scope: dict[str, PlannedCollective] = {}
    totals: dict[PlannedCollective, int | None] = {}
    for partition in partitions:
        for recv_id, user in collective_users(partition.nodes).items():
            if (row := planned.get(user.id)) is None:
                scope = graph[user.user_id].name.rpartition("/")[0]
                row = PlannedCollective("all-reduce", scope, user.user_id, None)
                row = by_scope.setdefault(scope, row)
            total, nbytes = totals.get(row, 0), sizes[recv_id]
            totals[row] = None if total is None or nbytes is None else total + nbytes
    rows = [row._replace(wire_bytes=total) for row, total in totals.items()]
    return sorted(rows, key=lambda row: row.cause)


def _received(partitions: Sequence[Partition], shapes: Shapes) -> Iterator[tuple[Node, int | None]]:
    nodes = [node for partition in partitions for node in partition.nodes]
    sent = {n.op.edge: n.inputs[0] for n in nodes if isinstance(n.op, Send) and n.inputs}
    for node in nodes:
        if isinstance(node.op, Recv) and node.outputs:
            ref = sent[node.op.edge]
            size = None if ref in shapes.guessed else shapes.specs[ref].size
            yield node, None if size is None else size * node.outputs[0].dtype.size
