"""Evenly spaced numbers, and the tensors that mark positions, such as `one_hot` and `eye`."""

import math
import operator
from typing import Any

import numpy as np

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec
from graphspan.graph.types.values import constant_array
from graphspan.ops.array.broadcast import broadcast_to, unbroadcast
from graphspan.ops.array.casting import Cast, cast
from graphspan.ops.array.creation import ones, zeros
from graphspan.ops.array.joining import concat
from graphspan.ops.array.shapes import expand_dims, shape_of
from graphspan.ops.base.accumulation import accumulator, narrowed
from graphspan.ops.base.arguments import (
    Gradients,
    convert_indices,
    int_argument,
    leading,
    read_int,
    static_int,
)
from graphspan.ops.base.core import convert_alike, convert_to_tensor, emit, is_tensor
from graphspan.ops.base.rules import (
    ANY,
    FLOAT,
    INDEX,
    INTEGER,
    SIGNED,
    broadcast_shape,
    check_dimensions,
    check_kind,
    check_rank,
    common_dtype,
    normalize_axis,
    with_value,
)
from graphspan.ops.math.elementwise.arithmetic import Add, Mul, maximum
from graphspan.ops.math.elementwise.base import broadcast_size
from graphspan.ops.math.reductions import reduce_max, reduce_sum
from graphspan.sharding.rules import Part, Rule, Shard, Specs, numbered


@register_op("Range")
class Range(Op):
    host_inputs = (0, 1, 2)

    def infer(self, *bounds: Spec) -> Spec:
        dtype = common_dtype(SIGNED, *bounds)
        for bound in bounds:
            check_rank(bound.shape, 0, "each of start, limit and delta")
        if any(bound.value is None for bound in bounds):
            return Spec(dtype, (None,))
        length = _range_length(*[bound.value for bound in bounds])
        return with_value(self, Spec(dtype, (length,)), read=bounds)

    def work(self, *bounds: Array) -> int:
        return _range_length(*bounds)

    def kernel(self, xp: ArrayModule, start: Array, limit: Array, delta: Array) -> Array:
        counts = xp.arange(_range_length(start, limit, delta), dtype=accumulator(start.dtype))
        return narrowed(counts * delta + start, start.dtype)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        def local(shard: Shard) -> Part:
            (start, _, delta), span = shard.inputs, shard.range(0) or (0, 0)
            steps = shard.emit(self, *(shard.constant(n, np.int64) for n in (*span, 1)))
            steps = shard.emit(Cast(outputs[0].dtype), steps)
            return shard.emit(Add(), shard.emit(Mul(), steps, delta), start)

        return Rule([], [[0]], local=local, positional=[0])


def _range_length(*bounds: Array) -> int:
    for bound in bounds:
        check_rank(bound.shape, 0, "each of start, limit and delta")
    start, limit, delta = (bound.item() for bound in bounds)
    if not delta or not math.isfinite(limit - start) or not (limit - start) * delta >= 0:
        raise ValueError(f"steps of {delta} do not lead from {start} to {limit}")
    if isinstance(start, int):
        return int(-((start - limit) // delta))
    # Divide in the tensor's own precision, in which 0.3 / 0.1 is 3.
    number = bounds[0].dtype.type
    rounded, exact = float(number(limit - start) / number(delta)), (limit - start) / delta
    # That precision may be too low to count the steps.
    return math.ceil(rounded if abs(rounded - exact) < 0.5 else exact)


def range(
    start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None, name: str | None = "range"
) -> Tensor:
    """`start`, `start + delta`, ... up to but not including `limit`. One argument is the limit.

    The dtype is by default the widest of the arguments', with any float wider than any integer.
    """
    if limit is None:
        start, limit = 0, start
    given = {"start": start, "limit": limit, "delta": delta}
    with name_scope(name, "Range", given.values()) as scope:
        if dtype is None:
            found = [x.dtype if is_tensor(x) else constant_array(x).dtype for x in given.values()]
            dtype = max(map(dtypes.as_dtype, found), key=lambda t: (t.is_floating, t.size))
        bounds = [
            cast(value, dtype) if is_tensor(value) else convert_to_tensor(value, dtype, key)
            for key, value in given.items()
        ]
        return emit(Range(), *bounds, name=scope)


@register_op("LinSpace")
class LinSpace(Op):
    num: int | None
    axis: int

    host_inputs = (2,)

    def infer(self, start: Spec, stop: Spec, num: Spec | None = None) -> Spec:
        ends, count = broadcast_shape(start.shape, stop.shape), static_int(self.num, num, "num")
        return Spec(common_dtype(FLOAT, start, stop), _with_new_axis(ends, self.axis, count))

    def work(self, start: Array, stop: Array, num: Array = None) -> int:
        return broadcast_size(start, stop) * read_int(self.num, num, "num")

    def kernel(self, xp: ArrayModule, start: Array, stop: Array, num: Array = None) -> Array:
        count = read_int(self.num, num, "num")
        ends = xp.broadcast_arrays(start.astype(np.float64), stop.astype(np.float64))
        _with_new_axis(ends[0].shape, self.axis, count)
        return xp.linspace(*ends, count, axis=self.axis).astype(start.dtype)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        start, stop, *num = node.inputs
        none, whole = zeros(shape_of(start), dy.dtype), ones(shape_of(stop), dy.dtype)
        dstop = reduce_sum(dy * emit(self, none, whole, *num), self.axis)
        dstart = reduce_sum(dy, self.axis) - dstop
        return leading(
            node,
            unbroadcast(dstart, start, stop.spec.shape),
            unbroadcast(dstop, stop, start.spec.shape),
        )


def _with_new_axis(shape: Shape, axis: int, length: int | None) -> Shape:
    check_dimensions((length,))
    if shape is None:
        return None
    axis = normalize_axis(axis, len(shape) + 1)
    return (*shape[:axis], length, *shape[axis:])


def linspace(start: Any, stop: Any, num: Any, name: str | None = None, axis: int = 0) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, both included, along a new `axis`."""
    with name_scope(name, "linspace", [start, stop, num]) as scope:
        ends = convert_alike(start=start, stop=stop)
        ends = [cast(end, dtypes.float64) if end.dtype.is_integer else end for end in ends]
        count, inputs = int_argument(num, "num")
        return emit(LinSpace(count, operator.index(axis)), *ends, *inputs, name=scope)


@register_op("OneHot")
class OneHot(Op):
    depth: int | None
    axis: int

    host_inputs = (3,)

    def infer(self, indices: Spec, on: Spec, off: Spec, depth: Spec | None = None) -> Spec:
        check_kind(INTEGER, indices.dtype, "indices")
        check_rank(on.shape, 0, "on_value")
        check_rank(off.shape, 0, "off_value")
        shape = _with_new_axis(indices.shape, self.axis, static_int(self.depth, depth, "depth"))
        return Spec(common_dtype(ANY, on, off), shape)

    def work(self, indices: Array, on: Array, off: Array, depth: Array = None) -> int:
        return int(indices.size) * read_int(self.depth, depth, "depth")

    def kernel(
        self, xp: ArrayModule, indices: Array, on: Array, off: Array, depth: Array = None
    ) -> Array:
        check_rank(on.shape, 0, "on_value")
        check_rank(off.shape, 0, "off_value")
        count = read_int(self.depth, depth, "depth")
        column = indices.reshape(_with_new_axis(indices.shape, self.axis, 1))
        classes = xp.arange(count).reshape(_with_new_axis((1,) * indices.ndim, self.axis, count))
        return xp.where(column == classes, on, off)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        indices, _, _, *depth = node.inputs
        don = reduce_sum(dy * emit(self, indices, ones([], dy.dtype), zeros([], dy.dtype), *depth))
        return leading(node, None, don, reduce_sum(dy) - don)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        labels = numbered(inputs[0])
        at = self.axis % (len(labels) + 1)

        def local(shard: Shard) -> Part:
            if (span := shard.range("depth")) is None:
                return shard.emit(self, *shard.inputs)
            indices, on, off, *_ = shard.inputs
            wide = shard.emit(Cast(dtypes.int64), indices)
            own = shard.emit(Add(), wide, shard.constant(-span[0], np.int64))
            return shard.emit(OneHot(span[1] - span[0], self.axis), own, on, off)

        made = [*labels[:at], "depth", *labels[at:]]
        return Rule([labels], [made], local=local, positional=["depth"])


def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
    name: str | None = None,
) -> Tensor:
    """For each index, `depth` elements along a new `axis`, which is the last by default.

    The one at the index is `on_value`, by default 1, and the rest are `off_value`, by default 0.
    An index that is out of range turns none on.
    """
    with name_scope(name, "one_hot", [indices, depth, on_value, off_value]) as scope:
        hot = convert_indices(indices, "indices")
        on = None if on_value is None else convert_to_tensor(on_value, dtype, "on_value")
        off = None if off_value is None else convert_to_tensor(off_value, dtype, "off_value")
        dtype = next((value.dtype for value in (on, off) if value is not None), dtype or "float32")
        on = ones([], dtype, "on_value") if on is None else on
        off = zeros([], dtype, "off_value") if off is None else off
        count, inputs = int_argument(depth, "depth")
        op = OneHot(count, -1 if axis is None else operator.index(axis))
        return emit(op, hot, on, off, *inputs, name=scope)


def eye(
    num_rows: Any,
    num_columns: Any = None,
    batch_shape: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """A matrix with ones on its diagonal, square by default, or a batch of those."""
    num_columns = num_rows if num_columns is None else num_columns
    with name_scope(name, "eye", [num_rows, num_columns, batch_shape]):
        rows, columns = convert_indices(num_rows, "rows"), convert_indices(num_columns, "columns")
        check_kind(INDEX, rows.dtype, "num_rows")
        matrix = one_hot(range(rows), columns, dtype=dtype)
        if batch_shape is None:
            return matrix
        batch = cast(convert_indices(batch_shape, "batch_shape"), rows.dtype)
        return broadcast_to(matrix, concat([batch, [rows, cast(columns, rows.dtype)]], 0))


def sequence_mask(
    lengths: Any, maxlen: Any = None, dtype: Any = dtypes.bool, name: str | None = None
) -> Tensor:
    """For each length, `maxlen` elements along a new last axis, of which that many lead as true.

    `maxlen` is by default the greatest of the lengths.
    """
    with name_scope(name, "SequenceMask", [lengths, maxlen]):
        counts = convert_indices(lengths, "lengths")
        width = maximum(reduce_max(counts), 0) if maxlen is None else maxlen
        width = convert_to_tensor(width, name="maxlen")
        check_rank(width.spec.shape, 0, "maxlen")
        return cast(range(width) < cast(expand_dims(counts, -1), width.dtype), dtype)
