"""The steps in flight on a task, and the messages that start, feed and end them."""

from collections.abc import Mapping
from typing import Any

from graphspan.protocol import messages
from graphspan.protocol.messages import GATHERED, SPREAD, START, TENSOR, PlanId, StepId
from graphspan.protocol.relays import FIRST_LEASED_STEP
from graphspan.protocol.typed import unknown
from graphspan.wire.framing.frames import Arrays, Message
from graphspan.wire.framing.link import Link, Offer
from graphspan.wire.loop.event_loop import Loop
from graphspan.worker.runtime.intake import Intake
from graphspan.worker.runtime.plan import CompiledPlan
from graphspan.worker.runtime.run import TaskStep


class TaskSteps:
    """Used only on the loop, but for `send_locally`. It ignores the messages of ended steps."""

    def __init__(self, loop: Loop, plans: Mapping[PlanId, CompiledPlan], intake: Intake) -> None:
        self.open: dict[StepId, TaskStep] = {}
        self._loop = loop
        self._plans = plans
        self._intake = intake
        # From the latest abort: every step below the horizon has ended, except those listed.
        self._horizon = 0
        self._open_below_horizon: frozenset[int] = frozenset()

    def on_message(self, message: Message, arrays: list[Any]) -> None:
        """Take a tensor, a start or a report."""
        kind = message[0]
        if kind == TENSOR:
            tensor: messages.Tensor = message
            _, plan_id, step_id, key = tensor
            value = arrays[0] if arrays else None
            if (step := self.open.get(step_id)) is not None:
                step.inbox[key] = value
                if step.intake is not None:
                    step.intake.note_arrival(step, key)
                if (run := step.waiting.pop(key, None)) is not None:
                    run.advance(True)
            elif (step := self._new_step(plan_id, step_id)) is not None:
                step.inbox[key] = value
                if step.plan.starts_on_tensor:
                    step.start([])
        elif kind in (START, SPREAD):
            _, plan_id, step_id = message
            if (step := self.open.get(step_id) or self._new_step(plan_id, step_id)) is not None:
                if kind == SPREAD:
                    assert step.relay is not None
                    arrays = step.relay.spread(message, arrays)
                step.start(arrays)
        elif kind == GATHERED:
            gathered: messages.Gathered = message
            _, plan_id, step_id, count, results = gathered
            if (step := self._await_tensors(plan_id, step_id)) is not None:
                step.gather((count, results, arrays))
        else:
            raise unknown(message)

    def on_offer(self, link: Link, offer: Offer) -> None:
        """Take a large message from another task, now or when there is room."""
        link.patience_s = None
        if offer.message[0] != TENSOR:
            offer.accept()
            return
        tensor: messages.Tensor = offer.message
        _, plan_id, step_id, key = tensor
        step = self._await_tensors(plan_id, step_id)
        if step is not None and step.alive:
            self._intake.consider(step, key, offer)
        else:
            offer.decline()

    def send_locally(self, message: Message, arrays: Arrays, share: bool, more: bool) -> None:
        """Like `Link.send`, for a tensor to another device of this task."""
        self._loop.call_soon(self.on_message, message, arrays)

    def _await_tensors(self, plan_id: PlanId, step_id: StepId) -> TaskStep | None:
        """The step. If it is new and will get no start, it runs up to its first Recv."""
        if (step := self.open.get(step_id)) is None:
            step = self._new_step(plan_id, step_id)
            if step is not None and step.plan.starts_on_tensor:
                step.start([])
        return step

    def _new_step(self, plan_id: PlanId, step_id: StepId) -> TaskStep | None:
        plan = self._plans.get(plan_id)
        if plan is None:
            return None
        if step_id >= FIRST_LEASED_STEP:
            is_open = step_id in plan.leased_steps
        else:
            is_open = step_id >= self._horizon or step_id in self._open_below_horizon
        return plan.new_step(step_id, plan, self.open) if is_open else None

    def abort(self, master: Link, request: messages.Abort) -> None:
        """Stop a step, or see that it never starts."""
        self._horizon, self._open_below_horizon = request.horizon, frozenset(request.still_open)
        self._stop(request.step)

    def revoke(self, master: Link, request: messages.Revoke) -> None:
        """The same for every step of a lease."""
        plan = self._plans.get(request.plan)
        if plan is not None and plan.lease is not None and request.lease in plan.leased_steps:
            for step_id in [own for own in list(self.open) if own in plan.leased_steps]:
                self._stop(step_id)
            plan.lease.close()
            plan.lease, plan.leased_steps = None, range(0)

    def progress(self, master: Link, request: messages.Progress) -> tuple[StepId, StepId]:
        """See `Progress`."""
        plan = self._plans.get(request.plan)
        if plan is None or plan.lease is None:
            return -1, -1
        return plan.lease.last_begun, plan.lease.last_reported

    def clear(self) -> None:
        """Stop every step and every lease."""
        for step_id in list(self.open):
            self._stop(step_id)
        for plan in self._plans.values():
            if plan.lease is not None:
                plan.lease.close()
        self._horizon = 0

    def _stop(self, step_id: StepId) -> None:
        if (step := self.open.pop(step_id, None)) is not None:
            step.abort()
