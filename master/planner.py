"""One session's graph, and the stages that turn a kind of step into a plan for each task."""

import itertools
from collections.abc import Mapping, Sequence

from graphspan.graph.node import Node
from graphspan.master.order import order
from graphspan.master.partition import partition
from graphspan.master.prune import Signature, prune
from graphspan.master.reads import add_reads
from graphspan.master.routes import Route, route
from graphspan.master.validate import check_node, check_signature
from graphspan.ops.core import Const
from graphspan.placement.colocation import anchors
from graphspan.placement.devices import DeviceSet
from graphspan.placement.placer import place
from graphspan.protocol.partition import Feed, Fetch, LargeConst
from graphspan.protocol.settings import SessionSettings


class Planner:
    """Used only on the master's planning thread."""

    def __init__(self, devices: DeviceSet, settings: SessionSettings) -> None:
        self.devices = devices
        self._settings = settings
        self._graph: list[Node] = []
        self._placed: dict[int, str] = {}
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

    def plan(self, signature: Signature) -> dict[str, Route]:
        """Prune, place, order and partition."""
        check_signature(self._graph, signature)
        # Negative, so that they never meet the ids of nodes that the user adds later.
        new_ids = itertools.count(-1, -1)
        needed = prune(self._graph, signature, new_ids)
        placed = self._placement(needed)
        nodes = [node._replace(device=_device(node, placed)) for node in needed]
        routes = route(partition(order(add_reads(nodes, new_ids)), new_ids))
        self._pinned.update((node.id, node.device) for node in nodes if node.op.stateful)
        return routes

    def _placement(self, needed: Sequence[Node]) -> dict[int, str]:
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


def _device(node: Node, placed: Mapping[int, str]) -> str:
    """Feeds, and constants that asked for no device, get none: they go to whoever uses them."""
    if isinstance(node.op, Fetch):
        return placed[node.inputs[0][0]]
    constant = isinstance(node.op, Const | LargeConst)
    if isinstance(node.op, Feed) or (constant and not node.device and not node.controls):
        return ""
    return placed[node.id]
