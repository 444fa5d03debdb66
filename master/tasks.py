"""The master's view of one task."""

import itertools
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from graphspan import errors
from graphspan.protocol.messages import CLOCK, decode_error
from graphspan.protocol.trace import CLOCK_SAMPLES, estimate_offset
from graphspan.wire.frames import Arrays, Message
from graphspan.wire.link import Link
from graphspan.wire.loop import Task


class RemoteTask:
    """A task, and the link to its worker while that is up. Used only on the loop."""

    def __init__(self, name: str, devices: Sequence[str]) -> None:
        self.name = name
        self.devices = devices
        self.link: Link | None = None
        self.pid: int | None = None
        self.address: tuple[str, int] | None = None
        self._request_ids = itertools.count()
        self._requests: dict[int, Future[Any]] = {}

    def tell(self, message: Message) -> None:
        """Send a message if the worker is up."""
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

    def clock_offset(self) -> Task[float]:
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
        self.link = None
        while self._requests:
            self._requests.popitem()[1].set_exception(self.unavailable())

    def unavailable(self) -> errors.OpError:
        """The error for a step that needs this task while it is down."""
        return errors.UnavailableError(
            message=f"{self.name} is down: the master has no connection to its process "
            f"(pid {self.pid}).\n  fix:        run the step again once the task has restarted, "
            "after initialising the variables that it held."
        )
