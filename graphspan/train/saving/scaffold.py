"""`Scaffold`: the nodes that every training program needs, and the sessions made from them."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from graphspan.graph.defaults import GraphKeys, get_default_graph
from graphspan.ops.base.core import group
from graphspan.ops.variables.variable_lists import (
    global_variables,
    global_variables_initializer,
    local_variables_initializer,
    report_uninitialized_variables,
    tables_initializer,
)
from graphspan.session.options.config import ConfigProto
from graphspan.session.session import Session
from graphspan.summary import merge_all
from graphspan.train.saving.checkpoint_state import StrPath
from graphspan.train.saving.saver import Saver
from graphspan.train.saving.session_manager import SessionManager

# For each part of a scaffold, the collection that may hold it, and what builds it otherwise.
DEFAULTS: dict[str, tuple[str, Callable[[], Any]]] = {
    "init_op": (GraphKeys.INIT_OP, global_variables_initializer),
    "ready_op": (GraphKeys.READY_OP, report_uninitialized_variables),
    "ready_for_local_init_op": (
        GraphKeys.READY_FOR_LOCAL_INIT_OP,
        lambda: report_uninitialized_variables(global_variables()),
    ),
    "local_init_op": (GraphKeys.LOCAL_INIT_OP, lambda: Scaffold.default_local_init_op()),
    "summary_op": (GraphKeys.SUMMARY_OP, merge_all),
    "saver": (GraphKeys.SAVERS, lambda: Saver(allow_empty=True)),
}


class Scaffold:
    """How to initialise, check, save and summarise a model. Each argument is an attribute.

    `finalize` builds what is left out. Without a checkpoint the chief runs `init_op`, and then
    `init_fn(scaffold, session)`. See `SessionManager` for the others.
    """

    def __init__(
        self,
        init_op: Any = None,
        init_feed_dict: Mapping[Any, Any] | None = None,
        init_fn: Callable[["Scaffold", Session], object] | None = None,
        ready_op: Any = None,
        ready_for_local_init_op: Any = None,
        local_init_op: Any = None,
        summary_op: Any = None,
        saver: Saver | None = None,
        copy_from_scaffold: "Scaffold | None" = None,
        local_init_feed_dict: Mapping[Any, Any] | None = None,
    ) -> None:
        if not isinstance(copy_from_scaffold, Scaffold | None):
            raise TypeError(f"copy_from_scaffold must be a Scaffold; got {copy_from_scaffold!r}")
        self.init_op = init_op
        self.init_feed_dict = init_feed_dict
        self._user_init_fn = init_fn
        self.ready_op = ready_op
        self.ready_for_local_init_op = ready_for_local_init_op
        self.local_init_op = local_init_op
        self.summary_op = summary_op
        self.saver = saver
        self.local_init_feed_dict = local_init_feed_dict
        if copy_from_scaffold is not None:
            for name in [name for name, value in vars(self).items() if value is None]:
                setattr(self, name, getattr(copy_from_scaffold, name, None))

    @property
    def init_fn(self) -> Callable[[Session], object] | None:
        """The function that was given, as a function of the session alone."""
        function = self._user_init_fn
        return None if function is None else lambda session: function(self, session)

    def finalize(self) -> Self:
        """Build the missing parts in the default graph, and then finalize the graph."""
        for name, (key, build) in DEFAULTS.items():
            if getattr(self, name) is None:
                setattr(self, name, self.get_or_default(name, key, build))
        assert self.saver is not None
        self.saver.build()
        get_default_graph().finalize()
        return self

    @staticmethod
    def get_or_default(
        arg_name: str, collection_key: Any, default_constructor: Callable[[], Any]
    ) -> Any:
        """The one item of a collection, which is built and added if it is empty."""
        graph = get_default_graph()
        items = graph.get_collection(collection_key)
        if len(items) > 1:
            raise RuntimeError(
                f"the collection {collection_key!r} has several items; pass one as {arg_name}"
            )
        if not items and (made := default_constructor()) is not None:
            graph.add_to_collection(collection_key, made)
            return made
        return items[0] if items else None

    @staticmethod
    def default_local_init_op() -> Any:
        """An operation that initialises the local variables, and runs `tables_initializer`."""
        return group(local_variables_initializer(), tables_initializer())

    def _manager(self) -> SessionManager:
        self.finalize()
        return SessionManager(
            self.local_init_op,
            self.ready_op,
            self.ready_for_local_init_op,
            local_init_feed_dict=self.local_init_feed_dict,
        )


class SessionCreator:
    """Opens the sessions of a `MonitoredSession`: the first, and one after each loss of a task."""

    # With these, the session can tell more kinds of loss from the program's own errors.
    _scaffold: Scaffold | None = None
    _master = ""

    def create_session(self) -> Session:
        """Return a session in which the model is ready."""
        raise NotImplementedError


class ChiefSessionCreator(SessionCreator):
    """Restores the latest checkpoint of `checkpoint_dir`, or the one named, or else initialises."""

    def __init__(
        self,
        scaffold: Scaffold | None = None,
        master: str = "",
        config: ConfigProto | None = None,
        checkpoint_dir: StrPath | None = None,
        checkpoint_filename_with_path: StrPath | None = None,
    ) -> None:
        self._scaffold = scaffold or Scaffold()
        self._master = master
        self._config = config
        self._checkpoints = checkpoint_dir, checkpoint_filename_with_path

    def create_session(self) -> Session:
        """See `SessionManager.prepare_session`."""
        scaffold = self._scaffold
        assert scaffold is not None
        return scaffold._manager().prepare_session(
            self._master,
            scaffold.init_op,
            scaffold.saver,
            *self._checkpoints,
            config=self._config,
            init_feed_dict=scaffold.init_feed_dict,
            init_fn=scaffold.init_fn,
        )


class WorkerSessionCreator(SessionCreator):
    """Waits up to `max_wait_secs` for the chief to make the model ready."""

    def __init__(
        self,
        scaffold: Scaffold | None = None,
        master: str = "",
        config: ConfigProto | None = None,
        max_wait_secs: float = 30 * 60,
    ) -> None:
        self._scaffold = scaffold or Scaffold()
        self._master = master
        self._config = config
        self._max_wait_s = max_wait_secs

    def create_session(self) -> Session:
        """See `SessionManager.wait_for_session`."""
        assert self._scaffold is not None
        manager = self._scaffold._manager()
        return manager.wait_for_session(self._master, self._config, self._max_wait_s)
