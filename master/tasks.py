"""The master's view of one task."""

import itertools
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from graphspan import errors
from graphspan.protocol.messages import CLOCK, DROP_SESSION, JOINED, decode_error
from graphspan.protocol.placement import TaskTraits
from graphspan.protocol.trace import CLOCK_SAMPLES, estimate_offset
from graphspan.wire.framing.frames import Arrays, Message
from graphspan.wire.framing.link import Link
from graphspan.wire.loop.event_loop import Coroutine


class RemoteTask:
    """A task, and the link to its worker while that is up. Used only on the loop."""

    def __init__(self, name: str, devices: Sequence[str]) -> None:
        self.name = name
        self.devices = devices
        self.link: Link | None = None
        self.pid: int | None = None
        self.address: tuple[str, int] | None = None
        self.traits = TaskTraits()
        # How often a new process has taken the task over.
        self.restarts = 0
        self._incarnation: int | None = None
        self._failure: str | None = None
        # The sessions that have had state there, each with its one-shot pipelines.
        self.sessions: dict[int, tuple[int, ...]] = {}
        self._request_ids = itertools.count()
        self._requests: dict[int, Future[Any]] = {}

    def join(self, link: Link, incarnation: int, restarts: int, master_incarnation: int) -> None:
        """Mark the worker as up, and tell it what has happened while it was not."""
        replaced = self._incarnation not in (None, incarnation)
        self.restarts = max(self.restarts + replaced, restarts)
        self.link, self._incarnation = link, incarnation
        link.send((JOINED, master_incarnation, self.restarts, list(self.sessions.items())))

    def tell(self, message: Message) -> None:
        """Send a message if the worker is up. It hears of a dropped session in any case."""
        if message[0] == DROP_SESSION:
            self.sessions.pop(message[1], None)
        if self.link is not None:
            self.link.send(message)

    def ask(self, kind: int, *args: Any, arrays: Arrays = (), share: bool = True) -> Future[Any]:
        """Send a request. Its future fails with UnavailableError if the worker is or goes down."""
        future: Future[Any] = Future()
        if self.link is None:
            future.set_exception(self.unavailable())
        else:
            request = next(self._request_ids)
            self._requests[request] = future
            self.link.send((kind, request, *args), arrays, share)
        return future

    def clock_offset(self) -> Coroutine[float]:
        """Estimate what to add to the worker's times to get the master's."""
        samples = []
        for _ in range(CLOCK_SAMPLES):
            samples.append((time.perf_counter(), (yield self.ask(CLOCK)), time.perf_counter()))
        return estimate_offset(samples)

    def take_answer(self, request: int, error: Any, result: Any) -> None:
        """Complete a request."""
        future = self._requests.pop(request)
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(decode_error(error))

    def lose(self) -> None:
        """Mark the worker as down, and fail the requests that it has not answered."""
        assert self.link is not None
        self._failure, self.link = self.link.failure, None
        while self._requests:
            self._requests.popitem()[1].set_exception(self.unavailable())

    def unavailable(self) -> errors.OpError:
        """The error for a step that needs this task while it is down."""
        cause = self._failure or "the master has no connection to it"
        process = "" if self.pid is None else f" (pid {self.pid})"
        return errors.UnavailableError(
            message=f"{self.name}{process} is down: {cause}.",
            remedy="run the step again once the task is back. If it has restarted, first "
            "restore the variables that it held.",
        )
