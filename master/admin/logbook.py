"""The latest lines of the master's log and of the tasks', kept for `graphspan logs`."""

import collections
import itertools
from collections.abc import Collection

from graphspan import errors
from graphspan.protocol import admin
from graphspan.wire.framing.link import Link

MAX_LINES = 10_000
MASTER = "master"


class Logbook:
    """Used only on the loop. A task's lines outlast its process."""

    def __init__(self, tasks: Collection[str], master_incarnation: int) -> None:
        self._tasks = tasks
        self._incarnation = master_incarnation
        self._lines: collections.deque[admin.LogLine] = collections.deque(maxlen=MAX_LINES)
        self._count = 0

    def add(self, line: admin.LogLine) -> None:
        """Keep it, and forget the oldest if need be."""
        self._lines.append(line)
        self._count += 1

    def read(self, client: Link, request: admin.ReadLog) -> admin.LogPage:
        """Raises NotFoundError for a process that there is not, and of which no line tells."""
        source, after = request.source, request.after
        seen = after.lines if after and after.master_incarnation == self._incarnation else 0
        new = itertools.islice(self._lines, max(len(self._lines) - (self._count - seen), 0), None)
        lines = [line for line in new if source in (None, line.source, line.about)]
        if not (lines or after or source in (None, MASTER) or source in self._tasks):
            raise errors.NotFoundError(
                message=f"the cluster has no {source}; it has {MASTER}, {', '.join(self._tasks)}"
            )
        return admin.LogPage(lines, admin.LogPosition(self._incarnation, self._count))
