"""The raw measurements of a traced step, and putting them on one clock."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from graphspan.graph.graph import Graph
from graphspan.graph.node import Node, RegionId
from graphspan.protocol.partition import Fetch, Send, TaskPlan
from graphspan.protocol.trace import MasterTimes, TaskTrace
from graphspan.tracing.records import CLIENT, MASTER


class ClientTimes(NamedTuple):
    """On the client's `time.perf_counter`, with the time of day at which the step began."""

    epoch_s: float
    began: float
    fed: float
    sent: float
    answered: float


class Measurements(NamedTuple):
    """All that a step's `Recording` is made from."""

    step: int
    graph: Graph
    plans: Mapping[str, TaskPlan]
    encoded_traces: Sequence[Any]  # In the order of `plans`.
    # What to add to the times of each task, and of MASTER, to get the client's.
    offsets: Mapping[str, float]
    client: ClientTimes
    master: MasterTimes
    feed_bytes: int
    fetch_bytes: int


def exits_by_stamp(nodes: Sequence[Node]) -> dict[int, list[Node]]:
    """The Send and Fetch nodes that each stamp stands for, less the ones that pace a loop."""
    exits: dict[int, list[Node]] = {}
    groups: dict[RegionId | None, list[Node]] = {}
    for node in nodes:
        group = groups.pop(node.region, None)
        if isinstance(node.op, Fetch) or (isinstance(node.op, Send) and node.op.every == 1):
            if group is None or not node.inputs or node.inputs != group[0].inputs:
                group = exits[node.id] = []
            group.append(node)
            groups[node.region] = group
    return exits


def causal_offsets(measured: Measurements, traces: Mapping[str, TaskTrace]) -> dict[str, float]:
    """The estimated offsets, moved as little as it takes for no message to arrive before it left.

    An estimate is off by up to half a round trip, which can be more than a message takes. The true
    offsets satisfy every such bound, so relaxing them in turn settles.
    """
    least_delay: dict[tuple[str, str], float] = {}
    for sender, left, receiver, arrived in _messages(measured, traces):
        delay = arrived - left
        least_delay[sender, receiver] = min(delay, least_delay.get((sender, receiver), delay))
    offsets = {CLIENT: 0.0, **measured.offsets}
    for _ in offsets:
        for (sender, receiver), delay in least_delay.items():
            offsets[receiver] = max(offsets[receiver], offsets[sender] - delay)
    return {name: offset - offsets[CLIENT] for name, offset in offsets.items()}


def _messages(
    measured: Measurements, traces: Mapping[str, TaskTrace]
) -> Iterator[tuple[str, float, str, float]]:
    client, master = measured.client, measured.master
    yield CLIENT, client.sent, MASTER, master.received
    yield MASTER, master.replied, CLIENT, client.answered
    arrivals = collections.defaultdict(list)
    for task, trace in traces.items():
        yield MASTER, master.received, task, trace.started
        yield task, trace.ended, MASTER, master.reported[task]
        for edge, arrived in trace.arrivals:
            arrivals[edge].append((task, arrived))
    for task, trace in traces.items():
        for partition, device in zip(measured.plans[task].partitions, trace.devices, strict=True):
            exits = exits_by_stamp(partition.nodes)
            departures = collections.defaultdict(list)
            for node_id, began, *_ in device.stamps:
                for node in exits.get(node_id, ()):
                    if isinstance(node.op, Send):
                        departures[node.op.edge].append(began)
            for edge, times in departures.items():
                for left, (receiver, arrived) in zip(times, arrivals[edge], strict=False):
                    yield task, left, receiver, arrived
