"""Splitting a pad or a sliding window along an axis whose length only the running step knows.

Such an op treats all places alike, except near the ends. So a device runs it unchanged on its own
range and a margin around that, and drops the margin, where the false ends have spoilt the result.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Op, op_base, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.excerpts import (
    SCALAR,
    Need,
    OnShapes,
    Wanted,
    excerpt,
    is_split,
    place_of,
    whole_shape,
)
from graphspan.ops.array.slice_parts import ALL, INPUT
from graphspan.ops.array.slicing import StridedSlice
from graphspan.sharding.boxes import Range, even_range
from graphspan.sharding.rules import Label, Part, Shard


class Neighbourhood(NamedTuple):
    """One axis. Its ends may move by whole steps, each `scales` elements of an input."""

    label: Label
    axis: int
    # In steps.
    margin: int
    # By the input's position.
    scales: Mapping[int, int]
    result_scale: int = 1
    # The result's length is `(length + offset) // divisor`, for that of the first input.
    offset: int = 0
    divisor: int = 1


@op_base
class WithMargin(OnShapes):
    """See `Neighbourhood`. The first input is the shape that the result's length follows from."""

    margin: int
    result_scale: int
    offset: int
    divisor: int

    def _left_out(self, index: int, shape: Array) -> tuple[int, int, int, Range]:
        """The steps before and after a device's margins; the result's length, and its own range."""
        length = max((int(shape[self.axis]) + self.offset) // self.divisor, 0)
        start, stop = own = even_range(length, index, self.count)
        head, tail = (max(n // self.result_scale - self.margin, 0) for n in (start, length - stop))
        return head, tail, length, own


@register_op("_MarginRanges")
class MarginRanges(WithMargin, Wanted):
    """For an input, whose shape is the second."""

    scale: int

    def ranges(self, index: int, *shapes: Array) -> Sequence[Range]:
        head, tail, _, _ = self._left_out(index, shapes[0])
        return [(head * self.scale, int(shapes[1][self.axis]) - tail * self.scale)]


@register_op("_InsideMargins")
class InsideMargins(WithMargin):
    """Where the range of device `index` starts and stops in its result with the margins.

    The third output is the second input, with that result's length along the axis.
    """

    index: int

    def infer(self, shape: Spec, own_shape: Spec) -> list[Spec]:
        return [SCALAR, SCALAR, Spec(dtypes.int64, own_shape.shape)]

    def kernel(self, xp: ArrayModule, shape: Array, own_shape: Array) -> list[Array]:
        head, tail, length, own = self._left_out(self.index, shape)
        dims = own_shape.astype(np.int64)
        dims[self.axis] = length - (head + tail) * self.result_scale
        return [*(np.array(end - head * self.result_scale, np.int64) for end in own), dims]


def run_with_margins(
    op: Op, shard: Shard, axes: Sequence[Neighbourhood], shape: tuple[int, Part] | None = None
) -> Part:
    """A device's result.

    If an input is the result's shape, `shape` has its position, and the shape of the device's part.
    """
    axes, inputs = [own for own in axes if is_split(shard, own.label)], list(shard.inputs)

    def measured(peer: Shard, own: Neighbourhood) -> Part:
        return peer.inputs[shape[0]] if shape else whole_shape(peer, 0, own.label, own.axis)

    def fields(own: Neighbourhood) -> tuple[int, int, int, int, int, int]:
        count = place_of(shard, own.label)[1]
        return own.axis, count, own.margin, own.result_scale, own.offset, own.divisor

    def need(own: Neighbourhood, position: int) -> Need:
        wanted = MarginRanges(*fields(own), own.scales[position])
        return Need(own.label, wanted, lambda peer, whole: [measured(peer, own), whole])

    for position in axes[0].scales if axes else ():
        inputs[position] = excerpt(shard, position, [need(own, position) for own in axes])
    index, bounds, dims = dict[int, object](), list[Part](), shape and shape[1]
    for own in axes:
        inside, whole = (
            InsideMargins(*fields(own), place_of(shard, own.label)[0]),
            measured(shard, own),
        )
        start, stop, dims = shard.emit_all(inside, whole, dims or whole)
        index[own.axis] = INPUT, INPUT, None
        bounds += start, stop
    if shape and dims:
        inputs[shape[0]] = dims
    result = shard.emit(op, *inputs)
    if not axes:
        return result
    entries = tuple(index.get(axis, ALL) for axis in range(max(index) + 1))
    return shard.emit(StridedSlice(entries), result, *bounds)
