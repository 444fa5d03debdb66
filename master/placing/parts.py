"""Preparing a sharded step for the search, which may move only the nodes that are on no mesh."""

import collections
from collections.abc import Mapping, Sequence

from graphspan.graph.node import Node
from graphspan.ops.distributed.exchange import Collective
from graphspan.ops.distributed.pieces import Piece
from graphspan.placement.model.work import is_copied
from graphspan.placement.rules.placer import Choice


def with_default_devices(nodes: Sequence[Node], default: Mapping[int, Choice]) -> list[Node]:
    """The sharding pass needs a device for each node. Reads and fetches go with their inputs."""
    devices: dict[int, str] = {}
    for node in nodes:
        if node.id >= 0:
            devices[node.id] = default[node.id].device
        else:
            devices[node.id] = devices[node.inputs[0][0]] if node.inputs else ""
    return [node if is_copied(node) else node._replace(device=devices[node.id]) for node in nodes]


def with_helpers_tied(nodes: Sequence[Node]) -> list[Node]:
    """What cuts up the result of one of the user's nodes, or gathers its input, moves with it."""
    users: dict[int, list[int]] = collections.defaultdict(list)
    for node in nodes:
        for source, _ in node.inputs:
            users[source].append(node.id)
    by_id = {node.id: node for node in nodes}

    def is_whole(node: Node) -> bool:
        is_read = node.op.variable_inputs and node.inputs[0][0] >= 0
        return bool(node.id >= 0 or is_read) and not is_copied(node)

    def tied(node: Node) -> Node:
        if isinstance(node.op, Piece) and node.inputs[0][0] in by_id:
            others = [node.inputs[0][0]]
        else:
            others = users[node.id] if isinstance(node.op, Collective) else []
        if others and all(is_whole(by_id[other]) for other in others):
            return node._replace(colocate=(others[0],))
        return node

    return [tied(node) if node.id < 0 else node for node in nodes]
