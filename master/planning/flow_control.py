"""Keeping a device, within one step, from making tensors far ahead of the device that takes them.

A sender that would get too far ahead first waits for an acknowledgement: a control edge from one of
the receiver's Recvs. No node moves, and a plan that sends little is left as it is.

This cannot deadlock. The edges come from a dry run of the partitions, in which each
acknowledgement is sent before it is waited for, so that run is one order in which every edge points
forward. Where the dry run would stall, because a receiver first needs what its sender makes later,
the sender goes on. The dry run never passes a node that waits for other steps, so no
acknowledgement depends on one.
"""

import collections
import itertools
from collections.abc import Iterator, Sequence

from graphspan.graph.node import Node, RegionId
from graphspan.graph.types import dtypes
from graphspan.master.planning.admission import MAX_BYTES_IN_FLIGHT, UNKNOWN_BYTES
from graphspan.ops.control.control_flow import OWNERS
from graphspan.ops.state.variable_ops import ReadVariable
from graphspan.protocol.partition import Partition, Recv, Send, carried_name
from graphspan.wire.memory.pool import SMALL_BYTES

# Enough for making, moving and using tensors to overlap, however large they are.
MIN_TENSORS_AHEAD = 4
# A sender that has to wait, waits for some room, so that small tensors share an acknowledgement.
_RESUME_BYTES = MAX_BYTES_IN_FLIGHT * 7 // 8


class _Flow:
    """The tensors from one device to another that no acknowledgement covers yet."""

    def __init__(self) -> None:
        self.nbytes = 0
        self.count = 0
        # Those that the receiver has taken in the dry run, in its order.
        self.taken: collections.deque[tuple[Node, int]] = collections.deque()

    def exceeds(self, nbytes: int) -> bool:
        return self.nbytes > nbytes and self.count >= MIN_TENSORS_AHEAD

    def make_room(self, bound: int) -> Node | None:
        """Return the Recv to wait for, if there is one."""
        recv = None
        while self.taken and self.exceeds(min(bound, _RESUME_BYTES)):
            recv, nbytes = self.taken.popleft()
            self.nbytes -= nbytes
            self.count -= 1
        return recv


def add_flow_control(partitions: list[Partition], new_ids: Iterator[int]) -> list[Partition]:
    """Return the partitions with the Sends and Recvs of their acknowledgements."""
    nodes = [node for partition in partitions for node in partition.nodes]
    recvs = {node.op.edge: node for node in nodes if isinstance(node.op, Recv)}
    if sum(map(_bytes_of, recvs.values())) <= MAX_BYTES_IN_FLIGHT:
        return partitions
    regions: dict[RegionId | None, dict[str, list[Node]]] = collections.defaultdict(dict)
    for device, own in partitions:
        for node in own:
            regions[node.region].setdefault(device, []).append(node)
    if barriers := _barriers(nodes):
        regions = {None: regions[None]}  # A device may enter a region only after one.
    made = _made_for_others(nodes, recvs)
    before: dict[int, list[Node]] = collections.defaultdict(list)
    after: dict[int, list[Node]] = collections.defaultdict(list)
    edges = itertools.count(max(recvs) + 1)
    for blocks in regions.values():
        for waiter, recv in _DryRun(blocks, made, barriers).acknowledgements():
            edge, name = next(edges), carried_name(recv)
            send = Node(next(new_ids), f"{name}/_send_{edge}", Send(edge, waiter.device))
            wait = Node(next(new_ids), f"{name}/_recv_{edge}", Recv(edge, recv.device))
            send = send._replace(controls=(recv.id,), device=recv.device, region=recv.region)
            after[recv.id].append(send)
            before[waiter.id].append(wait._replace(device=waiter.device, region=recv.region))

    def with_acknowledgements(node: Node) -> Sequence[Node]:
        return *before.get(node.id, ()), node, *after.get(node.id, ())

    return [
        Partition(device, tuple(itertools.chain.from_iterable(map(with_acknowledgements, own))))
        for device, own in partitions
    ]


def _bytes_of(recv: Node) -> int:
    if not recv.outputs:
        return 0
    [spec] = recv.outputs
    nbytes = UNKNOWN_BYTES if spec.nbytes is None or spec.dtype is dtypes.string else spec.nbytes
    return nbytes if nbytes > SMALL_BYTES else 0


def _barriers(nodes: Sequence[Node]) -> set[int]:
    """The nodes that may wait for other steps, and the branches and loops around them."""
    region_of = {node.id: node.region for node in nodes}
    found = set()
    for node_id in [node.id for node in nodes if node.op.steps_awaited]:
        found.add(node_id)
        while (region := region_of[node_id]) is not None:
            found.add(node_id := region[0])
    return found


def _made_for_others(nodes: Sequence[Node], recvs: dict[int, Node]) -> dict[int, list[Node]]:
    """The Recvs of each node's large tensors, but for those that their device holds anyway."""
    stored = set()
    made = collections.defaultdict(list)
    for node in nodes:
        is_view = node.op.constant_time and (not node.inputs or node.inputs[0][0] in stored)
        if is_view or isinstance(node.op, ReadVariable):
            stored.add(node.id)
        elif isinstance(node.op, Send) and node.inputs:
            source, recv = node.inputs[0][0], recvs[node.op.edge]
            if source not in stored and _bytes_of(recv):
                made[source].append(recv)
    return made


class _DryRun:
    """Runs each device's nodes of one region. A branch or loop waits for all its devices."""

    def __init__(
        self, blocks: dict[str, list[Node]], made: dict[int, list[Node]], barriers: set[int]
    ) -> None:
        self._barriers = barriers
        self._left = {device: collections.deque(nodes) for device, nodes in blocks.items()}
        self._made = made
        self._absent = collections.Counter(
            node.id for own in blocks.values() for node in own if isinstance(node.op, OWNERS)
        )
        self._entered: set[tuple[int, str]] = set()
        self._sent: set[int] = set()
        self._flows: dict[tuple[str, str], _Flow] = collections.defaultdict(_Flow)
        self._flow_of: dict[int, _Flow] = {}  # By Recv.
        self._acknowledgements: list[tuple[Node, Node]] = []

    def acknowledgements(self) -> list[tuple[Node, Node]]:
        """Each node that has to wait, with the Recv on another device that it waits for."""
        while any(self._step(device, force) for force in (False, True) for device in self._left):
            for device in self._left:
                while self._step(device, force=False):
                    pass
        return self._acknowledgements

    def _step(self, device: str, force: bool) -> bool:
        """Return whether the device got on. With `force` it goes beyond the bound."""
        if not (left := self._left[device]) or left[0].id in self._barriers:
            return False
        node = left[0]
        if isinstance(node.op, OWNERS):
            if (node.id, device) not in self._entered:
                self._entered.add((node.id, device))
                self._absent[node.id] -= 1
                return True
            if self._absent[node.id]:
                return False
        elif isinstance(node.op, Send):
            self._sent.add(node.op.edge)
        elif isinstance(node.op, Recv):
            if node.op.edge not in self._sent:
                return False
            if node.id in self._flow_of:
                self._flow_of[node.id].taken.append((node, _bytes_of(node)))
        elif node.id in self._made and not self._make(node, force):
            return False
        left.popleft()
        return True

    def _make(self, node: Node, force: bool) -> bool:
        outputs = [(recv, self._flows[node.device, recv.device]) for recv in self._made[node.id]]
        for recv, flow in outputs:
            bound = MAX_BYTES_IN_FLIGHT - _bytes_of(recv)
            if flow.exceeds(bound) and (taken := flow.make_room(bound)) is not None:
                self._acknowledgements.append((node, taken))
            if flow.exceeds(bound) and not force:
                return False
        for recv, flow in outputs:
            self._flow_of[recv.id] = flow
            flow.nbytes += _bytes_of(recv)
            flow.count += 1
        return True
