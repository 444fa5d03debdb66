"""`Session`, and the default session."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from graphspan.config.runtime import runtime
from graphspan.graph import hooks, nest
from graphspan.graph.defaults import get_default_graph
from graphspan.graph.device_spec import DeviceSpec
from graphspan.graph.graph import Graph
from graphspan.graph.graph_def import GraphDef
from graphspan.graph.tensor import Operation, Tensor
from graphspan.protocol import messages
from graphspan.protocol.client import ask_once
from graphspan.session.feeds import flat_feeds
from graphspan.session.options import ConfigProto, RunMetadata, RunOptions, timeout_s
from graphspan.session.remote import RemoteSession
from graphspan.session.runner import StepRunner
from graphspan.session.settings import endpoint, session_settings
from graphspan.session.step_kind import StepKind
from graphspan.timeline import Timeline
from graphspan.tracing.cost_model import CostModel
from graphspan.tracing.plan import Plan

_MAX_STEP_KINDS = 1024


class DeviceAttributes(NamedTuple):
    """A device of a session."""

    name: str
    device_type: str


class _DefaultSessions(threading.local):
    def __init__(self) -> None:
        self.stack: list[Session] = []


_default_sessions = _DefaultSessions()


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
        config = config or ConfigProto(
            allow_soft_placement=runtime.soft_placement, log_device_placement=runtime.log_placement
        )
        target = target or runtime.default_target
        self._graph = graph or get_default_graph()
        self._target = target
        self._kinds: dict[Any, StepKind] = {}
        self._closed = False
        self._scopes = contextlib.ExitStack()
        self._infer_shapes = config.graph_options.infer_shapes
        settings = session_settings(target, config)
        self._remote = RemoteSession(endpoint(target, config), self._graph, settings)
        self._runner = StepRunner(self._graph, self._remote, config)
        weakref.finalize(self, self._remote.abandon).atexit = False

    @property
    def graph(self) -> Graph:
        """The graph that this session runs."""
        return self._graph

    @property
    def graph_def(self) -> GraphDef:
        """A description of the graph's nodes, with their shapes under `infer_shapes`."""
        return self._graph.as_graph_def(add_shapes=self._infer_shapes)

    @property
    def sess_str(self) -> str:
        """The target."""
        return self._target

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
        changed or kept. The returned arrays are the caller's own.

        Raises TypeError or ValueError for a bad fetch or feed, and `errors.OpError` if the step
        fails. The session stays usable after either, and after Ctrl-C, which cancels the step.
        """
        single = type(fetches) is Tensor or type(fetches) is Operation
        leaves = (fetches,) if single else tuple(nest.flatten(fetches))
        if feed_dict is None:
            feed_dict = {}
        elif type(feed_dict) is not dict or tuple in map(type, feed_dict):
            _check_type("feed_dict", feed_dict, Mapping)
            feed_dict = dict(flat_feeds(feed_dict))
        kind = self._kind(leaves, tuple(feed_dict))
        values = self._step(kind, feed_dict.values(), options, run_metadata)
        return values[0] if single else nest.pack_as(fetches, values)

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
        kind = self._runner.kind(leaves, feed_list or ())

        def call(
            *feeds: Any, options: RunOptions | None = None, run_metadata: RunMetadata | None = None
        ) -> Any:
            if len(feeds) != len(kind.feeds):
                names = [tensor.name for tensor in kind.feeds]
                raise TypeError(f"expected a value for each of {names}; got {len(feeds)}")
            if (options or run_metadata) and not accept_options:
                raise TypeError("options and run_metadata need make_callable(accept_options=True)")
            values = self._step(kind, feeds, options, run_metadata)
            return values[0] if single else nest.pack_as(structure, values)

        return call

    def _kind(self, fetches: tuple[Any, ...], feed_keys: tuple[Any, ...]) -> StepKind:
        try:
            return self._kinds[fetches, feed_keys]
        except (KeyError, TypeError):
            self._check_open()
        kind = self._runner.kind(fetches, feed_keys)
        if len(self._kinds) >= _MAX_STEP_KINDS:
            self._kinds.clear()
        self._kinds[fetches, feed_keys] = kind
        return kind

    def _step(
        self,
        kind: StepKind,
        values: Iterable[Any],
        options: RunOptions | None,
        metadata: RunMetadata | None,
    ) -> list[Any]:
        self._check_open()
        if options is not None or metadata is not None:
            _check_type("options", options, RunOptions)
            _check_type("run_metadata", metadata, RunMetadata)
        return self._runner.run(kind, values, options, metadata)

    def explain(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Plan:
        """Say where the nodes of a step would run, and why, without running it.

        Only the keys of `feed_dict` matter, and placeholders count as fed without it.
        """
        self._check_open()
        keys = nest.flatten(list(feed_dict or ()))
        return self._runner.explain(self._runner.kind(nest.flatten(fetches), keys))

    def list_devices(self) -> list[DeviceAttributes]:
        """Every device that this session can use."""
        self._check_open()
        [names], _ = self._remote.request(messages.LIST_DEVICES)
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
            ask_once(target, (messages.RESET, list(containers or [""])), limit_s)

    def close(self) -> None:
        """Cancel running steps, and free the plans and private variables. Safe to call twice."""
        if not self._closed:
            self._closed = True
            self._remote.close()

    def _check_open(self) -> None:
        if self._closed:
            raise RuntimeError("Attempted to use a closed Session.")

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Self]:
        """Make this the session of `Tensor.eval` and `Operation.run`, in this thread."""
        _default_sessions.stack.append(self)
        try:
            yield self
        finally:
            _default_sessions.stack.pop()

    def __enter__(self) -> Self:
        self._scopes.enter_context(self._graph.as_default())
        return self._scopes.enter_context(self.as_default())

    def __exit__(self, *exception: object) -> None:
        self._scopes.close()
        self.close()


def get_default_session() -> Session | None:
    """The session of the innermost `with Session()` or `as_default()` in this thread."""
    return _default_sessions.stack[-1] if _default_sessions.stack else None


def _run_one(fetch: Any, feed_dict: Any, session: Session | None) -> Any:
    session = session or get_default_session()
    if session is None:
        raise ValueError(
            f"cannot run {fetch.name!r}: there is no default session. "
            "Do this inside `with Session():`, or pass session=."
        )
    return session.run(fetch, feed_dict)


hooks.run = _run_one


def _check_type(name: str, value: Any, kind: type) -> None:
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}; got {value!r}")
