"""`Coordinator`: stopping a group of threads together, and reporting the first one's error."""

import contextlib
import logging
import math
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from graphspan import errors

logger = logging.getLogger(__name__)

_POLL_S = 0.1
_LONGEST_SLEEP_S = 1.0


class Coordinator:
    """Lets any thread ask all to stop.

    An exception of `clean_stop_exception_types`, by default the end of the input, counts as a plain
    request to stop. It takes no lock, so a signal handler can call any of its methods.
    """

    def __init__(
        self, clean_stop_exception_types: Iterable[type[BaseException]] | None = None
    ) -> None:
        clean = clean_stop_exception_types
        self._clean = (errors.OutOfRangeError,) if clean is None else tuple(clean)
        # The exception of the first request to stop, or None if that had none.
        self._requests: list[BaseException | None] = []
        self._waiters: set[queue.SimpleQueue[None]] = set()
        self._threads: set[threading.Thread] = set()
        self._joined = False

    def request_stop(self, ex: Any = None) -> None:
        """Make `should_stop` true. `join` raises the first request's exception, if it has one.

        `ex` is an exception, or what `sys.exc_info()` returns. After `join`, it is raised here.
        """
        error = ex[1] if isinstance(ex, tuple) and len(ex) == 3 else ex
        if not isinstance(error, BaseException | None):
            error = ValueError(f"request_stop takes an exception or sys.exc_info(); got {ex!r}")
        if isinstance(error, self._clean):
            error = None
        if self._joined and error is not None:
            raise error
        self._requests.append(error)
        del self._requests[1:]
        for waiter in self._waiters.copy():
            waiter.put(None)

    @property
    def _error(self) -> BaseException | None:
        return next(iter(self._requests), None)

    def should_stop(self) -> bool:
        """Whether a stop was requested."""
        return bool(self._requests)

    def wait_for_stop(self, timeout: float | None = None) -> bool:
        """Block until a stop is requested, or for `timeout` seconds. Returns `should_stop()`."""
        waiter: queue.SimpleQueue[None] = queue.SimpleQueue()
        try:
            self._waiters.add(waiter)
            deadline = math.inf if timeout is None else time.monotonic() + timeout
            while not self.should_stop() and (left_s := deadline - time.monotonic()) > 0:
                # In slices, since a signal that another thread takes does not wake this one.
                with contextlib.suppress(queue.Empty):
                    waiter.get(timeout=min(left_s, _LONGEST_SLEEP_S))
                    return True
            return self.should_stop()
        finally:
            self._waiters.discard(waiter)

    def clear_stop(self) -> None:
        """Forget the request and its exception."""
        self._joined = False
        self._requests.clear()

    @contextlib.contextmanager
    def stop_on_exception(self) -> Iterator[None]:
        """Turn an exception in the block into `request_stop`."""
        try:
            yield
        except BaseException as error:
            self.request_stop(error)

    def register_thread(self, thread: threading.Thread) -> None:
        """Have `join` wait for this thread too."""
        self._threads.add(thread)

    def join(
        self,
        threads: Iterable[threading.Thread] | None = None,
        stop_grace_period_secs: float = 120,
        ignore_live_threads: bool = False,
    ) -> None:
        """Wait for these and the registered threads, then `raise_requested_exception`.

        Raises RuntimeError if some still run that long after a stop, unless `ignore_live_threads`.
        """
        awaited = [*self._threads, *(threads or ())]
        deadline = float("inf")
        while (live := [t for t in awaited if t.is_alive()]) and time.monotonic() < deadline:
            if self.should_stop():
                deadline = min(deadline, time.monotonic() + stop_grace_period_secs)
            live[0].join(_POLL_S)
        self._joined = True
        self._threads = set()
        self.raise_requested_exception()
        if live:
            message = f"Coordinator stopped with threads still running: {[t.name for t in live]}"
            if not ignore_live_threads:
                raise RuntimeError(message)
            logger.warning("%s", message)

    @property
    def joined(self) -> bool:
        """Whether `join` has finished waiting."""
        return self._joined

    def raise_requested_exception(self) -> None:
        """Raise the exception that was passed to `request_stop`, if any."""
        if (error := self._error) is not None:
            raise error


class LooperThread(threading.Thread):
    """A daemon thread that calls `target` every `timer_interval_secs` until `coord` stops.

    With None for the interval it does not pause. A subclass may override `run_loop` instead.
    """

    def __init__(
        self,
        coord: Coordinator,
        timer_interval_secs: float | None,
        target: Callable[..., object] | None = None,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(coord, Coordinator):
            raise ValueError(f"coord must be a Coordinator; got {coord!r}")
        if target is None and (args or kwargs):
            raise ValueError("args and kwargs need a target")
        super().__init__(daemon=True)
        self._coord = coord
        self._interval_s = timer_interval_secs or 0.0
        self._call = target, args or (), kwargs or {}
        coord.register_thread(self)

    @staticmethod
    def loop(
        coord: Coordinator,
        timer_interval_secs: float | None,
        target: Callable[..., object],
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
    ) -> "LooperThread":
        """Make such a thread, and start it."""
        thread = LooperThread(coord, timer_interval_secs, target, args, kwargs)
        thread.start()
        return thread

    def run(self) -> None:
        """The body of the thread. An exception goes to the coordinator."""
        with self._coord.stop_on_exception():
            self.start_loop()
            due = time.monotonic()
            while not self._coord.wait_for_stop(due - time.monotonic()):
                due = time.monotonic() + self._interval_s
                self.run_loop()
            self.stop_loop()

    def start_loop(self) -> None:
        """Called once, before the first `run_loop`."""

    def run_loop(self) -> None:
        """Called at each interval."""
        target, args, kwargs = self._call
        if target is not None:
            target(*args, **kwargs)

    def stop_loop(self) -> None:
        """Called once, after a stop was requested."""
