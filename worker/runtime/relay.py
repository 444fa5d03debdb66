"""A task's part in passing on the starts and reports of a plan's steps."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from graphspan.protocol.messages import DONE, GATHERED, Done, Gathered, PlanId, Spread
from graphspan.protocol.relays import Branch, can_relay
from graphspan.wire.framing.frames import Arrays
from graphspan.wire.framing.link import Link

# How many tasks have finished, which of the step's results they have, and those arrays.
Report = tuple[int, Sequence[int], Arrays]


def merged(reports: Sequence[Report]) -> Report:
    """Several reports as one."""
    total = 0
    all_results: list[int] = []
    all_arrays: list[Any] = []
    for count, results, arrays in reports:
        total += count
        all_results += results
        all_arrays += arrays
    return total, all_results, all_arrays


class Master(NamedTuple):
    """Where fetches go that are too large to relay."""

    link: Link
    share: bool


class Tally:
    """How many leased steps have ended on a task. The master hears of none of them."""

    steps = 0


class Relay:
    """Serves the steps that the master starts, or without a `master`, those of one lease."""

    def __init__(
        self,
        plan_id: PlanId,
        branch: Branch,
        master: Master | None = None,
        tally: Tally | None = None,
    ) -> None:
        """A lease's exit counts its steps in `tally`."""
        self._tally = tally if branch.parent is None else None
        self.awaited_reports = branch.children + 1
        self.last_begun = self.last_reported = -1
        self._plan_id = plan_id
        self._branch = branch
        self._master = master
        self._starts: list[tuple[Link, Sequence[int]]] = []
        self._parent = None if master is None else master.link
        self._clients: list[Link] = []

    def connect(self, peers: Mapping[str, Link]) -> None:
        """Take the links to the branch's `peers`."""
        self._starts = [(peers[task], positions) for task, positions in self._branch.starts]
        if self._branch.parent is not None:
            self._parent = peers[self._branch.parent]

    def attach(self, client: Link) -> None:
        """Take a link from the holder of the lease."""
        self._clients.append(client)
        if self._branch.parent is None:
            self._parent = client

    def close(self) -> None:
        """Hang up on the holder of the lease. Only on the loop."""
        while self._clients:
            self._clients.pop().close()

    def spread(self, start: Spread, arrays: list[Any]) -> list[Any]:
        """Pass a start on, and return this task's feeds."""
        self.last_begun = start[2]
        if not self._starts:
            return arrays
        for link, positions in self._starts:
            link.send(start, [arrays[at] for at in positions], False)
        return arrays[: self._branch.feed_count]

    def own_report(self, step_id: int, fetches: list[Any]) -> Report:
        """What this task adds to the reports of its children."""
        if self._master is None or can_relay(fetches):
            return 1, self._branch.results, fetches
        done: Done = DONE, step_id
        self._master.link.send(done, fetches, self._master.share)
        return 0, (), ()

    def report(self, step_id: int, count: int, results: Sequence[int], arrays: Arrays) -> None:
        """Send the `Report` of this task and of all below it."""
        assert self._parent is not None
        self.last_reported = step_id
        if self._tally is not None:
            self._tally.steps += 1
        gathered: Gathered = GATHERED, self._plan_id, step_id, count, results
        self._parent.send(gathered, arrays, False)
