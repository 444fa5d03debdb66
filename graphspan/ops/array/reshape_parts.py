"""Splitting a reshape. Where some axes of the input make some of the result, the first can be."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from graphspan.graph.op import OPS, Array, ArrayModule, Op, inputs_from, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.excerpts import Need, Wanted, excerpt, is_split, place_of
from graphspan.ops.base.arguments import Ints
from graphspan.sharding.boxes import Range, even_range
from graphspan.sharding.rules import Label, Part, Rule, Shard, scaled

_Dims = Sequence[int | None]


def _size(dims: _Dims) -> float:
    """NaN if it is unknown, which equals no other."""
    return math.prod(math.nan if dim is None else dim for dim in dims)


def _firsts(x: _Dims, y: _Dims) -> Iterator[tuple[int, int]]:
    """Pairs of axes known to have equally many elements before them, or from them on."""
    free = [b for b, length in enumerate(y) if length != 1]
    for a in (a for a, length in enumerate(x) if length != 1):
        for b in free:
            if _size(x[:a]) == _size(y[:b]) or _size(x[a:]) == _size(y[b:]):
                yield a, b
                free = free[free.index(b) + 1 :]
                break


def rule(op: Any, plain: Callable[[Ints | None], Op], x: Spec, y: Spec) -> Rule | None:
    """For an `op` with the attribute `shape`. Each label is the number of an axis of `x`."""
    source, target = x.shape or (), y.shape or ()
    if 0 in source or 0 in target:
        return None
    given, made = list[Any]([None] * len(source)), list[Any]([None] * len(target))
    lengths: dict[Label, int | None] = {}
    # The axes that only an exchange of halos fits to each other.
    uneven: tuple[int, int] | None = None
    # Whether a device's part alone says how long its result is.
    is_local = None not in (*source, *target)
    for a, b in _firsts(source, target):
        length, other = source[a], target[b]
        if length and other and (common := math.gcd(length, other)) > 1:
            lengths[a] = common
            given[a], made[b] = scaled(a, length // common), scaled(a, other // common)
        elif length == other and _size(source[a + 1 :]) == _size(target[b + 1 :]):
            given[a], made[b], is_local = a, a, True
        elif _size(source[:a]) == _size(target[:b]):
            uneven = a, b
    if uneven:
        given[uneven[0]] = made[uneven[1]] = uneven[0]
        lengths[uneven[0]] = None

    def wholes(shard: Shard) -> tuple[Part, Part]:
        shape = shard.joined_shape(0, {a: a for a, own in enumerate(given) if own is not None})
        return shape, shard.emit(ReshapedShape(op.type, op.shape), shape, *shard.inputs[1:])

    def local(shard: Shard) -> Part:
        dims = shard.shape()
        if uneven and is_split(shard, uneven[0]):
            (a, b), (index, count) = uneven, place_of(shard, uneven[0])
            rows = excerpt(shard, 0, [Need(a, ReshapeRanges(a, count, b), lambda p, _: wholes(p))])
            shapes = wholes(shard)
            own = shard.part_shape(shapes[1])
            return shard.emit(ReshapeRows(a, b, index, count), rows, *shapes, own)
        if is_local and not (0 in dims and None in dims):
            return shard.emit(plain(tuple(-1 if n is None else n for n in dims)), shard.inputs[0])
        return shard.emit(plain(None), shard.inputs[0], shard.part_shape(wholes(shard)[1]))

    return Rule([given], [made], linear=1, local=local, lengths=lengths)


@register_op("_ReshapedShape")
class ReshapedShape(Op):
    """The shape that the op of type `kind` gives a tensor of this shape. It fails as that does."""

    kind: str
    shape: Ints | None

    constant_time = True
    host_inputs = inputs_from(0)

    def infer(self, whole: Spec, *shape: Spec) -> Spec:
        return Spec(dtypes.int64, (None,))

    def kernel(self, xp: ArrayModule, whole: Array, *shape: Array) -> Array:
        op = OPS[self.kind](self.shape)  # type: ignore[call-arg]
        # All its elements are one byte, so it is reshaped without a copy.
        hollow = np.broadcast_to(False, whole.tolist())
        return np.array(op.kernel(np, hollow, *shape).shape, np.int64)


def _elements(result: Array, axis: int, index: int, count: int) -> Range:
    """A device's range of the result's axes from this one on, if those were flattened."""
    length, *rest = result[axis:].tolist()
    start, stop = even_range(length, index, count)
    return start * math.prod(rest), stop * math.prod(rest)


@register_op("_ReshapeRanges")
class ReshapeRanges(Wanted):
    """The rows that hold each device's part of the result, given the shapes of both wholes."""

    result_axis: int

    def ranges(self, index: int, *shapes: Array) -> Sequence[Range]:
        start, stop = _elements(shapes[1], self.result_axis, index, self.count)
        row = int(shapes[0][self.axis + 1 :].prod())
        return [(start // row, -(-stop // row)) if row else (0, 0)]


@register_op("_ReshapeRows")
class ReshapeRows(Op):
    """The part of device `index`, from those rows, the same shapes, and its own."""

    axis: int
    result_axis: int
    index: int
    count: int

    host_inputs = inputs_from(1)

    def infer(self, rows: Spec, *shapes: Spec) -> Spec:
        return Spec(rows.dtype, None)

    def kernel(
        self, xp: ArrayModule, rows: Array, whole: Array, result: Array, own: Array
    ) -> Array:
        dims, axis = own.tolist(), self.axis
        if not rows.size or 0 in dims:
            return xp.empty(dims, rows.dtype)
        start, _ = _elements(result, self.result_axis, self.index, self.count)
        row = int(whole[axis + 1 :].prod())
        # A later axis may be split too, which shortens the rows.
        skipped = start % row * math.prod(rows.shape[axis + 1 :]) // row
        flat = rows.reshape(math.prod(rows.shape[:axis]), -1)
        return flat[:, skipped : skipped + math.prod(dims[self.result_axis :])].reshape(dims)
