"""Driving the partitions of one step. This is the worker's share of the fast path."""

import itertools
import time
from typing import TYPE_CHECKING, Any

from graphspan import errors
from graphspan.protocol.messages import DONE, Done, StepFailed
from graphspan.protocol.relays import FIRST_LEASED_STEP
from graphspan.protocol.requests import ErrorRecord
from graphspan.wire.loop.threads import WorkThread
from graphspan.worker.codegen.emitter import Program
from graphspan.worker.codegen.kernels import explain
from graphspan.worker.runtime.relay import Report, merged

if TYPE_CHECKING:
    from graphspan.worker.runtime.intake import Intake
    from graphspan.worker.runtime.plan import CompiledPlan

# How long small kernels may keep the event loop, and a device's thread while other steps wait.
_LOOP_SLICE_S = 0.001
THREAD_SLICE_S = 0.005


class TaskStep:
    """One step on one task. It may exist before it starts, to hold tensors that came early.

    The loop and the device threads share it without a lock: each change is one dict operation.
    """

    __slots__ = (
        "_finished",
        "_reports",
        "_steps",
        "alive",
        "feeds",
        "fetches",
        "id",
        "inbox",
        "intake",
        "plan",
        "relay",
        "waiting",
    )

    def __init__(self, step_id: int, plan: "CompiledPlan", steps: dict[int, "TaskStep"]) -> None:
        """The step is in `steps` until it has finished."""
        self.id = step_id
        self.plan = plan
        self.alive = True
        self.inbox: dict[Any, Any] = {}
        self.waiting: dict[Any, Run] = {}
        # Set once a large tensor has been offered to it.
        self.intake: Intake | None = None
        self.relay = plan.relay if step_id < FIRST_LEASED_STEP else plan.lease
        self._reports: list[Report] = []
        self._steps = steps
        steps[step_id] = self

    def start(self, feeds: list[Any]) -> None:
        """Run each partition until it has to wait. Only on the loop."""
        self.feeds = feeds
        self.fetches: list[Any] = [None] * self.plan.fetch_count
        self._finished = itertools.count(1)
        for program, thread in self.plan.programs:
            Run(self, program, thread).advance(True)

    def finish_partition(self) -> None:
        """Report if this was the last one."""
        plan = self.plan
        if next(self._finished) == len(plan.programs):
            if self.intake is not None:
                self.intake.wake(self)
            if not plan.reports:
                self._steps.pop(self.id, None)
            elif (relay := self.relay) is None:
                self._steps.pop(self.id, None)
                done: Done = DONE, self.id
                plan.master.send(done, self.fetches, plan.share)
            elif relay.awaited_reports > 1:
                self.gather(relay.own_report(self.id, self.fetches))
            else:
                self._steps.pop(self.id, None)
                relay.report(self.id, *relay.own_report(self.id, self.fetches))

    def gather(self, report: Report) -> None:
        """Take this task's report or a child's, and pass them all on with the last."""
        assert self.relay is not None
        self._reports.append(report)
        # Two threads may both find them complete. Whoever pops us goes on.
        is_complete = len(self._reports) == self.relay.awaited_reports
        if is_complete and self._steps.pop(self.id, None) is not None:
            self.relay.report(self.id, *merged(self._reports))

    def fail(self, error: errors.OpError) -> None:
        """Stop, and tell the master. The step stays listed until the master aborts it."""
        self.abort()
        StepFailed(self.id, ErrorRecord.of(error)).send(self.plan.master)

    def abort(self) -> None:
        """Drop the waiting partitions. A running one stops at its next check."""
        self.alive = False
        for key in list(self.waiting):
            if (run := self.waiting.pop(key, None)) is not None:
                run.close()
        self.inbox.clear()
        if self.intake is not None:
            self.intake.wake(self)


class Run:
    """One partition within one step."""

    __slots__ = ("_generator", "_program", "_step", "_thread", "on_loop", "slice_end")

    def __init__(self, step: TaskStep, program: Program, thread: WorkThread) -> None:
        self._step = step
        self._program = program
        self._thread = thread
        self._generator: Any = program.start(self, step, step.inbox)

    def advance(self, on_loop: bool = False) -> None:
        """Run until the partition waits, ends, or has to move to its device's thread."""
        step = self._step
        self.on_loop = on_loop
        try:
            while step.alive:
                self.slice_end = time.perf_counter() + (
                    _LOOP_SLICE_S if on_loop else THREAD_SLICE_S
                )
                key = next(self._generator, self)
                if key is self:
                    step.finish_partition()
                    return
                if key is not None:
                    step.waiting[key] = self
                    if step.intake is not None:
                        step.intake.wake(step)
                    # The tensor or an abort may have come meanwhile. Whoever pops us goes on.
                    if (step.alive and key not in step.inbox) or not step.waiting.pop(key, None):
                        return
                elif (on_loop or self._thread.has_queue) and step.alive:
                    self._thread.put(self.advance)
                    return
        except Exception as error:
            failure = self._explain(error) if step.alive else None
        else:
            failure = None
        self.close()
        # Only now: the traceback held tensors, which could count against the client's next step.
        if failure is not None:
            step.fail(failure)

    def close(self) -> None:
        """Drop the partition's values now. The collector would be late: its frame refers to us."""
        self._generator.close()

    def _explain(self, error: Exception) -> errors.OpError:
        node = self._program.source.blame(error.__traceback__)
        return explain(error, node, self._program.device)
