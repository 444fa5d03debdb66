"""The log of a master's or a worker's process: one line for each event, at a bounded rate."""

import logging
import sys
import time
import traceback
from collections.abc import Callable

from graphspan._wording import clipped, counted, one_line
from graphspan.protocol import events
from graphspan.protocol.admin import LogLine
from graphspan.wire.loop.event_loop import Loop

# So many lines of one kind are kept in so many seconds.
BURST, WINDOW_S = 50, 10.0
_LONGEST_LINE = 1000


def format_line(line: LogLine) -> str:
    """With the time in UTC, since a cluster's hosts and its users may differ in their zones."""
    moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(line.time_s))
    return f"{moment}.{int(line.time_s % 1 * 1000):03}Z {line.level:7} {line.source}: {line.text}"


class ProcessLog(logging.Handler):
    """Writes lines to standard error, which Ray keeps in a file, and gives them to `keep`."""

    def __init__(
        self, source: str, token: str, loop: Loop, keep: Callable[[LogLine], None]
    ) -> None:
        """`keep` is called on the loop."""
        super().__init__()
        self._source, self._token, self._loop, self._keep = source, token, loop, keep
        # By the place in our code that lines come from: when its window ends, and how many came.
        self._windows: dict[tuple[str, int], tuple[float, int]] = {}
        self._last_dropped: dict[tuple[str, int], LogLine] = {}

    def install(self) -> None:
        """Take all of graphspan's logging in this process."""
        logger = logging.getLogger("graphspan")
        logger.addHandler(self)
        logger.propagate = False
        events.log.setLevel(logging.INFO)

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if record.exc_info and (error := record.exc_info[1]) is not None:
            # Not its own text, which can show values.
            frames = reversed(traceback.extract_tb(error.__traceback__, -3))
            places = " from ".join(f"{frame.filename}:{frame.lineno}" for frame in frames)
            text += f": {type(error).__name__} at {places}"
        text = clipped(one_line(text.replace(self._token, "<token>")), _LONGEST_LINE)
        about = getattr(record, "about", "")
        line = LogLine(record.created, record.levelname, self._source, about, text)
        self._loop.call_soon(self._admit, (record.pathname, record.lineno), line)

    def _admit(self, kind: tuple[str, int], line: LogLine) -> None:
        """Only a flood sets a timer, since a loop that has one is slower with each message."""
        now_s = time.monotonic()
        end_s, count = self._windows.get(kind, (now_s, 0))
        if end_s <= now_s and count <= BURST:
            end_s, count = now_s + WINDOW_S, 0
        self._windows[kind] = end_s, count + 1
        if count < BURST:
            self._write(line)
            return
        if count == BURST:
            self._loop.call_later(end_s - now_s, lambda: self._end_flood(kind))
        self._last_dropped[kind] = line

    def _end_flood(self, kind: tuple[str, int]) -> None:
        dropped, last = self._windows.pop(kind)[1] - BURST, self._last_dropped.pop(kind)
        text = f"left out {counted(dropped, 'more line')}, of which the last was: {last.text}"
        self._write(last._replace(time_s=time.time(), text=text))

    def _write(self, line: LogLine) -> None:
        self._keep(line)
        print(format_line(line), file=sys.stderr, flush=True)
