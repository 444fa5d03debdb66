"""One session's graph, and the stages that turn a signature into a plan for each task."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from graphspan.graph.node import Node
from graphspan.master.passes.claims import drop_claims
from graphspan.master.passes.decompose import decompose
from graphspan.master.passes.narrow import narrow_transfers
from graphspan.master.passes.optimize import optimize
from graphspan.master.passes.order import Blocks, as_run, order
from graphspan.master.passes.partition import partition
from graphspan.master.passes.polling import mark_polled
from graphspan.master.passes.prune import new_node_ids, prune
from graphspan.master.passes.reads import add_reads
from graphspan.master.passes.schedule import mark_requests, schedule_recvs
from graphspan.master.passes.sharding.describe import Description
from graphspan.master.passes.sharding.host_groups import group_by_host
from graphspan.master.passes.sharding.products import merge_products
from graphspan.master.passes.sharding.step import Sharded, is_annotation
from graphspan.master.passes.sharding.stored import read_stored_feeds
from graphspan.master.placing.automatic import AutoPlacer
from graphspan.master.placing.estimates import Estimator, ShapedSignature, fed_shapes, predict
from graphspan.master.placing.locations import VariableLocator
from graphspan.master.placing.ordinary import OrdinaryPlacer
from graphspan.master.placing.placed import Placed
from graphspan.master.placing.purpose import placeholders
from graphspan.master.placing.splits import annotated
from graphspan.master.planning.flow_control import add_flow_control
from graphspan.master.planning.preview import collective_rows, node_rows, transfer_rows
from graphspan.master.planning.routes import Route, route
from graphspan.master.planning.validate import check_node, check_signature
from graphspan.placement.model.work import is_copied
from graphspan.placement.rules.devices import DeviceSet
from graphspan.placement.rules.placer import Choice
from graphspan.protocol.partition import Fetch, Partition
from graphspan.protocol.parts import StepParts, StoredFeed
from graphspan.protocol.placement import FeedShapes, Preview, Profile
from graphspan.protocol.settings import SessionSettings, Signature

_NOT_MEASURED = Profile()


class _Partitioned(NamedTuple):
    blocks: Blocks
    partitions: list[Partition]
    # Its feeds are those that the partitions count.
    step: ShapedSignature
    sharded: Sharded | None

    @property
    def parts(self) -> StepParts | None:
        return self.sharded and self.sharded.parts


class Planner:
    """Used only on the master's planning thread."""

    def __init__(
        self,
        devices: DeviceSet,
        settings: SessionSettings,
        locator: VariableLocator | None = None,
        locations: Sequence[tuple[int, str]] = (),
    ) -> None:
        """`locations` has the device that an earlier master chose for each variable, by node id."""
        self.devices = devices
        self._settings = settings
        self._graph: list[Node] = []
        self._ordinary = OrdinaryPlacer(self._graph, devices, settings)
        self._locator = locator = locator or VariableLocator()
        self._estimator = Estimator(self._graph, devices, settings, locator)
        self._automatic = None
        if settings.auto_placement is not None:
            self._automatic = AutoPlacer(
                self._graph,
                devices,
                self._estimator,
                self._ordinary,
                None if settings.isolate else locator,
                locations,
            )

    def extend(self, nodes: Sequence[Node], complete: bool) -> None:
        """Add nodes, skipping those already here. Once `complete`, place the whole graph."""
        graph = self._graph
        agreed: set[Hashable] = set()
        for node in nodes:
            if node.id >= len(graph):
                check_node(graph, node, agreed)
                graph.append(node)
        if complete and not self._ordinary.prunes:
            self._ordinary.place(self._graph)

    def use_devices(self, names: Sequence[str]) -> None:
        """Plan for a cluster that now has these."""
        before = self.devices.names
        self.devices.choose_from(names)
        self._ordinary.note_resize(has_shrunk=not set(before) <= set(names))
        if self._automatic is not None:
            self._automatic.note_resize()

    def label_of(self, node_id: int) -> str | None:
        """How errors name a node of the user's. Any thread may ask."""
        return self._graph[node_id].label if 0 <= node_id < len(self._graph) else None

    def for_program(self, nodes: Sequence[Node]) -> "Planner":
        """A planner for one graph of Array work. That has no variables, and says where it runs."""
        settings = self._settings._replace(isolate=True, soft_placement=True, auto_placement=None)
        planner = Planner(self.devices, settings, self._locator)
        planner.extend(nodes, complete=True)
        return planner

    def plan(
        self,
        signature: Signature,
        costs: Profile = _NOT_MEASURED,
        feed_shapes: FeedShapes = (),
        stored: Sequence[StoredFeed] = (),
    ) -> dict[str, Route]:
        """Prune, place, shard, optimise, schedule and partition."""
        check_signature(self._graph, signature)
        new_ids = new_node_ids()
        needed = prune(self._graph, signature, new_ids)
        fed = fed_shapes(self._graph, signature.feeds, feed_shapes, stored)
        step = ShapedSignature(signature, fed, stored)
        if self._automatic is None:
            placed = Placed(self._ordinary.place(needed), {}, {})
            cut = self._partitions(needed, step, placed, costs, new_ids)
            routes = route(
                cut.partitions, self._estimator.max_steps(cut.blocks, cut.step), cut.parts
            )
            self._ordinary.keep(needed, placed.choices)
        else:
            needed = self._automatic.with_sharded_variables(needed)
            placed = self._automatic.place(needed, step)
            cut = self._partitions(needed, step, placed, costs, new_ids)
            routes = route(cut.partitions, placed.max_steps, cut.parts)
            self._automatic.keep(needed, step, placed)
        if not self._settings.isolate:
            choices = self._automatic.choices if self._automatic else lambda variable: ()
            self._locator.note(self, needed, placed.choices, choices)
        return routes

    def close(self) -> None:
        """Stop holding shared variables to the devices on which this session uses them."""
        self._locator.leave(self)

    def _partitions(
        self,
        needed: list[Node],
        step: ShapedSignature,
        placed: Placed,
        costs: Profile,
        new_ids: Iterator[int],
    ) -> _Partitioned:
        settings, sharded = self._settings, None
        nodes = add_reads(_with_devices(needed, placed.choices), new_ids)
        if placed.splits:
            nodes = annotated(nodes, step.signature.feeds, placed.splits, new_ids)
        if step.stored:
            nodes = read_stored_feeds(nodes, step.stored, new_ids)
        if any(map(is_annotation, nodes)):
            sharded, step = self._estimator.sharded(nodes, step, new_ids)
            nodes = sharded.nodes
        nodes = group_by_host(nodes, self._estimator.host_of, new_ids)
        nodes = optimize(decompose(nodes, new_ids), settings.optimizations, new_ids)
        if sharded:
            nodes = merge_products(nodes)
        if settings.schedule_recvs:
            nodes = schedule_recvs(nodes, costs, new_ids)
        blocks = order(nodes, placed.turns)
        partitions = drop_claims(partition(blocks, new_ids), nodes, self._graph)
        if settings.schedule_recvs:
            partitions = mark_requests(partitions, nodes)
        else:
            partitions = add_flow_control(partitions, new_ids)
        if settings.bfloat16:
            partitions = narrow_transfers(partitions, nodes, new_ids)
        return _Partitioned(blocks, mark_polled(partitions), step, sharded)

    def preview(
        self,
        signature: Signature,
        feed_shapes: FeedShapes,
        profile: Profile,
        stored: Sequence[StoredFeed] = (),
    ) -> Preview:
        """Place a step, and predict its transfers and its time.

        Placeholders count as fed, and nothing is pinned. `profile` affects only the prediction.
        """
        check_signature(self._graph, signature)
        fed = fed_shapes(self._graph, signature.feeds, feed_shapes, stored)
        feeds = tuple(dict.fromkeys([*signature.feeds, *placeholders(self._graph)]))
        fetches = tuple(ref for ref in signature.fetches if ref not in feeds)
        step = ShapedSignature(Signature(feeds, fetches, signature.targets), fed, stored)
        new_ids = new_node_ids()
        needed = prune(self._graph, step.signature, new_ids)
        automatic = self._automatic
        if automatic is None:
            placed = Placed(self._ordinary.place(needed), {}, {})
        else:
            needed = automatic.with_sharded_variables(needed)
            placed = automatic.place(needed, step)
        blocks, partitions, step, sharded = self._partitions(
            needed, step, placed, _NOT_MEASURED, new_ids
        )
        estimate = self._estimator.estimate(as_run(blocks), step, profile)
        resident = {} if automatic is None else automatic.resident(estimate.hardware)
        described = sharded.describe() if sharded else Description()
        return Preview(
            node_rows(needed, placed.choices, feeds, automatic is not None),
            list(transfer_rows(partitions, estimate.shapes)),
            predict(estimate, resident),
            described.layouts,
            collective_rows(partitions, estimate.shapes, described.collectives, self._graph),
            described.spreads,
        )


def _with_devices(needed: Sequence[Node], choices: Mapping[int, Choice]) -> list[Node]:
    """Feeds, and constants that asked for no device, get none: they go to whoever uses them."""
    nodes = []
    for node in needed:
        if not is_copied(node):
            beside = node.inputs[0][0] if type(node.op) is Fetch else node.id
            node = node._replace(device=choices[beside].device)
        nodes.append(node)
    return nodes
