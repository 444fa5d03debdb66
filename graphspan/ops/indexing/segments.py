"""Sums and means of the slices of a tensor that have the same id."""

import functools
import math
from collections.abc import Callable
from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, compatible, format_shape
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast, narrow, widen
from graphspan.ops.array.creation import ones_like
from graphspan.ops.array.joining import concat
from graphspan.ops.array.spans import span_of
from graphspan.ops.base.arguments import (
    Gradients,
    convert_indices,
    int_argument,
    leading,
    read_int,
    static_int,
)
from graphspan.ops.base.core import convert_to_tensor, emit
from graphspan.ops.base.rules import COMPLEX, INDEX, NUMBER, check_dimensions, check_kind
from graphspan.ops.indexing.gathering import Pick
from graphspan.ops.indexing.owning import Indexed
from graphspan.ops.indexing.row_kernels import add_rows, check_indices
from graphspan.ops.math.elementwise.arithmetic import maximum
from graphspan.ops.math.elementwise.division import quotient_dtype, truediv
from graphspan.sharding.rules import Part, Rule, Shard, Specs, optional


@register_op("UnsortedSegmentSum")
class UnsortedSegmentSum(Op):
    num_segments: int | None

    host_inputs = (2,)

    def infer(self, data: Spec, ids: Spec, num_segments: Spec | None = None) -> Spec:
        check_kind(INDEX, ids.dtype, "segment_ids")
        count = static_int(self.num_segments, num_segments, "num_segments")
        shape = _segments_shape(data.shape, ids.shape, count)
        return Spec(check_kind(NUMBER + COMPLEX, data.dtype, "data"), shape)

    def work(self, data: Array, ids: Array, num_segments: Array = None) -> int:
        count = read_int(self.num_segments, num_segments, "num_segments")
        return int(data.size + count * math.prod(data.shape[ids.ndim :]))

    def kernel(self, xp: ArrayModule, data: Array, ids: Array, num_segments: Array = None) -> Array:
        count = read_int(self.num_segments, num_segments, "num_segments")
        shape = _segments_shape(data.shape, ids.shape, count)
        if ids.size and ids.min() < 0:
            kept = ids >= 0
            data, ids = data[kept], ids[kept]
        check_indices(ids, count, "segment id")
        return add_rows(xp, shape, 1, ids, data)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return leading(node, emit(SegmentSumGrad(), dy, node.inputs[1], name="segment_sum_grad"))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        indexed = Indexed(outputs[0], 0, skips_negative=True)
        table = indexed.labels
        picks = [("index", axis) for axis in range(inputs[1].rank or 0)]

        def local(shard: Shard) -> Part:
            if not indexed.is_split(shard):
                return shard.emit(self, *shard.inputs)
            count, length = optional(shard.inputs, 2), (outputs[0].shape or ())[0]

            def add(rows: Part, ids: Part, room: Callable[[Part], Part]) -> Part:
                if outputs[0].size is not None:
                    return shard.emit(UnsortedSegmentSum(shard.shape()[0]), rows, ids)
                size = room(span_of(shard, 0, length, count).size)
                return shard.emit(UnsortedSegmentSum(None), rows, ids, size)

            return indexed.summed(shard, shard.inputs[0], shard.inputs[1], count, add)

        return Rule([[*picks, *table[1:]], picks], [table], "add", local=local)


def _segments_shape(data: Shape, ids: Shape, count: int | None) -> Any:
    check_dimensions((count,))
    if data is None or ids is None:
        return None
    if not compatible(data[: len(ids)], ids):
        raise ValueError(
            f"the shape of data, {format_shape(data)}, "
            f"must start with that of segment_ids, {format_shape(ids)}"
        )
    return (count, *data[len(ids) :])


@register_op("_SegmentSumGrad")
class SegmentSumGrad(Pick):
    """A gather in which a negative index gives zeros."""

    def infer(self, dy: Spec, ids: Spec) -> Spec:
        known = dy.shape is not None and ids.shape is not None
        return Spec(dy.dtype, (*(ids.shape or ()), *(dy.shape or ())[1:]) if known else None)

    def work(self, dy: Array, ids: Array) -> int:
        return int(ids.size * math.prod(dy.shape[1:]))

    def kernel(self, xp: ArrayModule, dy: Array, ids: Array) -> Array:
        dx = xp.zeros(ids.shape + dy.shape[1:], dy.dtype)
        kept = ids >= 0
        dx[kept] = dy[ids[kept]]
        return dx

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        dy, ids = node.inputs
        return [unsorted_segment_sum(dz, ids, shapes.shape(dy)[0]), None]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        indexed = Indexed(inputs[0], 0, skips_negative=True)
        table = indexed.labels
        picks = [("index", axis) for axis in range(inputs[1].rank or 0)]
        local = functools.partial(indexed.read, op=self, plain=self)
        return Rule([table, picks], [[*picks, *table[1:]]], "add", local=local, selects=True)


def unsorted_segment_sum(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """Row `i` is the sum of the slices of `data` whose id is `i`. Negative ids are left out."""
    with name_scope(name, "UnsortedSegmentSum", [data, segment_ids, num_segments]) as scope:
        x, ids = convert_to_tensor(data, name="data"), convert_indices(segment_ids, "segment_ids")
        count, inputs = int_argument(num_segments, "num_segments")
        return emit(UnsortedSegmentSum(count), x, ids, *inputs, name=scope)


def unsorted_segment_mean(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """Row `i` is the mean of the slices of `data` whose id is `i`, or zero if there are none."""
    with name_scope(name, "UnsortedSegmentMean", [data, segment_ids, num_segments]) as scope:
        ids = convert_indices(segment_ids, "segment_ids")
        x = convert_to_tensor(data, name="data")
        x = cast(x, quotient_dtype(x.dtype))  # A sum of integers could wrap around.
        sums = unsorted_segment_sum(widen(x), ids, num_segments)
        counts = maximum(unsorted_segment_sum(ones_like(ids, dtypes.int64), ids, num_segments), 1)
        column = concat([[-1], ones_like(shapes.shape(sums)[1:])], 0)
        divisors = shapes.reshape(cast(counts, sums.dtype), column)
        means = narrow(lambda name: truediv(sums, divisors, name), x.dtype, scope)
        means.set_shape(sums.shape)
        return means
