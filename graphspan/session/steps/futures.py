"""Steps that run while their caller goes on: what is behind `Session.submit` and `Session.map`."""

import collections
import operator
import queue
import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, Self, cast

from graphspan import errors
from graphspan.wire.framing.link import Channel
from graphspan.worker.waiting import Threads

MAX_IN_FLIGHT = 32


class _Condition(threading.Condition):
    """Is entered and left with no Python code, in which Ctrl-C could leave its lock held."""

    __enter__: Any = property(operator.attrgetter("_lock.__enter__"))
    __exit__: Any = property(operator.attrgetter("_lock.__exit__"))


class StepFuture(Future[Any]):
    """A submitted step. It stays pending while it runs, so that `cancel` can still stop it.

    That stops it on every task. Updates that it has made stay. See `protocol.client.Watch`.
    """

    def __init__(self) -> None:
        super().__init__()
        self._condition = _Condition()
        # Set once the step after this one may be sent.
        self.departed = threading.Event()
        self._channel: Channel | None = None
        # The collector may cancel a dropped `map` on the very thread that holds this.
        self._channel_lock = threading.RLock()
        # The first callback, so that none of the caller's can delay it.
        self.add_done_callback(lambda future: cast(StepFuture, future)._stop())

    def _stop(self) -> None:
        with self._channel_lock:
            if self._channel is not None and self.cancelled():
                self._channel.interrupt()

    def begin(self, channel: Channel) -> None:
        with self._channel_lock:
            self._channel = channel
            self._check_wanted()
        channel.on_sent = self.departed.set

    def end(self, channel: Channel) -> None:
        channel.on_sent = None
        with self._channel_lock:
            self._channel = None
            self._check_wanted()

    def _check_wanted(self) -> None:
        if self.cancelled():
            raise errors.CancelledError(message="the step was cancelled")


class SubmittedSteps:
    """One session's submitted steps. Each has a thread, which waits for the master's reply."""

    def __init__(self) -> None:
        self._threads = Threads("graphspan-step")
        # Not taken by a step's thread: a signal handler that has interrupted `submit` may wait for
        # a step.
        self._submitting = threading.RLock()
        self._running: set[StepFuture] = set()
        # Has an item once a step has ended.
        self._ended: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._last_departed = threading.Event()
        self._last_departed.set()

    def submit(self, run: Callable[[StepFuture], Any]) -> StepFuture:
        """Start `run`, once fewer than `MAX_IN_FLIGHT` are running. Steps are sent in order."""
        future = StepFuture()
        try:
            with self._submitting:
                while len(self._running) >= MAX_IN_FLIGHT:
                    self._ended.get()
                self._running.add(future)
                self._threads.submit(self._fly, future, self._last_departed, [run])
                self._last_departed = future.departed
        except BaseException:  # Ctrl-C. Nobody else could stop the step.
            future.cancel()
            self._running.discard(future)
            raise
        return future

    def _fly(
        self, future: StepFuture, ahead: threading.Event, run: list[Callable[..., Any]]
    ) -> None:
        ahead.wait()
        result, failure = None, None
        try:
            if not future.cancelled():
                result = run.pop()(future)
        except Exception as error:
            # The frames hold the feeds, and a caller may keep any number of futures.
            failure = error.with_traceback(None) if isinstance(error, errors.OpError) else error
            failure.__context__ = None
        future.departed.set()
        # Before the future's callbacks, which may submit more.
        self._running.discard(future)
        if self._ended.empty():
            self._ended.put(None)
        if future.set_running_or_notify_cancel():
            if failure is None:
                future.set_result(result)
            else:
                future.set_exception(failure)

    def close(self) -> None:
        """End each thread once its step has. Never waits."""
        self._threads.close()


class Results:
    """The results of steps in order. A step's error is raised in its place; the rest still come."""

    def __init__(
        self, submit: Callable[[Any], Future[Any]], feed_dicts: Iterable[Any], window: int
    ) -> None:
        self._submit = submit
        self._feed_dicts = iter(feed_dicts)
        self._window = window
        self._pending: collections.deque[Future[Any]] = collections.deque()
        weakref.finalize(self, _cancel, self._pending).atexit = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        pending = self._pending
        try:
            self._fill()
            if pending:
                pending[0].exception()
        except BaseException:  # Ctrl-C.
            self.close()
            raise
        if not pending:
            raise StopIteration
        return pending.popleft().result()

    def _fill(self) -> None:
        while len(self._pending) < self._window:
            try:
                self._pending.append(self._submit(next(self._feed_dicts)))
            except StopIteration:
                return
            except Exception as error:
                self._pending.append(Future())
                self._pending[-1].set_exception(error)
                return

    def close(self) -> None:
        """Cancel the steps in flight, and start no more."""
        self._feed_dicts = iter(())
        _cancel(self._pending)


def _cancel(pending: collections.deque[Future[Any]]) -> None:
    while pending:
        pending.pop().cancel()
