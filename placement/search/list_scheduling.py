"""Placing for latency, one unit at a time, after Baechi's m-ETF (Jeon et al., SoCC 2020)."""

import heapq
from collections.abc import Hashable, Iterable, Sequence

from graphspan.placement.model.simulator import urgencies
from graphspan.placement.model.work import FED
from graphspan.placement.search.problem import Problem

_UNDECIDED = -1
# With more devices than this, a unit is tried only on the promising ones.
_FEW = 6


def list_schedule(problem: Problem, limits: Sequence[float], *, cautious: bool) -> list[int]:
    """Return each group's device: the one with room where its first unit would finish earliest.

    Units are taken as they become ready. If `cautious`, they are taken by urgency instead, and one
    that leaves its input's device is charged for the way back too.
    """
    work, hardware = problem.work, problem.hardware
    units = work.units
    link = hardware.links[0][-1]
    delays = [(link.latency_s + sum(link.cost(v.nbytes, False))) * v.repeats for v in work.values]
    urgency = urgencies(work, [min(unit.seconds) for unit in units], delays)
    scheduler = _Scheduler(problem, limits, cautious)
    waits = [producer != FED and not units[producer].source for producer in work.producers]
    blockers = [sum([waits[value] for value in unit.inputs]) for unit in units]
    ready_at = [0.0] * len(units)
    ready = [
        (0.0, -urgency[i], i) for i, unit in enumerate(units) if not (unit.source or blockers[i])
    ]
    heapq.heapify(ready)
    while ready:
        index = heapq.heappop(ready)[2]
        end = scheduler.place(index)
        for value in units[index].outputs:
            for user in work.users[value]:
                blockers[user] -= 1
                ready_at[user] = max(ready_at[user], 0.0 if cautious else end)
                if not blockers[user] and not units[user].source:
                    heapq.heappush(ready, (ready_at[user], -urgency[user], user))
    for group, home in enumerate(scheduler.homes):
        if home == _UNDECIDED:
            scheduler.place(problem.members[group][0])
    return scheduler.homes


class _Scheduler:
    def __init__(self, problem: Problem, limits: Sequence[float], cautious: bool) -> None:
        self._problem = problem
        self._work, self._hardware = problem.work, problem.hardware
        self._limits = limits
        self._cautious = cautious
        self.homes = [_UNDECIDED] * len(problem.allowed)
        self._free = [0.0] * len(self._hardware.names)
        self._ends = [0.0] * len(self._work.units)
        self._sent: set[tuple[int, int]] = set()
        self._peers: dict[int, list[list[int]]] = {}
        # By memory.
        self._held: list[set[Hashable]] = [set() for _ in limits]
        self._weight_bytes = [0] * len(limits)
        self._live, self._peak = [0] * len(limits), [0] * len(limits)
        # By value: the users still to come, and the memories that hold it until then.
        self._uses_left = [len(users) for users in self._work.users]
        self._copies: dict[int, set[int]] = {}
        for memory, weights in problem.resident.items():
            self._held[memory].update(weights)
            self._weight_bytes[memory] = sum(weight.nbytes for weight in weights.values())
        for group, allowed in enumerate(problem.allowed):
            if len(allowed) == 1:
                self._settle(group, allowed[0])

    def place(self, index: int) -> float:
        """Schedule a unit, and return when it ends."""
        group = self._problem.group_of[index]
        if self.homes[group] == _UNDECIDED:
            self._settle(group, self._choose(index, group))
        device = self.homes[group]
        end = self._free[device] = self._ends[index] = self._end(index, device)
        self._sent.update((value, device) for value in self._work.units[index].inputs)
        if self._hardware.limited:
            self._track_memory(index, self._hardware.memory_of[device])
        return end

    def _settle(self, group: int, device: int) -> None:
        self.homes[group] = device
        memory = self._hardware.memory_of[device]
        self._weight_bytes[memory] += self._new_weight_bytes(group, memory)
        self._held[memory].update(self._problem.weights[group])

    def _choose(self, index: int, group: int) -> int:
        allowed = self._problem.allowed[group]
        inputs = sorted(self._work.units[index].inputs, key=lambda v: -self._work.values[v].nbytes)
        near = [device for device in map(self._home_of, inputs) if device in allowed]
        tried = dict.fromkeys([*near[:_FEW], *self._promising(allowed, near)])
        fitting: Iterable[int] = tried
        if self._hardware.limited:
            fitting = [device for device in tried if self._excess(index, group, device) <= 0]
            fitting = fitting or [d for d in allowed if self._excess(index, group, d) <= 0]
            if not fitting:
                return min(allowed, key=lambda device: self._excess(index, group, device))
        back = near[0] if near and self._cautious else _UNDECIDED
        return min(fitting, key=lambda d: self._end(index, d) + self._onward_s(index, d, back))

    def _promising(self, allowed: tuple[int, ...], near: list[int]) -> Iterable[int]:
        """The device of each kind that is free first, and the same on the largest input's host."""
        if len(allowed) <= _FEW:
            return allowed
        hosts, kind_of = self._hardware.hosts, self._hardware.kind_of
        if id(allowed) not in self._peers:
            kinds = dict.fromkeys(kind_of[device] for device in allowed)
            self._peers[id(allowed)] = [[d for d in allowed if kind_of[d] == k] for k in kinds]
        pools = self._peers[id(allowed)]
        if near:
            host = hosts[near[0]]
            pools = [*pools, [device for device in allowed if hosts[device] == host]]
        return [min(devices, key=self._free.__getitem__) for devices in pools]

    def _home_of(self, value: int) -> int:
        producer = self._work.producers[value]
        return _UNDECIDED if producer == FED else self.homes[self._problem.group_of[producer]]

    def _transfer_s(self, value: int, source: int, target: int) -> float:
        link, sent = self._hardware.links[source][target], self._work.values[value]
        return link.delay_s(sent.nbytes, sent.narrowable) * sent.repeats

    def _end(self, index: int, device: int) -> float:
        unit, start = self._work.units[index], self._free[device]
        for value in unit.inputs:
            source = self._home_of(value)
            if source not in (_UNDECIDED, device) and (value, device) not in self._sent:
                made = self._ends[self._work.producers[value]]
                start = max(start, made + self._transfer_s(value, source, device))
        return start + unit.seconds[self._hardware.kind_of[device]]

    def _onward_s(self, index: int, device: int, otherwise: int) -> float:
        """The time to reach the users whose device is known, such as a variable's update."""
        longest = 0.0
        for value in self._work.units[index].outputs:
            for user in self._work.users[value][:_FEW]:
                target = self.homes[self._problem.group_of[user]]
                target = otherwise if target == _UNDECIDED else target
                if target not in (_UNDECIDED, device):
                    longest = max(longest, self._transfer_s(value, device, target))
        return longest

    def _new_weight_bytes(self, group: int, memory: int) -> int:
        held = self._held[memory]
        return sum(w.nbytes for key, w in self._problem.weights[group].items() if key not in held)

    def _new_values(self, index: int, memory: int) -> list[int]:
        unit = self._work.units[index]
        brought = [
            value
            for value in unit.inputs
            if memory not in self._copies.get(value, ())
            and (self._work.producers[value] == FED or not self._is_local(value, memory))
        ]
        return [*brought, *(unit.outputs if unit.view_of is None else ())]

    def _is_local(self, value: int, memory: int) -> bool:
        source = self._home_of(value)
        return source == _UNDECIDED or self._hardware.memory_of[source] == memory

    def _excess(self, index: int, group: int, device: int) -> float:
        memory = self._hardware.memory_of[device]
        new = sum(self._work.values[value].max_bytes for value in self._new_values(index, memory))
        weights = self._weight_bytes[memory] + self._new_weight_bytes(group, memory)
        return weights + max(self._peak[memory], self._live[memory] + new) - self._limits[memory]

    def _track_memory(self, index: int, memory: int) -> None:
        values = self._work.values
        for value in self._new_values(index, memory):
            self._copies.setdefault(value, set()).add(memory)
            self._live[memory] += values[value].max_bytes
        self._peak[memory] = max(self._peak[memory], self._live[memory])
        for value in self._work.units[index].inputs:
            self._uses_left[value] -= 1
            if not self._uses_left[value] and value not in self._work.fetched:
                for holder in self._copies.pop(value, ()):
                    self._live[holder] -= values[value].max_bytes
