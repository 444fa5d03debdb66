"""Polling for a moment before going to sleep.

A process that sleeps wakes on a halted core, or with cold caches, and then needs several times as
long for a small message. So it first polls, giving way to anyone who has work, for as long as that
keeps paying: long steps and a busy host soon turn it off.
"""

import os
import time
from collections.abc import Callable
from typing import Any

_SPIN_S = 0.0005
_FAR_TOO_LATE_S = 0.001
_MAX_BACKOFF = 1023


class Spinner:
    """Remembers how well polling has gone for one thread."""

    def __init__(self, poll: Callable[[], Any]) -> None:
        """`poll` returns at once, with something true if there is input."""
        self._poll = poll
        self._backoff = 0
        # While it is above 0, `spin` does not poll.
        self.waits_to_skip = 0

    def spin(self) -> Any:
        """Return what `poll` found, or None if the caller should sleep."""
        if self.waits_to_skip:
            self.waits_to_skip -= 1
            return None
        until = time.perf_counter() + _SPIN_S
        while True:
            os.sched_yield()  # Before the first poll: whoever was just sent to may need this core.
            if (late_s := time.perf_counter() - until) > 0:
                # Far too late means that we gave way to long work, and only got in its way.
                penalty = 4 if late_s < _FAR_TOO_LATE_S else 64
                self.waits_to_skip = self._backoff = min(2 * self._backoff + penalty, _MAX_BACKOFF)
                return None
            if ready := self._poll():
                if self._backoff:
                    self._backoff = self._backoff * 3 // 4
                return ready
