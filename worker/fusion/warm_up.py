"""When a group's loop is compiled: once that would have paid, and beside the steps."""

import contextlib
import logging
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from graphspan.worker.fusion.symbols import UnsuitableError

logger = logging.getLogger(__name__)

_T = TypeVar("_T")

# What a loop saves on each node but one: a call into NumPy, and a pass over each byte.
_CALL_S, _BYTE_S = 8e-7, 7e-11
# What entering it costs, and again for each input.
_ENTRY_S, _INPUT_S = 1.5e-5, 5e-7
# A process loads LLVM once loops would have saved it this long.
_LOAD_S = 0.2
# From then on, a group gets its loop once that would have saved this long, and again for each
# node. Most groups find their machine code compiled for another, and only have to write its text.
_WRITE_S, _NODE_S = 2e-3, 3e-5


def gain_s(nodes: int, inputs: int, nbytes: int) -> float:
    """About how much sooner a loop would be done with a group, on tensors of this size."""
    return (nodes - 1) * (_CALL_S + nbytes * _BYTE_S) - _ENTRY_S - inputs * _INPUT_S


class _Account:
    """What the process's groups share. Threads may race for `missed_s`, which is an estimate."""

    def __init__(self) -> None:
        self.missed_s = 0.0
        self.compiling = threading.Lock()
        self.is_broken = False


_account = _Account()


class Candidate(Generic[_T]):
    """A group or node at certain shapes and strides. It runs as `meanwhile` until its `loop`."""

    def __init__(
        self, meanwhile: _T | None, build: Callable[[], _T], nodes: int, gain_s: float
    ) -> None:
        self.meanwhile = meanwhile
        self.loop: _T | None = None
        self.wants_loop = gain_s > 0 and not _account.is_broken
        self._build, self._gain_s = build, gain_s
        self._missed_s, self._cost_s = 0.0, _WRITE_S + nodes * _NODE_S

    def loop_if_ready(self) -> _T | None:
        """For a run that is about to begin."""
        if self.wants_loop:
            self.miss()
        return self.loop

    def miss_many(self, runs: int) -> None:
        """Like so many calls of `miss`."""
        if runs:
            self._missed_s += self._gain_s * (runs - 1)
            _account.missed_s += self._gain_s * (runs - 1)
            self.miss()

    def miss(self) -> None:
        """Note a run without the loop. Compiling has a thread of its own, so no step waits."""
        self._missed_s += self._gain_s
        _account.missed_s += self._gain_s
        repays = self._missed_s >= self._cost_s and _account.missed_s >= _LOAD_S
        if repays and _account.compiling.acquire(blocking=False):
            self.wants_loop = False
            try:
                # No daemon: a process that exits while LLVM is at work can crash.
                threading.Thread(target=self._work, name="graphspan-llvm", daemon=False).start()
            except RuntimeError:  # The process is ending, or can have no more threads.
                _account.compiling.release()

    def _work(self) -> None:
        try:
            self.compile()
        finally:
            if self.loop is None:  # Then nothing was lost by waiting for it.
                _account.missed_s -= self._missed_s
            _account.compiling.release()

    def compile(self) -> None:
        """Block until the loop is there, or is known to be impossible, which only costs speed."""
        self.wants_loop = False
        try:
            with contextlib.suppress(UnsuitableError):
                self.loop = None if _account.is_broken else self._build()
        except Exception as error:
            _account.is_broken = True
            logger.warning("fused groups stay on NumPy, since a loop did not compile: %r", error)
