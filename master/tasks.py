"""The master's view of one task."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import Any

from graphspan import errors
from graphspan.protocol.events import log
from graphspan.protocol.messages import Clock, DropSession, Join, Joined, Reset
from graphspan.protocol.placement import TaskTraits
from graphspan.protocol.requests import Answer, R, Request
from graphspan.protocol.trace import CLOCK_SAMPLES, estimate_offset
from graphspan.protocol.typed import TypedMessage
from graphspan.wire.address import Address
from graphspan.wire.framing.link import Link
from graphspan.wire.loop.event_loop import Coroutine, Loop

# A kernel that keeps the GIL stops its task from answering, but not from sending heartbeats.
PATIENCE_S = 5.0


class RemoteTask:
    """A task, and the link to its worker while that is up. Used only on the loop."""

    def __init__(self, loop: Loop, name: str, devices: Sequence[str]) -> None:
        self._loop = loop
        self.name = name
        self.devices = devices
        self.link: Link | None = None
        self.pid: int | None = None
        self.address: Address | None = None
        self.traits = TaskTraits()
        # How often a new process has taken the task over.
        self.restarts = 0
        # Who is taking it out of the cluster.
        self.removed_by: str | None = None
        self._incarnation: int | None = None
        self._failure: str | None = None
        # The sessions that have had state there, each with its one-shot pipelines.
        self.sessions: dict[int, Sequence[int]] = {}
        # The containers that it has yet to confirm as cleared.
        self.missed_resets: set[str] = set()
        # It is connected, but has left a request of `ask_briefly` unanswered for too long.
        self.is_stuck = False
        self._request_ids = itertools.count()
        self._requests: dict[int, tuple[type[Request[Any]], Future[Any]]] = {}

    def join(self, link: Link, worker: Join, master_incarnation: int) -> None:
        """Mark the worker as up, and tell it what has happened while it was not."""
        replaced = self._incarnation not in (None, worker.incarnation)
        self.restarts = max(self.restarts + replaced, worker.known_restarts)
        self.link, self._incarnation = link, worker.incarnation
        self.pid, self.address, self.traits = worker.pid, worker.address, worker.traits
        event = "restarted" if replaced else "joined"
        where = self.address and self.address.host, self.pid
        log.info("%s %s, on %s with pid %d", self.name, event, *where, extra={"about": self.name})
        Joined(master_incarnation, self.restarts, list(self.sessions.items())).send(link)

    def tell(self, message: TypedMessage) -> None:
        """Send a message if the worker is up. It hears of a dropped session in any case."""
        if isinstance(message, DropSession):
            self.sessions.pop(message.session, None)
        if self.link is not None:
            message.send(self.link)

    def ask(self, request: Request[R], share: bool = True) -> Future[R]:
        """Send a request. Its future fails with UnavailableError if the worker is or goes down."""
        future: Future[R] = Future()
        if self.link is None:
            future.set_exception(self.unavailable())
        else:
            request = dataclasses.replace(request, id=next(self._request_ids))
            self._requests[request.id] = type(request), future
            request.send(self.link, share)
        return future

    def ask_briefly(self, request: Request[R]) -> Future[R]:
        """Like `ask`, but a worker that is stuck counts as down. Once that is known, none wait."""
        result: Future[R] = Future()

        def give_up() -> None:
            if not self.is_stuck:
                log.warning("%s does not answer", self.name, extra={"about": self.name})
            self.is_stuck = True
            result.set_exception(errors.UnavailableError(message=f"{self.name} does not answer"))

        def take(answer: Future[R]) -> None:
            self.is_stuck = False
            self._loop.cancel(timer)
            if result.done():
                return
            if (error := answer.exception()) is None:
                result.set_result(answer.result())
            else:
                result.set_exception(error)

        if self.is_stuck:
            give_up()
        else:
            timer = self._loop.call_later(PATIENCE_S, give_up)
            self.ask(request).add_done_callback(take)
        return result

    def reset(self, containers: Sequence[str]) -> Coroutine[None]:
        """Clear these containers. If the worker is down, they stay in `missed_resets`."""
        self.missed_resets.update(containers)
        with contextlib.suppress(errors.UnavailableError):
            yield self.ask(Reset(containers))
            self.missed_resets.difference_update(containers)

    def clock_offset(self) -> Coroutine[float]:
        """Estimate what to add to the worker's times to get the master's."""
        samples = []
        for _ in range(CLOCK_SAMPLES):
            samples.append((time.perf_counter(), (yield self.ask(Clock())), time.perf_counter()))
        return estimate_offset(samples)

    def take_answer(self, answer: Answer) -> None:
        """Complete a request."""
        request, future = self._requests.pop(answer.id)
        if answer.error is None:
            future.set_result(request.result_in(answer))
        else:
            future.set_exception(answer.error.exception())

    def lose(self) -> None:
        """Mark the worker as down, and fail the requests that it has not answered."""
        assert self.link is not None
        self._failure, self.link = self.link.failure, None
        cause = self._failure or "its connection closed"
        if self.removed_by is None:
            log.warning("%s was lost: %s", self.name, cause, extra={"about": self.name})
        while self._requests:
            _, (_, future) = self._requests.popitem()
            future.set_exception(self.unavailable())

    def unavailable(self) -> errors.OpError:
        """The error for a step that needs this task while it is down."""
        if self.removed_by is not None:
            return errors.UnavailableError(
                message=f"{self.name} was removed from the cluster by {self.removed_by}.",
                remedy="run the step again, on the tasks that are left.",
            )
        cause = self._failure or "the master has no connection to it"
        process = "" if self.pid is None else f" (pid {self.pid})"
        return errors.UnavailableError(
            message=f"{self.name}{process} is down: {cause}.",
            remedy="run the step again once the task is back. If it has restarted, first "
            "restore the variables that it held.",
        )


def answers(
    tasks: Iterable[RemoteTask], request: Request[R], *, briefly: bool = False
) -> Coroutine[dict[str, R]]:
    """The answer of each task that is up, and stays up until it has answered."""
    found, ask = {}, RemoteTask.ask_briefly if briefly else RemoteTask.ask
    for name, answer in [(task.name, ask(task, request)) for task in tasks]:
        with contextlib.suppress(errors.UnavailableError):
            found[name] = yield answer
    return found
