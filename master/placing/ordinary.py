"""Placing a session's nodes by what they ask for, as its graph grows."""

from collections.abc import Mapping, Sequence

from graphspan.graph.node import Node
from graphspan.graph.walks import upstream
from graphspan.placement.rules.colocation import anchors
from graphspan.placement.rules.devices import DeviceSet
from graphspan.placement.rules.placer import Choice, place
from graphspan.protocol.settings import SessionSettings


class OrdinaryPlacer:
    """One session's. `graph` is its planner's list, and grows."""

    def __init__(
        self, graph: Sequence[Node], devices: DeviceSet, settings: SessionSettings
    ) -> None:
        self._graph = graph
        self._devices = devices
        self._soft = settings.soft_placement
        self.prunes = settings.place_pruned_graph
        self._placed: dict[int, Choice] = {}
        self._pinned: dict[int, str] = {}

    def place(self, needed: Sequence[Node]) -> dict[int, Choice]:
        """The choice for each of the `related` nodes. Raises InvalidArgumentError."""
        if self.prunes:
            return place(self.related(needed), self._devices, self._pinned, soft=self._soft)
        if len(self._placed) < len(self._graph):
            self._placed = place(self._graph, self._devices, self._pinned, soft=self._soft)
        return self._placed

    def keep(self, needed: Sequence[Node], choices: Mapping[int, Choice]) -> None:
        """Hold each node with state where this plan has it, whatever is added to the graph."""
        self._pinned |= {node.id: choices[node.id].device for node in needed if node.op.stateful}

    def note_resize(self, has_shrunk: bool) -> None:
        """Place again. Nodes that ask for a removed task fail only the steps that need them."""
        names = set(self._devices.names)
        self._pinned = {node: device for node, device in self._pinned.items() if device in names}
        self._placed = {}
        self.prunes |= has_shrunk

    def related(self, needed: Sequence[Node]) -> Sequence[Node]:
        """The nodes whose requests count for a step."""
        if not self.prunes:
            return self._graph
        own = [node.id for node in needed if node.id >= 0]
        found = upstream(own, lambda node_id: anchors(self._graph[node_id]))
        return [self._graph[node_id] for node_id in sorted(found)]
