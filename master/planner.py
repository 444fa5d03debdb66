"""One session's graph, and the stages that turn a kind of step into a plan for each task."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from graphspan.graph.node import Node
from graphspan.master.narrow import narrow_transfers
from graphspan.master.optimize import optimize
from graphspan.master.order import order
from graphspan.master.partition import partition
from graphspan.master.prune import Signature, prune
from graphspan.master.reads import add_reads
from graphspan.master.routes import Route, route
from graphspan.master.schedule import mark_requests, schedule_recvs
from graphspan.master.site import Site
from graphspan.master.validate import check_node, check_signature
from graphspan.ops.core import Const, Placeholder
from graphspan.placement.colocation import anchors
from graphspan.placement.devices import DeviceSet
from graphspan.placement.placer import Choice, place
from graphspan.protocol.partition import Feed, Fetch, LargeConst, Partition, Recv, carried_name
from graphspan.protocol.placement import FeedShapes, Forecast, Profile
from graphspan.protocol.settings import MeasuredCosts, Optimizations, SessionSettings

_NOT_MEASURED = MeasuredCosts()


class Planner:
    """Used only on the master's planning thread."""

    def __init__(
        self, devices: DeviceSet, settings: SessionSettings, site: Site | None = None
    ) -> None:
        self._site = site or Site()
        self.devices = devices
        self._settings = settings
        self._graph: list[Node] = []
        self._placed: dict[int, Choice] = {}
        # A node with state stays where a plan first put it, whatever is added to the graph.
        self._pinned: dict[int, str] = {}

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
        # Negative, so that they never meet the ids of nodes that the user adds later.
        new_ids = itertools.count(-1, -1)
        needed = prune(self._graph, signature, new_ids)
        placed = self._placement(needed)
        routes = route(self._partitions(needed, placed, costs, new_ids))
        self._pinned.update((n.id, placed[n.id].device) for n in needed if n.op.stateful)
        return routes

    def _partitions(
        self,
        needed: list[Node],
        placed: Mapping[int, Choice],
        costs: MeasuredCosts,
        new_ids: Iterator[int],
    ) -> list[Partition]:
        settings = self._settings
        nodes = add_reads([node._replace(device=_device(node, placed)) for node in needed], new_ids)
        nodes = optimize(nodes, Optimizations(*settings.optimizations), new_ids)
        if settings.schedule_recvs:
            nodes = schedule_recvs(nodes, costs, new_ids)
        partitions = partition(order(nodes), new_ids)
        if settings.schedule_recvs:
            partitions = mark_requests(partitions, nodes)
        if settings.bfloat16:
            partitions = narrow_transfers(partitions, nodes, new_ids)
        return partitions

    def preview(
        self, signature: Signature, feed_shapes: FeedShapes, profile: Profile
    ) -> tuple[list[Any], list[Any], Forecast]:
        """`explain`, and a prediction."""
        return *self.explain(signature), Forecast(0.0, 0.0, (), False, ())

    def explain(self, signature: Signature) -> tuple[list[Any], list[Any]]:
        """The id, device and reason of each node that a step needs, and its `PlannedTransfer`s.

        Placeholders count as fed, and nothing is pinned.
        """
        check_signature(self._graph, signature)
        placeholders = [(n.id, 0) for n in self._graph if isinstance(n.op, Placeholder)]
        feeds = tuple(dict.fromkeys([*signature.feeds, *placeholders]))
        new_ids = itertools.count(-1, -1)
        needed = prune(self._graph, signature._replace(feeds=feeds), new_ids)
        placed = self._placement(needed)
        rows = {}
        for node in needed:
            if isinstance(node.op, Feed) and (source := feeds[node.op.index][0]) in placed:
                rows[source] = placed[source].device, "it is fed, straight to whoever uses it"
            elif node.id >= 0:
                device, reason = placed[node.id]
                copied = not _device(node, placed)
                rows[node.id] = device, "a copy goes to whoever uses it" if copied else reason
        transfers = list(_transfers(self._partitions(needed, placed, _NOT_MEASURED, new_ids)))
        return [(node_id, *rows[node_id]) for node_id in sorted(rows)], transfers

    def _placement(self, needed: Sequence[Node]) -> dict[int, Choice]:
        soft = self._settings.soft_placement
        if self._settings.place_pruned_graph:
            return place(self._with_anchors(needed), self.devices, self._pinned, soft=soft)
        if len(self._placed) < len(self._graph):
            self._placed = place(self._graph, self.devices, self._pinned, soft=soft)
        return self._placed

    def _with_anchors(self, needed: Sequence[Node]) -> list[Node]:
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
    constant = isinstance(node.op, Const | LargeConst)
    if isinstance(node.op, Feed) or (constant and not node.device and not node.controls):
        return ""
    return placed[node.id].device


def _transfers(partitions: Sequence[Partition]) -> Iterator[tuple[str, str, str, int | None]]:
    for device, nodes in partitions:
        for node in nodes:
            if isinstance(node.op, Recv) and node.outputs:
                [spec] = node.outputs
                size = None if spec.size is None else spec.size * spec.dtype.size
                yield carried_name(node), node.op.source, device, size
