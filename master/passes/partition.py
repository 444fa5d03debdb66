"""Cutting an ordered graph into one partition for each device."""

import collections
import itertools
from collections.abc import Iterator

from graphspan.graph.node import Node, Ref, RegionId
from graphspan.graph.region import BODY, CONDITION, ELSE, THEN
from graphspan.master.passes.counting import counting_nodes
from graphspan.master.passes.order import Blocks
from graphspan.ops.control.control_flow import (
    OWNERS,
    If,
    LoopCond,
    Merge,
    NextIteration,
    While,
    enclosing_loop,
)
from graphspan.protocol.partition import Partition, Recv, Send
from graphspan.protocol.settings import is_cpu
from graphspan.wire.memory.pool import SMALL_BYTES

_CONTROL = -1  # In place of an output's index.


def partition(blocks: Blocks, new_ids: Iterator[int]) -> list[Partition]:
    """Join the devices with one Send/Recv pair for each tensor and destination.

    A node without a device has no inputs, and is copied to each device that uses it.

    A Send comes right after its producer, and a Recv just before its first user, both in the
    producer's region. So each Recv follows its Send in the one order, and no wait can be circular.
    """
    cutter = _Cutter(blocks, new_ids)
    cutter.cut(None)
    return [Partition(device, cutter.with_sends(own)) for device, own in cutter.nodes.items()]


class _Cutter:
    def __init__(self, blocks: Blocks, new_ids: Iterator[int]) -> None:
        self.nodes: dict[str, list[Node]] = collections.defaultdict(list)
        self._sends: dict[int, list[Node]] = collections.defaultdict(list)  # By producer.
        self._blocks = blocks
        self._new_ids = new_ids
        self._edges = itertools.count()
        self._by_id = {node.id: node for block in blocks.values() for node in block}
        self._positions = {node_id: index for index, node_id in enumerate(self._by_id)}
        self._brought: dict[tuple[Ref, str], Ref] = {}
        self._merges: dict[int, list[Node]] = collections.defaultdict(list)
        # The devices that have a part in each branch or loop, as ordered sets.
        self._members: dict[int, dict[str, None]] = collections.defaultdict(dict)
        # For each loop: its senders and receivers, and whether a tensor between them is large.
        self._flows: dict[int, dict[tuple[str, str], bool]] = collections.defaultdict(dict)
        for node in self._by_id.values():
            if node.region is not None or isinstance(node.op, Merge):
                self._enrol(node)

    def _enrol(self, node: Node) -> None:
        if not node.device or isinstance(node.op, OWNERS):
            return
        if isinstance(node.op, Merge):
            self._merges[node.op.owner].append(node)
            self._members[node.op.owner][node.device] = None
        region = node.region
        while region is not None:
            self._members[region[0]][node.device] = None
            region = self._by_id[region[0]].region

    def cut(self, region: RegionId | None) -> None:
        for node in self._blocks[region]:
            if isinstance(node.op, If):
                self._cut_branch(node)
            elif isinstance(node.op, While):
                self._cut_loop(node, node.op.window)
            elif node.device:
                inputs = tuple([self._bring(ref, node.device) for ref in node.inputs])
                if node.controls or inputs != node.inputs:
                    node = node._replace(inputs=inputs, controls=self._bring_controls(node))
                self.nodes[node.device].append(node)

    def with_sends(self, own: list[Node]) -> tuple[Node, ...]:
        nodes = []
        for node in own:
            nodes.append(node)
            nodes += self._sends.get(node.id, ())
        return tuple(nodes)

    def _cut_branch(self, owner: Node) -> None:
        self.cut((owner.id, THEN))
        self.cut((owner.id, ELSE))
        for merge in self._merges[owner.id]:
            for ref in merge.inputs:
                self._bring(ref, merge.device)
        for device in self._members[owner.id]:
            self._add_owner(owner, device, self._bring(owner.inputs[0], device))

    def _cut_loop(self, owner: Node, window: int) -> None:
        self.cut((owner.id, CONDITION))
        test = next(n for n in self._blocks[owner.id, CONDITION] if isinstance(n.op, LoopCond))
        self.cut((owner.id, BODY))
        members = self._members[owner.id]
        others = [device for device in members if device != test.device]
        counting = None
        if others and window > 1 and all(is_cpu(device) for device in members):
            counting = counting_nodes(test, self._blocks, self._by_id)
        # The predicate's device waits for the others once in each window, or it could fill their
        # memory with the tensors of iterations that they have not reached. They wait for it in
        # turn: for each predicate, or if they count for themselves, once in each window.
        for device in others:
            self._end_window(owner, device, test.device, window)
        for device in others if counting else ():
            self._end_window(owner, test.device, device, window)
        # A ring saves a large tensor a copy, but only joins devices that send both ways.
        flows = self._flows[owner.id]
        for (sender, receiver), is_large in list(flows.items()):
            is_one_way = (receiver, sender) not in flows and receiver != test.device
            if is_large and is_one_way and is_cpu(sender) and is_cpu(receiver):
                self._end_window(owner, receiver, sender, window)
        for device in members:
            if counting is None or device == test.device:
                predicate = self._bring((test.id, 0), device)
            else:
                predicate = self._copy(counting, device)[test.id], 0
            self._add_owner(owner, device, predicate)

    def _end_window(self, owner: Node, sender: str, receiver: str, window: int) -> None:
        window_end = owner._replace(device=sender, region=(owner.id, BODY))
        send, recv = self._pair(window_end, _CONTROL, receiver, window)
        self.nodes[sender].append(send._replace(controls=()))
        self.nodes[receiver].append(recv)

    def _copy(self, nodes: list[Node], device: str) -> dict[int, int]:
        """Give `device` its own copy of some nodes. Return the id of each one's copy."""
        ids = {node.id: next(self._new_ids) for node in nodes}
        for node in nodes:
            inputs = [
                (ids[ref[0]], ref[1]) if ref[0] in ids else self._bring(ref, device)
                for ref in node.inputs
            ]
            op = NextIteration(ids[node.op.variable]) if type(node.op) is NextIteration else node.op
            name = f"{node.name}/_copy_{-ids[node.id]}"
            copy = node._replace(id=ids[node.id], name=name, op=op, inputs=tuple(inputs))
            self.nodes[device].append(copy._replace(device=device, colocate=()))
        return ids

    def _add_owner(self, owner: Node, device: str, predicate: Ref) -> None:
        self.nodes[device].append(owner._replace(device=device, inputs=(predicate,), controls=()))

    def _bring_controls(self, node: Node) -> tuple[int, ...]:
        local = []
        # Each device runs its nodes in order, so only its last one in a region needs an edge.
        last: dict[tuple[str, RegionId | None], int] = {}
        for control in sorted(node.controls, key=self._positions.__getitem__):
            source = self._by_id[control]
            if not source.device:
                continue
            if source.device == node.device:
                local.append(control)
            else:
                last[source.device, source.region] = control
        remote = [self._bring((control, _CONTROL), node.device)[0] for control in last.values()]
        return (*local, *remote)

    def _bring(self, ref: Ref, device: str) -> Ref:
        """Return the tensor on `device` that has the value of `ref`."""
        source = self._by_id[ref[0]]
        if source.device == device:
            return ref
        if (ref, device) not in self._brought:
            if not source.device:
                arrival = source._replace(device=device, region=None)
            else:
                send, arrival = self._pair(source, ref[1], device)
                self._sends[source.id].append(send)
                # A tensor's arrival also proves that its node has run.
                self._brought.setdefault(((source.id, _CONTROL), device), (arrival.id, 0))
            self.nodes[device].append(arrival)
            self._brought[ref, device] = arrival.id, 0
        return self._brought[ref, device]

    def _note_flow(self, source: Node, device: str, is_large: bool) -> None:
        if (loop := enclosing_loop(source, self._by_id)) is not None:
            flows, pair = self._flows[loop], (source.device, device)
            flows[pair] = is_large or flows.get(pair, False)

    def _pair(self, source: Node, output: int, device: str, every: int = 1) -> tuple[Node, Node]:
        edge = next(self._edges)
        data = output != _CONTROL
        self._note_flow(source, device, data and (source.outputs[output].nbytes or 0) > SMALL_BYTES)
        send = Node(
            next(self._new_ids),
            f"{source.name}/_send_{edge}",
            Send(edge, device, every),
            inputs=((source.id, output),) if data else (),
            controls=() if data else (source.id,),
            device=source.device,
            region=source.region,
            part_of=source.part_of,
        )
        recv = Node(
            next(self._new_ids),
            f"{source.name}/_recv_{edge}",
            Recv(edge, source.device, every),
            outputs=(source.outputs[output],) if data else (),
            device=device,
            region=source.region,
            part_of=source.part_of,
        )
        return send, recv
