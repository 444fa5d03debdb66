"""Where a device's part lies along an axis, as tensors, since only the running step may know."""

from typing import NamedTuple

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.excerpts import SCALAR, OnShapes, place_of, whole_shape
from graphspan.ops.base.accumulation import additive_zero
from graphspan.ops.base.arguments import Ints
from graphspan.ops.base.rules import check_dimensions
from graphspan.sharding.boxes import even_range
from graphspan.sharding.rules import Part, Shard


class Span(NamedTuple):
    """Scalars of dtype int64."""

    start: Part
    size: Part
    # That of the whole axis.
    length: Part


@register_op("_EvenSpan")
class EvenSpan(OnShapes):
    """The `Span` of device `index`, given the whole's shape or, for axis 0, just its length."""

    index: int

    def infer(self, shape: Spec) -> list[Spec]:
        return [SCALAR] * len(Span._fields)

    def kernel(self, xp: ArrayModule, shape: Array) -> list[Array]:
        length = int(np.ravel(shape)[self.axis])
        check_dimensions((length,))
        start, stop = even_range(length, self.index, self.count)
        return [np.array(value, np.int64) for value in (start, stop - start, length)]


def span_of(shard: Shard, axis: int, length: int | None, shape: Part | None = None) -> Span:
    """For an axis whose label is its number.

    If its `length` is unknown, it is read from `shape`, or else from the parts of the first input.
    """
    if length is None:
        index, count = place_of(shard, axis)
        whole = shape or whole_shape(shard, 0, axis, axis)
        return Span(*shard.emit_all(EvenSpan(axis, count, index), whole))
    start, stop = shard.range(axis) or even_range(length, *place_of(shard, axis))
    return Span(*[shard.constant(value, np.int64) for value in (start, stop - start, length)])


@register_op("_NotEmpty")
class NotEmpty(Op):
    """Its input; or if that is empty along one of the axes, zeros that have an index 0 there."""

    axes: Ints

    def infer(self, x: Spec) -> Spec:
        return Spec(x.dtype, x.shape and self._grown(x.shape))

    def _grown(self, shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return tuple(1 if n == 0 and axis in self.axes else n for axis, n in enumerate(shape))

    def work(self, x: Array) -> int:
        return 0

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        shape = self._grown(x.shape)
        return x if shape == x.shape else xp.full(shape, additive_zero(x.dtype), x.dtype)
