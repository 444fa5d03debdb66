"""`Session`, and the default session."""

import contextlib
import copy
import functools
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

from graphspan.config.runtime import runtime
from graphspan.graph import hooks, nest
from graphspan.graph.defaults import get_default_graph
from graphspan.graph.device_spec import DeviceSpec
from graphspan.graph.graph import Graph
from graphspan.graph.graph_def import GraphDef
from graphspan.graph.tensor import Operation, Tensor
from graphspan.protocol import messages
from graphspan.protocol.client import ask_once
from graphspan.protocol.inventory import VariableInfo, variable_infos, variable_names
from graphspan.session.default import default_sessions
from graphspan.session.options.config import ConfigProto, RunMetadata, RunOptions, timeout_s
from graphspan.session.resharding import reshard
from graphspan.session.settings import connector, default_config, session_settings
from graphspan.session.steps.constants import collect_dropped_graphs
from graphspan.session.steps.feeds import feed_array, feeds_of
from graphspan.session.steps.futures import Results, StepFuture, SubmittedSteps
from graphspan.session.steps.remote import RemoteSession
from graphspan.session.steps.runner import StepRunner
from graphspan.session.steps.signature import ResolvedSignature
from graphspan.sharding.mesh import Mesh, Sharding
from graphspan.timeline import Timeline
from graphspan.tracing.cost_model import CostModel
from graphspan.tracing.plan import Plan

if TYPE_CHECKING:
    from graphspan.numpy.core.array import Array

_MAX_SIGNATURES = 1024


class DeviceAttributes(NamedTuple):
    """A device of a session."""

    name: str
    device_type: str


class Session:
    """Runs steps of one graph: on the cluster at `target`, or without one in this process.

    After `config.experimental_connect_to_cluster`, that cluster takes the place of this process.

    It connects at its first use. Any number of threads may run steps at once. As a context manager
    it is the default session, its graph is the default graph, and it closes at the end.
    """

    def __init__(
        self, target: str = "", graph: Graph | None = None, config: ConfigProto | None = None
    ) -> None:
        _check_type("target", target, str)
        _check_type("graph", graph, Graph)
        _check_type("config", config, ConfigProto)
        collect_dropped_graphs()
        config = config or default_config()
        target = target or runtime.default_target
        self._graph = graph or get_default_graph()
        self._target, self._config = target, copy.deepcopy(config)
        self._signatures: dict[Any, ResolvedSignature] = {}
        self._closed = False
        self._scopes = contextlib.ExitStack()
        self._infer_shapes = config.graph_options.infer_shapes
        settings = session_settings(target, config)
        self._remote = RemoteSession(connector(target, config), self._graph, settings)
        self._runner = StepRunner(self._graph, self._remote, config)
        self._submitted = SubmittedSteps()
        # What `graphspan.numpy` keeps for this session, once it has an Array.
        self._arrays: Any = None
        ends = self._remote.abandon, self._submitted.close, self._runner.stored.close
        self._finalizers = [weakref.finalize(self, end) for end in ends]
        for finalizer in self._finalizers:
            finalizer.atexit = False

    @property
    def graph(self) -> Graph:
        """The graph that this session runs."""
        return self._graph

    @property
    def graph_def(self) -> GraphDef:
        """A description of the graph's nodes, with their shapes under `infer_shapes`."""
        return self._graph.as_graph_def(add_shapes=self._infer_shapes)

    @property
    def config(self) -> ConfigProto:
        """A copy of the options that it was made with."""
        return copy.deepcopy(self._config)

    @property
    def sess_str(self) -> str:
        """The target."""
        return self._target

    @property
    def _sess(self) -> Self:
        """TensorFlow programs peel a MonitoredSession's wrappers with a chain of `._sess`."""
        return self

    @property
    def timelines(self) -> list[Timeline]:
        """The latest 16 recorded steps, oldest first. See `trace_level` and `timeline_step`."""
        return list(self._runner.observer.timelines)

    @property
    def cost_model(self) -> CostModel | None:
        """The latest one that `GraphOptions.build_cost_model` built."""
        model = self._runner.observer.cost_model
        return None if model is None else model()

    def run(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        options: RunOptions | None = None,
        run_metadata: RunMetadata | None = None,
    ) -> Any:
        """Run one step, and return the values of `fetches` in the same structure.

        A fetch is a tensor, a variable, an operation (whose value is None) or a name, or any nest
        of lists, tuples and dicts of those. `feed_dict` gives values for any tensors; they are not
        changed or kept. A fed `Array` stays on the workers. The results are the caller's own.

        Raises TypeError or ValueError for a bad fetch or feed, and `errors.OpError` if the step
        fails. The session stays usable after either, and after Ctrl-C, which cancels the step.
        """
        single = type(fetches) is Tensor or type(fetches) is Operation
        leaves = (fetches,) if single else tuple(nest.flatten(fetches))
        feeds = feeds_of(feed_dict)
        values = self._step(
            self._resolve(leaves, tuple(feeds)), feeds.values(), options, run_metadata
        )
        return values[0] if single else nest.pack_as(fetches, values)

    def submit(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        options: RunOptions | None = None,
        run_metadata: RunMetadata | None = None,
    ) -> Future[Any]:
        """Start a step as `run` does, and return a future of its result.

        While 32 submitted steps of this session are running, it first waits for one to end; ended
        ones do not count, read or not. The feeds are copied, so they can be reused at once. A bad
        fetch or feed raises here, and a step's own failure from the future, whose `cancel` also
        stops a step that is running. Steps in flight are like those of several threads: no order
        holds between one's updates of a variable and another's reads.
        """
        self._check_open()
        self._remote.check_open()
        _check_type("options", options, RunOptions)
        _check_type("run_metadata", run_metadata, RunMetadata)
        given = feeds_of(feed_dict)
        resolved = self._resolve(tuple(nest.flatten(fetches)), tuple(given))
        feeds = [array.copy() for array in map(feed_array, resolved.feeds, given.values())]
        structure, options = nest.map_structure(lambda leaf: None, fetches), copy.copy(options)

        def run(future: StepFuture) -> Any:
            values = self._runner.run(resolved, feeds, options, run_metadata, future)
            return nest.pack_as(structure, values)

        return self._submitted.submit(run)

    def map(
        self,
        fetches: Any,
        feed_dicts: Iterable[Mapping[Any, Any] | None],
        options: RunOptions | None = None,
        *,
        max_in_flight: int = 8,
    ) -> Iterator[Any]:
        """Run a step for each of `feed_dicts`, several at a time, and give the results in order.

        Like the built-in `map` it is lazy: it stays `max_in_flight` steps ahead of its reader at
        most. A step's error is raised in place of its result, and you may read on after it.
        Dropping the iterator, or Ctrl-C while it waits, cancels the steps in flight.
        """
        self._check_open()
        if isinstance(feed_dicts, Mapping):
            raise TypeError("feed_dicts must hold a feed_dict for each step; got a single one")
        if operator.index(max_in_flight) < 1:
            raise ValueError(f"max_in_flight must be at least 1; got {max_in_flight}")
        self._resolve(tuple(nest.flatten(fetches)), ())
        return Results(
            lambda feeds: self.submit(fetches, feeds, options), feed_dicts, max_in_flight
        )

    def make_callable(
        self, fetches: Any, feed_list: Sequence[Any] | None = None, accept_options: bool = False
    ) -> Callable[..., Any]:
        """Return a function that runs `fetches`, with a value for each of `feed_list` by position.

        With `accept_options`, it also takes the keywords `options` and `run_metadata`.
        """
        if not isinstance(feed_list, list | tuple | None):
            raise TypeError(f"feed_list must be a list of tensors; got {feed_list!r}")
        leaves = nest.flatten(fetches)
        single = len(leaves) == 1 and leaves[0] is fetches
        structure = nest.map_structure(lambda leaf: None, fetches)
        resolved = self._runner.resolve(leaves, feed_list or ())

        def call(
            *feeds: Any, options: RunOptions | None = None, run_metadata: RunMetadata | None = None
        ) -> Any:
            if len(feeds) != len(resolved.feeds):
                names = [tensor.name for tensor in resolved.feeds]
                raise TypeError(f"expected a value for each of {names}; got {len(feeds)}")
            if (options or run_metadata) and not accept_options:
                raise TypeError("options and run_metadata need make_callable(accept_options=True)")
            values = self._step(resolved, feeds, options, run_metadata)
            return values[0] if single else nest.pack_as(structure, values)

        return call

    def _resolve(self, fetches: tuple[Any, ...], feed_keys: tuple[Any, ...]) -> ResolvedSignature:
        try:
            return self._signatures[fetches, feed_keys]
        except (KeyError, TypeError):
            self._check_open()
        resolved = self._runner.resolve(fetches, feed_keys)
        if len(self._signatures) >= _MAX_SIGNATURES:
            self._signatures.clear()
        self._signatures[fetches, feed_keys] = resolved
        return resolved

    def _step(
        self,
        resolved: ResolvedSignature,
        values: Iterable[Any],
        options: RunOptions | None,
        metadata: RunMetadata | None,
    ) -> list[Any]:
        self._check_open()
        if options is not None or metadata is not None:
            _check_type("options", options, RunOptions)
            _check_type("run_metadata", metadata, RunMetadata)
        return self._runner.run(
            resolved, map(feed_array, resolved.feeds, values), options, metadata, None
        )

    def put(self, array: Any, sharding: Sharding | None = None) -> "Array":
        """Copy an array to the workers, and return it as an `Array`.

        Without `sharding`, a large one is split by rows over all the workers, and a small one goes
        to the first. Given an `Array`, it returns a copy with that sharding. Given a SciPy sparse
        matrix, it returns a copy that is split by rows, and has `@`, `T`, `shape` and `dtype`.
        """
        self._check_open()
        return cast("Array", hooks.arrays["put"](self, array, sharding))

    def load(self, path: Any, sharding: Sharding | None = None) -> "Array":
        """Read a `.npy` file or a Zarr array as an `Array`. Each worker reads its own part."""
        self._check_open()
        return cast("Array", hooks.arrays["load"](self, path, sharding))

    def explain(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Plan:
        """Say where the nodes of a step would run, and why, without running it.

        Of the values in `feed_dict` only the shapes matter. Placeholders count as fed without it.
        """
        self._check_open()
        feeds = feeds_of(feed_dict)
        return self._runner.explain(
            self._runner.resolve(nest.flatten(fetches), feeds), feeds.values()
        )

    def list_variables(self) -> list[VariableInfo]:
        """The variables that hold a value and that this session could use, largest first.

        On a cluster those are all shared ones, whoever made them, on the tasks that are up.
        """
        self._check_open()
        return variable_infos(self._remote.ask(messages.Variables))

    def free_variables(self, variables: Iterable[Any] | None = None) -> list[VariableInfo]:
        """Free these variables, given as objects or names, or all that `list_variables` gives.

        They are uninitialised afterwards, for every session. Returns those that were freed.
        """
        self._check_open()
        names = variable_names(variables)
        return variable_infos(self._remote.ask(lambda id: messages.Variables(id, names, free=True)))

    def reshard(self, mesh: Mesh, variables: Iterable[Any] | None = None) -> list[str]:
        """Move sharded variables, by default all that have a value, to another mesh of a cluster.

        Each keeps its name and its split, so `mesh` needs the same names for its axes. Build the
        graph again on `mesh` to use them: this one no longer finds them. If it fails, they are
        still where they were. Updates that other steps make meanwhile may be lost. Returns the
        names of those that it has moved.
        """
        self._check_open()
        if not self._target or self._remote.ask(messages.IsIsolated):
            raise ValueError(
                "no other graph can reach this session's variables, so they cannot move under "
                "their names. In this graph, make Variable(old, sharding=...) for each, run its "
                "initializer, and free the old one."
            )
        config = ConfigProto(transport=self._config.transport)
        connect = functools.partial(Session, self._target, config=config)
        return reshard(self, variables, mesh, connect)

    def list_devices(self) -> list[DeviceAttributes]:
        """Every device that this session can use."""
        self._check_open()
        names = self._remote.ask(messages.ListDevices)
        return [DeviceAttributes(n, DeviceSpec.from_string(n).device_type or "") for n in names]

    @staticmethod
    def reset(
        target: str, containers: Sequence[str] | None = None, config: ConfigProto | None = None
    ) -> None:
        """Make the shared variables in `containers` uninitialised, on every task of `target`.

        Without `containers`, clears the default one. Open sessions stay open. Of `config`, only
        `operation_timeout_in_ms` applies.
        """
        if isinstance(containers, str):
            raise TypeError(f"containers must be a list of names, such as [{containers!r}]")
        if target := target or runtime.default_target:  # In-process sessions share no variables.
            limit_s = timeout_s((config or ConfigProto()).operation_timeout_in_ms)
            ask_once(target, messages.Reset(list(containers or [""])), limit_s)

    def close(self) -> None:
        """Cancel running steps, and free the plans and private variables. Safe to call twice."""
        if not self._closed:
            self._closed = True
            self._submitted.close()
            self._runner.stored.close()
            self._remote.close()
            # They hold the graph, which would outlive the collection that frees this session.
            for finalizer in self._finalizers:
                finalizer.detach()

    def _check_open(self) -> None:
        if self._closed:
            raise RuntimeError("Attempted to use a closed Session.")

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Self]:
        """Make this the session of `Tensor.eval` and `Operation.run`, in this thread."""
        entry = lambda: self  # noqa: E731
        default_sessions.stack.append(entry)
        try:
            yield self
        finally:
            default_sessions.stack.remove(entry)

    def __enter__(self) -> Self:
        self._scopes.enter_context(self._graph.as_default())
        return self._scopes.enter_context(self.as_default())

    def __exit__(self, *exception: object) -> None:
        self._scopes.close()
        self.close()


def _check_type(name: str, value: Any, kind: type) -> None:
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}; got {value!r}")
