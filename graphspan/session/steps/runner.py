"""Running one step of a session, with whatever its options ask for."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphspan import errors
from graphspan.graph import hooks
from graphspan.graph.graph import Graph
from graphspan.protocol import messages
from graphspan.protocol.client import Watch
from graphspan.protocol.parts import StoredFeed
from graphspan.session.options.config import ConfigProto, RunMetadata, RunOptions, timeout_s
from graphspan.session.steps.blame import blame
from graphspan.session.steps.describe import partition_graphs
from graphspan.session.steps.explain import explain
from graphspan.session.steps.feeds import feed_array
from graphspan.session.steps.observer import Observer
from graphspan.session.steps.probe import Probe
from graphspan.session.steps.remote import RemoteSession
from graphspan.session.steps.signature import ResolvedSignature
from graphspan.session.steps.stored import StoredValues
from graphspan.tracing.cost_model import CostModel
from graphspan.tracing.plan import Plan
from graphspan.tracing.step_stats import StepStats


class StepRunner:
    """The part of a `Session` behind its arguments. Safe on any number of threads."""

    def __init__(self, graph: Graph, remote: RemoteSession, config: ConfigProto) -> None:
        self.observer = Observer(config.graph_options)
        self.stored = StoredValues(remote)
        self._graph = graph
        self._remote = remote
        self._timeout_s = timeout_s(config.operation_timeout_in_ms)
        self._infer_shapes = config.graph_options.infer_shapes
        self._schedules = config.graph_options.enable_recv_scheduling
        self._logged: set[str] | None = set() if config.log_device_placement else None
        self._plain = not self.observer.active and self._logged is None

    def resolve(self, fetches: Iterable[Any], feed_keys: Iterable[Any]) -> ResolvedSignature:
        """Raises TypeError or ValueError for what cannot be fetched or fed."""
        resolved = ResolvedSignature(self._graph, fetches, feed_keys)
        resolved.history = self.observer.history(tuple(map(frozenset, resolved.signature)))
        return resolved

    def run(
        self,
        resolved: ResolvedSignature,
        checked: Iterable[Any],
        options: RunOptions | None,
        metadata: RunMetadata | None,
        watch: Watch | None,
    ) -> list[Any]:
        """Return a result for each fetch. `checked` yields `feed_array` of each fed value."""
        try:
            if options is not None or metadata is not None or not self._plain:
                return self._run_with(resolved, checked, options or RunOptions(), metadata, watch)
            sent = feeds = list(checked)
            if hooks.arrays:
                resolved, sent = self._with_keys(resolved, feeds)
            next(resolved.history.numbers)
            arrays = self._remote.run(resolved.plain, sent, self._timeout_s, None, watch)
            return resolved.results(arrays, feeds)
        except errors.OpError as error:
            raise blame(error, resolved.graph) from None

    def _with_keys(
        self, resolved: ResolvedSignature, feeds: list[Any]
    ) -> tuple[ResolvedSignature, list[Any]]:
        """The signature and the feeds, with each Array left where it is."""
        if not (stored := self._stored(feeds)):
            return resolved, feeds
        keys = {own.position: np.array(feeds[own.position]._stored.key) for own in stored}
        return resolved.reading(stored), [keys.get(i, feed) for i, feed in enumerate(feeds)]

    def _stored(self, feeds: Sequence[Any]) -> tuple[StoredFeed, ...]:
        found = []
        for position, feed in enumerate(feeds):
            if isinstance(feed, hooks.RemoteArray):
                stored, shape = feeds[position]._stored, feeds[position].shape
                if stored.owner is not self.stored:
                    raise ValueError(
                        "an Array can be fed only to its own session; feed np.asarray(array)"
                    )
                found.append(StoredFeed(position, shape, stored.place))
        return tuple(found)

    def _run_with(
        self,
        resolved: ResolvedSignature,
        checked: Iterable[Any],
        options: RunOptions,
        metadata: RunMetadata | None,
        watch: Watch | None,
    ) -> list[Any]:
        probe = Probe()
        if metadata is not None:  # Also if the step fails.
            metadata.partition_graphs = []
            metadata.step_stats, metadata.cost_graph = StepStats(), CostModel()
        given = list(checked)
        resolved, feeds = self._with_keys(resolved, given)
        number = next(resolved.history.numbers)
        if (
            self._logged is not None
            and resolved.graph is self._graph
            and resolved.plain.plan_id is None
            and resolved.traced.plan_id is None
        ):
            self._log_placement(resolved, given, self._logged)
        limit_s = timeout_s(options.timeout_in_ms) if options.timeout_in_ms else self._timeout_s
        wanted = self.observer.wanted(number, options.trace_level != RunOptions.NO_TRACE)
        variant = resolved.traced if any(wanted) else resolved.plain
        arrays = self._remote.run(variant, feeds, limit_s, probe if any(wanted) else None, watch)
        stats, model = StepStats(), None
        if any(wanted):
            measured = probe.take(number, resolved.graph, feeds, arrays)
            stats, model = self.observer.take(measured, resolved.history, wanted)
        if model is not None and self._schedules and not resolved.measured:
            resolved.use_costs(model())
        if metadata is not None:
            metadata.step_stats = stats
            if model is not None:
                metadata.cost_graph = model()
            if options.output_partition_graphs:
                shapes = tuple(feed.shape for feed in feeds)
                plans = self._remote.ask(lambda id: messages.Describe(id, variant.key, shapes))
                metadata.partition_graphs = partition_graphs(plans.arrays, self._infer_shapes)
        return resolved.results(arrays, given)

    def explain(self, resolved: ResolvedSignature, values: Iterable[Any]) -> Plan:
        """Plan a step without running it."""
        model, pairs = self.observer.cost_model, zip(resolved.feeds, values, strict=True)
        feeds = [feed_array(t, v) if isinstance(v, hooks.RemoteArray) else v for t, v in pairs]
        costs = None if model is None else model()
        return explain(self._remote, resolved, feeds, self._stored(feeds), costs)

    def _log_placement(
        self, resolved: ResolvedSignature, feeds: list[Any], logged: set[str]
    ) -> None:
        for node in self.explain(resolved, feeds).nodes:
            if node.name not in logged:
                logged.add(node.name)
                print(node)
