"""Starts and reports that tasks pass on to each other, and the steps of leases."""

from collections.abc import Sequence
from typing import NamedTuple

from graphspan.wire.framing.frames import Arrays
from graphspan.wire.memory.buffers import bytes_held

# Larger feeds and fetches go straight between the master and their tasks, where shared memory or
# one transfer costs less than a copy at each hop. A socket takes this much without being read.
MAX_RELAYED_BYTES = 64 << 10

# A lease is a range of step ids, above all those that the master starts itself.
FIRST_LEASED_STEP = 1 << 62
STEPS_IN_A_LEASE = 1 << 32
LEASE_NUMBERS = FIRST_LEASED_STEP // STEPS_IN_A_LEASE


class Branch(NamedTuple):
    """One task's place in the tree that starts a step, and in the tree that reports its end."""

    # Its own feeds are the first of the arrays that come with its start.
    feed_count: int = 0
    # The tasks that it starts, each with the positions of the arrays that it passes on.
    starts: Sequence[tuple[str, Sequence[int]]] = ()
    # Which of the step's results its fetches are.
    results: Sequence[int] = ()
    # The task that it reports to, or None for whoever started the step.
    parent: str | None = None
    # How many tasks report to it.
    children: int = 0

    @property
    def peers(self) -> list[str]:
        """The tasks that it sends to."""
        return [task for task, _ in self.starts] + ([self.parent] if self.parent else [])


def lease_of(step_id: int) -> int:
    """The first step of the lease that a step belongs to, which stands for that lease."""
    return step_id - step_id % STEPS_IN_A_LEASE


def can_relay(arrays: Arrays) -> bool:
    """Whether these feeds or fetches are small enough. They may be packed: see `unpacked`."""
    nbytes = 0
    for array in arrays:
        if type(array) is tuple:
            nbytes += len(array[2])
        else:
            nbytes += bytes_held(array) if array.dtype.hasobject else array.nbytes
    return nbytes <= MAX_RELAYED_BYTES
