"""Threads for work that must stay off the event loop."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np

_T = TypeVar("_T")


class WorkThread:
    """Runs jobs one after the other, on a thread that starts with the first.

    Unlike an executor's, the thread is a daemon, so that an endless step cannot hold up exit.
    """

    def __init__(self, name: str) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._unstarted = [threading.Thread(target=self._run, name=name, daemon=True)]

    @property
    def has_queue(self) -> bool:
        """Whether a job is waiting for its turn."""
        return not self._jobs.empty()

    def put(self, job: Callable[[], None]) -> None:
        """Queue a job that handles its own errors. Safe on any thread."""
        self._jobs.put(job)
        if self._unstarted:
            try:
                thread = self._unstarted.pop()
            except IndexError:
                return
            thread.start()

    def submit(self, function: Callable[..., _T], *args: Any) -> Future[_T]:
        """Queue a call, and return its future."""
        future: Future[_T] = Future()

        def job() -> None:
            try:
                future.set_result(function(*args))
            except Exception as error:
                future.set_exception(error)

        self.put(job)
        return future

    def stop(self) -> None:
        """End the thread after the jobs queued so far. Does not wait."""
        self._jobs.put(None)

    def _run(self) -> None:
        np.seterr(all="ignore")  # Kernels run here, and NaN is an ordinary result.
        while (job := self._jobs.get()) is not None:
            job()
            del job  # It may hold leases.
