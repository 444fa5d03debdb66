"""`MonitoredSession`: a session that calls hooks, and recovers from the loss of a task."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, Self, TypeVar

from graphspan import errors
from graphspan.graph.defaults import GraphKeys, get_default_graph
from graphspan.graph.graph import Graph
from graphspan.session.options.config import ConfigProto, RunMetadata, RunOptions
from graphspan.session.session import Session
from graphspan.train.coordinator import Coordinator
from graphspan.train.hooks.run_hook import (
    SessionRunArgs,
    SessionRunContext,
    SessionRunHook,
    SessionRunValues,
)
from graphspan.train.patience import Patience
from graphspan.train.restarts import RestartWatch, is_outage, processes
from graphspan.train.saving.checkpoint_state import StrPath
from graphspan.train.saving.scaffold import ChiefSessionCreator, Scaffold, SessionCreator
from graphspan.train.saving.session_manager import not_ready

logger = logging.getLogger(__name__)

_T = TypeVar("_T")

# How long a task may stay down, and how long the master may, before the error is the caller's.
_TASK_WAIT_S = 30 * 60.0
_MASTER_WAIT_S = 60.0
# A master that has never answered is more likely a wrong target.
_FIRST_MASTER_WAIT_S = 10.0


class MonitoredSession:
    """Runs steps with `hooks`, in a session from `session_creator`, by default a chief's.

    It starts the graph's queue runners, and finalizes the graph until it closes. If a task or the
    master is lost, it waits for the restart, has the creator make the model ready again, and
    repeats the step. As a context manager it takes the end of the input, OutOfRangeError, for the
    end of training.
    """

    _recovers = True

    class StepContext:
        """What `run_step_fn` passes: the plain `session`, and `run_with_hooks`."""

        def __init__(self, session: Session, run_with_hooks_fn: Callable[..., Any]) -> None:
            self.session = session
            self.run_with_hooks = run_with_hooks_fn

        def request_stop(self) -> NoReturn:
            """Leave the `with` block of the session, by raising StopIteration."""
            raise StopIteration("the step function asked to stop")

    def __init__(
        self,
        session_creator: SessionCreator | None = None,
        hooks: Iterable[SessionRunHook] | None = None,
        stop_grace_period_secs: float = 120,
    ) -> None:
        self._creator = session_creator or ChiefSessionCreator()
        if not isinstance(self._creator, SessionCreator):
            raise TypeError(f"expected a SessionCreator; got {session_creator!r}")
        self._hooks = list(hooks or ())
        self._own_hooks = [hook for hook in self._hooks if isinstance(hook, SessionRunHook)]
        self._grace_s = stop_grace_period_secs
        self._graph = get_default_graph()
        self._was_finalized = self._graph.finalized
        self._sess: Session | None = None
        self._coord = Coordinator()
        self._watch = RestartWatch("")
        self._stop_requested = False
        for hook in self._hooks:
            hook.begin()
        self._open(_FIRST_MASTER_WAIT_S)

    @property
    def graph(self) -> Graph | None:
        """The graph, or None once the session is closed."""
        return None if self._sess is None else self._sess.graph

    def run(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        options: RunOptions | None = None,
        run_metadata: RunMetadata | None = None,
    ) -> Any:
        """Like `Session.run`, with what the hooks add. A repeated step gets the same feeds."""
        return self.run_step_fn(
            lambda step: step.run_with_hooks(fetches, feed_dict, options, run_metadata)
        )

    def run_step_fn(self, step_fn: Callable[["MonitoredSession.StepContext"], _T]) -> _T:
        """Return `step_fn(step_context)`. After a recovery, the whole function is called again."""
        while True:
            step = _StepRuns(self)
            try:
                result = step_fn(self.StepContext(self._session(), step.run))
            except errors.OpError as error:
                self._recover_from(error)
                continue
            if step.failure is not None:
                self._recover_from(step.failure)
            return result

    def should_stop(self) -> bool:
        """Whether a hook or a thread has asked to stop, or the session is closed."""
        if self._sess is not None and self._coord.should_stop():
            error = self._coord._error
            if not isinstance(error, errors.OpError) or not self._is_loss(error):
                return True
            self._recover_from(error)
        return self._sess is None or self._stop_requested or self._nothing_left_to_do()

    def close(self) -> None:
        """Call the hooks' `end`, stop the threads, and raise the error of any. Safe twice."""
        self._close(cleanly=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        cleanly = isinstance(error, errors.OutOfRangeError | StopIteration | None)
        self._close(cleanly)
        return cleanly

    def _session(self) -> Session:
        if self._sess is None:
            raise RuntimeError("Attempted to use a closed MonitoredSession.")
        return self._sess

    _tf_sess = _session  # Programs reach for the plain session by this name.

    def _nothing_left_to_do(self) -> bool:
        return any(hook._nothing_left_to_do() for hook in self._own_hooks)

    def _open(self, master_wait_s: float = _MASTER_WAIT_S) -> None:
        tasks, master = Patience(_TASK_WAIT_S), Patience(master_wait_s)
        while True:
            self._coord = Coordinator(clean_stop_exception_types=())
            self._stop_requested = False
            try:
                with self._graph.as_default():
                    self._sess = self._creator.create_session()
                    self._watch = RestartWatch(self._sess.sess_str)
                    for runner in self._sess.graph.get_collection(GraphKeys.QUEUE_RUNNERS):
                        runner.create_threads(self._sess, self._coord, daemon=True, start=True)
                    for hook in self._hooks:
                        hook.after_create_session(self._sess, self._coord)
                return
            except BaseException as error:
                again = isinstance(error, errors.OpError) and self._is_loss(error)
                self._discard(recovering=again)
                if again and self._master_is_up():
                    master = Patience(_MASTER_WAIT_S)
                if not (again and master.pause(error) and tasks.pause(error)):
                    self._graph._finalized = self._was_finalized
                    raise

    def _master_is_up(self) -> bool:
        with contextlib.suppress(errors.OpError, ValueError):
            target = self._creator._master
            return not target or bool(processes(target))
        return False

    def _is_loss(self, error: errors.OpError) -> bool:
        """Whether a new session can mend the error."""
        if not self._recovers or is_outage(error):
            return self._recovers
        if not isinstance(error, errors.FailedPreconditionError) or self._sess is None:
            return False
        ready_op = self._creator._scaffold and self._creator._scaffold.ready_op
        try:
            return self._watch.saw_loss() or bool(not_ready(self._sess, ready_op))
        except errors.OpError as other:
            return is_outage(other)

    def _recover_from(self, error: errors.OpError) -> None:
        """Open a new session, or raise the error, or that of a thread which led to it."""
        cause = self._coord._error or error
        if not isinstance(cause, errors.OpError) or not self._is_loss(cause):
            raise cause
        logger.warning("recovering from a lost task: %s", cause.message.partition("\n")[0])
        self._discard(recovering=True)
        self._open()

    def _discard(self, recovering: bool) -> None:
        """Drop a session that has failed, and with it the errors of its threads."""
        session, self._sess = self._sess, None
        if session is None:
            return
        for hook in self._own_hooks if recovering else ():
            with contextlib.suppress(errors.OpError):
                hook._before_recovery(session)
        self._coord.request_stop()
        session.close()
        with contextlib.suppress(Exception):
            self._coord.join(stop_grace_period_secs=self._grace_s, ignore_live_threads=True)

    def _close(self, cleanly: bool) -> None:
        try:
            if cleanly and self._sess is not None:
                for hook in self._hooks:
                    self._end(hook)
                self._coord.request_stop()
                self._coord.join(stop_grace_period_secs=self._grace_s, ignore_live_threads=True)
        finally:
            self._discard(recovering=False)
            self._graph._finalized = self._was_finalized

    def _end(self, hook: SessionRunHook) -> None:
        while True:
            try:
                return hook.end(self._session())
            except errors.OpError as error:
                self._recover_from(error)
                if not self._nothing_left_to_do():  # The checkpoint lacks the last steps.
                    raise


class _StepRuns:
    """The runs of one call of a step function."""

    def __init__(self, owner: MonitoredSession) -> None:
        self._owner = owner
        # What a hook raised after its step had succeeded. That step is not repeated: a checkpoint
        # may hold its update already.
        self.failure: errors.OpError | None = None

    def run(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        options: RunOptions | None = None,
        run_metadata: RunMetadata | None = None,
    ) -> Any:
        owner = self._owner
        session = owner._session()
        if self.failure is not None:
            raise self.failure
        if owner._stop_requested:
            raise RuntimeError("Run called even after should_stop requested.")
        context = SessionRunContext(SessionRunArgs(fetches, feed_dict), session)
        requests = [hook.before_run(context) or SessionRunArgs(None) for hook in owner._hooks]
        options = _merged_options([options, *(request.options for request in requests)])
        metadata = run_metadata or RunMetadata()
        wanted = {i: own.fetches for i, own in enumerate(requests) if own.fetches is not None}
        result, extras = session.run(
            (fetches, wanted),
            _merged_feeds([feed_dict, *(request.feed_dict for request in requests)]),
            options,
            metadata if options or run_metadata else None,
        )
        options = options or RunOptions()
        try:
            for index, hook in enumerate(owner._hooks):
                hook.after_run(context, SessionRunValues(extras.get(index), options, metadata))
            if context.stop_requested:
                for hook in owner._own_hooks:
                    hook._before_stop(session)
                owner._stop_requested = True
        except errors.OpError as error:
            self.failure = error
        return result


def _merged_feeds(feeds: Sequence[Mapping[Any, Any] | None]) -> dict[Any, Any]:
    merged: dict[Any, Any] = {}
    for own in filter(None, feeds):
        if twice := merged.keys() & own.keys():
            raise RuntimeError(f"Same tensor is fed by a hook and by another or the user: {twice}")
        merged.update(own)
    return merged


def _merged_options(options: Sequence[RunOptions | None]) -> RunOptions | None:
    """The highest value of each field."""
    given = [own for own in options if own is not None]
    if len(given) < 2:
        return given[0] if given else None
    names = (field.name for field in dataclasses.fields(RunOptions))
    return RunOptions(**{name: max(getattr(own, name) for own in given) for name in names})


class SingularMonitoredSession(MonitoredSession):
    """A chief's `MonitoredSession` that does not recover, and so can lend its plain session."""

    _recovers = False

    def __init__(
        self,
        hooks: Iterable[SessionRunHook] | None = None,
        scaffold: Scaffold | None = None,
        master: str = "",
        config: ConfigProto | None = None,
        checkpoint_dir: StrPath | None = None,
        stop_grace_period_secs: float = 120,
        checkpoint_filename_with_path: StrPath | None = None,
    ) -> None:
        checkpoints = checkpoint_dir, checkpoint_filename_with_path
        creator = ChiefSessionCreator(scaffold, master, config, *checkpoints)
        super().__init__(creator, hooks, stop_grace_period_secs)

    def raw_session(self) -> Session:
        """The session itself, whose steps call no hook."""
        return self._session()
