"""Making one recording from what the client, the master and each task measured."""

import collections
import itertools

from graphspan.graph.node import Node
from graphspan.ops.io.iterators import GetNext
from graphspan.ops.state.variable_ops import Assign, ReadVariable
from graphspan.protocol.partition import (
    Feed,
    Fetch,
    Partition,
    Recv,
    Send,
    carried_name,
    collective_users,
)
from graphspan.protocol.trace import DeviceTrace, TaskTrace
from graphspan.tracing.measurements import Measurements, causal_offsets, exits_by_stamp
from graphspan.tracing.records import CLIENT, MASTER, Output, Recording, Span, SpanKind, Transfer

_KINDS: dict[type, SpanKind] = {
    GetNext: "input",
    Recv: "wait",
    Send: "send",
    Feed: "feed",
    Fetch: "fetch",
}


def assemble(measured: Measurements) -> Recording:
    """Every moment of the step is in some span or transfer."""
    return _Assembler(measured).recording


class _Assembler:
    def __init__(self, measured: Measurements) -> None:
        self._measured = measured
        traces = dict(
            zip(measured.plans, map(TaskTrace.decode, measured.encoded_traces), strict=True)
        )
        self._offsets = causal_offsets(measured, traces)
        client, master = measured.client, measured.master
        self.recording = Recording(
            measured.step, int(client.epoch_s * 1e6), self._us(CLIENT, client.answered)
        )
        # By edge, in order: the Send or Recv node, and the index of its span.
        self._sends: dict[int, list[tuple[Node, int]]] = collections.defaultdict(list)
        self._recvs: dict[int, list[int]] = collections.defaultdict(list)
        self._collectives: dict[int, str] = {}

        request = self._own_span("feed", "check the feeds", CLIENT, client.began, client.fed)
        if client.sent > client.fed:
            request = self._own_span(
                "plan", "plan, and compare clocks", CLIENT, client.fed, client.sent
            )
        start = self._own_span("master", "start the step", MASTER, master.received, master.received)
        last_report = max(master.reported.values(), default=master.received)
        reply = self._own_span("master", "reply", MASTER, last_report, master.replied)
        end = self._own_span(
            "fetch", "return the fetches", CLIENT, client.answered, client.answered
        )
        self._own_transfer("feeds", request, start, measured.feed_bytes)
        self._own_transfer("fetches", reply, end, measured.fetch_bytes)
        for task, trace in traces.items():
            for partition, device in zip(
                measured.plans[task].partitions, trace.devices, strict=True
            ):
                self._add_partition(task, trace, partition, device, start, reply)
        self._add_transfers(traces)

    def _us(self, clock: str, seconds: float) -> float:
        return (seconds + self._offsets[clock] - self._measured.client.began) * 1e6

    def _add(self, span: Span) -> int:
        self.recording.spans.append(span)
        return len(self.recording.spans) - 1

    def _own_span(self, kind: SpanKind, name: str, who: str, start: float, end: float) -> int:
        return self._add(Span(kind, name, "", who, who, self._us(who, start), self._us(who, end)))

    def _own_transfer(
        self, name: str, sender: int, receiver: int, nbytes: int, end_us: float | None = None
    ) -> None:
        """A message to or from the master, from the end of one span to the start of another."""
        source, target = self.recording.spans[sender], self.recording.spans[receiver]
        end_us = target.start_us if end_us is None else end_us
        times = source.end_us, end_us, target.start_us - end_us
        self.recording.transfers.append(
            Transfer(name, source.device, target.device, nbytes, "", "", *times, sender, receiver)
        )

    def _add_partition(
        self,
        task: str,
        trace: TaskTrace,
        partition: Partition,
        device: DeviceTrace,
        start: int,
        reply: int,
    ) -> None:
        recording, name = self.recording, partition.device
        nodes = {node.id: node for node in partition.nodes}
        exits = exits_by_stamp(partition.nodes)
        now = self._us(task, trace.started)
        first = last = self._add(Span("feed", "start", "", task, name, now, now))
        moved = {Feed: 0, Fetch: 0}
        held = {
            node.id: node.outputs[0].nbytes or 0
            for node in partition.nodes
            if node.op.is_variable or node.op.is_constant
        }
        for node_id, began, ended, tensors, new_bytes in device.stamps:
            node, began, ended = nodes[node_id], self._us(task, began), self._us(task, ended)
            if began > now:
                self._add(Span("queue", node.name, node.op.type, task, name, now, began))
            kind = _KINDS.get(type(node.op), "kernel")
            specs = node.outputs or [nodes[source].outputs[i] for source, i in node.inputs]
            outputs = tuple(Output(s.dtype.name, *t) for s, t in zip(specs, tensors, strict=False))
            span = Span(kind, node.name, node.op.type, task, name, began, ended, outputs, new_bytes)
            last, now = self._add(span), ended
            for member in exits.get(node_id, [node]):
                if isinstance(member.op, Send) and member.op.every == 1:
                    self._sends[member.op.edge].append((member, last))
                elif isinstance(member.op, Recv):
                    self._recvs[member.op.edge].append(last)
                elif isinstance(member.op, Feed | Fetch):
                    moved[type(member.op)] += outputs[0].nbytes
            if isinstance(node.op, ReadVariable | Assign):
                held[node.inputs[0][0]] = outputs[0].nbytes
        self._own_transfer("feeds" if moved[Feed] else "start", start, first, moved[Feed])
        reported_us = self._us(MASTER, self._measured.master.reported[task])
        self._own_transfer(
            "fetches" if moved[Fetch] else "done", last, reply, moved[Fetch], reported_us
        )

        changes = sorted(device.memory)
        totals = itertools.accumulate(change for _, change in changes)
        times = (self._us(task, time) for time, _ in changes)
        recording.memory[name] = list(zip(times, totals, strict=True))
        recording.persistent_bytes[name] = sum(held.values())
        recording.persistent_by_node |= {(name, nodes[n].name): size for n, size in held.items()}
        recording.truncated |= bool(device.unrecorded)
        recording.unrecorded_us |= {(name, nodes[n].name): s * 1e6 for n, s in device.unrecorded}
        graph = self._measured.graph
        for node in partition.nodes:
            carried = carried_name(node)
            made = graph._by_name.get(carried) if node.user_id < 0 else graph._nodes[node.user_id]
            if made is not None and not isinstance(node.op, Feed):
                for own in (node.name, carried, made.name):
                    recording.origins[own] = made._origin_text
        for recv_id, user in collective_users(partition.nodes).items():
            recv = nodes[recv_id].op
            assert isinstance(recv, Recv)
            self._collectives[recv.edge] = user.op.collective_kind

    def _add_transfers(self, traces: dict[str, TaskTrace]) -> None:
        arrivals: dict[int, list[float]] = collections.defaultdict(list)
        for task, trace in traces.items():
            for edge, time in trace.arrivals:
                arrivals[edge].append(self._us(task, time))
        for edge, sends in self._sends.items():
            runs = zip(sends, self._recvs[edge], arrivals[edge], strict=False)
            for (node, sender), receiver, arrived_us in runs:
                self._add_transfer(node, sender, receiver, arrived_us, traces)
        self.recording.transfers.sort(key=lambda transfer: transfer.start_us)

    def _add_transfer(
        self,
        node: Node,
        sender: int,
        receiver: int,
        arrived_us: float,
        traces: dict[str, TaskTrace],
    ) -> None:
        assert isinstance(node.op, Send)
        sent, taken = self.recording.spans[sender], self.recording.spans[receiver]
        dtype, _, nbytes = taken.outputs[0] if taken.outputs else ("", (), 0)
        self.recording.transfers.append(
            Transfer(
                carried_name(node),
                sent.device,
                taken.device,
                nbytes,
                "bfloat16" if node.op.bfloat16 else dtype,
                traces[sent.task].transports[node.op.to],
                sent.start_us,
                max(arrived_us, sent.start_us),
                max(taken.start_us - arrived_us, 0.0),
                sender,
                receiver,
                self._collectives.get(node.op.edge, ""),
            )
        )
