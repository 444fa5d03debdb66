"""The event loop: one thread that owns a process's master or worker state.

It is not asyncio, whose handles, futures and selector layer would cost as much as a small step.
"""

import collections
import heapq
import itertools
import logging
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np

logger = logging.getLogger(__name__)

_T = TypeVar("_T")

# Runs on the loop, and yields each future that it has to wait for. It gets the future's result.
Coroutine = Generator[Future[Any], Any, _T]

_LONGEST_SLEEP_S = 3600.0


def wait_for(futures: Iterable[Future[Any]]) -> Coroutine[list[Any]]:
    """Return the results, or raise the first error."""
    results = []
    for future in futures:
        results.append((yield future))
    return results


def outcome_of(handler: Callable[..., _T | Coroutine[_T]], *args: Any) -> Coroutine[_T]:
    """Call a function that returns its result, or that is a `Coroutine` because it must wait."""
    result = handler(*args)
    return (yield from result) if isinstance(result, Generator) else result


class Loop:
    """Runs callbacks and timers. `SocketLoop` adds sockets."""

    def __init__(self, name: str) -> None:
        self._callbacks: collections.deque[tuple[Callable[..., object], tuple[Any, ...]]]
        self._callbacks = collections.deque()
        self._deadlines: list[tuple[float, int]] = []
        self._timers: dict[int, Callable[[], object]] = {}
        self._timer_ids = itertools.count()
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._running = True
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()
        self.thread_id = self._thread.ident

    def call_soon(self, callback: Callable[..., object], *args: Any) -> None:
        """Run `callback` on the loop. Takes no lock, so it is safe anywhere, finalisers too."""
        self._callbacks.append((callback, args))
        if threading.get_ident() != self.thread_id:
            self._wake()

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> int:
        """Start a timer, and return the id that cancels it. Only on the loop."""
        timer = next(self._timer_ids)
        self._timers[timer] = callback
        heapq.heappush(self._deadlines, (time.monotonic() + delay_s, timer))
        return timer

    def cancel(self, timer: int) -> None:
        """Cancel a timer, if it has not fired. Only on the loop."""
        self._timers.pop(timer, None)
        if len(self._deadlines) > 2 * len(self._timers):
            self._deadlines = sorted(entry for entry in self._deadlines if entry[1] in self._timers)

    def spawn(self, coroutine: Coroutine[_T]) -> Future[_T]:
        """Start `coroutine` now. Only on the loop."""
        outcome: Future[_T] = Future()
        self._resume(coroutine, outcome, None)
        return outcome

    def _resume(
        self, coroutine: Coroutine[_T], outcome: Future[_T], done: Future[Any] | None
    ) -> None:
        try:
            if done is None:
                awaited = next(coroutine)
            elif (error := done.exception()) is not None:
                awaited = coroutine.throw(error)
            else:
                awaited = coroutine.send(done.result())
        except StopIteration as stop:
            outcome.set_result(stop.value)
        except Exception as error:
            outcome.set_exception(error)
        else:
            awaited.add_done_callback(lambda f: self.call_soon(self._resume, coroutine, outcome, f))

    def stop(self) -> None:
        """End the thread after the callbacks queued so far. Does not wait."""
        self.call_soon(setattr, self, "_running", False)

    def join(self) -> None:
        """Wait for the thread to end, unless this is that thread."""
        if threading.get_ident() != self.thread_id:
            self._thread.join()

    def _run(self) -> None:
        np.seterr(all="ignore")  # Small kernels run here, and NaN is an ordinary result.
        while self._running:
            try:
                self._turn()
            except Exception:
                logger.exception("a callback failed on the event loop")

    def _turn(self) -> None:
        callbacks = self._callbacks
        if callbacks:
            self._wait(0)
            self._run_callbacks()
        elif self._deadlines:
            self._wait(min(max(self._deadlines[0][0] - time.monotonic(), 0), _LONGEST_SLEEP_S))
        else:
            self._wait(None)
        while self._deadlines and self._deadlines[0][0] <= time.monotonic():
            if (callback := self._timers.pop(heapq.heappop(self._deadlines)[1], None)) is not None:
                callback()

    def _run_callbacks(self) -> None:
        # In a method of its own, so that no local keeps an array leased while the loop sleeps.
        for _ in range(len(self._callbacks)):
            callback, args = self._callbacks.popleft()
            callback(*args)

    def _wake(self) -> None:
        self._wakeups.put(None)

    def _wait(self, timeout_s: float | None) -> None:
        if timeout_s == 0 and self._wakeups.empty():
            return
        try:
            self._wakeups.get(timeout=timeout_s)
        except queue.Empty:
            return
