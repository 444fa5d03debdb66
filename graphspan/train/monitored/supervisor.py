"""`Supervisor`: the older way to open a ready session, with threads in place of hooks."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from graphspan.graph.defaults import GraphKeys, get_default_graph
from graphspan.graph.graph import Graph
from graphspan.session.options.config import ConfigProto, RunOptions
from graphspan.session.session import Session
from graphspan.summary import FileWriter, FileWriterCache
from graphspan.train.coordinator import Coordinator, LooperThread
from graphspan.train.global_steps import get_global_step
from graphspan.train.hooks.logging_hooks import can_write_summaries, report_rate
from graphspan.train.hooks.run_hook import SecondOrStepTimer
from graphspan.train.monitored.queue_runners import threads_of
from graphspan.train.saving.checkpoint_state import StrPath
from graphspan.train.saving.scaffold import DEFAULTS, Scaffold
from graphspan.train.saving.session_manager import SessionManager


class Supervisor:
    """Makes the model ready as a `Scaffold` does, and finalizes the graph. It does not recover.

    With `logdir`, the chief restores from there, and its threads save every `save_model_secs` and
    run `summary_op` every `save_summaries_secs`. Passing None for a part turns it off. The parts,
    `is_chief`, `coord`, `session_manager` and `save_path` are attributes.

    Unlike a scaffold, it has no `ready_for_local_init_op` unless one is given or is in its
    collection, and of several items in a collection it takes the first.
    """

    USE_DEFAULT = 0

    def __init__(
        self,
        graph: Graph | None = None,
        ready_op: Any = USE_DEFAULT,
        ready_for_local_init_op: Any = USE_DEFAULT,
        is_chief: bool = True,
        init_op: Any = USE_DEFAULT,
        init_feed_dict: Mapping[Any, Any] | None = None,
        local_init_op: Any = USE_DEFAULT,
        logdir: StrPath | None = None,
        summary_op: Any = USE_DEFAULT,
        saver: Any = USE_DEFAULT,
        global_step: Any = USE_DEFAULT,
        save_summaries_secs: float | None = 120,
        save_model_secs: float | None = 600,
        recovery_wait_secs: float = 30,
        stop_grace_secs: float = 120,
        checkpoint_basename: str = "model.ckpt",
        session_manager: SessionManager | None = None,
        summary_writer: Any = USE_DEFAULT,
        init_fn: Callable[[Session], object] | None = None,
        local_init_run_options: RunOptions | None = None,
    ) -> None:
        self._graph = graph = graph or get_default_graph()
        self.is_chief = is_chief
        self.coord = Coordinator()
        self.init_feed_dict = init_feed_dict
        self.save_summaries_secs = save_summaries_secs if is_chief else None
        self.save_model_secs = save_model_secs if is_chief else None
        self._logdir = logdir if is_chief else None
        self.save_path = os.path.join(self._logdir, checkpoint_basename) if self._logdir else None
        self._init_fn = init_fn
        self._grace_s = stop_grace_secs
        with graph.as_default():
            self.init_op = _part("init_op", init_op)
            self.ready_op = _part("ready_op", ready_op)
            self.local_init_op = _part("local_init_op", local_init_op)
            self.ready_for_local_init_op = (
                None
                if self.local_init_op is None
                else _part("ready_for_local_init_op", ready_for_local_init_op)
            )
            self.summary_op = _part("summary_op", summary_op)
            self.saver = _part("saver", saver)
            self.global_step = _part("global_step", global_step)
            if _is_default(summary_writer):
                folder = self._logdir
                wanted = folder and can_write_summaries()
                summary_writer = FileWriterCache.get(folder) if folder and wanted else None
        self.summary_writer = summary_writer if is_chief else None
        self.session_manager = session_manager or SessionManager(
            self.local_init_op,
            self.ready_op,
            self.ready_for_local_init_op,
            graph,
            recovery_wait_secs,
            local_init_run_options,
        )
        graph.finalize()

    def prepare_or_wait_for_session(
        self,
        master: str = "",
        config: ConfigProto | None = None,
        wait_for_checkpoint: bool = False,
        max_wait_secs: float = 7200,
        start_standard_services: bool = True,
    ) -> Session:
        """Return a session in which the model is ready. See `SessionManager`."""
        self.coord.clear_stop()
        if self.is_chief:
            session = self.session_manager.prepare_session(
                master,
                self.init_op,
                self.saver,
                self._logdir,
                wait_for_checkpoint=wait_for_checkpoint,
                max_wait_secs=max_wait_secs,
                config=config,
                init_feed_dict=self.init_feed_dict,
                init_fn=self._init_fn,
            )
        else:
            session = self.session_manager.wait_for_session(master, config, max_wait_secs)
        if self.summary_writer is not None:
            self.summary_writer.reopen()
            self.summary_writer.add_graph(self._graph)
        if start_standard_services:
            if self.is_chief:
                self.start_standard_services(session)
            self.start_queue_runners(session)
        return session

    @contextlib.contextmanager
    def managed_session(
        self,
        master: str = "",
        config: ConfigProto | None = None,
        start_standard_services: bool = True,
        close_summary_writer: bool = True,
    ) -> Iterator[Session]:
        """A ready session for a block, after which it calls `stop` and closes the session."""
        session = self.prepare_or_wait_for_session(
            master, config, start_standard_services=start_standard_services
        )
        with contextlib.closing(session):
            try:
                yield session
            except Exception as error:
                if self.should_stop():  # The coordinator keeps only the first request's error.
                    self.coord.raise_requested_exception()
                    if not isinstance(error, self.coord._clean):
                        raise
                self.request_stop(error)
            finally:
                self.stop(close_summary_writer=close_summary_writer)

    def start_standard_services(self, sess: Session) -> list[LooperThread]:
        """Start the chief's threads, which save checkpoints and write summaries."""
        if not self.is_chief:
            raise RuntimeError("only the chief's Supervisor saves and writes summaries")
        threads = []
        if isinstance(self.summary_writer, FileWriter) and self.global_step is not None:
            self.summary_writer._start_at(int(sess.run(self.global_step)))
        if self.save_summaries_secs and self.summary_writer is not None:
            timer = SecondOrStepTimer(self.save_summaries_secs)
            threads.append(self.loop(self.save_summaries_secs, self._summarise, (sess, timer)))
        if self.save_model_secs and self.saver is not None and self.save_path:
            self.saver.save(sess, self.save_path, self.global_step)
            threads.append(self.loop(None, self._save_later, (sess,)))
        return threads

    def _save_later(self, session: Session) -> None:
        if not self.coord.wait_for_stop(self.save_model_secs):
            self.saver.save(session, self.save_path, self.global_step)

    def _summarise(self, session: Session, timer: SecondOrStepTimer) -> None:
        if self.summary_op is not None:
            self.summary_computed(session, session.run(self.summary_op))
        if self.global_step is not None:
            step = int(session.run(self.global_step))
            report_rate(timer, step, self.global_step, self.summary_writer)

    def start_queue_runners(
        self, sess: Session, queue_runners: Iterable[Any] | None = None
    ) -> list[threading.Thread]:
        """Start the threads of these runners, such as `get_chief_queue_runner()`."""
        if queue_runners is None:
            queue_runners = self._graph.get_collection(GraphKeys.QUEUE_RUNNERS)
        return threads_of(queue_runners, sess, self.coord)

    def loop(
        self,
        timer_interval_secs: float | None,
        target: Callable[..., object],
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
    ) -> LooperThread:
        """Call `target` at this interval on a new thread, until a stop."""
        return LooperThread.loop(self.coord, timer_interval_secs, target, args, kwargs)

    def summary_computed(self, sess: Session, summary: Any, global_step: Any = None) -> None:
        """Write a fetched summary, by default for the current global step."""
        if self.summary_writer is None:
            raise RuntimeError(
                "this Supervisor has no summary writer: it needs to be the chief, a logdir, and "
                "graphspan[summaries]"
            )
        if global_step is None and self.global_step is not None:
            global_step = sess.run(self.global_step)
        self.summary_writer.add_summary(summary, global_step)

    def stop(
        self,
        threads: Iterable[threading.Thread] | None = None,
        close_summary_writer: bool = True,
        ignore_live_threads: bool = False,
    ) -> None:
        """Stop its threads and these, and raise the error of any. The session stays open."""
        self.coord.request_stop()
        try:
            self.coord.join(threads, self._grace_s, ignore_live_threads)
        finally:
            if close_summary_writer and self.summary_writer is not None:
                self.summary_writer.close()

    def request_stop(self, ex: Any = None) -> None:
        """See `Coordinator.request_stop`."""
        self.coord.request_stop(ex)

    def should_stop(self) -> bool:
        """Whether a stop was requested."""
        return self.coord.should_stop()

    def wait_for_stop(self) -> None:
        """Block until a stop is requested."""
        self.coord.wait_for_stop()

    def stop_on_exception(self) -> AbstractContextManager[None]:
        """Turn an exception in the block into `request_stop`."""
        return self.coord.stop_on_exception()

    # The spellings of the oldest programs.
    PrepareSession = prepare_or_wait_for_session
    StartQueueRunners = start_queue_runners
    RequestStop = request_stop
    ShouldStop = should_stop
    Stop = stop


def _is_default(given: Any) -> bool:
    return isinstance(given, int) and given == Supervisor.USE_DEFAULT


def _global_step() -> Any:
    with contextlib.suppress(TypeError):  # Something else has that name.
        return get_global_step()
    return None


_DEFAULTS = {
    **DEFAULTS,
    # To wait for every global variable would overrule a `ready_op` that asks for fewer.
    "ready_for_local_init_op": (GraphKeys.READY_FOR_LOCAL_INIT_OP, lambda: None),
    "global_step": (GraphKeys.GLOBAL_STEP, _global_step),
}


def _part(name: str, given: Any) -> Any:
    if not _is_default(given):
        return given
    key, build = _DEFAULTS[name]
    items = get_default_graph().get_collection(key)
    return items[0] if items else Scaffold.get_or_default(name, key, build)
