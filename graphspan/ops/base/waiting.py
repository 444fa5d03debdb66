"""The base classes of ops that block or wait, and so must hold no event loop or device."""

import sys
from collections.abc import Callable, Generator, Hashable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Op

_T = TypeVar("_T")

# Code to `yield from`. If its step is aborted, it gets GeneratorExit at the place where it waits.
Waiting = Generator[Any, None, _T]


class Waiter(Protocol):
    """What a worker offers to one run of a `WaitingOp`."""

    @property
    def task(self) -> str:
        """The name of the task."""

    @property
    def xp(self) -> ArrayModule:
        """The array module of the node's device."""

    @property
    def session(self) -> Hashable:
        """Stands for the session, on this task."""

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Like `numpy.empty`, for a result that is likely to become a variable. On any thread."""

    def check_alive(self) -> None:
        """Raise CancelledError if the step was aborted. For long calls, between pieces of work."""

    def call(self, function: Callable[..., _T], *args: Any) -> Waiting[_T]:
        """Run a function on a thread of its own, and return or raise what it does.

        If the step is aborted, the step ends at once and the function's result is dropped.
        """

    def sleep(self, timeout_s: float | None = None) -> Waiting[None]:
        """Wait, with no thread, for a `wake` since the last sleep. It may also end early."""

    def wake(self) -> None:
        """End the current or next `sleep`. Safe on any thread, and after the step has ended."""

    def on_session_close(self, key: Hashable, callback: Callable[[bool], None]) -> None:
        """Have `callback` called on the loop when the session ends. Each key keeps its latest.

        It is told whether a restart of the master ended it, and not its client.
        """


class WaitingOp(Op):
    """An op that has `run` in place of a kernel. Later nodes of its partition wait for it."""

    stateful = True
    may_wait = True
    is_movable = False
    steps_awaited = sys.maxsize

    def run(self, waiter: Waiter, *inputs: Any, **unused: Any) -> Waiting[Sequence[Array]]:
        """Return all the outputs. It may begin, and go on after a wait, on the event loop."""
        raise NotImplementedError


class BlockingOp(WaitingOp):
    """An op whose ordinary `kernel` may block, on a file for example, and so gets a thread."""

    cpu_only = True
    steps_awaited = 0

    def run(self, waiter: Waiter, *inputs: Any) -> Waiting[Sequence[Array]]:
        result = yield from waiter.call(self.kernel, np, *inputs)
        return result if isinstance(result, list | tuple) else [result]
