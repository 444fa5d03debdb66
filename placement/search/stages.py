"""Cutting a line of groups into stages, one for each device, by dynamic programming."""

import collections
import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphspan.placement.model.hardware import Link
from graphspan.placement.model.work import FED
from graphspan.placement.search.problem import Problem

Table = NDArray[np.float64]

# Cuts are tried at this many places, or that many for each device if it is more.
_PLACES, _PLACES_PER_DEVICE = 384, 8
# A slowest stage that is so much slower than it has to be may buy much smaller cuts.
_SLACKS = (1.001, 1.05)
_AMPLE_BYTES = 1e14


class _Stage(NamedTuple):
    """What a stage's costs depend on. Most devices are alike in this, and share their tables."""

    kind: int
    base_s: float
    room: float
    before: Link
    after: Link


class Stages:
    """Tables are indexed by the cut at which a stage ends, and the one at which it begins."""

    def __init__(self, problem: Problem, positions: Sequence[int], devices: Sequence[int]) -> None:
        """`devices` take the stages in this order. Any of them may get none."""
        self._problem = problem
        self._positions = positions
        self._devices = devices
        hardware = problem.hardware
        count = len(positions)
        # What cannot move is a load on its device from the start.
        self._base_s = [0.0] * len(hardware.names)
        self._base_bytes = [0] * len(hardware.memories)
        seconds = np.zeros((count + 1, len(hardware.kinds)))
        for unit, group in zip(problem.work.units, problem.group_of, strict=True):
            if self._moves(group):
                seconds[positions[group] + 1] += unit.seconds
            else:
                device = problem.allowed[group][0]
                self._base_s[device] += unit.seconds[hardware.kind_of[device]]
        weights = self._weights()
        crossing, live, kept = self._tensors()
        seconds, held = seconds.cumsum(0), (weights + kept).cumsum()
        self._cuts = cuts = _places(seconds[:, 0], held, crossing.sum(0), len(devices))
        self._seconds, self._crossing = seconds[cuts], crossing[:, cuts]
        within = np.append(np.maximum.reduceat(live, cuts[:-1]), 0)
        widest = np.maximum.accumulate(np.triu(np.tile(within, (len(cuts), 1))), 1)
        self._bytes = _spans(held[cuts]) + np.roll(widest, 1, 1).T
        self._backwards = np.triu(np.full(self._bytes.shape, np.inf))

    def _moves(self, group: int) -> bool:
        return len(self._problem.allowed[group]) > 1

    def _weights(self) -> Table:
        """The bytes that each position is the first to need, one place later."""
        problem, positions = self._problem, self._positions
        fixed: list[dict[Hashable, int]] = [{} for _ in self._base_bytes]
        first: dict[Hashable, tuple[int, int]] = {}
        for group, own in enumerate(problem.weights):
            for key, weight in own.items():
                if self._moves(group):
                    here = positions[group], weight.nbytes
                    first[key] = min(first.get(key, here), here)
                else:
                    memory = problem.hardware.memory_of[problem.allowed[group][0]]
                    fixed[memory][key] = weight.nbytes
        for memory, earlier in problem.resident.items():
            fixed[memory] |= {key: w.nbytes for key, w in earlier.items() if key not in first}
        self._base_bytes = [sum(own.values()) for own in fixed]
        weights = np.zeros(len(positions) + 1)
        for position, nbytes in first.values():
            weights[position + 1] += nbytes
        return weights

    def _tensors(self) -> tuple[Table, Table, Table]:
        """What crosses each cut, what is live at each position, and what a backward pass keeps.

        The first has rows for the messages, the exact bytes and the bytes that may be narrowed.
        """
        problem, work = self._problem, self._problem.work
        count = len(self._positions)
        at = [self._positions[group] for group in problem.group_of]
        moves = [self._moves(group) for group in problem.group_of]
        crossing = [[0.0] * (count + 2) for _ in range(3)]
        live, kept = [0.0] * (count + 2), [0.0] * (count + 1)
        for value, users in zip(work.values, work.users, strict=True):
            fed = value.producer == FED
            units = users if fed else [value.producer, *users]
            if not (places := [at[index] for index in units if moves[index]]):
                continue
            low, high = min(places), max(places)
            if not fed and moves[value.producer]:
                for row, amount in ((0, 1), (1 + value.narrowable, value.nbytes)):
                    crossing[row][low + 1] += amount * value.repeats
                    crossing[row][high + 1] -= amount * value.repeats
            if not fed and work.units[value.producer].view_of == FED:
                continue
            # Folding put its users beside it, but they run much later.
            if not fed and users and users[-1] - value.producer > 8 * (high - low + 4):
                kept[low + 1] += value.max_bytes * bool(value.repeats)
            else:
                live[low] += value.max_bytes
                live[high + 1] -= value.max_bytes
        across = np.maximum(np.cumsum(crossing, 1)[:, : count + 1], 0)
        return across, np.cumsum(live)[:count], np.array(kept)

    def balanced(self, limits: Sequence[float]) -> Iterator[list[int]]:
        """Placements whose slowest stage is about as quick as can be, with the smallest cuts."""

        @functools.cache
        def stage_s(stage: _Stage) -> Table:
            (recv_s, wire_s), send_s = self._cut_s(stage.before), self._cut_s(stage.after)[0]
            return np.maximum(
                self._compute_s(stage) + stage.base_s + recv_s + send_s[:, None], wire_s
            )

        def cut_s(allowed_s: float, stage: _Stage) -> Table:
            end_s, wire_s = self._cut_s(stage.before)
            return np.where(stage_s(stage) <= allowed_s, 2 * end_s + wire_s, np.inf)

        slowest_s, _ = self._solve(stage_s, np.maximum, limits)
        if slowest_s < np.inf:
            for slack in _SLACKS:
                cost = functools.partial(cut_s, slack * max(slowest_s, *self._base_s))
                yield self._solve(cost, np.add, limits)[1]

    def quickest(self, limits: Sequence[float]) -> Iterator[list[int]]:
        """The placement, if any fits, whose stages and cuts take the least time in all."""

        def total_s(stage: _Stage) -> Table:
            end_s, wire_s = self._cut_s(stage.before)
            return self._compute_s(stage) + (2 * end_s + wire_s)

        total, homes = self._solve(total_s, np.add, limits)
        if total < np.inf:
            yield homes

    def roomiest(self, limits: Sequence[float]) -> Iterator[list[int]]:
        """The placement whose fullest memory has the most room, or lacks the least."""

        def excess(stage: _Stage) -> Table:
            return self._bytes - min(stage.room, _AMPLE_BYTES) + self._backwards

        yield self._solve(excess, np.maximum, limits, -np.inf)[1]

    def _stages(self, limits: Sequence[float]) -> Iterator[_Stage]:
        hardware, devices = self._problem.hardware, self._devices
        links = [hardware.links[source][target] for source, target in itertools.pairwise(devices)]
        sharing = collections.Counter(hardware.memory_of[device] for device in devices)
        for device, *ends in zip(devices, [links[0], *links], [*links, links[-1]], strict=True):
            memory = hardware.memory_of[device]
            room = (limits[memory] - self._base_bytes[memory]) / sharing[memory]
            yield _Stage(hardware.kind_of[device], self._base_s[device], room, *ends)

    def _compute_s(self, stage: _Stage) -> Table:
        times = _spans(self._seconds[:, stage.kind]) + self._backwards
        if stage.room < np.inf:
            times[self._bytes > stage.room] = np.inf
        return times

    def _cut_s(self, link: Link) -> tuple[Table, Table]:
        """What each cut would take of a device, and of the link."""
        nbytes = 1 << 30
        empty = np.array(link.cost(0, False))
        each = [(np.array(link.cost(nbytes, narrow)) - empty) / nbytes for narrow in (False, True)]
        end_s, wire_s = np.array([empty, *each]).T @ self._crossing
        return end_s, wire_s

    def _solve(
        self,
        cost: Callable[[_Stage], Table],
        combine: np.ufunc,
        limits: Sequence[float],
        nothing: float = 0.0,
    ) -> tuple[float, list[int]]:
        """The least that the stages' costs can `combine` to, and each group's device for that."""
        cost = functools.cache(cost)
        count = len(self._cuts)
        ends = np.arange(count)
        best = np.full(count, np.inf)
        best[0] = nothing
        choices = []
        totals = np.empty((count, count))
        for stage in self._stages(limits):
            begins = combine(best, cost(stage), out=totals).argmin(1)
            reached = totals[ends, begins]
            choices.append(np.where(reached < best - 1e-12, begins, ends))
            best = np.minimum(best, reached)
        owners = [0] * len(self._positions)
        end = count - 1
        for device, begins in zip(self._devices[::-1], choices[::-1], strict=True):
            low, high = self._cuts[begins[end]], self._cuts[end]
            owners[low:high] = [device] * (high - low)
            end = begins[end]
        pairs = zip(self._positions, self._problem.allowed, strict=True)
        return float(best[-1]), [_permitted(owners[at], allowed) for at, allowed in pairs]


def device_orders(problem: Problem) -> list[list[int]]:
    """The devices that most of the movable work may use: host by host, and if unlike, reversed."""
    hardware = problem.hardware
    open_s: dict[tuple[int, ...], float] = collections.defaultdict(float)
    for allowed, members in zip(problem.allowed, problem.members, strict=True):
        if len(allowed) > 1:
            open_s[allowed] += sum(problem.work.units[index].seconds[0] + 1e-9 for index in members)
    devices = [
        device
        for device in range(len(hardware.names))
        if 2 * sum(s for allowed, s in open_s.items() if device in allowed) >= sum(open_s.values())
    ]
    devices.sort(key=lambda device: hardware.hosts.index(hardware.hosts[device]))
    sorts = set(map(hardware.sort_of, devices))
    if len(devices) < 2 or not open_s:
        return []
    return [devices] if len(sorts) == 1 else [devices, devices[::-1]]


def _permitted(device: int, allowed: tuple[int, ...]) -> int:
    return device if device in allowed else allowed[device % len(allowed)]


def _spans(totals: Table) -> Table:
    return totals[:, None] - totals


def _places(seconds: Table, held: Table, crossing: Table, devices: int) -> NDArray[np.intp]:
    """Both ends, and the smallest cut in each even stretch of time, memory and length."""
    count = len(seconds)
    wanted = max(_PLACES, _PLACES_PER_DEVICE * devices)
    if count <= wanted:
        return np.arange(count)
    progress = (
        3 * seconds / (seconds[-1] or 1) + held / (held[-1] or 1) + np.linspace(0, 0.5, count)
    )
    stretch = (progress * wanted / progress[-1]).astype(np.intp)
    ranked = np.lexsort((crossing, stretch))
    smallest = ranked[np.unique(stretch[ranked], return_index=True)[1]]
    return np.unique([0, *smallest, count - 1])
