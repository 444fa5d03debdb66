"""Predicting the time of a placed step."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

from graphspan.placement.model.hardware import CLIENT_BYTES_PER_S, STEP_S, Hardware
from graphspan.placement.model.work import FED, Work


class Run(NamedTuple):
    """One simulated step."""

    step_s: float
    # The time between results when steps are pipelined: that of the busiest device or link.
    interval_s: float
    # What all transfers take, of devices and of links.
    transfer_s: float
    # By device, and by unit.
    busy_s: list[float]
    starts: list[float]
    # Whether any two devices send to each other.
    two_way: bool


def simulate(work: Work, hardware: Hardware, where: Sequence[int], order: Sequence[int]) -> Run:
    """Run each unit on its device, in `order`, as partitions do.

    A tensor is sent as soon as it is made, once to each device. A link carries one at a time.
    """
    units, values, users = work.units, work.values, work.users
    kind_of, links = hardware.kind_of, hardware.links
    free, busy = [0.0] * len(kind_of), [0.0] * len(kind_of)
    starts = [0.0] * len(units)
    arrivals: dict[tuple[int, int], tuple[float, float]] = {}
    link_free: dict[tuple[int, int], float] = {}
    link_busy: dict[tuple[int, int], float] = {}
    transfer_s = 0.0
    for index in order:
        unit, device = units[index], where[index]
        now, spent = free[device], unit.seconds[kind_of[device]]
        for value in unit.inputs:
            if arrival := arrivals.pop((value, device), None):
                now = max(now, arrival[0])
                spent += arrival[1]
        starts[index] = now
        for value in unit.outputs:
            for user in users[value]:
                target = where[user]
                if target == device or (value, target) in arrivals:
                    continue
                link, ends, sent = links[device][target], (device, target), values[value]
                end_s, wire_s = link.cost(sent.nbytes, sent.narrowable)
                end_s, wire_s = end_s * sent.repeats, wire_s * sent.repeats
                spent += end_s
                left = link_free[ends] = max(now + spent, link_free.get(ends, 0.0)) + wire_s
                link_busy[ends] = link_busy.get(ends, 0.0) + wire_s
                arrivals[value, target] = left + link.latency_s * sent.repeats, end_s
                transfer_s += 2 * end_s + wire_s
        free[device] = now + spent
        busy[device] += spent
    client_s = STEP_S + (work.fed_bytes + work.fetched_bytes) / CLIENT_BYTES_PER_S
    interval_s = max(client_s, *busy, *link_busy.values())
    two_way = any(ends[::-1] in link_busy for ends in link_busy)
    return Run(client_s + max(free), interval_s, transfer_s, busy, starts, two_way)


def urgencies(work: Work, seconds: Sequence[float], delays: Sequence[float]) -> list[float]:
    """For each unit, the longest way from its start to the end, given each value's delay."""
    result = list(seconds)
    for index in reversed(range(len(work.units))):
        after = 0.0
        for value in work.units[index].outputs:
            for user in work.users[value]:
                after = max(after, result[user] + delays[value])
        result[index] += after
    return result


def urgent_first(work: Work, hardware: Hardware, where: Sequence[int]) -> list[int]:
    """An order in which no device idles while it could run a unit, and takes the most urgent."""
    units, users = work.units, work.users
    seconds = [unit.seconds[hardware.kind_of[d]] for unit, d in zip(units, where, strict=True)]
    delays = [0.0] * len(work.values)
    for value, sent in enumerate(work.values):
        if sent.producer != FED:
            device = where[sent.producer]
            for user in users[value]:
                if where[user] != device:
                    link = hardware.links[device][where[user]]
                    delays[value] = link.delay_s(sent.nbytes, sent.narrowable) * sent.repeats
                    break
    urgency = urgencies(work, seconds, delays)
    blockers = [sum([work.producers[value] != FED for value in unit.inputs]) for unit in units]
    ready_at = [0.0] * len(units)
    # (time, 0, unit) when its inputs are there, and (time, 1, device) when that is free.
    events = [(0.0, 0, index) for index, count in enumerate(blockers) if not count]
    queues: list[list[tuple[float, int]]] = [[] for _ in hardware.names]
    idle = [True] * len(queues)
    order = []
    while events:
        now, is_device, subject = heapq.heappop(events)
        if not is_device:
            device = where[subject]
            heapq.heappush(queues[device], (-urgency[subject], subject))
            if idle[device]:
                idle[device] = False
                heapq.heappush(events, (now, 1, device))
        elif not queues[subject]:
            idle[subject] = True
        else:
            index = heapq.heappop(queues[subject])[1]
            order.append(index)
            now += seconds[index]
            heapq.heappush(events, (now, 1, subject))
            for value in units[index].outputs:
                for user in users[value]:
                    arrival = now if where[user] == subject else now + delays[value]
                    ready_at[user] = max(ready_at[user], arrival)
                    blockers[user] -= 1
                    if not blockers[user]:
                        heapq.heappush(events, (ready_at[user], 0, user))
    return order
