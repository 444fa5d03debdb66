"""The ops with which synchronous replicas meet. Each acts on the `Barrier` of a global step."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

from graphspan.graph.op import Array, VariableRef, op_base, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.waiting import Waiter, Waiting, WaitingOp
from graphspan.ops.distributed.replica_barrier import Barrier, Rules

_LOOK_EVERY_S = 0.5


@op_base
class _BarrierOp(WaitingOp):
    """Inputs: the global step itself, then integers. Returns the round, and its global step."""

    # An id that no other client has, and the replica's task, for errors.
    replica: str
    task: str
    # The fields of `Rules`.
    rules: tuple[Any, ...]

    variable_inputs = 1
    cpu_only = True

    def infer(self, *inputs: Spec) -> list[Spec]:
        return [Spec(dtypes.int64, ())] * 2

    def run(
        self, waiter: Waiter, variable: VariableRef, *inputs: Array
    ) -> Waiting[Sequence[Array]]:
        barrier = variable.attached(Barrier, Barrier)
        with barrier.lock:
            barrier.join(self.replica, self.task, waiter.session)
        leave = functools.partial(barrier.end_session, self.replica, waiter.session)
        waiter.on_session_close((barrier, self.replica), leave)
        yield from self.act(waiter, barrier, *map(int, inputs))
        with barrier.lock:
            answer = barrier.round, barrier.step or 0
        return [waiter.xp.asarray(value, dtypes.int64.numpy) for value in answer]

    def act(self, waiter: Waiter, barrier: Barrier, *inputs: Any, **unused: Any) -> Waiting[None]:
        """Do the op's own part. By default that is `change`, which does not wait."""
        yield from ()
        with barrier.lock:
            self.change(barrier, *inputs)

    def change(self, barrier: Barrier, *inputs: Any, **unused: Any) -> None:
        """Called under the lock."""


def _until(
    waiter: Waiter, barrier: Barrier, done: Callable[[], bool], look_s: float | None = None
) -> Waiting[None]:
    """Wait until `done`, which is called under the lock, is true."""
    try:
        while True:
            with barrier.lock:
                if done():
                    return
                barrier.wakers.add(waiter.wake)
            yield from waiter.sleep(look_s)
    finally:
        with barrier.lock:
            barrier.wakers.discard(waiter.wake)


@register_op("JoinReplicas")
class Join(_BarrierOp):
    # Then it waits for the chief, and the replica will say when it has finished.
    by_hook: bool

    def act(self, waiter: Waiter, barrier: Barrier) -> Waiting[None]:
        if self.by_hook:
            with barrier.lock:
                barrier.promise_notice(self.replica)
            end = time.monotonic() + Rules(*self.rules).absent_wait_s
            yield from _until(
                waiter,
                barrier,
                lambda: barrier.step is not None or time.monotonic() > end,
                _LOOK_EVERY_S,
            )
        yield from _until(waiter, barrier, barrier.clear_doubt)


@register_op("LeaveReplicas")
class Leave(_BarrierOp):
    state: str

    def change(self, barrier: Barrier) -> None:
        barrier.leave(self.replica, self.state)


@register_op("OpenRounds")
class Open(_BarrierOp):
    """Takes the global step's value."""

    def change(self, barrier: Barrier, step: int) -> None:
        barrier.open(self.replica, step)


@register_op("AddTokens")
class AddTokens(_BarrierOp):
    """Takes their number, and the global step's value in case nothing has opened the rounds."""

    def change(self, barrier: Barrier, count: int, step: int) -> None:
        if not barrier.led_by(self.replica):
            barrier.open(self.replica, step)
        barrier.add_tokens(count)


@register_op("AwaitGradients")
class AwaitGradients(_BarrierOp):
    """Begins the chief's update. Takes the global step's value, as `AddTokens` does."""

    def act(self, waiter: Waiter, barrier: Barrier, step: int) -> Waiting[None]:
        with barrier.lock:
            if not barrier.led_by(self.replica):
                barrier.open(self.replica, step)
        rules = Rules(*self.rules)
        yield from _until(waiter, barrier, lambda: barrier.start_update(self.replica, rules))


@register_op("NextRound")
class NextRound(_BarrierOp):
    """Ends the chief's update. Takes the global step's new value."""

    def change(self, barrier: Barrier, step: int) -> None:
        barrier.end_update(step, Rules(*self.rules))


@register_op("AwaitUpdate")
class Arrive(_BarrierOp):
    """Ends a replica's step. Takes the round of the gradients that it has just added."""

    @property
    def steps_awaited(self) -> int:  # type: ignore[override]
        """One client may give all the gradients of an update, each from a step of its own."""
        return Rules(*self.rules).to_aggregate

    def act(self, waiter: Waiter, barrier: Barrier, round_id: int) -> Waiting[None]:
        rules, complete_at = Rules(*self.rules), time.monotonic()

        def released() -> bool:
            nonlocal complete_at
            if not barrier.short_handed(rules):
                complete_at = time.monotonic()
            waited_s = time.monotonic() - complete_at
            return barrier.may_go_on(self.replica, round_id, rules, waited_s)

        with barrier.lock:
            if not barrier.arrive(round_id, rules):
                return
        try:
            yield from _until(waiter, barrier, released, _LOOK_EVERY_S)
        finally:
            with barrier.lock:
                barrier.stop_waiting(round_id)
