"""One session's graph, and the stages that turn a kind of step into a plan for each task."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from graphspan.graph.node import Node, Ref
from graphspan.master.automatic import AutoPlacer, Placed
from graphspan.master.estimates import Estimator, Step, as_run, fed_shapes, forecast
from graphspan.master.narrow import narrow_transfers
from graphspan.master.optimize import optimize
from graphspan.master.order import Blocks, order
from graphspan.master.pacing import pace_senders
from graphspan.master.partition import partition
from graphspan.master.prune import Signature, new_node_ids, prune
from graphspan.master.purpose import placeholders
from graphspan.master.reads import add_reads
from graphspan.master.routes import Route, route
from graphspan.master.schedule import mark_requests, schedule_recvs
from graphspan.master.site import Site
from graphspan.master.validate import check_node, check_signature
from graphspan.placement.colocation import anchors
from graphspan.placement.devices import DeviceSet
from graphspan.placement.placer import Choice, place
from graphspan.placement.shapes import Shapes
from graphspan.placement.work import is_copied
from graphspan.protocol.partition import (
    Feed,
    Fetch,
    Partition,
    Recv,
    Send,
    carried_name,
)
from graphspan.protocol.placement import FeedShapes, Forecast, Profile
from graphspan.protocol.settings import MeasuredCosts, Optimizations, SessionSettings

_NOT_MEASURED = MeasuredCosts()


class Planner:
    """Used only on the master's planning thread."""

    def __init__(
        self, devices: DeviceSet, settings: SessionSettings, site: Site | None = None
    ) -> None:
        self.devices = devices
        self._settings = settings
        self._graph: list[Node] = []
        self._placed: dict[int, Choice] = {}
        # A node with state stays where a plan first put it, whatever is added to the graph.
        self._pinned: dict[int, str] = {}
        self._site = site = site or Site()
        self._estimator = Estimator(self._graph, devices, settings, site)
        self._automatic = None
        if settings.auto_placement is not None:
            self._automatic = AutoPlacer(
                self._graph,
                devices,
                self._estimator,
                self._related,
                self._placement,
                None if settings.isolate else site,
            )

    def extend(self, nodes: Sequence[Node], complete: bool) -> None:
        """Add nodes, skipping those already here. Once `complete`, place the whole graph."""
        for node in nodes:
            if node.id >= len(self._graph):
                check_node(self._graph, node)
                self._graph.append(node)
        if complete and not self._settings.place_pruned_graph:
            self._placement(self._graph)

    def plan(
        self,
        signature: Signature,
        costs: MeasuredCosts = _NOT_MEASURED,
        feed_shapes: FeedShapes = (),
    ) -> dict[str, Route]:
        """Prune, place, optimise, schedule and partition."""
        check_signature(self._graph, signature)
        new_ids = new_node_ids()
        needed = prune(self._graph, signature, new_ids)
        step = Step(signature, fed_shapes(self._graph, signature.feeds, feed_shapes))
        if self._automatic is None:
            placed = Placed(self._placement(needed), {}, {})
            blocks, partitions = self._partitions(needed, placed, costs, new_ids)
            routes = route(partitions, self._estimator.max_steps(blocks, step))
            self._pinned.update(
                (node.id, placed.choices[node.id].device) for node in needed if node.op.stateful
            )
        else:
            placed = self._automatic.place(needed, step)
            routes = route(self._partitions(needed, placed, costs, new_ids)[1], placed.max_steps)
            self._automatic.keep(needed, step, placed)
        if not self._settings.isolate:
            self._site.note(self, needed, placed.choices)
        return routes

    def close(self) -> None:
        """Stop holding shared variables to the devices on which this session uses them."""
        self._site.leave(self)

    def _partitions(
        self, needed: list[Node], placed: Placed, costs: MeasuredCosts, new_ids: Iterator[int]
    ) -> tuple[Blocks, list[Partition]]:
        settings, choices = self._settings, placed.choices
        nodes = add_reads(
            [node._replace(device=_device(node, choices)) for node in needed], new_ids
        )
        nodes = optimize(nodes, Optimizations(*settings.optimizations), new_ids)
        if settings.schedule_recvs:
            nodes = schedule_recvs(nodes, costs, new_ids)
        blocks = order(nodes, placed.turns)
        partitions = partition(blocks, new_ids)
        if settings.schedule_recvs:
            partitions = mark_requests(partitions, nodes)
        else:
            partitions = pace_senders(partitions, new_ids)
        if settings.bfloat16:
            partitions = narrow_transfers(partitions, nodes, new_ids)
        return blocks, partitions

    def preview(
        self, signature: Signature, feed_shapes: FeedShapes, profile: Profile
    ) -> tuple[list[Any], list[Any], Forecast]:
        """The id, device and reason of each needed node, the `PlannedTransfer`s, and a prediction.

        Placeholders count as fed, and nothing is pinned. `profile` affects only the prediction.
        """
        check_signature(self._graph, signature)
        fed = fed_shapes(self._graph, signature.feeds, feed_shapes)
        feeds = tuple(dict.fromkeys([*signature.feeds, *placeholders(self._graph)]))
        fetches = tuple(ref for ref in signature.fetches if ref not in feeds)
        step = Step(Signature(feeds, fetches, signature.targets), fed)
        new_ids = new_node_ids()
        needed = prune(self._graph, step.signature, new_ids)
        automatic = self._automatic
        if automatic is None:
            placed = Placed(self._placement(needed), {}, {})
        else:
            placed = automatic.place(needed, step)
        blocks, partitions = self._partitions(needed, placed, _NOT_MEASURED, new_ids)
        estimate = self._estimator.estimate(as_run(blocks), step, profile)
        resident = {} if automatic is None else automatic.resident(estimate.hardware)
        return (
            _rows(needed, placed.choices, feeds, automatic is not None),
            list(_transfers(partitions, estimate.shapes)),
            forecast(estimate, resident),
        )

    def _placement(self, needed: Sequence[Node]) -> dict[int, Choice]:
        soft = self._settings.soft_placement
        if self._settings.place_pruned_graph:
            return place(self._related(needed), self.devices, self._pinned, soft=soft)
        if len(self._placed) < len(self._graph):
            self._placed = place(self._graph, self.devices, self._pinned, soft=soft)
        return self._placed

    def _related(self, needed: Sequence[Node]) -> list[Node]:
        """The nodes whose requests count for a step."""
        if not self._settings.place_pruned_graph:
            return self._graph
        found = set()
        pending = [node.id for node in needed if node.id >= 0]
        while pending:
            if (node_id := pending.pop()) not in found:
                found.add(node_id)
                pending += anchors(self._graph[node_id])
        return [self._graph[node_id] for node_id in sorted(found)]


def _device(node: Node, placed: Mapping[int, Choice]) -> str:
    """Feeds, and constants that asked for no device, get none: they go to whoever uses them."""
    if isinstance(node.op, Fetch):
        return placed[node.inputs[0][0]].device
    return "" if is_copied(node) else placed[node.id].device


def _rows(
    needed: Sequence[Node], placed: Mapping[int, Choice], feeds: Sequence[Ref], automatic: bool
) -> list[Any]:
    first_users = {
        source: node.id for node in reversed(needed) if node.id >= 0 for source, _ in node.inputs
    }
    rows = {}
    for node in needed:
        if isinstance(node.op, Feed) and (source := feeds[node.op.index][0]) in placed:
            beside = first_users.get(node.id, source) if automatic else source
            rows[source] = placed[beside].device, "it is fed, straight to whoever uses it"
        elif node.id >= 0:
            device, reason = placed[node.id]
            rows[node.id] = device, "a copy goes to whoever uses it" if is_copied(node) else reason
    return [(node_id, *rows[node_id]) for node_id in sorted(rows)]


def _transfers(
    partitions: Sequence[Partition], shapes: Shapes
) -> Iterator[tuple[str, str, str, int | None]]:
    nodes = [node for partition in partitions for node in partition.nodes]
    sent = {n.op.edge: n.inputs[0] for n in nodes if isinstance(n.op, Send) and n.inputs}
    for node in nodes:
        if isinstance(node.op, Recv) and node.outputs:
            ref = sent[node.op.edge]
            size = None if ref in shapes.guessed else shapes.specs[ref].size
            nbytes = None if size is None else size * node.outputs[0].dtype.size
            yield carried_name(node), node.op.source, node.device, nbytes
