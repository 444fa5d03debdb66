"""Improving a placement by small changes."""

import itertools
from collections.abc import Iterator, Sequence

from graphspan.placement.model.work import FED
from graphspan.placement.search.evaluator import Evaluator, Outcome
from graphspan.placement.search.problem import Problem

# How many units may be simulated. Counting them, and not seconds, keeps the result repeatable.
_BUDGET = 40_000
# With fewer tries than this, a search is not worth starting.
_LEAST_TRIES = 100
_LEAST_GAIN = 0.002


def refine(evaluator: Evaluator, starts: Sequence[Outcome]) -> Outcome:
    """Climb from each start in turn, best first, until the budget is spent."""
    problem = evaluator.problem
    tries = _BUDGET // len(problem.work.units)
    best = starts[0]
    if tries < _LEAST_TRIES or evaluator.weight_bytes > sum(evaluator.limits):
        return best
    tries //= 2 if evaluator.tight else 1  # Memory takes as long to simulate as time does.
    for current in starts:
        improved = True
        while improved and tries > 0:
            improved = False
            for change in _changes(problem, current.where):
                where = list(current.where)
                for group, device in change:
                    for index in problem.members[group]:
                        where[index] = device
                if where == current.where:
                    continue
                outcome = evaluator.outcome(where, current)
                if outcome.rank < (current.rank[0], current.score * (1 - _LEAST_GAIN)):
                    current, improved = outcome, True
                if not (tries := tries - 1) or (improved and len(change) > 1):
                    break
        best = current if current.rank < best.rank else best
    return best


def _changes(problem: Problem, where: Sequence[int]) -> Iterator[list[tuple[int, int]]]:
    """(group, device) pairs: one group moves, then two neighbours together, then two swap."""
    work, hardware, allowed = problem.work, problem.hardware, problem.allowed
    homes = [where[members[0]] for members in problem.members]
    # Of the idle devices, one of each sort stands for the others.
    idle = {
        hardware.sort_of(device): device
        for device in reversed(range(len(hardware.names)))
        if device not in homes
    }
    devices = sorted({*homes, *idle.values()})
    heaviest = sorted(
        (group for group in range(len(homes)) if len(allowed[group]) > 1),
        key=lambda group: -sum(work.units[index].seconds[0] for index in problem.members[group]),
    )
    for group, device in itertools.product(heaviest, devices):
        if device in allowed[group]:
            yield [(group, device)]
    neighbours = dict.fromkeys(
        (problem.group_of[producer], problem.group_of[user])
        for producer, users in zip(work.producers, work.users, strict=True)
        if producer != FED
        for user in users
    )
    for (one, other), device in itertools.product(neighbours, devices):
        together = one != other and homes[one] == homes[other]
        if together and device in allowed[one] and device in allowed[other]:
            yield [(one, device), (other, device)]
    for one, other in itertools.combinations(heaviest, 2):
        if homes[other] in allowed[one] and homes[one] in allowed[other]:
            yield [(one, homes[other]), (other, homes[one])]
