"""Waiting for work on other threads: as a step, which yields, and as a pipeline, which blocks."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from graphspan.ops.base.waiting import Waiting
from graphspan.wire.loop.event_loop import Loop
from graphspan.wire.loop.threads import WorkThread

if TYPE_CHECKING:
    from graphspan.worker.runtime.run import TaskStep

_T = TypeVar("_T")

_MAX_IDLE_THREADS = 8


class Alarm:
    """Resumes one partition when it is called, from any thread, as a tensor's arrival would."""

    def __init__(self, loop: Loop, step: "TaskStep") -> None:
        self._loop = loop
        self._step = step
        # Not the alarm itself: a call that no wait follows would tie it and the step into a cycle.
        self._key = object()

    def __call__(self, *unused: object) -> None:
        self._loop.call_soon(self._ring)

    def _ring(self) -> None:
        step = self._step
        if step.alive:
            step.inbox[self._key] = None
            if (run := step.waiting.pop(self._key, None)) is not None:
                run.advance(True)

    def wait(self) -> Waiting[None]:
        """Wait for a call since the last wait. If the step is aborted, this never returns."""
        yield self._key
        self._step.inbox.pop(self._key, None)


class Stopped(BaseException):
    """Unwinds a pipeline's thread once its scope is closed. No stage takes it for an error."""


class Scope:
    """The lifetime of one thread of a pipeline, and of the calls that it hands to others."""

    def __init__(self, ahead: int = 0) -> None:
        self.alive = True
        # How many items the thread may make before anyone asks for them.
        self.ahead = ahead
        self._changed = threading.Condition()

    def wake(self, *unused: object) -> None:
        """Make `wait_for` look again."""
        with self._changed:
            self._changed.notify_all()

    def wait_for(self, poll: Callable[[], _T | None]) -> _T:
        """Block until `poll` returns something. Raises Stopped."""
        with self._changed:
            while self.alive:
                if (result := poll()) is not None:
                    return result
                self._changed.wait()
        raise Stopped

    def result(self, future: Future[_T]) -> _T:
        """Block until the future has its result. Raises Stopped."""
        future.add_done_callback(self.wake)
        return self.wait_for(lambda: future if future.done() else None).result()

    def close(self) -> None:
        """Stop the thread at its next item, wait or loop iteration. Does not wait."""
        self.alive = False
        self.wake()


class Threads:
    """Gives each call a thread to itself, so that no call waits for another. Reuses a few."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.RLock()  # A finaliser may call `close` on any thread.
        self._idle: list[WorkThread] = []
        self._room = _MAX_IDLE_THREADS

    def submit(self, function: Callable[..., _T], *args: Any) -> Future[_T]:
        """Start a call, and return its future."""
        with self._lock:
            thread = self._idle.pop() if self._idle else WorkThread(self._name)
        future: Future[_T] = Future()

        def job() -> None:
            try:
                result = function(*args)
            except BaseException as error:
                self._release(thread)
                # The traceback would tie the future and the arguments into a cycle.
                future.set_exception(error.with_traceback(None))
            else:
                self._release(thread)
                future.set_result(result)

        thread.put(job)
        return future

    def _release(self, thread: WorkThread) -> None:
        with self._lock:
            if len(self._idle) < self._room:
                self._idle.append(thread)
            else:
                thread.stop()

    def close(self) -> None:
        """End each thread once its call has returned."""
        with self._lock:
            self._room = 0
            while self._idle:
                self._idle.pop().stop()
