"""Scheduling large transfers just ahead of their use.

A large tensor leaves its task through a `Hold` node, which waits for a node on the receiving
device: that control edge is the request. Whatever exists only to make the tensor waits in turn for
the previous Hold, so the sender makes one tensor ahead and no more.

This cannot deadlock. Every added edge points forward in one topological order of the graph, the
one in which each of those nodes comes as late as it can. So the graph stays acyclic, and
partitions of an acyclic graph never wait for each other in a circle.
"""

import collections
from collections.abc import Iterator, Sequence

from graphspan.graph.node import Node, Ref
from graphspan.graph.op import Op, estimated_size
from graphspan.graph.spec import Spec
from graphspan.master.order import order
from graphspan.ops.control_flow import If, While
from graphspan.protocol.partition import Hold, Partition, Recv, Send
from graphspan.protocol.settings import MeasuredCosts, task_of

LARGE_BYTES = 1 << 20

# Only their ratios matter: how many nodes a transfer must start ahead to be there in time.
_FLOPS_PER_S = 5e10
_MEMORY_BYTES_PER_S = 1e10
_LINK_BYTES_PER_S = 1e9


def schedule_recvs(
    nodes: Sequence[Node], costs: MeasuredCosts, new_ids: Iterator[int]
) -> list[Node]:
    """Return the placed nodes, with a Hold on each large tensor that goes to another task.

    What `costs` lacks is estimated from static shapes.
    """
    measured_s = dict(costs.nodes)
    rates = {(source, target): rate for source, target, rate in costs.links}
    nodes, destinations = _add_holds(nodes, new_ids)
    if not destinations:
        return nodes
    by_id = {node.id: node for node in nodes}
    serves = _exclusive_producers(by_id, destinations)
    waits: dict[int, int] = {}
    for block in order(nodes).values():
        receivers: dict[str, _Receiver] = collections.defaultdict(_Receiver)
        latest_hold: dict[tuple[str, str], int] = {}
        for node in _as_late_as_possible(block, by_id, serves):
            if node.id in serves:
                link = node.device, destinations[serves[node.id]]
                if node.id in destinations:
                    transfer_s = _bytes(node.outputs[0]) / (rates.get(link) or _LINK_BYTES_PER_S)
                    earlier = receivers[link[1]].request_for(transfer_s)
                    latest_hold[link] = node.id
                else:
                    earlier = latest_hold.get(link)
                if earlier is not None:
                    waits[node.id] = earlier
            if not node.op.constant_time and not isinstance(node.op, If | While):
                seconds = measured_s.get(node.name) or _seconds(node, by_id)
                receivers[node.device].add(node.id, seconds)
    return [n._replace(controls=(*n.controls, waits[n.id])) if n.id in waits else n for n in nodes]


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


def _add_holds(nodes: Sequence[Node], new_ids: Iterator[int]) -> tuple[list[Node], dict[int, str]]:
    """Return the nodes with the Holds among them, and the device that each Hold sends to."""
    by_id = {node.id: node for node in nodes}
    users: dict[tuple[Ref, str], list[Node]] = collections.defaultdict(list)
    for node in nodes:
        for ref in node.inputs:
            source = by_id[ref[0]]
            remote = source.device not in ("", node.device)
            large = remote and _bytes(source.outputs[ref[1]]) >= LARGE_BYTES
            if large and task_of(source.device) != task_of(node.device):
                users[ref, node.device].append(node)
    holds: dict[int, list[Node]] = collections.defaultdict(list)
    held: dict[tuple[Ref, str], Ref] = {}
    for (ref, device), consumers in users.items():
        source = by_id[ref[0]]
        # A tensor that enters a branch or loop is sent before that starts, unscheduled.
        if all(consumer.arm == source.arm for consumer in consumers):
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
    return result, {hold_id: device for (_, device), (hold_id, _) in held.items()}


def _exclusive_producers(by_id: dict[int, Node], holds: dict[int, str]) -> dict[int, int]:
    """Map each Hold, and each kernel on its device that serves it alone, to that Hold."""
    uses = collections.Counter(source for node in by_id.values() for source in _sources(node))
    serves = {}
    for hold_id in holds:
        hold = by_id[hold_id]
        own_uses: collections.Counter[int] = collections.Counter()
        pending = [hold]
        while pending:
            node = pending.pop()
            serves[node.id] = hold_id
            for source in map(by_id.__getitem__, _sources(node)):
                own_uses[source.id] += 1
                beside = source.device == hold.device and source.arm == hold.arm
                if beside and own_uses[source.id] == uses[source.id] and _can_wait(source.op):
                    pending.append(source)
    return serves


def _can_wait(op: Op) -> bool:
    # Delaying an op on a variable could change which updates it comes before.
    has_kernel = type(op).kernel is not Op.kernel or type(op).bind is not Op.bind
    return has_kernel and not op.variable_inputs


def _as_late_as_possible(
    block: list[Node], by_id: dict[int, Node], late: dict[int, int]
) -> Iterator[Node]:
    """Yield the block in order, but with each node of `late` just before its first user."""
    done: set[int] = set()
    for root in block:
        pending = [] if root.id in late else [root]
        while pending:
            node = pending.pop()
            missing = [s for s in _sources(node) if s in late and s not in done]
            if missing:
                pending += [node, *(by_id[source] for source in reversed(missing))]
            elif node.id not in done:
                done.add(node.id)
                yield node


def _sources(node: Node) -> list[int]:
    return [*(source for source, _ in node.inputs), *node.controls]


def _bytes(tensor: Spec) -> int:
    return estimated_size(tensor) * tensor.dtype.size


def _seconds(node: Node, by_id: dict[int, Node]) -> float:
    cost = node.op.cost(
        [by_id[source].outputs[index] for source, index in node.inputs], node.outputs
    )
    return cost.flops / _FLOPS_PER_S + cost.bytes_touched / _MEMORY_BYTES_PER_S
