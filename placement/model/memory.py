"""Predicting the memory of a placed step."""

import bisect
import dataclasses
import itertools
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from graphspan.placement.model.hardware import Hardware
from graphspan.placement.model.work import FED, Weight, Work

# The weights that each memory holds already, by its index.
Resident = Mapping[int, Mapping[Hashable, Weight]]


@dataclasses.dataclass(slots=True)
class _Buffer:
    """Lives from the moment `first` through `last`. Moments count the units as they start."""

    value: int
    device: int
    nbytes: int
    first: int
    last: int
    # A kernel of this device made it, and so may write over it.
    own: bool
    # The unit after `last` does so.
    overwritten: bool = False


class Usage(NamedTuple):
    """One memory or device, at its worst moment. `live` has the indices of values."""

    weights: list[Weight]
    live: list[int]
    weight_bytes: int
    peak_bytes: int


def usage(
    work: Work,
    hardware: Hardware,
    where: Sequence[int],
    order: Sequence[int],
    starts: Sequence[float],
    resident: Resident,
    *,
    by_device: bool = False,
) -> list[Usage]:
    """For each memory, or device: its weights, and live tensors with each shape at its bound."""
    memory_of = hardware.memory_of
    owner_of = range(len(memory_of)) if by_device else memory_of
    weights: list[dict[Hashable, Weight]] = [{} for _ in range(max(owner_of) + 1)]
    for unit, device in zip(work.units, where, strict=True):
        for weight in unit.weights:
            weights[owner_of[device]][weight.key] = weight
    for memory, earlier in resident.items():
        sharing = [owner for owner, m in zip(owner_of, memory_of, strict=True) if m == memory]
        others = {k: w for k, w in earlier.items() if not any(k in weights[o] for o in sharing)}
        weights[sharing[0]].update(others)
    buffers: list[list[_Buffer]] = [[] for _ in weights]
    for buffer in _buffers(work, hardware, where, sorted(order, key=starts.__getitem__)):
        buffers[owner_of[buffer.device]].append(buffer)
    return [_worst(held.values(), own) for held, own in zip(weights, buffers, strict=True)]


def steps_that_fit(
    work: Work,
    hardware: Hardware,
    where: Sequence[int],
    order: Sequence[int],
    starts: Sequence[float],
    resident: Resident,
    pausing: Container[int],
) -> int | None:
    """How many steps can be in flight within the limits, or None if any number can.

    One is at its peak. Each other holds the results that nobody has taken yet, and what is live
    where it waits: for another device, or at one of the `pausing` units. So, for a moment, may
    one that has just ended.
    """
    memory_of, values = hardware.memory_of, work.values
    timeline = sorted(order, key=starts.__getitem__)
    waits: list[list[int]] = [[] for _ in hardware.memories]
    leaving = set(work.fetched)
    for moment, index in enumerate(timeline):
        made = (value for value in work.units[index].inputs if values[value].producer != FED)
        remote = [value for value in made if where[values[value].producer] != where[index]]
        leaving.update(remote)
        if remote or index in pausing:
            waits[memory_of[where[index]]].append(moment)
    waiting: list[list[_Buffer]] = [[] for _ in waits]
    for buffer in _buffers(work, hardware, where, timeline):
        memory = memory_of[buffer.device]
        first = bisect.bisect_right(waits[memory], buffer.first)
        last = bisect.bisect_right(waits[memory], buffer.last + buffer.overwritten) - 1
        if buffer.own and first <= last:
            waiting[memory].append(dataclasses.replace(buffer, first=first, last=last))
    parked = [_worst((), own).peak_bytes for own in waiting]
    for value in leaving:
        parked[memory_of[where[values[value].producer]]] += values[value].max_bytes
    used = usage(work, hardware, where, order, starts, resident)
    counts = (
        max((memory.limit - own.peak_bytes) // nbytes, 1)
        for memory, own, nbytes in zip(hardware.memories, used, parked, strict=True)
        if memory.limit and nbytes
    )
    return min(counts, default=None)


def _worst(weights: Iterable[Weight], buffers: list[_Buffer]) -> Usage:
    changes = sorted(
        [*((b.first, b.nbytes) for b in buffers), *((b.last + 1, -b.nbytes) for b in buffers)]
    )
    totals = list(itertools.accumulate(change for _, change in changes))
    peak = max(totals, default=0)
    moment = changes[totals.index(peak)][0] if totals else 0
    live = [b.value for b in buffers if b.nbytes and b.first <= moment <= b.last]
    held = list(weights)
    weight_bytes = sum(weight.nbytes for weight in held)
    return Usage(held, live, weight_bytes, weight_bytes + peak)


def _buffers(
    work: Work, hardware: Hardware, where: Sequence[int], timeline: Sequence[int]
) -> list[_Buffer]:
    values, memory_of = work.values, hardware.memory_of
    moment_of = [0] * len(timeline)
    buffers: list[_Buffer] = []
    # The buffers that keep each value, in each memory: its own, and the sender's if that is lent.
    behind: dict[tuple[int, int], tuple[_Buffer, ...]] = {}

    def new(value: int, device: int, first: int, own: bool) -> tuple[_Buffer, ...]:
        if not values[value].max_bytes:
            return ()
        buffers.append(_Buffer(value, device, values[value].max_bytes, first, first, own))
        return (buffers[-1],)

    reusers, initializers = [], []
    for moment, index in enumerate(timeline):
        unit, device = work.units[index], where[index]
        memory, moment_of[index] = memory_of[device], moment
        for value in unit.inputs:
            if (value, memory) not in behind:
                if (producer := values[value].producer) == FED:
                    behind[value, memory] = new(value, device, 0, False)
                else:
                    source = where[producer]
                    arrival = moment if hardware.on_demand else moment_of[producer]
                    lends = hardware.links[source][device].lends
                    lent = behind[value, memory_of[source]] if lends else ()
                    behind[value, memory] = (*new(value, device, arrival, False), *lent)
            for buffer in behind[value, memory]:
                buffer.last = moment
        for value in unit.outputs:
            if unit.view_of is None or not values[value].max_bytes:  # A control edge holds nothing.
                behind[value, memory] = new(value, device, moment, True)
            else:
                behind[value, memory] = behind.get((unit.view_of, memory), ())
        if unit.in_place and unit.outputs:
            reusers.append((moment, unit, memory))
        if unit.stores is not None:
            initializers.append((moment, unit.stores, device))
    for value in work.fetched:
        for buffer in behind[value, memory_of[where[values[value].producer]]]:
            buffer.last = len(timeline)
    stored: list[_Buffer | None] = []
    for moment, value, device in initializers:
        last = next(iter(behind[value, memory_of[device]]), None)
        on_cpu = not hardware.kinds[hardware.kind_of[device]].gpu
        if on_cpu and last is not None and last.last == moment:
            stored.append(last)
    for buffer in buffers:
        if values[buffer.value].producer == FED:  # A task keeps its feeds until the step ends.
            buffer.last = len(timeline)
    # The buffer that each kernel's result overwrites, by the result.
    overwrites: dict[int, _Buffer] = {}
    for moment, unit, memory in reusers:
        size = max(values[value].max_bytes for value in unit.outputs)
        for value in unit.inputs:
            spare = next(iter(behind[value, memory]), None)
            whole = spare is not None and spare.own and values[value].max_bytes == size
            if spare and whole and (spare.last, spare.nbytes) == (moment, size):
                spare.last, spare.overwritten = moment - 1, True
                overwrites[unit.outputs[0]] = spare
                break
    for kept in stored:
        while kept is not None:  # Its variable counts from the start.
            kept.nbytes, kept = 0, overwrites.get(kept.value)
    return buffers
