"""The steps in flight. This is the master's share of the fast path."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from graphspan import errors
from graphspan.master.outcomes import Outcomes
from graphspan.master.planning.locks import VariableLocks
from graphspan.master.plans import RegisteredPlan
from graphspan.master.tasks import RemoteTask
from graphspan.protocol.messages import OK, SPREAD, START, Abort, Ok, Revoke, Revoked, Spread, Start
from graphspan.protocol.relays import FIRST_LEASED_STEP, can_relay, lease_of
from graphspan.protocol.requests import Answer, ErrorRecord
from graphspan.protocol.trace import MasterTimes
from graphspan.wire import limits
from graphspan.wire.framing.link import Link
from graphspan.wire.loop.event_loop import Loop

# How long a failed step waits for its tasks to confirm that they have stopped.
_ABORT_WAIT_S = 1.0


class Step:
    """One run of a plan. Or a lease, which stands for whichever of its steps may be running."""

    __slots__ = ("client", "id", "plan", "results", "started_s", "timer", "times", "unreported")

    def __init__(self, step_id: int, plan: RegisteredPlan, client: Link) -> None:
        self.id = step_id
        self.plan = plan
        self.client = client
        self.unreported = len(plan.reports)
        self.results: list[Any] = [None] * plan.result_count
        self.timer: int | None = None
        self.started_s = time.perf_counter()
        # For a traced step: when it began, and when each task reported.
        self.times: tuple[float, dict[str, float]] | None = None
        if plan.key.traced:
            self.times = self.started_s, {}


class Steps:
    """Starts, completes and aborts steps. Used only on the loop."""

    def __init__(self, loop: Loop) -> None:
        self.open: dict[int, Step] = {}
        self.leases: dict[int, Step] = {}
        # Above every id that a master before this one gave out.
        self.next_id = time.time_ns() // 1000
        # Told before the client when a step of a plan with `initializers` has succeeded.
        self.on_initialized: Callable[[Step], None] = lambda step: None
        self.outcomes = Outcomes()
        self._loop = loop
        self._locks = VariableLocks()

    def in_flight(self) -> list[Step]:
        """The open steps and the leases."""
        return [*self.open.values(), *self.leases.values()]

    def find(self, step_id: int) -> Step | None:
        """The open step with this id, or the lease that it belongs to."""
        if step_id < FIRST_LEASED_STEP:
            return self.open.get(step_id)
        return self.leases.get(lease_of(step_id))

    def start(
        self, plan: RegisteredPlan, client: Link, timeout_s: float | None, feeds: list[Any]
    ) -> None:
        """Run a plan whose tasks are all up, and reply to `client` when it ends."""
        if len(self.open) >= limits.MAX_STEPS:
            fix = "wait for some of them to finish"
            error = limits.refusal("steps in flight on this cluster", limits.MAX_STEPS, fix)
            Answer(error=ErrorRecord.of(error)).send(client)
            return
        while plan.session.printed:
            plan.session.printed.pop(0).send(client)
        plan.last_step = step_id = self.next_id
        self.next_id += 1
        self.open[step_id] = step = Step(step_id, plan, client)
        if not plan.tasks:
            self._finish(step)
        elif timeout_s is not None:
            delay_s = timeout_s if timeout_s > 0 else 0  # NaN would jam the loop.
            step.timer = self._loop.call_later(delay_s, lambda: self.time_out(step))
        if plan.window is None or plan.window.enter(step_id, feeds):
            self._send_starts(plan, step_id, feeds)

    def _send_starts(self, plan: RegisteredPlan, step_id: int, feeds: list[Any]) -> None:
        if plan.claims is None or self._locks.enter(step_id, plan.claims, feeds):
            self._start_tasks(plan, step_id, feeds)

    def _admit_unlocked(self) -> None:
        for step_id, feeds in self._locks.admit():
            self._start_tasks(self.open[step_id].plan, step_id, feeds)

    def _start_tasks(self, plan: RegisteredPlan, step_id: int, feeds: list[Any]) -> None:
        message: Start | Spread = START, plan.id, step_id
        starts: Sequence[tuple[RemoteTask, Sequence[int]]] = plan.starts
        if plan.roots and all(can_relay([feed]) for feed in feeds):
            message, starts = (SPREAD, plan.id, step_id), plan.roots
        for task, indices in starts:
            assert task.link is not None
            task.link.send(message, [feeds[index] for index in indices], plan.share)

    def _admit(self, plan: RegisteredPlan) -> None:
        assert plan.window is not None
        for step_id, feeds in plan.window.admit():
            self._send_starts(plan, step_id, feeds)

    def take_report(self, step_id: int, task: RemoteTask, fetches: list[Any]) -> None:
        """A task has finished its part."""
        step = self.open.get(step_id)
        if step is not None:
            if step.times is not None:
                step.times[1][task.name] = time.perf_counter()
            self.take_reports(step_id, 1, step.plan.reports[task], fetches)

    def take_reports(
        self, step_id: int, count: int, results: Sequence[int], arrays: list[Any]
    ) -> None:
        """`count` tasks have finished their parts, with these of the step's results."""
        step = self.open.get(step_id)
        if step is None:
            return
        for position, index in enumerate(results):
            step.results[index] = arrays[position]
        step.unreported -= count
        if not step.unreported:
            self._finish(step)

    def _finish(self, step: Step) -> None:
        reply: Ok = OK, step.times and MasterTimes(*step.times, time.perf_counter())
        if step.plan.initializers:
            self.on_initialized(step)
        step.client.send(reply, step.results, step.plan.share)
        self.outcomes.succeeded += 1
        self.outcomes.durations_s.append(time.perf_counter() - step.started_s)
        self._close(step)

    def abort(self, step: Step, error: errors.OpError, raiser: RemoteTask | None = None) -> None:
        """End a step on every task. The client hears once none of its updates can still begin.

        `raiser` is the task that the error comes from, if it is not the master's own.
        """
        if raiser is not None or step.id in self.open:
            self.outcomes.note_failure(step.id, step.plan, error, raiser)
        else:
            self.outcomes.ended_leases[step.client] = step.id, step.plan, error
        request: Abort | Revoke
        if self.leases.pop(step.id, None) is None:
            self._close(step)
            request = Abort(step.id, self.next_id, tuple(self.open))
        else:
            Revoked().send(step.client)
            request = Revoke(step.plan.id, step.id)
        stopping = {task.ask(request): task for task in step.plan.tasks}

        def reply() -> None:
            record, text = ErrorRecord.of(error), error._problem
            if late := ", ".join(task.name for task in stopping.values()):
                text += f"\n  note:       {late} has not stopped yet, and may still run its part."
            stopping.clear()
            self._loop.cancel(timer)
            Answer(error=record._replace(problem=text)).send(step.client)

        def confirm(answer: Future[Any]) -> None:
            if stopping.pop(answer, None) is not None and not stopping:
                reply()

        timer = self._loop.call_later(_ABORT_WAIT_S, reply)
        for answer in list(stopping):
            answer.add_done_callback(confirm)

    def abort_where(self, doomed: Callable[[Step], bool], error: errors.OpError) -> None:
        """Abort every open step and lease that matches."""
        for step in list(filter(doomed, self.in_flight())):
            self.abort(step, error)

    def time_out(self, step: Step) -> None:
        """Abort a step whose deadline has passed."""
        tasks = ", ".join(task.name for task in step.plan.tasks)
        error = errors.DeadlineExceededError(
            message=f"the step did not finish within its timeout, and was stopped on {tasks}.",
            remedy="raise timeout_in_ms, or check that each while_loop ends, and that something "
            "feeds each queue.",
        )
        self.abort(step, error)

    def _close(self, step: Step) -> None:
        del self.open[step.id]
        step.results = []
        if step.timer is not None:
            self._loop.cancel(step.timer)
        if (window := step.plan.window) is not None and window.leave(step.id):
            # Later, because those that wait may be about to be aborted too.
            self._loop.call_soon(self._admit, step.plan)
        if step.plan.claims is not None and self._locks.leave(step.id):
            self._loop.call_soon(self._admit_unlocked)
