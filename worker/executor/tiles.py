"""A `Nest` as the core runs it: loops over tiles, and an inner loop for each step on each tile."""

import collections
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphspan.native.library import LANES, MAX_RANK
from graphspan.worker.executor.expressions import functions
from graphspan.worker.executor.expressions.positions import Dims
from graphspan.worker.executor.expressions.values import Function
from graphspan.worker.executor.memory import padded
from graphspan.worker.executor.nests import Buffer, Nest, Place, Step
from graphspan.worker.fusion.symbols import UnsuitableError

# A tile has so many elements, which is a multiple of LANES. A row that NumPy sums is one tile.
_WIDTH, _ROW_WIDTH = 256, functions.SHORT_TOTAL
# A lone step passes nothing on through the cache.
_LONE_WIDTH = 1 << 16
# Along a shorter last axis, the core would spend its time on calls.
_MIN_ROW, _MIN_SUMMED_ROW = 16, 32

SlotOf = Callable[[Buffer], int]


def simplified(nest: Nest, slot_of: SlotOf) -> Nest:
    """With every two axes joined that can be, and without the stores that change nothing."""

    def address(x: Place | int) -> object:
        return x if isinstance(x, int) else (slot_of(x.buffer), x.offset, x.strides)

    stores = [
        store
        for store in nest.stores
        if store.function
        or nest.steps[store.step].function != "copy"
        or address(nest.steps[store.step].inputs[0]) != address(store.target)
    ]
    used = {store.step for store in stores}
    for position in reversed(range(len(nest.steps))):
        if position in used:
            used.update(x for x in nest.steps[position].inputs if isinstance(x, int))
    renumbered = {old: new for new, old in enumerate(sorted(used))}
    places = [*nest.reads(), *(store.target for store in nest.stores)]
    shape, axes = _joined_axes(nest.shape, [place.strides for place in places])

    def moved(x: Any) -> Any:
        if isinstance(x, int):
            return renumbered[x]
        return x._replace(strides=tuple([x.strides[axis] for axis in axes]) or (0,))

    steps = [nest.steps[old] for old in renumbered]
    return Nest(
        shape or (1,),
        [step._replace(inputs=tuple(map(moved, step.inputs))) for step in steps],
        [store._replace(step=moved(store.step), target=moved(store.target)) for store in stores],
    )


def _joined_axes(shape: Dims, strides: Sequence[Dims]) -> tuple[Dims, list[int]]:
    """The new lengths, and for each the old axis whose strides it has."""
    lengths: list[int] = []
    axes: list[int] = []
    for axis, length in enumerate(shape):
        if length == 1:
            continue
        if axes and all(own[axes[-1]] == own[axis] * length for own in strides):
            lengths[-1], axes[-1] = lengths[-1] * length, axis
        else:
            lengths.append(length)
            axes.append(axis)
    return tuple(lengths), axes


def in_parts(nest: Nest) -> list[Nest]:
    """A large nest as equal parts, and what is left over."""
    length, *rest = nest.shape
    parts = functions.count_parts(nest.size)
    if parts == 1 or any(isinstance(f, np.ufunc) and not x.strides[0] for _, x, f in nest.stores):
        return [nest]
    unit = 1 if rest else _WIDTH
    each = -(-length // (parts * unit)) * unit
    parts, left = divmod(length, each)

    def last(x: Any) -> Any:
        if isinstance(x, int):
            return x
        return x._replace(offset=x.offset + x.strides[0] * each * parts)

    steps = [step._replace(inputs=tuple(map(last, step.inputs))) for step in nest.steps]
    stores = [store._replace(target=last(store.target)) for store in nest.stores]
    even = nest._replace(shape=(each, *rest), parts=parts)
    return [even, Nest((left, *rest), steps, stores)] if left else [even]


def tile_axis(nest: Nest) -> int:
    """The axis along which the inner loops go."""
    shape = nest.shape
    sums_rows = any(isinstance(f, np.ufunc) and not x.strides[-1] for _, x, f in nest.stores)
    shortest = _MIN_SUMMED_ROW if sums_rows else _MIN_ROW
    if shape[-1] >= shortest or math.prod(shape) <= functions.SHORT_TOTAL:
        return len(shape) - 1
    return max(reversed(range(len(shape))), key=shape.__getitem__)


class Register(NamedTuple):
    """A tile of scratch."""

    number: int
    dtype: np.dtype[Any]


_Operand = Place | Register


class Call(NamedTuple):
    """An inner loop on one tile. Its operands are its inputs and then its output."""

    function: Function
    operands: Sequence[_Operand]


def tile_width(nest: Nest, calls: Sequence[Call]) -> int:
    """The elements of a whole tile."""
    axis = tile_axis(nest)
    if any(isinstance(store.function, np.ufunc) for store in nest.stores):
        return min(nest.shape[axis], _ROW_WIDTH)
    is_lone = len(calls) == 1 and axis == len(nest.shape) - 1
    return min(nest.shape[axis], _LONE_WIDTH if is_lone else _WIDTH)


def encode(nest: Nest, slot_of: SlotOf, scratch: int) -> tuple[list[int], int]:
    """The words of a `struct nest`, and the bytes that it needs at the slot `scratch`."""
    shape, axis, calls = nest.shape, tile_axis(nest), calls_of(nest, slot_of)
    if len(shape) > MAX_RANK:
        raise UnsuitableError("a pass has too many axes")
    width = tile_width(nest, calls)
    counts = [-(-n // width) if own == axis else n for own, n in enumerate(shape)]
    operands = [x for _, own in calls for x in own]
    registers = [x for x in operands if isinstance(x, Register)]
    pitch = padded(width * max([x.dtype.itemsize for x in registers], default=0))
    needed = pitch * max([x.number + 1 for x in registers], default=0)
    totals = {store.target for store in nest.stores if isinstance(store.function, str)}

    def column(x: _Operand) -> list[int]:
        if isinstance(x, Register):
            return [scratch, x.number * pitch, needed, x.dtype.itemsize, *[0] * len(shape)]
        to_next_part = LANES * x.dtype.itemsize if x in totals else x.strides[0] * shape[0]
        moves = _moves(x.strides, counts, axis, width)
        return [slot_of(x.buffer), x.offset, to_next_part, x.strides[axis], *moves]

    words = [0, nest.parts, len(shape), *counts, *[1] * (MAX_RANK - len(shape))]
    words += axis, shape[axis], width, len(calls), len(operands)
    for function, own in calls:
        words += *functions.inner_loop(function, [x.dtype for x in own]), len(own)
    words += [word for row in zip(*map(column, operands), strict=True) for word in row]
    return words, needed * nest.parts


def _moves(strides: Dims, counts: Sequence[int], axis: int, width: int) -> list[int]:
    """How far a pointer moves when a loop advances, and those inside it begin again."""
    steps = [stride * width if own == axis else stride for own, stride in enumerate(strides)]
    spans = [step * (count - 1) for step, count in zip(steps, counts, strict=True)]
    return [step - sum(spans[own + 1 :]) for own, step in enumerate(steps)]


def calls_of(nest: Nest, slot_of: SlotOf) -> list[Call]:
    """A step writes straight to its target, unless a later one still reads what is there."""
    steps, calls = nest.steps, list[Call]()
    last_use = {x: at for at, step in enumerate(steps) for x in step.inputs if isinstance(x, int)}
    last_read = {slot_of(x.buffer): at for at, step in enumerate(steps) for x in _places(step)}
    direct = {
        store.step: store
        for store in nest.stores
        if not store.function
        and last_read.get(slot_of(store.target.buffer), -1) <= store.step
        and not _interleaves(steps[store.step], store.target, slot_of)
    }
    late = [store for store in nest.stores if direct.get(store.step) is not store]
    last_use |= {store.step: len(steps) for store in late}
    written = {slot_of(store.target.buffer) for store in nest.stores}
    results: list[_Operand] = []
    # Machine code goes through a tile once for many calls, so elements must not change size.
    free: dict[np.dtype[Any], list[int]] = collections.defaultdict(list)
    count = 0
    for at, (function, inputs, dtype) in enumerate(steps):
        operands = [results[x] if isinstance(x, int) else x for x in inputs]
        [first, *_] = operands
        if at in direct:
            results.append(direct[at].target)
        elif (
            function == "copy" and isinstance(first, Place) and slot_of(first.buffer) not in written
        ):
            results.append(first)
            continue
        else:
            count += not (own := free[dtype])
            results.append(Register(own.pop() if own else count - 1, dtype))
        calls.append(Call(function, [*operands, results[at]]))
        ended = {results[x] for x in inputs if isinstance(x, int) and last_use[x] == at}
        for register in sorted(x for x in ended if isinstance(x, Register)):
            free[register.dtype].append(register.number)
    for step, target, joins in late:
        given = [target, results[step]] if joins else [results[step]]
        calls.append(Call(joins or "copy", [*given, target]))
    return calls


def _interleaves(step: Step, target: Place, slot_of: SlotOf) -> bool:
    """Some of NumPy's loops round otherwise if their output lies among their input."""
    beside = [x for x in _places(step) if slot_of(x.buffer) == slot_of(target.buffer)]
    return step.function != "copy" and any(x[1:] != target[1:] for x in beside)


def _places(step: Step) -> list[Place]:
    return [x for x in step.inputs if isinstance(x, Place)]
