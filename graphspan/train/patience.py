"""Pacing a wait that tries again and again."""

import logging
import time

logger = logging.getLogger(__name__)

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.02, 0.5
_REPORT_EVERY_S = 10.0


class Patience:
    """Paces the attempts of a wait that may last `limit_s`, and says now and then why it lasts."""

    def __init__(self, limit_s: float | None, longest_pause_s: float = _LONGEST_PAUSE_S) -> None:
        self._start = self._reported = time.monotonic()
        self._limit_s = float("inf") if limit_s is None else limit_s
        self._longest_pause_s = min(longest_pause_s, _LONGEST_PAUSE_S)
        self._pause_s = _FIRST_PAUSE_S

    def pause(self, reason: object) -> bool:
        """Sleep before the next attempt, or return False if the time is up."""
        now = time.monotonic()
        if now - self._start >= self._limit_s:
            return False
        if now - self._reported >= _REPORT_EVERY_S:
            self._reported = now
            logger.warning("still waiting after %.0f s: %s", now - self._start, reason)
        self._pause_s = min(2 * self._pause_s, self._longest_pause_s)
        time.sleep(self._pause_s)
        return True
