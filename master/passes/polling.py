"""Choosing the transfers that may travel by a FIFO, which their receiver polls."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

from graphspan.graph.node import Node
from graphspan.graph.types import dtypes
from graphspan.ops.control.control_flow import OWNERS, While
from graphspan.protocol.partition import Partition, Recv, Send, work_of
from graphspan.protocol.settings import is_cpu, task_of
from graphspan.wire.memory.pool import SMALL_BYTES


def mark_polled(partitions: Sequence[Partition]) -> list[Partition]:
    """Mark the Sends and Recvs of tensors that may be small, between the CPUs of two tasks.

    A Recv that its partition begins with is left out, since nothing may be running to poll for it.
    So is a task with several partitions, which would hold each other up, and what is in nested
    loops, since a FIFO counts the iterations of one.
    """
    tasks = collections.Counter(task_of(device) for device, _ in partitions)
    edges: set[int] = set()
    for device, nodes in partitions if len(tasks) > 1 else ():
        if is_cpu(device) and tasks[task_of(device)] == 1:
            edges.update(_polled_by(nodes))

    def marked(node: Node) -> Node:
        if isinstance(node.op, Send | Recv) and node.op.edge in edges:
            return node._replace(op=dataclasses.replace(node.op, polled=True))
        return node

    if not edges:
        return list(partitions)
    return [Partition(device, tuple(map(marked, nodes))) for device, nodes in partitions]


def _polled_by(nodes: Sequence[Node]) -> Iterator[int]:
    first = [node.id for node in work_of(nodes)[:1]]
    # How many loops lie around the regions of each branch and loop, which comes after those.
    depths: dict[int, int] = {}
    for node in reversed(nodes):
        depth = 0 if node.region is None else depths[node.region[0]]
        if isinstance(op := node.op, OWNERS):
            depths[node.id] = depth + isinstance(op, While)
        elif isinstance(op, Recv) and depth < 2 and node.id not in first and _suits(node, op):
            yield op.edge


def _suits(node: Node, op: Recv) -> bool:
    if op.bfloat16 or not is_cpu(op.source):
        return False
    return all(
        spec.dtype is not dtypes.string and (spec.nbytes or 0) <= SMALL_BYTES
        for spec in node.outputs
    )
