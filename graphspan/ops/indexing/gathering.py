"""Picking elements by indices, and `scatter_nd`, which is the inverse."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from graphspan.graph.defaults import name_scope
from graphspan.graph.indexed_slices import IndexedSlices
from graphspan.graph.op import Array, ArrayModule, Cost, Op, VariableRef, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Shape, Spec, compatible, format_shape, merge_shapes
from graphspan.graph.user_code import warn
from graphspan.ops.array import shapes
from graphspan.ops.array.joining import concat
from graphspan.ops.array.slice_parts import ALL, ELLIPSIS, INPUT, Index
from graphspan.ops.array.slicing import Embed
from graphspan.ops.base.arguments import (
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
from graphspan.ops.base.core import convert_to_tensor, emit
from graphspan.ops.base.rules import (
    COMPLEX,
    INDEX,
    NUMBER,
    check_dimensions,
    check_kind,
    check_min_rank,
    normalize_axis,
    unknown_dims,
    with_value,
)
from graphspan.ops.indexing.owning import Indexed
from graphspan.ops.indexing.row_kernels import add_rows, check_indices, locked_work, take_rows
from graphspan.sharding import rules
from graphspan.sharding.rules import Axes, Part, Rule, Shard, Specs


class Pick(Op):
    """An op that reads only the elements that it returns, however large its first input is."""

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        return super().cost([*outputs, *inputs[1:]], outputs)


def _labels(picks: int, indexed: Indexed, batch_dims: int) -> tuple[Axes, Axes, Axes]:
    """The labels of a table, of indices of the rank `picks`, and of what those pick."""
    own = indexed.labels
    chosen = [("index", axis) for axis in range(batch_dims, picks)]
    picked = [*own[: indexed.axes.start], *chosen, *own[indexed.axes.stop :]]
    return own, [*own[:batch_dims], *chosen], picked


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
        return take_rows(x, at + 1, _gathered_rows(xp, x.shape, indices, at, self.batch_dims))

    def gradient(self, node: Operation, dy: Tensor) -> Sequence[Any]:
        x, *position = node.inputs
        axis = static_int(self.axis, position[1].spec if self.axis is None else None, "axis")
        if axis == 0:
            return [_as_slices(x, position[0], dy), *[None] * len(position)]
        op = GatherGrad(self.axis, self.batch_dims)
        return leading(node, emit(op, dy, shapes.shape(x), *position, name="gather_grad"))

    def on_variable(self) -> Op | None:
        return GatherFromVariable(self.axis, self.batch_dims)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        if (at := static_int(self.axis, rules.optional(inputs, 2), "axis")) is None:
            return None
        indexed = Indexed(inputs[0], at % (inputs[0].rank or 1), None, self.batch_dims)
        table, picks, picked = _labels(inputs[1].rank or 0, indexed, self.batch_dims)
        local = functools.partial(indexed.read, op=self, plain=Gather(self.axis, self.batch_dims))
        return Rule([table, picks], [picked], indexed.combine, local=local, selects=True)


def _as_slices(x: Tensor, indices: Tensor, dy: Tensor) -> IndexedSlices:
    """The gradient for `x`, given that for its rows `indices`."""
    dense_shape = shapes.shape(x)
    if indices.spec.rank != 1:
        indices = shapes.reshape(indices, [-1])
        row = all_known(x.spec.shape and x.spec.shape[1:])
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
    if x.op._op.is_variable:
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

    def as_slice(self, node: Operation) -> tuple[Index, Sequence[Tensor]] | None:
        indices = node.inputs[2]
        if self.axis is None or indices.spec.rank != 0:
            return None
        if self.axis < 0:
            return (ELLIPSIS, INPUT, *[ALL] * (-1 - self.axis)), [indices]
        return (*[ALL] * self.axis, INPUT), [indices]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        if (at := static_int(self.axis, rules.optional(inputs, 3), "axis")) is None:
            return None
        indexed = Indexed(outputs[0], at % (outputs[0].rank or 1), None, self.batch_dims)
        table, picks, picked = _labels(inputs[2].rank or 0, indexed, self.batch_dims)

        def local(shard: Shard) -> Part:
            dy, shape, indices, *axis = shard.inputs

            def add(rows: Part, places: Part, room: Callable[[Part], Part]) -> Part:
                return shard.emit(self, rows, room(shard.shape_vector(shape)), places, *axis)

            return indexed.summed(shard, dy, indices, shape, add)

        return Rule([picked, None, picks], [table], "add", local=local)


def gather_grad(
    dy: Tensor, shape: Tensor, indices: Tensor, axis: int, batch_dims: int = 0
) -> Tensor:
    """Zeros of `shape`, with `dy` added where `gather` would take it from."""
    return emit(GatherGrad(axis, batch_dims), dy, shape, indices, name="gather_grad")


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
    if indices.spec.rank is None:
        raise ValueError("a negative batch_dims needs indices of known rank")
    return normalize_axis(count, indices.spec.rank)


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
        return take_rows(x, *addressed_rows(xp, x.shape, indices, self.batch_dims))

    def gradient(self, node: Operation, dy: Tensor) -> Sequence[Any]:
        x, indices = node.inputs
        if not self.batch_dims and (indices.spec.shape or ())[1:] == (1,):
            return [_as_slices(x, shapes.reshape(indices, [-1]), dy), None]
        return [emit(ScatterNd(self.batch_dims), indices, dy, shapes.shape(x)), None]

    def on_variable(self) -> Op | None:
        return GatherNdFromVariable(self.batch_dims)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        *lead, count = inputs[1].shape or (None,)
        if not count:
            return None
        indexed = Indexed(inputs[0], self.batch_dims, count, self.batch_dims)
        table, picks, picked = _labels(len(lead), indexed, self.batch_dims)
        local = functools.partial(indexed.read, op=self, plain=GatherNd(self.batch_dims))
        return Rule([table, [*picks, None]], [picked], indexed.combine, local=local, selects=True)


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
        return Spec(check_kind(NUMBER + COMPLEX, updates.dtype, "updates"), dims)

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

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        *lead, count = inputs[0].shape or (None,)
        if not count:
            return None
        indexed = Indexed(outputs[0], self.batch_dims, count, self.batch_dims)
        table, picks, picked = _labels(len(lead), indexed, self.batch_dims)

        def local(shard: Shard) -> Part:
            indices, updates, shape = shard.inputs

            def add(rows: Part, places: Part, room: Callable[[Part], Part]) -> Part:
                return shard.emit(self, places, rows, room(shard.shape_vector(shape)))

            return indexed.summed(shard, updates, indices, shape, add)

        return Rule([[*picks, None], picked], [table], "add", local=local)


def scatter_nd(indices: Any, updates: Any, shape: Any, name: str | None = None) -> Tensor:
    """Zeros of `shape` with `updates` added at `indices`: the inverse of `gather_nd`."""
    with name_scope(name, "ScatterNd", [indices, updates, shape]) as scope:
        picks, x = convert_indices(indices, "indices"), convert_to_tensor(updates, name="updates")
        return emit(ScatterNd(0), picks, x, convert_indices(shape, "shape"), name=scope)
