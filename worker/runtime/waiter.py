"""Running a `WaitingOp` within a step."""

import contextlib
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from graphspan import errors
from graphspan.graph.op import Array, ArrayModule
from graphspan.ops.base.waiting import Waiting, WaitingOp
from graphspan.wire.loop.event_loop import Loop
from graphspan.wire.memory.pool import BufferPool
from graphspan.worker.pyfunc.output import Output
from graphspan.worker.waiting import Alarm, Threads

if TYPE_CHECKING:
    from graphspan.worker.runtime.run import Run, TaskStep

_T = TypeVar("_T")


class WaitingOps:
    """What the waiting ops of one session share on one task."""

    def __init__(
        self, loop: Loop, pool: BufferPool, task: str, output: Output | None = None
    ) -> None:
        """With `output`, what their calls print reaches the client."""
        self.capturing = contextlib.nullcontext if output is None else output.capturing
        self.loop = loop
        self.pool = pool
        self.task = task
        self.threads = Threads("graphspan-blocking")
        self._lock = threading.Lock()
        self._on_close: dict[Hashable, Callable[[bool], None]] | None = {}

    def run(
        self, op: WaitingOp, xp: ArrayModule, run: "Run", step: "TaskStep", *inputs: Any
    ) -> Waiting[Sequence[Array]]:
        """See `kernels.Hosted`."""
        return op.run(_Waiter(self, xp, run, step), *inputs)

    def on_close(self, key: Hashable, callback: Callable[[bool], None]) -> None:
        """See `Waiter.on_session_close`."""
        with self._lock:
            if self._on_close is None:
                self.loop.call_soon(lambda: callback(False))
            else:
                self._on_close[key] = callback

    def close(self, master_lost: bool) -> None:
        """Tell those who asked, and end each thread once its call has returned."""
        with self._lock:
            callbacks, self._on_close = self._on_close or {}, None
        for callback in callbacks.values():
            callback(master_lost)
        self.threads.close()


class _Waiter:
    """See `Waiter`."""

    def __init__(self, owner: WaitingOps, xp: ArrayModule, run: "Run", step: "TaskStep") -> None:
        self.session = owner
        self.task = owner.task
        self.xp = xp
        self._run = run
        self._step = step
        self._alarm = Alarm(owner.loop, step)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return self.session.pool.empty(shape, dtype, shared=True)

    def check_alive(self) -> None:
        if not self._step.alive:
            raise errors.CancelledError(message="the step was aborted")

    def call(self, function: Callable[..., _T], *args: Any) -> Waiting[_T]:
        future = self.session.threads.submit(self._captured, function, *args)
        future.add_done_callback(self._alarm)
        while not future.done():
            yield from self._alarm.wait()
        try:
            result: _T = future.result().pop()
            return result
        finally:
            del future  # An error's traceback holds this frame, and the future holds the error.

    def _captured(self, function: Callable[..., _T], *args: Any) -> list[_T]:
        """In a list, so that the step can take it out and hold the only reference."""
        with self.session.capturing():
            return [function(*args)]

    def sleep(self, timeout_s: float | None = None) -> Waiting[None]:
        if timeout_s is None:
            yield from self._alarm.wait()
            return
        loop, timers = self.session.loop, []
        loop.call_soon(lambda: timers.append(loop.call_later(timeout_s, self._alarm)))
        try:
            yield from self._alarm.wait()
        finally:
            loop.call_soon(lambda: loop.cancel(timers[0]))

    def wake(self) -> None:
        self._alarm()

    def on_session_close(self, key: Hashable, callback: Callable[[bool], None]) -> None:
        self.session.on_close(key, callback)
