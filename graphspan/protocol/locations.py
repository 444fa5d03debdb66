"""Where shared variables are. The master keeps track, and the tasks tell the next master."""

from collections.abc import Container, Iterator
from typing import NamedTuple

from graphspan.protocol.settings import task_of

# How many shared variables the master can locate. It forgets the oldest.
MAX_LOCATIONS = 100_000

# A variable's container, name, dtype and declared shape.
Identity = tuple[str, str, str, tuple[int | None, ...] | None]


class VariableLocation(NamedTuple):
    """One task's copy of a shared variable, as the graph that last assigned it declares it."""

    container: str
    name: str
    dtype: str
    shape: tuple[int | None, ...] | None
    device: str
    # When that step was planned, by the master's clock. It tells which of two copies is stale.
    planned_ns: int
    # The tasks from which automatic placement has moved the variable. They free their older copies.
    replaces: tuple[str, ...] = ()

    @property
    def identity(self) -> Identity:
        return self.container, self.name, self.dtype, self.shape


class Copies:
    """The latest known assignment of each variable on each task."""

    def __init__(self) -> None:
        self._by_task: dict[Identity, dict[str, VariableLocation]] = {}

    def __iter__(self) -> Iterator[VariableLocation]:
        return (location for own in self._by_task.values() for location in own.values())

    def add(self, location: VariableLocation) -> bool:
        """Return whether it is news."""
        own, task = self._by_task.setdefault(location.identity, {}), task_of(location.device)
        if task in own and _rank(own[task]) >= _rank(location):
            return False
        own[task] = location
        if len(self._by_task) > MAX_LOCATIONS:
            del self._by_task[next(iter(self._by_task))]
        return True

    def count(self, identity: Identity) -> int:
        """How many tasks have had a copy."""
        return len(self._by_task.get(identity, ()))

    def latest(self, identity: Identity, devices: Container[str]) -> str | None:
        """The one of these devices on which the variable was last assigned."""
        copies = [own for own in self._by_task.get(identity, {}).values() if own.device in devices]
        return max(copies, key=_rank).device if copies else None

    def forget(self, containers: Container[str]) -> None:
        """Drop the variables of these containers."""
        self._by_task = {k: own for k, own in self._by_task.items() if k[0] not in containers}

    def keep_only(self, devices: Container[str]) -> None:
        """Drop the copies on any other device."""
        for own in self._by_task.values():
            for task in [task for task, copy in own.items() if copy.device not in devices]:
                del own[task]


def _rank(location: VariableLocation) -> tuple[int, int]:
    # A task's report of its own copy leaves out what that replaces.
    return location.planned_ns, len(location.replaces)
