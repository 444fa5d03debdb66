"""Laying a step's groups out in a line, for cutting into stages."""

from collections.abc import Sequence

from graphspan.placement.model.work import FED
from graphspan.placement.search.problem import Problem


def lines(problem: Problem) -> list[list[int]]:
    """Each group's position: in the order that the user made the units, and branch by branch."""
    made = _positions(problem, range(len(problem.work.units)))
    by_branch = _positions(problem, _depth_first(problem))
    return [made] if made == by_branch else [made, by_branch]


def _depth_first(problem: Problem) -> list[int]:
    work = problem.work
    order = []
    seen = [False] * len(work.units)
    for root, unit in enumerate(work.units):
        if not any(work.users[value] for value in unit.outputs):
            pending = [(root, False)]
            while pending:
                index, done = pending.pop()
                if done:
                    order.append(index)
                elif not seen[index]:
                    seen[index] = True
                    makers = {work.producers[value] for value in work.units[index].inputs} - {FED}
                    pending += [(index, True), *((m, False) for m in sorted(makers, reverse=True))]
    return order


def _positions(problem: Problem, order: Sequence[int]) -> list[int]:
    """A backward pass is folded onto the forward pass, so that a layer's two parts are together."""
    units, group_of = problem.work.units, problem.group_of
    places: dict[int, int] = {}
    for place, index in enumerate(order):
        if not units[index].source:
            places.setdefault(group_of[index], place)
    trained = {
        group_of[index] for index, unit in enumerate(units) if unit.updates and not unit.source
    }
    used = [places[g] for g in trained if not units[order[places[g]]].updates]
    if used:
        _fold(problem, order, places, max(used))
    for place, index in enumerate(order):
        places.setdefault(group_of[index], place)
    ranked = sorted(places, key=lambda group: (places[group], group))
    positions = [0] * len(ranked)
    for position, group in enumerate(ranked):
        positions[group] = position
    return positions


def _fold(problem: Problem, order: Sequence[int], places: dict[int, int], turn: int) -> None:
    """Move each unit after `turn` beside the latest forward unit that it reads, or its update."""
    work, group_of = problem.work, problem.group_of
    forward = {group for group, place in places.items() if place <= turn}
    backward = [index for index in order[turn:] if group_of[index] not in forward]
    for index in backward:
        inputs = (value for value in work.units[index].inputs if work.values[value].nbytes)
        makers = {work.producers[value] for value in inputs} - {FED}
        groups = {group_of[maker] for maker in makers if group_of[maker] in places}
        if groups & forward:
            places[group_of[index]] = max(places[group] for group in groups & forward)
        elif groups:
            places[group_of[index]] = min(places[group] for group in groups)
    for index in reversed(backward):
        users = {user for value in work.units[index].outputs for user in work.users[value]}
        if (
            len(users) == 1
            and work.units[user := users.pop()].updates
            and group_of[user] in forward
        ):
            places[group_of[index]] = places[group_of[user]]
