"""Making a cost model from the recordings of several steps of one signature."""

import collections
import statistics
from collections.abc import Iterable, Sequence

from graphspan.graph.node import Node
from graphspan.protocol.partition import Partition, Recv, Send
from graphspan.tracing.cost_model import CostModel, InputInfo, LinkCost, NodeCost, OutputInfo
from graphspan.tracing.records import Recording, Span

_NodeKey = tuple[str, str]  # Device and name.

# Nothing measured is quicker, and a rate needs something to divide by.
_LEAST_TRANSFER_US = 0.1


def build_cost_model(partitions: Sequence[Partition], recordings: Sequence[Recording]) -> CostModel:
    """`partitions` are those of the last recording."""
    times: dict[_NodeKey, list[float]] = collections.defaultdict(list)
    latest: dict[_NodeKey, Span] = {}
    for recording in recordings:
        totals: dict[_NodeKey, float] = collections.defaultdict(float, recording.unrecorded_us)
        for run in recording.spans:
            if run.kind != "queue":
                totals[run.device, run.name] += run.duration_us
                latest[run.device, run.name] = run
        for key, total in totals.items():
            times[key].append(total)
    nodes = [node for partition in partitions for node in partition.nodes]
    ids = {(node.device, node.id): index for index, node in enumerate(nodes)}
    last = recordings[-1]
    costs = []
    for node in nodes:
        cost = NodeCost(node.name, node.op.type, node.device, ids[node.device, node.id])
        cost.input_info = [InputInfo(ids[node.device, source], i) for source, i in node.inputs]
        cost.control_input = [ids[node.device, control] for control in node.controls]
        cost.persistent_memory_size = last.persistent_by_node.get((node.device, node.name), 0)
        span = latest.get((node.device, node.name))
        cost.output_info = _outputs(node, span)
        # What a Send and its Recv cost is in their link.
        if (node.device, node.name) in times and not isinstance(node.op, Send | Recv):
            low, median, high = _quartiles(times[node.device, node.name])
            cost.compute_cost, cost.compute_cost_spread = round(median), round(high - low)
        cost.temporary_memory_size = 0 if span is None else span.new_bytes
        costs.append(cost)
    costs.sort(key=lambda cost: -cost.compute_cost)
    return CostModel(costs, _links(recordings), len(recordings))


def _quartiles(values: list[float]) -> Iterable[float]:
    if len(values) == 1:
        return values * 3
    return statistics.quantiles(values, method="inclusive")


def _outputs(node: Node, span: Span | None) -> list[OutputInfo]:
    """As measured; for a node that did not run, as far as the static shapes tell."""
    if span is not None and len(span.outputs) == len(node.outputs):
        return [OutputInfo(nbytes, shape, dtype) for dtype, shape, nbytes in span.outputs]
    return [
        OutputInfo(
            spec.nbytes or 0,
            tuple(-1 if dim is None else dim for dim in spec.shape or ()),
            spec.dtype.name,
        )
        for spec in node.outputs
    ]


def _links(recordings: Sequence[Recording]) -> list[LinkCost]:
    links: dict[tuple[str, str], LinkCost] = {}
    for recording in recordings:
        for transfer in recording.transfers:
            if transfer.transport:
                ends = transfer.source, transfer.target
                took_us = max(transfer.duration_us, _LEAST_TRANSFER_US)
                link = links.setdefault(ends, LinkCost(*ends, took_us, 0.0))
                link.latency_us = min(link.latency_us, took_us)
                link.bytes_per_s = max(link.bytes_per_s, 1e6 * transfer.wire_bytes / took_us)
    return list(links.values())
