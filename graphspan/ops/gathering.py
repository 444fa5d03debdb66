"""Picking elements by indices, and adding elements up by indices.

Every index is checked here: NumPy would wrap a negative one, and CuPy any that is out of range.
"""

import contextlib
import math
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from graphspan.graph.defaults import name_scope
from graphspan.graph.indexed_slices import IndexedSlices
from graphspan.graph.op import Array, ArrayModule, Cost, Op, VariableRef, register_op
from graphspan.graph.spec import Shape, Spec, compatible, format_shape, merge_shapes
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.user_code import warn
from graphspan.ops import shapes
from graphspan.ops.arguments import (
    Gradients,
    Ints,
    all_known,
    convert_indices,
    int_argument,
    leading,
    read_int,
    read_ints,
    static_int,
    static_ints,
)
from graphspan.ops.core import convert_to_tensor, emit
from graphspan.ops.joining import concat
from graphspan.ops.row_sums import few_long_sums, sum_rows
from graphspan.ops.rules import (
    INDEX,
    NUMBER,
    check_dimensions,
    check_kind,
    check_min_rank,
    normalize_axis,
    unknown_dims,
    with_value,
)
from graphspan.ops.slicing import Embed
from graphspan.ops.state import VariableOp


def check_indices(indices: Array, limit: int, what: str = "index") -> None:
    """Raise IndexError unless every element is in `[0, limit)`."""
    if indices.size and ((indices.min() < 0) | (indices.max() >= limit)):
        bad = indices.reshape(-1)[((indices < 0) | (indices >= limit)).argmax()]
        raise IndexError(f"{what} {int(bad)} is not in [0, {limit})")


def add_rows(xp: ArrayModule, shape: Ints, depth: int, rows: Array, updates: Array) -> Array:
    """Zeros of `shape` plus `updates` at `rows`, which count the first `depth` axes as one."""
    total = xp.zeros((math.prod(shape[:depth]), math.prod(shape[depth:])), updates.dtype)
    if few_long_sums(len(total), total.shape[1], updates):
        sum_rows(total, rows, updates)
    else:
        ufunc_at_rows(xp, xp.add, total, rows, updates)
    return total.reshape(shape)


def ufunc_at_rows(xp: ArrayModule, ufunc: Any, table: Array, rows: Array, updates: Array) -> None:
    """Combine each of the `rows` of a contiguous table with its update in turn, in place."""
    width = math.prod(table.shape[1:])
    # `at` has a fast loop only for vectors, so address each element.
    elements = rows.reshape(-1, 1).astype(np.int64) * width + xp.arange(width)
    ufunc.at(table.reshape(-1), elements.reshape(-1), updates.reshape(-1))


def put_rows(xp: ArrayModule, table: Array, rows: Array, values: Array) -> None:
    """`table[rows] = values`, for a contiguous table and a vector of distinct rows."""
    if xp is np and values.size and values.flags.c_contiguous and not values.dtype.hasobject:
        # Copying each row as one item takes half the time.
        row = np.dtype((np.void, values.nbytes // len(values)))
        table.reshape(-1).view(row).put(rows, values.reshape(-1).view(row))
    else:
        table[rows] = values


def has_duplicates(xp: ArrayModule, rows: Array) -> bool:
    """Whether a vector holds some number twice."""
    ordered = xp.sort(rows)
    return bool((ordered[1:] == ordered[:-1]).any())


def locked_work(variable: VariableRef, rows: int) -> int:
    """The `Op.work` of touching some rows of a variable. Waiting for its lock counts as large."""
    shape = variable.shape_if_idle
    return sys.maxsize if shape is None else rows * math.prod(shape[1:])


def _take_rows(x: Array, depth: int, rows: Array) -> Array:
    """The inverse of `add_rows`: an array of the shape of `rows` and then that of one row."""
    flat = x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:])
    return flat.take(rows.reshape(-1), 0).reshape(rows.shape + x.shape[depth:])


class Pick(Op):
    """An op that reads only the elements that it returns, however large its first input is."""

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        return super().cost([*outputs, *inputs[1:]], outputs)


@register_op("GatherV2")
class Gather(Pick):
    axis: int | None
    batch_dims: int

    host_inputs = (2,)

    def infer(self, x: Spec, indices: Spec, axis: Spec | None = None) -> Spec:
        check_kind(INDEX, indices.dtype, "indices")
        check_min_rank(x.shape, 1, "params")
        at = static_int(self.axis, axis, "axis")
        if x.shape is None or indices.shape is None:
            return Spec(x.dtype, None)
        if at is None:
            rank = len(x.shape) - 1 + len(indices.shape) - self.batch_dims
            return Spec(x.dtype, unknown_dims(rank))
        result = Spec(x.dtype, _gathered_shape(x.shape, indices.shape, at, self.batch_dims))
        return with_value(self, result, moved=[x], read=[indices, axis] if axis else [indices])

    def work(self, x: Array, indices: Array, axis: Array = None) -> int:
        length = x.shape[normalize_axis(read_int(self.axis, axis, "axis"), x.ndim)]
        return int(x.size // (length or 1) * indices.size)

    def kernel(self, xp: ArrayModule, x: Array, indices: Array, axis: Array = None) -> Array:
        at = normalize_axis(read_int(self.axis, axis, "axis"), x.ndim)
        if not self.batch_dims:
            check_indices(indices, x.shape[at])
            return x.take(indices, at)
        return _take_rows(x, at + 1, _gathered_rows(xp, x.shape, indices, at, self.batch_dims))

    def gradient(self, node: Operation, dy: Tensor) -> Sequence[Any]:
        x, *position = node.inputs
        axis = static_int(self.axis, position[1]._spec if self.axis is None else None, "axis")
        if axis == 0:
            return [_as_slices(x, position[0], dy), *[None] * len(position)]
        op = GatherGrad(self.axis, self.batch_dims)
        return leading(node, emit(op, dy, shapes.shape(x), *position, name="gather_grad"))


def _as_slices(x: Tensor, indices: Tensor, dy: Tensor) -> IndexedSlices:
    """The gradient for `x`, given that for its rows `indices`."""
    dense_shape = shapes.shape(x)
    if indices._spec.rank != 1:
        indices = shapes.reshape(indices, [-1])
        row = all_known(x._spec.shape and x._spec.shape[1:])
        if row is not None and 0 not in row:
            dy = shapes.reshape(dy, [-1, *row])
        else:
            dy = shapes.reshape(dy, concat([[shapes.size(indices)], dense_shape[1:]], 0))
    return IndexedSlices(dy, indices, dense_shape)


@register_op("ResourceGather")
class GatherFromVariable(Gather):
    """What the master makes of a `Gather` beside its variable.

    It reads under the lock and holds no lease, so it never makes an update copy the variable.
    """

    stateful = True
    variable_inputs = 1
    gradient = Op.gradient  # No user's graph has this op.

    def work(self, x: VariableRef, indices: Array, axis: Array = None) -> int:
        return locked_work(x, indices.size) if self.axis == 0 else x.size

    def kernel(self, xp: ArrayModule, x: VariableRef, indices: Array, axis: Array = None) -> Array:
        return x.inspect(lambda value: Gather.kernel(self, xp, value, indices, axis))


def _beside_variable(x: Tensor) -> AbstractContextManager[None]:
    """Rows are picked where a variable is, so that the rest of it never travels."""
    if isinstance(x.op._op, VariableOp):
        return x.graph.colocate_with(x, ignore_existing=True)
    return contextlib.nullcontext()


def _gathered_shape(x: tuple[Any, ...], indices: tuple[Any, ...], axis: int, batch: int) -> Shape:
    axis = normalize_axis(axis, len(x))
    if batch > min(axis, len(indices)):
        raise ValueError(f"batch_dims {batch} exceeds axis {axis} or the rank of the indices")
    shared = merge_shapes(x[:batch], indices[:batch]) or ()
    return (*shared, *x[batch:axis], *indices[batch:], *x[axis + 1 :])


def _gathered_rows(xp: ArrayModule, shape: Ints, indices: Array, axis: int, batch: int) -> Array:
    """The rows that a gather reads, when the axes up to and including `axis` count as one."""
    _gathered_shape(shape, indices.shape, axis, batch)
    check_indices(indices, shape[axis])
    picks = indices.shape[batch:]
    starts = xp.arange(math.prod(shape[:axis])).reshape(shape[:axis] + (1,) * len(picks))
    return starts * shape[axis] + indices.reshape(shape[:batch] + (1,) * (axis - batch) + picks)


@register_op("_GatherGrad")
class GatherGrad(Embed):
    axis: int | None
    batch_dims: int

    host_inputs = (1, 3)

    def kernel(
        self, xp: ArrayModule, dy: Array, shape: Array, indices: Array, axis: Array = None
    ) -> Array:
        dims = read_ints(None, shape, "shape")
        at = normalize_axis(read_int(self.axis, axis, "axis"), len(dims))
        rows = _gathered_rows(xp, dims, indices, at, self.batch_dims)
        return add_rows(xp, dims, at + 1, rows, dy)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return leading(node, emit(Gather(self.axis, self.batch_dims), dy, *node.inputs[2:]))


def gather(
    params: Any,
    indices: Any,
    validate_indices: bool | None = None,
    name: str | None = None,
    axis: Any = None,
    batch_dims: int = 0,
) -> Tensor:
    """The slices of `params` at `indices` along `axis`. An index out of range fails the step.

    The first `batch_dims` axes of both correspond, and `axis` is by default the one after them.
    From a variable they are read on its device. Along axis 0 the gradient is an `IndexedSlices`.
    """
    if validate_indices is False:
        warn("gather always validates its indices")
    with name_scope(name, "GatherV2", [params, indices, axis]) as scope:
        x, picks = convert_to_tensor(params, name="params"), convert_indices(indices, "indices")
        at, inputs = int_argument(batch_dims if axis is None else axis, "axis")
        with _beside_variable(x):
            return emit(Gather(at, _batch_dims(batch_dims, picks)), x, picks, *inputs, name=scope)


def _batch_dims(count: int, indices: Tensor) -> int:
    if count >= 0:
        return int(count)
    if indices._spec.rank is None:
        raise ValueError("a negative batch_dims needs indices of known rank")
    return normalize_axis(count, indices._spec.rank)


@register_op("GatherNd")
class GatherNd(Pick):
    batch_dims: int

    def infer(self, x: Spec, indices: Spec) -> Spec:
        check_kind(INDEX, indices.dtype, "indices")
        return Spec(x.dtype, addressed_shape(x.shape, indices.shape, self.batch_dims))

    def work(self, x: Array, indices: Array) -> int:
        shape: Any = addressed_shape(x.shape, indices.shape, self.batch_dims)
        return int(indices.size + math.prod(shape))

    def kernel(self, xp: ArrayModule, x: Array, indices: Array) -> Array:
        return _take_rows(x, *addressed_rows(xp, x.shape, indices, self.batch_dims))

    def gradient(self, node: Operation, dy: Tensor) -> Sequence[Any]:
        x, indices = node.inputs
        if not self.batch_dims and (indices._spec.shape or ())[1:] == (1,):
            return [_as_slices(x, shapes.reshape(indices, [-1]), dy), None]
        return [emit(ScatterNd(self.batch_dims), indices, dy, shapes.shape(x)), None]


@register_op("ResourceGatherNd")
class GatherNdFromVariable(GatherNd):
    """See `GatherFromVariable`."""

    stateful = True
    variable_inputs = 1
    gradient = Op.gradient  # No user's graph has this op.

    def work(self, x: VariableRef, indices: Array) -> int:
        return locked_work(x, indices.size) if indices.size else x.size

    def kernel(self, xp: ArrayModule, x: VariableRef, indices: Array) -> Array:
        return x.inspect(lambda value: GatherNd.kernel(self, xp, value, indices))


def addressed_shape(x: Shape, indices: Shape, batch: int) -> Shape:
    """The shape of the slices of `x` that the coordinates in `indices` address."""
    check_min_rank(indices, batch + 1, "indices")
    if x is None or indices is None or indices[-1] is None:
        return None
    if batch + indices[-1] > len(x):
        raise ValueError(f"{indices[-1]} coordinates are too many for shape {format_shape(x)}")
    shared = merge_shapes(x[:batch], indices[:batch]) or ()
    return (*shared, *indices[batch:-1], *x[batch + indices[-1] :])


def addressed_rows(xp: ArrayModule, shape: Ints, indices: Array, batch: int) -> tuple[int, Array]:
    """How many leading axes `indices` address, and the rows when those count as one."""
    addressed_shape(shape, indices.shape, batch)
    depth = batch + indices.shape[-1]
    rows = xp.zeros(indices.shape[:-1], np.int64)
    rows += xp.arange(math.prod(shape[:batch])).reshape(shape[:batch] + (1,) * (rows.ndim - batch))
    for column, length in enumerate(shape[batch:depth]):
        check_indices(indices[..., column], length)
        rows = rows * length + indices[..., column]
    return depth, rows


def gather_nd(params: Any, indices: Any, name: str | None = None, batch_dims: int = 0) -> Tensor:
    """The elements or slices of `params` at the coordinates along the last axis of `indices`."""
    if batch_dims < 0:
        raise ValueError(f"batch_dims cannot be negative; got {batch_dims}")
    with name_scope(name, "GatherNd", [params, indices]) as scope:
        x, picks = convert_to_tensor(params, name="params"), convert_indices(indices, "indices")
        with _beside_variable(x):
            return emit(GatherNd(int(batch_dims)), x, picks, name=scope)


@register_op("ScatterNd")
class ScatterNd(Op):
    batch_dims: int

    host_inputs = (2,)

    def infer(self, indices: Spec, updates: Spec, shape: Spec) -> Spec:
        check_kind(INDEX, indices.dtype, "indices")
        dims = static_ints(None, shape, "shape")
        self._check(indices.shape, updates.shape, dims)
        return Spec(check_kind(NUMBER, updates.dtype, "updates"), dims)

    def _check(self, indices: Shape, updates: Shape, shape: Shape) -> None:
        check_dimensions(shape)
        expected = addressed_shape(shape, indices, self.batch_dims)
        if not compatible(updates, expected):
            raise ValueError(
                f"updates must have shape {format_shape(expected)}, not {format_shape(updates)}"
            )

    def work(self, indices: Array, updates: Array, shape: Array) -> int:
        return int(updates.size) + math.prod(read_ints(None, shape, "shape"))

    def kernel(self, xp: ArrayModule, indices: Array, updates: Array, shape: Array) -> Array:
        dims = read_ints(None, shape, "shape")
        self._check(indices.shape, updates.shape, dims)
        return add_rows(xp, dims, *addressed_rows(xp, dims, indices, self.batch_dims), updates)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [None, gather_nd(dy, node.inputs[0], batch_dims=self.batch_dims), None]


def scatter_nd(indices: Any, updates: Any, shape: Any, name: str | None = None) -> Tensor:
    """Zeros of `shape` with `updates` added at `indices`: the inverse of `gather_nd`."""
    with name_scope(name, "ScatterNd", [indices, updates, shape]) as scope:
        picks, x = convert_indices(indices, "indices"), convert_to_tensor(updates, name="updates")
        return emit(ScatterNd(0), picks, x, convert_indices(shape, "shape"), name=scope)


@register_op("UnsortedSegmentSum")
class UnsortedSegmentSum(Op):
    num_segments: int | None

    host_inputs = (2,)

    def infer(self, data: Spec, ids: Spec, num_segments: Spec | None = None) -> Spec:
        check_kind(INDEX, ids.dtype, "segment_ids")
        count = static_int(self.num_segments, num_segments, "num_segments")
        shape = _segments_shape(data.shape, ids.shape, count)
        return Spec(check_kind(NUMBER, data.dtype, "data"), shape)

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


def unsorted_segment_sum(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """Row `i` is the sum of the slices of `data` whose id is `i`. Negative ids are left out."""
    with name_scope(name, "UnsortedSegmentSum", [data, segment_ids, num_segments]) as scope:
        x, ids = convert_to_tensor(data, name="data"), convert_indices(segment_ids, "segment_ids")
        count, inputs = int_argument(num_segments, "num_segments")
        return emit(UnsortedSegmentSum(count), x, ids, *inputs, name=scope)
