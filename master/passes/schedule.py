"""Scheduling large transfers just ahead of their use.

A large tensor leaves its task through a `Hold` node, which waits for a node on the receiving
device: that control edge is the request. The kernels that make the tensor wait in turn for the
previous Hold, so the sender makes one tensor ahead and no more.

This cannot deadlock. Every added edge points forward in one topological order of the graph, the
one in which each node comes only when a large tensor's user needs it. So the graph stays acyclic,
and partitions of an acyclic graph never wait for each other in a circle.
"""

import collections
from collections.abc import Collection, Iterator, Mapping, Sequence

from graphspan.graph.node import Node, Ref, RegionId
from graphspan.graph.op import estimated_size
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.master.passes.order import edges, order
from graphspan.ops.control.control_flow import Exit, If, LoopVariable, Merge, While
from graphspan.ops.io.iterators import InputOp
from graphspan.ops.io.py_func import PythonCall
from graphspan.ops.state.variable_ops import VariableOp
from graphspan.placement.model.hardware import NETWORK, Kind
from graphspan.protocol.partition import Hold, Partition, Recv, Send
from graphspan.protocol.placement import Profile
from graphspan.protocol.settings import task_of

LARGE_BYTES = 1 << 20
_UNKNOWN_DIMENSION = 1024
_STRUCTURE = (If, While, Merge, Exit, LoopVariable, VariableOp)


def schedule_recvs(nodes: Sequence[Node], costs: Profile, new_ids: Iterator[int]) -> list[Node]:
    """Return the placed nodes, with a Hold on each large tensor that goes to another task.

    What `costs` lacks is estimated from static shapes.
    """
    measured_s = {node.name: node.seconds for node in costs.nodes}
    rates = {(source, target): rate for source, target, _, rate in costs.links}
    nodes, holds = _add_holds(nodes, costs, new_ids)
    if not holds:
        return nodes
    ordered = [node for block in order(nodes).values() for node in block]
    nodes = _with_controls(nodes, _keep_order_of_effects(ordered))
    by_id = {node.id: node for node in nodes}
    receivers: dict[tuple[RegionId | None, str], _Receiver] = collections.defaultdict(_Receiver)
    latest_hold: dict[tuple[RegionId | None, str, str], int] = {}
    waits: dict[int, int | None] = {}
    for node, hold in _on_demand(nodes, ordered, holds):
        is_kernel = not node.op.constant_time and not isinstance(node.op, _STRUCTURE)
        if hold is not None and node.device == hold.device:
            target, nbytes = holds[hold.id]
            if node is hold:
                rate = rates.get((node.device, target)) or NETWORK.bytes_per_s
                waits[node.id] = receivers[node.region, target].request_for(nbytes / rate)
                latest_hold[node.region, node.device, target] = node.id
            elif is_kernel:
                waits[node.id] = latest_hold.get((node.region, node.device, target))
        if is_kernel:
            seconds = measured_s.get(node.name) or _seconds(node, by_id)
            receivers[node.region, node.device].add(node.id, seconds)
    return _with_controls(nodes, waits)


def mark_requests(partitions: Sequence[Partition], nodes: Sequence[Node]) -> list[Partition]:
    """Give each scheduled Recv, as its control input, the node whose end requests the tensor."""
    triggers = {node.id: node.controls for node in nodes if isinstance(node.op, Hold)}
    by_edge = {
        node.op.edge: triggers[node.inputs[0][0]]
        for partition in partitions
        for node in partition.nodes
        if isinstance(node.op, Send) and node.inputs and node.inputs[0][0] in triggers
    }

    def mark(node: Node) -> Node:
        scheduled = isinstance(node.op, Recv) and by_edge.get(node.op.edge)
        return node._replace(controls=scheduled) if scheduled else node

    return [Partition(device, tuple(map(mark, own))) for device, own in partitions]


class _Receiver:
    """The kernels that one device has run so far."""

    def __init__(self) -> None:
        self._kernels: list[tuple[int, float]] = []
        # The last three places among them where a large tensor is first used.
        self._uses: collections.deque[int] = collections.deque(maxlen=3)

    def add(self, node_id: int, seconds: float) -> None:
        self._kernels.append((node_id, seconds))

    def request_for(self, transfer_s: float) -> int | None:
        """The kernel after which to ask for a tensor that the next one needs; None for at once.

        It is early enough for the kernels between to cover the transfer, but never so early that
        the tensors of more than two kernels are here or on their way.
        """
        index = len(self._kernels)
        if not self._uses or self._uses[-1] != index:
            self._uses.append(index)
        earliest = self._uses[0] if len(self._uses) == 3 else -1
        uncovered_s = transfer_s
        index -= 1
        while index > earliest and uncovered_s > 0:
            uncovered_s -= self._kernels[index][1]
            index -= 1
        return self._kernels[index][0] if index >= 0 else None


def _add_holds(
    nodes: Sequence[Node], costs: Profile, new_ids: Iterator[int]
) -> tuple[list[Node], dict[int, tuple[str, int]]]:
    """Return the nodes with the Holds among them, and each Hold's target device and bytes."""
    measured = {
        (node.name, output): nbytes
        for node in costs.nodes
        for output, nbytes in enumerate(node.output_bytes)
        if nbytes  # Not a node that did not run.
    }

    def size_of(source: Node, output: int) -> int:
        return measured.get((source.name, output), _guess_bytes(source.outputs[output]))

    by_id = {node.id: node for node in nodes}
    users: dict[tuple[Ref, str], list[Node]] = collections.defaultdict(list)
    for node in nodes:
        for ref in node.inputs:
            source = by_id[ref[0]]
            remote = source.device not in ("", node.device)
            large = remote and size_of(source, ref[1]) >= LARGE_BYTES
            if large and task_of(source.device) != task_of(node.device):
                users[ref, node.device].append(node)
    holds: dict[int, list[Node]] = collections.defaultdict(list)
    held: dict[tuple[Ref, str], Ref] = {}
    for (ref, device), consumers in users.items():
        source = by_id[ref[0]]
        # A tensor that enters a branch or loop is sent before that starts, unscheduled.
        if all(consumer.region == source.region for consumer in consumers):
            hold = source._replace(
                id=next(new_ids),
                name=f"{source.name}/_hold_{len(held)}",
                op=Hold(),
                inputs=(ref,),
                controls=(),
                outputs=(source.outputs[ref[1]],),
            )
            holds[source.id].append(hold)
            held[ref, device] = hold.id, 0
    result = []
    for node in nodes:
        inputs = tuple(held.get((ref, node.device), ref) for ref in node.inputs)
        result += [node._replace(inputs=inputs), *holds.get(node.id, ())]
    return result, {
        hold_id: (device, size_of(by_id[ref[0]], ref[1]))
        for (ref, device), (hold_id, _) in held.items()
    }


def _keep_order_of_effects(ordered: Sequence[Node]) -> dict[int, int | None]:
    """Chain each device's variable ops, iterator reads and Python calls, in their usual order."""
    waits = {}
    latest: dict[tuple[RegionId | None, str], int] = {}
    for node in ordered:
        if node.op.variable_inputs or isinstance(node.op, InputOp | PythonCall):
            waits[node.id] = latest.get((node.region, node.device))
            latest[node.region, node.device] = node.id
    return waits


def _with_controls(nodes: Sequence[Node], waits: Mapping[int, int | None]) -> list[Node]:
    return [
        node
        if (earlier := waits.get(node.id)) is None or earlier in node.controls
        else node._replace(controls=(*node.controls, earlier))
        for node in nodes
    ]


def _on_demand(
    nodes: Sequence[Node], ordered: Sequence[Node], holds: Collection[int]
) -> Iterator[tuple[Node, Node | None]]:
    """Yield the users of Holds in order, each after what it needs and then its own Holds.

    With each node comes the Hold that first needed it, if any. Nodes that none of them needs are
    left out: they could all come last.
    """
    position = {node.id: index for index, node in enumerate(ordered)}
    ranked = sorted(range(len(nodes)), key=lambda index: position[nodes[index].id])
    successors, _ = edges(nodes)
    needs: list[list[int]] = [[] for _ in nodes]
    for index in sorted(ranked, key=lambda index: nodes[index].id in holds):
        for user in successors[index]:
            needs[user].append(index)
    seen = [False] * len(nodes)
    for root in ranked:
        if seen[root] or not any(nodes[index].id in holds for index in needs[root]):
            continue
        seen[root] = True
        path: list[tuple[int, Iterator[int], Node | None]] = [(root, iter(needs[root]), None)]
        while path:
            index, remaining, hold = path[-1]
            need = next((other for other in remaining if not seen[other]), None)
            if need is None:
                path.pop()
                yield nodes[index], hold
            else:
                seen[need] = True
                path.append(
                    (need, iter(needs[need]), nodes[need] if nodes[need].id in holds else hold)
                )


def _guess_bytes(tensor: Spec) -> int:
    """A tensor whose size has no known part counts as large: that mistake costs only a message."""
    is_open = tensor.shape is None or set(tensor.shape) == {None}
    if is_open or tensor.dtype is dtypes.string:
        return LARGE_BYTES
    return estimated_size(tensor, _UNKNOWN_DIMENSION) * tensor.dtype.size


def _seconds(node: Node, by_id: dict[int, Node]) -> float:
    inputs = [by_id[source].outputs[index] for source, index in node.inputs]
    return Kind().seconds(node.op.cost(inputs, node.outputs))
