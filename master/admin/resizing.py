"""Adding tasks to a running cluster, and removing them."""

import collections
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

from graphspan import errors
from graphspan._wording import counted, size
from graphspan.master.admin.memory import described
from graphspan.master.registry import PlanRegistry
from graphspan.master.sessions import Sessions
from graphspan.master.tasks import RemoteTask
from graphspan.protocol import admin
from graphspan.protocol.events import log
from graphspan.protocol.settings import job_of, task_name
from graphspan.wire.framing.link import Link
from graphspan.wire.loop.event_loop import Coroutine, Loop

_JOIN_TIMEOUT_S = 30.0
_POLL_S = 0.02
# A client takes a moment to free an Array that it has just dropped.
_FREEING_S = 0.5
_NAMED_HOLDINGS = 10
# Constants and steps can be had again.
_LOST_WITH_A_TASK = admin.SHARED_VARIABLE, admin.OWN_VARIABLE, admin.QUEUE, admin.ARRAYS


class Provider(Protocol):
    """Gives tasks their processes. All but `devices_of` block, and get a thread of their own."""

    def devices_of(self, task: str) -> Sequence[str]:
        """Those that a new task of one of the jobs will have."""

    def start(
        self, tasks: Sequence[str], timeout_s: float | None, cancelled: threading.Event
    ) -> None:
        """Return once each is dialling the master. Whatever it raises, `stop` follows."""

    def commit(self, leaving: Sequence[str]) -> None:
        """From now on a master that restarts completes the resize. Until now it undoes it."""

    def stop(self, tasks: Sequence[str]) -> None:
        """End those of their processes that there are, and give back what they reserved."""


class Resizer:
    """Used only on the loop. Until a resize is sure to succeed, no session sees any of it."""

    def __init__(
        self,
        loop: Loop,
        tasks: dict[str, RemoteTask],
        sessions: Sessions,
        plans: PlanRegistry,
        provider: Provider | None,
    ) -> None:
        # They may join, but are not yet among `tasks`.
        self.newcomers: dict[str, RemoteTask] = {}
        self._loop = loop
        self._tasks = tasks
        self._sessions = sessions
        self._plans = plans
        self._provider = provider
        self._thread = ThreadPoolExecutor(1, "graphspan-resize")
        self._asker: Link | None = None
        self._cancelled = threading.Event()
        # The `sessions` of each removed task, so that its successor can tell them what they lost.
        self._users: dict[str, dict[int, Sequence[int]]] = {}

    def cancel_for(self, client: Link) -> None:
        """Give up the resize that this client has asked for, if it can still be undone."""
        if client is self._asker:
            self._cancelled.set()

    def resize(self, client: Link, request: admin.Resize) -> Coroutine[Mapping[str, int]]:
        """See `Resize`."""
        while self._asker is not None and self._cancelled.is_set():
            yield self._pause(_POLL_S)  # That one was interrupted, and is being undone.
        if self._asker is not None:
            raise errors.AbortedError(
                message="another resize of this cluster is under way.",
                remedy="try again when it has ended.",
            )
        before = self._counts()
        wanted = _checked(request.jobs, before)
        names = [task_name(job, index) for job, count in wanted.items() for index in range(count)]
        changes = ", ".join(
            f"{j} from {before[j]} to {n}" for j, n in wanted.items() if n != before[j]
        )
        if changes:
            self._asker, self._cancelled = client, threading.Event()
            log.info("%s asks to resize %s", request.by, changes)
            try:
                yield from self._change(names, request)
            except errors.OpError as error:
                log.warning("did not resize %s: %s", changes, error._problem)
                raise
            finally:
                self._asker = None
            log.info("resized %s", changes)
        return wanted

    def _counts(self) -> dict[str, int]:
        return collections.Counter(map(job_of, self._tasks))

    def _change(self, names: Sequence[str], request: admin.Resize) -> Coroutine[None]:
        if (provider := self._provider) is None:
            raise errors.UnimplementedError(message="only a cluster on Ray can be resized")
        kept = set(names)
        leaving = [task for name, task in self._tasks.items() if name not in kept]
        added = [name for name in names if name not in self._tasks]
        guarded = [] if request.force else leaving
        try:
            yield from self._check_empty(guarded)
        except errors.FailedPreconditionError:
            yield self._pause(_FREEING_S)
            yield from self._check_empty(guarded)
        self.newcomers = {name: self._newcomer(name, provider.devices_of(name)) for name in added}
        try:
            if added:
                yield self._thread.submit(provider.start, added, request.timeout_s, self._cancelled)
                yield from self._await_newcomers()
                yield from self._check_empty(guarded)
            if self._cancelled.is_set():
                raise errors.CancelledError(message="its client has gone")
            self._bar(leaving, str(request.by))
            yield from self._check_empty(guarded)  # A step may have got in just before the bar.
            yield self._thread.submit(provider.commit, [task.name for task in leaving])
        except Exception:
            for task in leaving:
                task.removed_by = None
            for task in self.newcomers.values():
                task.removed_by = str(request.by)
            self.newcomers = {}
            yield self._thread.submit(provider.stop, added)
            raise
        everyone, self.newcomers = self._tasks | self.newcomers, {}
        self._tasks.update(everyone)
        yield self._sessions.use_devices([d for name in names for d in everyone[name].devices])
        for task in leaving:
            self._users[task.name] = self._tasks.pop(task.name).sessions
        yield self._thread.submit(provider.stop, [task.name for task in leaving])

    def _newcomer(self, name: str, devices: Sequence[str]) -> RemoteTask:
        task, users = RemoteTask(self._loop, name, devices), self._users.get(name, {})
        task.sessions = {key: users[key] for key in users.keys() & self._sessions.by_id.keys()}
        return task

    def _await_newcomers(self) -> Coroutine[None]:
        deadline = time.monotonic() + _JOIN_TIMEOUT_S
        while late := [name for name, task in self.newcomers.items() if task.link is None]:
            if self._cancelled.is_set():
                return
            if time.monotonic() > deadline:
                raise errors.UnavailableError(
                    message=f"{', '.join(late)} started, but did not reach the master.",
                    remedy="open the master's port between the nodes. Nothing has changed.",
                )
            yield self._pause(_POLL_S)

    def _pause(self, delay_s: float) -> Future[None]:
        pause: Future[None] = Future()
        self._loop.call_later(delay_s, lambda: pause.set_result(None))
        return pause

    def _bar(self, leaving: Sequence[RemoteTask], by: str) -> None:
        """Stop the steps that use these tasks, and let no more begin."""
        for task in leaving:
            task.removed_by = by
            self._plans.drop_where(lambda plan: task in plan.tasks, task.unavailable())  # noqa: B023

    def _check_empty(self, tasks: Iterable[RemoteTask]) -> Coroutine[None]:
        problems = []
        for task, answer in [(task, task.ask_briefly(admin.Holdings())) for task in tasks]:
            try:
                held = [own for own in (yield answer) if own.kind in _LOST_WITH_A_TASK]
            except errors.UnavailableError:
                state = "does not answer" if task.is_stuck else "is down"
                problems.append(f"{task.name} {state}, and may come back with what it held")
                continue
            held.sort(key=lambda holding: -holding.nbytes)
            problems += [
                f"{task.name} holds {described(own, self._sessions.by_id)}, {size(own.nbytes)}"
                for own in held[:_NAMED_HOLDINGS]
            ]
            if more := held[_NAMED_HOLDINGS:]:
                problems.append(f"{task.name} holds {counted(len(more), 'smaller value')} too")
        if problems:
            raise errors.FailedPreconditionError(
                message="the cluster was not resized, since that would lose data:"
                + "".join(f"\n  {problem}" for problem in problems),
                remedy="move it to the tasks that stay, or free it. To give it up, force the "
                "resize (force=True, or --force).",
            )


def _checked(jobs: Mapping[str, int], counts: Mapping[str, int]) -> dict[str, int]:
    admin.check_counts(jobs)
    for job in jobs:
        if job not in counts:
            raise errors.InvalidArgumentError(
                message=f"the cluster has no job {job!r}; it has {', '.join(map(repr, counts))}.",
                remedy="a resize only changes how many tasks a job has. Start a new cluster for "
                "other jobs.",
            )
    return {**counts, **jobs}
