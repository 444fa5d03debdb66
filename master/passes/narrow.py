"""Choosing the transfers that travel as bfloat16."""

import dataclasses
from collections.abc import Iterator, Sequence

from graphspan.graph.node import Node
from graphspan.graph.types import dtypes
from graphspan.graph.walks import upstream
from graphspan.ops.control.control_flow import loop_updates
from graphspan.ops.state.variable_ops import Assign
from graphspan.protocol.partition import FromBfloat16, Partition, Recv, Send
from graphspan.protocol.settings import task_of


def narrow_transfers(
    partitions: Sequence[Partition], nodes: Sequence[Node], new_ids: Iterator[int]
) -> list[Partition]:
    """Mark each Send of float32 to another task, and widen the tensor again after its Recv.

    `nodes` is the graph that was partitioned. Exact tensors are left alone, and so is all that the
    initial value of a variable is computed from.
    """
    by_id = {node.id: node for node in nodes}
    exact = {node.id for node in nodes if node.exact} | initial_values(by_id)
    edges = set()
    for device, own in partitions:
        for node in own:
            if isinstance(node.op, Send) and node.inputs and task_of(node.op.to) != task_of(device):
                [(source, output)] = node.inputs
                if source not in exact and by_id[source].outputs[output].dtype is dtypes.float32:
                    edges.add(node.op.edge)

    def rewrite(node: Node) -> Iterator[Node]:
        if not isinstance(node.op, Send | Recv) or node.op.edge not in edges:
            yield node
            return
        marked = node._replace(op=dataclasses.replace(node.op, bfloat16=True))
        if isinstance(node.op, Send):
            yield marked
            return
        bits = node.outputs[0]._replace(dtype=dtypes.uint16)
        recv = marked._replace(id=next(new_ids), outputs=(bits,))
        yield recv
        # It takes over the Recv's id, and with that its users.
        name = f"{node.name}/_widen"
        yield node._replace(name=name, op=FromBfloat16(), inputs=((recv.id, 0),), controls=())

    return [
        Partition(device, tuple(new for node in own for new in rewrite(node)))
        for device, own in partitions
    ]


def initial_values(by_id: dict[int, Node]) -> set[int]:
    """The nodes that the initial value of a variable is computed from."""
    updates = loop_updates(by_id.values())

    def sources(node_id: int) -> list[int]:
        inputs = [source for source, _ in by_id[node_id].inputs]
        return [*inputs, updates[node_id].id] if node_id in updates else inputs

    roots = [n.id for n in by_id.values() if isinstance(n.op, Assign) and n.op.initializes]
    return set(upstream(roots, sources))
