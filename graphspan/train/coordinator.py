"""`Coordinator`: stopping a group of threads together, and reporting the first one's error."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from graphspan import errors

logger = logging.getLogger(__name__)

_POLL_S = 0.1


class Coordinator:
    """Lets any thread ask all to stop.

    An exception of `clean_stop_exception_types`, by default the end of the input, counts as a plain
    request to stop.
    """

    def __init__(
        self, clean_stop_exception_types: Iterable[type[BaseException]] | None = None
    ) -> None:
        clean = clean_stop_exception_types
        self._clean = (errors.OutOfRangeError,) if clean is None else tuple(clean)
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._error: BaseException | None = None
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
        with self._lock:
            if self._joined and error is not None:
                raise error
            if not self._stop.is_set():
                self._error = error
                self._stop.set()

    def should_stop(self) -> bool:
        """Whether a stop was requested."""
        return self._stop.is_set()

    def wait_for_stop(self, timeout: float | None = None) -> bool:
        """Block until a stop is requested, or for `timeout` seconds. Returns `should_stop()`."""
        return self._stop.wait(timeout)

    def clear_stop(self) -> None:
        """Forget the request and its exception."""
        with self._lock:
            self._joined, self._error = False, None
            self._stop.clear()

    @contextlib.contextmanager
    def stop_on_exception(self) -> Iterator[None]:
        """Turn an exception in the block into `request_stop`."""
        try:
            yield
        except BaseException as error:
            self.request_stop(error)

    def register_thread(self, thread: threading.Thread) -> None:
        """Have `join` wait for this thread too."""
        with self._lock:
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
        with self._lock:
            awaited = [*self._threads, *(threads or ())]
        deadline = float("inf")
        while (live := [t for t in awaited if t.is_alive()]) and time.monotonic() < deadline:
            if self.should_stop():
                deadline = min(deadline, time.monotonic() + stop_grace_period_secs)
            live[0].join(_POLL_S)
        with self._lock:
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
        if self._error is not None:
            raise self._error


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
