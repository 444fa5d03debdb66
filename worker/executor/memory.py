"""Giving each buffer its memory, and finding the loop variables that can be updated in place."""

import collections
import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphspan.graph.op import Array
from graphspan.worker.codegen.instructions import Opcode
from graphspan.worker.executor.expressions.positions import Dims, is_dense
from graphspan.worker.executor.nests import Buffer, Nest, Place, Step
from graphspan.worker.executor.passes import Action, Schedule
from graphspan.worker.fusion.loop import CACHE_LINE

# A larger loop variable is an array of its own, so that the loop can give it without a copy.
_MAX_COPIED_BYTES = 1 << 20
# Bounds the search for an element that two views share.
_MAX_OVERLAP_WORK: Any = 1000


class Area(enum.Enum):
    """Where a block of memory is."""

    PRIVATE = "in the run's one private array"
    SHARED = "in its one array that peers read"
    OWN = "an array of its own"


class Block(NamedTuple):
    """Where a slot points when a run begins."""

    area: Area
    offset: int
    nbytes: int


class Memory:
    """A *slot* holds an address. Two buffers with one slot are the same memory."""

    def __init__(self, schedule: Schedule, shared_start: int) -> None:
        """The shared array begins with so many bytes of something else."""
        self.slots: dict[Buffer, int] = {}
        self.blocks: list[Block | None] = []
        self.sizes = {Area.PRIVATE: 0, Area.SHARED: shared_start}
        # The slots that change places after each iteration.
        self.swaps: list[tuple[int, int]] = []
        # For each buffer that is sent: the slot that an iteration will write to in its stead.
        self.written: dict[Buffer, int] = {}
        actions = schedule.actions
        sent = [x.place.buffer for a in actions if a.opcode is Opcode.SEND for x in a.inputs]
        for current, following in zip(schedule.arguments, schedule.following, strict=False):
            self._add_variable(current, following, actions, sent)
        for buffer in sent:
            if buffer not in self.slots:  # The next iteration need not wait for the reader.
                slot, spare = (self.new_slot(Area.SHARED, buffer.nbytes) for _ in range(2))
                self.slots[buffer] = self.written[buffer] = slot
                self.swaps.append((slot, spare))
        self._add_temporaries(actions, schedule.hoisted)

    def slot_of(self, buffer: Buffer) -> int:
        """A foreign buffer gets one when it is first asked for."""
        if buffer not in self.slots:
            self.slots[buffer] = len(self.blocks)
            self.blocks.append(None)
        return self.slots[buffer]

    def area_of(self, buffer: Buffer) -> Area | None:
        """None for a foreign buffer."""
        block = self.blocks[self.slot_of(buffer)]
        return block and block.area

    def new_slot(self, area: Area, nbytes: int) -> int:
        """With a block that no other slot has."""
        offset = self.sizes.get(area, 0)
        if area is not Area.OWN:
            self.sizes[area] += padded(nbytes)
        self.blocks.append(Block(area, offset, nbytes))
        return len(self.blocks) - 1

    def in_place(self, call: Action) -> Action:
        """If a kernel's result replaces its first input, it is given one array for both."""
        if call.inputs and call.outputs:
            first, result = (self.slot_of(x[0].place.buffer) for x in (call.inputs, call.outputs))
            if first == result:
                return call._replace(outputs=call.inputs[:1])
        return call

    def _add_variable(
        self, current: Buffer, following: Buffer, actions: Sequence[Action], sent: Sequence[Buffer]
    ) -> None:
        area = Area.OWN if current.nbytes > _MAX_COPIED_BYTES else Area.PRIVATE
        if is_sent := current in sent or following in sent:
            area = Area.SHARED
        self.slots[current] = self.slots[following] = self.new_slot(area, current.nbytes)
        if current is not following and (is_sent or not _can_replace(current, following, actions)):
            self.slots[following] = self.new_slot(area, current.nbytes)
            self.swaps.append((self.slots[current], self.slots[following]))
            self.written[current] = self.written[following] = self.slots[following]

    def _add_temporaries(self, actions: Sequence[Action], hoisted: int) -> None:
        uses = [[*dict.fromkeys([*action.reads(), *action.writes()])] for action in actions]
        last = {buffer: position for position, own in enumerate(uses) for buffer in own}
        last |= {own: len(uses) for used in uses[:hoisted] for own in used if last[own] >= hoisted}
        free: dict[int, list[int]] = collections.defaultdict(list)
        temporaries = {own for own in last if own not in self.slots and not own.is_foreign}
        for position, used in enumerate(uses):
            own = [buffer for buffer in used if buffer in temporaries]
            for buffer in own:
                if buffer not in self.slots:
                    spare = free[buffer.nbytes]
                    slot = spare.pop() if spare else self.new_slot(Area.PRIVATE, buffer.nbytes)
                    self.slots[buffer] = slot
            for buffer in own:
                if last[buffer] == position:
                    free[buffer.nbytes].append(self.slots[buffer])


def padded(nbytes: int) -> int:
    """An odd number of cache lines, so that blocks map to different sets, and never touch.

    Some of NumPy's loops take that for overlap, and then round otherwise.
    """
    return ((nbytes // CACHE_LINE + 1) | 1) * CACHE_LINE


def _can_replace(current: Buffer, following: Buffer, actions: Sequence[Action]) -> bool:
    """Whether each old element has been read for the last time when the new one is written."""
    writes = [position for position, action in enumerate(actions) if following in action.writes()]
    if not writes:  # It is empty.
        return True
    first = actions[writes[0]]
    if any(current in action.reads() for action in actions[writes[0] + 1 :]):
        return False
    if first.nests:
        return _reads_before_writing(current, following, first.nests)
    return current not in first.reads() or _overwrites(first, current)


def _overwrites(call: Action, buffer: Buffer) -> bool:
    """Whether the kernel's result can take the place of its first input, which is the buffer."""
    if call.node is None or not call.node.op.in_place or call.reads().count(buffer) > 1:
        return False
    (shape, place), result = call.inputs[0], call.outputs[0]
    is_whole = is_dense(shape, place.strides, place.dtype.itemsize) and place.buffer is buffer
    return is_whole and (shape, place.dtype) == (result.shape, result.place.dtype)


def _reads_before_writing(current: Buffer, following: Buffer, nests: Sequence[Nest]) -> bool:
    """Whether a nest reads only what it is about to replace, and what none has changed yet."""
    memory = np.empty(current.nbytes, np.uint8)

    def elements(shape: Dims, place: Place) -> Array:
        return np.ndarray(shape, place.dtype, memory, place.offset, place.strides)

    changed: list[Array] = []
    for nest in nests:
        [(step, target, _)] = [store for store in nest.stores if store.target.buffer is following]
        own = target._replace(buffer=current)
        if nest.steps[step] != Step("copy", (own,), own.dtype):
            changed.append(elements(nest.shape, own))
        others = {place for place in nest.reads() if place.buffer is current} - {own}
        if any(_overlap(elements(nest.shape, x), written) for x in others for written in changed):
            return False
    return True


def _overlap(first: Array, second: Array) -> bool:
    try:
        return bool(np.shares_memory(first, second, max_work=_MAX_OVERLAP_WORK))
    except np.exceptions.TooHardError:
        return True
