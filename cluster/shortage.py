"""Fitting tasks onto nodes and cards as Ray does, and saying which task lacks what."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

Resources = Mapping[str, float]

_MOST_LINES = 8
# Ray counts in ten-thousandths, and rounds a demand down.
_ONE = 10_000
# Packing is a hard problem in general, so the search gives up after this many placements.
_MOST_TRIES = 50_000


class _Demand(NamedTuple):
    gpus: int
    others: tuple[int, ...]


class _Node(NamedTuple):
    """What is free: of each card, and of each other resource."""

    cards: tuple[int, ...]
    others: tuple[int, ...]

    def holding(self, demand: _Demand) -> Iterator["_Node"]:
        """What is left after each different way to take the demand. Ray's own way is first.

        Whole GPUs need cards that nobody shares. A fraction goes on the fullest card with room.
        """
        others = tuple(free - n for free, n in zip(self.others, demand.others, strict=True))
        if min(others, default=0) < 0:
            return
        count, share = (1, demand.gpus) if demand.gpus % _ONE else (demand.gpus // _ONE, _ONE)
        for size in sorted({size for size in self.cards if size >= share}) if count else [_ONE]:
            taken = [index for index, free in enumerate(self.cards) if free == size][:count]
            if len(taken) == count:
                cards = (free - share * (index in taken) for index, free in enumerate(self.cards))
                yield _Node(tuple(cards), others)

    def fits(self, demand: _Demand) -> bool:
        return any(self.holding(demand))


_Nodes = tuple[_Node, ...]


class _Packing:
    """A node's free GPUs count as whole cards, and one more card for what remains."""

    def __init__(self, demands: Mapping[str, Resources], free: Sequence[Resources]) -> None:
        self.names = sorted({name for demand in demands.values() for name in demand} - {"GPU"})
        self.nodes = tuple(map(self._node, free))
        wanted = {task: self._demand(demand) for task, demand in demands.items()}
        # Tasks that few nodes can take go first, and then the largest, as the hardest to fit.
        homes = {d: sum(node.fits(d) for node in self.nodes) for d in set(wanted.values())}
        order = sorted(wanted, key=lambda task: wanted[task], reverse=True)
        self.demands = {t: wanted[t] for t in sorted(order, key=lambda t: homes[wanted[t]])}

    def _demand(self, demand: Resources) -> _Demand:
        gpus, *others = (int(demand.get(name, 0) * _ONE) for name in ("GPU", *self.names))
        return _Demand(gpus, tuple(others))

    def _node(self, free: Resources) -> _Node:
        gpus, *others = (round(free.get(name, 0) * _ONE) for name in ("GPU", *self.names))
        whole, rest = divmod(gpus, _ONE)
        return _Node((_ONE,) * whole + (rest,) * bool(rest), tuple(others))

    def search(self) -> list[_Nodes] | None:
        """The nodes before and after each task, or None if the tasks cannot all fit.

        The list is empty if the search gave up.
        """
        demands = list(self.demands.values())
        if not _have_enough(self.nodes, demands):
            return None
        path, choices, seen = [self.nodes], list[Iterator[_Nodes]](), set()
        for _ in range(_MOST_TRIES):
            done = len(path) - 1
            if done == len(demands):
                return path
            if len(choices) == done:
                choices.append(_placements(path[-1], demands[done]))
            if (nodes := next(choices[-1], None)) is None:
                del path[-1], choices[-1]
                if not path:
                    return None
                continue
            state = done, *sorted((tuple(sorted(node.cards)), node.others) for node in nodes)
            if state not in seen and _have_cards_for(nodes, demands[done + 1 :]):
                path.append(nodes)
            seen.add(state)
        return []


def _have_enough(nodes: _Nodes, demands: Sequence[_Demand]) -> bool:
    needed = map(sum, zip(*(demand.others for demand in demands), strict=True))
    return all(n <= sum(node.others[index] for node in nodes) for index, n in enumerate(needed))


def _have_cards_for(nodes: _Nodes, demands: Sequence[_Demand]) -> bool:
    shares = [demand.gpus for demand in demands if demand.gpus]
    least = min([_ONE, *shares])
    return sum(shares) <= sum(free for node in nodes for free in node.cards if free >= least)


def _placements(nodes: _Nodes, demand: _Demand) -> Iterator[_Nodes]:
    for index, node in enumerate(nodes):
        if node not in nodes[:index]:
            for left in node.holding(demand):
                yield (*nodes[:index], left, *nodes[index + 1 :])


def explain_shortage(demands: Mapping[str, Resources], free: Sequence[Resources]) -> list[str]:
    """One line for each task that is left over when the others are fitted onto the nodes.

    `demands` is by task, and `free` by node. The result is empty unless no arrangement fits.
    """
    packing = _Packing(demands, free)
    if packing.search() is not None:
        return []
    nodes, left_over = packing.nodes, {}
    for task, demand in packing.demands.items():
        if (after := next(_placements(nodes, demand), None)) is None:
            left_over[task] = nodes
        else:
            nodes = after
    lines = [
        f"{task} {_lack(packing, task, demands[task], left_over[task])}"
        for task in demands
        if task in left_over
    ]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 :] = [f"and {len(lines) - _MOST_LINES + 1} more tasks"]
    return lines


def _lack(packing: _Packing, task: str, asked: Resources, left: _Nodes) -> str:
    demand, lacks = packing.demands[task], []
    for name, amount in asked.items():
        if name == "GPU":
            needed, totals = demand.gpus, [sum(node.cards) for node in packing.nodes]
            if needed < _ONE:
                rooms, unit = [free for node in left for free in node.cards], "card"
            else:
                rooms, unit = [node.cards.count(_ONE) * _ONE for node in left], "node"
        else:
            index = packing.names.index(name)
            needed, totals = demand.others[index], [node.others[index] for node in packing.nodes]
            rooms, unit = [node.others[index] for node in left], "node"
        most, most_left = max(totals, default=0), max(rooms, default=0)
        if most < needed:
            state = (
                f"no node has more than {most / _ONE:g} free" if most else "no node has any free"
            )
        elif most_left < needed:
            state = (
                f"of the {sum(totals) / _ONE:g} free, "
                f"the other tasks leave {most_left / _ONE:g} on any one {unit}"
            )
        else:
            continue
        lacks.append(f"lacks {amount:g} {name}: {state}")
    together = " and ".join(f"{amount:g} {name}" for name, amount in asked.items())
    return "; and ".join(lacks) or f"lacks a node that has {together} free together"


def starting_order(gpus: Mapping[str, float], cards: int) -> list[list[str]]:
    """The tasks of one host, in batches. Ray must place each batch before it is given the next.

    Ray never moves a task, so fractions of different sizes can fit in one order and not in
    another. If the tasks come card by card, each card's tasks begin at most one new card.
    """
    fractions = {task: {"GPU": share} for task, share in gpus.items() if share % 1}
    whole = [task for task in gpus if task not in fractions]
    shared = cards - sum(gpus[task] for task in whole)
    if len({gpus[task] for task in fractions}) < 2 or not 1 < shared < len(fractions):
        return [list(gpus)]
    packing = _Packing(fractions, [{"GPU": shared}])
    homes = dict.fromkeys(packing.demands, 0)
    steps = itertools.pairwise(nodes[0].cards for nodes in packing.search() or [])
    for task, (before, after) in zip(packing.demands, steps, strict=False):
        homes[task] = next((card for card, free in enumerate(before) if free != after[card]), 0)
    ordered = sorted(homes, key=lambda task: homes[task])
    first, *rest = (list(same) for _, same in itertools.groupby(ordered, lambda task: gpus[task]))
    return [whole + first, *rest]
