"""What an algorithm is given: work, hardware, and where each unit may go."""

import dataclasses
import math
from collections.abc import Hashable, Sequence

from graphspan.graph.disjoint_sets import DisjointSets
from graphspan.placement.model.hardware import Hardware
from graphspan.placement.model.memory import Resident
from graphspan.placement.model.work import Weight, Work


@dataclasses.dataclass
class Problem:
    """The units of a group share a device, one of those that `allowed` lists for the group."""

    work: Work
    hardware: Hardware
    group_of: Sequence[int]
    allowed: Sequence[tuple[int, ...]]
    resident: Resident = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.members: list[list[int]] = [[] for _ in self.allowed]
        self.weights: list[dict[Hashable, Weight]] = [{} for _ in self.allowed]
        for index, (unit, group) in enumerate(zip(self.work.units, self.group_of, strict=True)):
            self.members[group].append(index)
            self.weights[group].update((weight.key, weight) for weight in unit.weights)

    def limits(self, share: float = 1.0) -> list[float]:
        """That share of each memory."""
        return [math.inf if m.limit is None else share * m.limit for m in self.hardware.memories]

    def where(self, homes: Sequence[int]) -> list[int]:
        """The device of each unit, from that of each group."""
        return [homes[group] for group in self.group_of]


def with_sources_tied(problem: Problem) -> Problem:
    """Join each variable, and each other source, to the group of its first large user.

    A source takes no time and is ready at once, so on its own nothing would say where it belongs.
    """
    work, group_of, allowed = problem.work, problem.group_of, problem.allowed
    sets = DisjointSets()
    for group, members in enumerate(problem.members):
        uses = [
            (bool(made.repeats), not unit.source or unit.view_of is not None, made.nbytes, -user)
            for index in members
            if work.units[index].source
            for value in work.units[index].outputs
            if (made := work.values[value]).nbytes
            for user in work.users[value]
            if not ((unit := work.units[user]).source and group_of[user] == group)
        ]
        if uses:
            own, other = sets.leader_of(group), sets.leader_of(group_of[-max(uses)[-1]])
            if allowed[own] is allowed[other] or set(allowed[other]) <= set(allowed[own]):
                sets.join(own, other)
    numbers: dict[int, int] = {}
    joined = [numbers.setdefault(sets.leader_of(group), len(numbers)) for group in group_of]
    return dataclasses.replace(problem, group_of=joined, allowed=[allowed[g] for g in numbers])
