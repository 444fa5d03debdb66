"""Ops that combine the elements along some axes."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from graphspan._bfloat16 import kind_of
from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, op_base, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast, narrow, wide_dtype, widen
from graphspan.ops.array.creation import zeros
from graphspan.ops.base.accumulation import accumulator, narrowed, sum_along, wide_sum, widened
from graphspan.ops.base.arguments import (
    Gradients,
    Ints,
    all_known,
    ints_argument,
    leading,
    read_ints,
    renamed,
    static_ints,
)
from graphspan.ops.base.core import convert_to_tensor, emit, stop_gradient
from graphspan.ops.base.rules import (
    BOOL,
    COMPLEX,
    NUMBER,
    check_kind,
    normalize_axes,
    unknown_dims,
    with_value,
)
from graphspan.ops.math.elementwise.arithmetic import add, maximum
from graphspan.ops.math.elementwise.division import truncatediv
from graphspan.ops.math.elementwise.logic import equal, is_finite, not_equal
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.elementwise.transcendental import exp, log
from graphspan.sharding import rules
from graphspan.sharding.rules import Part, Rule, Shard, Specs, numbered

# What a mean of integers is summed in, by NumPy's kind code.
_ACCUMULATORS = {"i": np.int64, "u": np.uint64}


@op_base
class Reduction(Op):
    """With neither the attribute `axis` nor a second input, it reduces every axis."""

    axis: Ints | None
    keep_dims: bool

    kinds: ClassVar[str] = NUMBER
    # The ufunc that joins its results on two parts of the input.
    joins: ClassVar[str | None] = None

    host_inputs = (1,)
    certain_shape = True
    traces_kernel = True
    accumulates = True

    def infer(self, x: Spec, axis: Spec | None = None) -> Spec:
        dtype = check_kind(self.kinds, x.dtype)
        listed = static_ints(self.axis, axis, "axis")
        axes = all_known(listed)
        shape: Shape
        if axis is None and axes is None and not self.keep_dims:
            shape = ()
        elif x.shape is None:
            shape = None
        elif axis is None or axes is not None:
            shape = _reduced_shape(x.shape, axes, self.keep_dims)
        elif self.keep_dims:
            shape = tuple(1 if dim == 1 else None for dim in x.shape)
        else:
            shape = None if listed is None else unknown_dims(len(x.shape) - len(listed))
        return with_value(self, Spec(dtype, shape), read=[x, axis] if axis else [x])

    def kernel(self, xp: ArrayModule, x: Array, axis: Array = None) -> Array:
        axes = self.axis if axis is None else read_ints(None, axis, "axis")
        return self.reduce(xp, x, axes)

    def reduce(self, xp: ArrayModule, x: Array, axes: Ints | None) -> Array:
        """The kernel, given the axes."""
        raise NotImplementedError

    def mixed_axes(self, rank: int) -> Ints | None:
        if self.kernel_reduction is None:
            return None
        return tuple(range(rank)) if self.axis is None else self.axis

    def loop_form(self, xp: ArrayModule, x: Array) -> Array:
        return getattr(x, str(self.kernel_reduction))(-1, keepdims=self.keep_dims)

    def spread(self, node: Operation, y: Tensor, average: bool = False) -> Tensor:
        """Repeat `y`, which is shaped like the node's result, to the shape of its input."""
        shape = all_known(node.inputs[0].spec.shape) if len(node.inputs) == 1 else None
        op = Spread(self.axis, self.keep_dims, average, shape)
        return emit(op, y, *(node.inputs if shape is None else ()), name="spread")

    def sum_alike(self, node: Operation, x: Tensor) -> Tensor:
        """Sum `x` along the axes that the node reduces."""
        return emit(Sum(self.axis, self.keep_dims), x, *node.inputs[1:])

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        if (axes := _known_axes(self.axis, inputs[0], inputs[1:])) is None:
            return None
        otherwise = self.from_parts(inputs[0], axes)
        return Rule(
            [numbered(inputs[0])],
            [rules.reduced(inputs[0], axes, self.keep_dims)],
            self.joins,
            linear=self.joins == "add",
            whole=axes if otherwise else (),
            otherwise=otherwise,
        )

    def from_parts(self, x: Spec, axes: Ints) -> Callable[..., Tensor] | None:
        """What builds the result if the axes are split, unless `joins` is all that it takes."""
        return None


def _known_axes(axis: Ints | None, x: Spec, given: Specs) -> Ints | None:
    """The reduced axes, counted from the front."""
    if axis is None and not given:
        return tuple(range(x.rank or 0))
    axes = all_known(static_ints(axis, rules.optional(given, 0), "axis"))
    return None if axes is None else tuple(normalize_axes(axes, x.rank or 0))


def _count(x: Tensor, axes: Ints, dtype: dtypes.DType) -> Tensor:
    """How many elements go into each of a reduction's."""
    lengths = shapes.shape(x, out_type=dtypes.int64)
    return cast(math.prod((lengths[axis] for axis in axes[1:]), start=lengths[axes[0]]), dtype)


def _reduced_shape(dims: tuple[Any, ...], axes: Ints | None, keep_dims: bool) -> tuple[Any, ...]:
    if axes is None:
        return (1,) * len(dims) if keep_dims else ()
    axes = normalize_axes(axes, len(dims))
    if keep_dims:
        return tuple([1 if axis in axes else dim for axis, dim in enumerate(dims)])
    return tuple([dim for axis, dim in enumerate(dims) if axis not in axes])


def _reduce(
    op: type[Reduction],
    value: Any,
    axis: Any,
    keepdims: bool | None,
    name: str | None,
    reduction_indices: Any,
    keep_dims: bool | None,
) -> Tensor:
    axis = renamed("axis", axis, "reduction_indices", reduction_indices)
    keep = bool(renamed("keepdims", keepdims, "keep_dims", keep_dims))
    with name_scope(name, op.type, [value, axis]) as scope:
        x = convert_to_tensor(value, name="input")
        axes, inputs = (None, []) if axis is None else ints_argument(axis, "reduction_indices")
        return emit(op(axes, keep), x, *inputs, name=scope)


@register_op("_Spread")
class Spread(Op):
    """The gradient of Sum, or with `average` of Mean.

    Unless `shape` is known, the inputs of that node follow the gradient, for their shape and axes.
    """

    axis: Ints | None
    keep_dims: bool
    average: bool
    shape: Ints | None

    host_inputs = (2,)
    traces_kernel = True

    def infer(self, dy: Spec, like: Spec | None = None, axis: Spec | None = None) -> Spec:
        return Spec(dy.dtype, self.shape if like is None else like.shape)

    def result_shape(self, dy: Array, like: Array = None, axis: Array = None) -> Ints:
        return tuple(like.shape) if self.shape is None else self.shape

    def work(self, *inputs: Array) -> int:
        return math.prod(self.result_shape(*inputs))

    def kernel(
        self,
        xp: ArrayModule,
        dy: Array,
        like: Array = None,
        axis: Array = None,
        *,
        out: Array = None,
    ) -> Array:
        if out is None:
            out = xp.empty(self.result_shape(dy, like), dy.dtype)
        if self.average and out.size:
            dy = widened(dy) / (out.size // dy.size)
        if dy.ndim and not self.keep_dims:
            axes = read_ints(self.axis, axis, "axis")
            dy = dy.reshape(_reduced_shape(out.shape, axes, True))
        out[...] = dy
        return out

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        op = (Mean if self.average else Sum)(self.axis, self.keep_dims)
        return leading(node, emit(op, dy, *node.inputs[2:]))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        like = outputs[0]
        if (axes := _known_axes(self.axis, like, inputs[2:])) is None:
            return None

        def local(shard: Shard) -> Part:
            if None in shard.shape():
                return shard.emit(self, *shard.inputs)
            return shard.emit(
                Spread(axes, self.keep_dims, self.average, shard.shape()), shard.inputs[0]
            )

        def scaled(dy: Tensor, *rest: Tensor) -> Tensor:  # A part does not know the whole's count.
            wide, dims = widen(dy), like.shape or ()
            count = (
                _count(rest[0], axes, wide.dtype) if rest else math.prod(dims[a] or 1 for a in axes)
            )
            op = Spread(self.axis, self.keep_dims, False, self.shape)
            return emit(op, cast(wide / count, dy.dtype), *rest, name="spread")

        given = [
            rules.reduced(like, axes, self.keep_dims) if inputs[0].rank else [],
            numbered(like),
        ]
        whole = axes if self.average else ()
        return Rule(
            given[: len(inputs)], [numbered(like)], local=local, whole=whole, otherwise=scaled
        )


@register_op("Sum")
class Sum(Reduction):
    kinds = NUMBER + COMPLEX
    kernel_reduction = "sum"
    joins = "add"

    def reduce(self, xp: ArrayModule, x: Array, axes: Ints | None) -> Array:
        return sum_along(xp, x, axes, self.keep_dims)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return leading(node, self.spread(node, dy))

    def from_parts(self, x: Spec, axes: Ints) -> Callable[..., Tensor] | None:
        def wide_sum(x: Tensor, *rest: Tensor) -> Tensor:
            return cast(emit(Sum(axes, self.keep_dims), widen(x)), x.dtype)

        return None if wide_dtype(x.dtype) is x.dtype else wide_sum


def reduce_sum(
    input_tensor: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """The sum along `axis`, by default of all elements. `keepdims` leaves those axes as 1."""
    return _reduce(Sum, input_tensor, axis, keepdims, name, reduction_indices, keep_dims)


@register_op("Mean")
class Mean(Reduction):
    kinds = NUMBER + COMPLEX
    kernel_reduction = "mean"

    def reduce(self, xp: ArrayModule, x: Array, axes: Ints | None) -> Array:
        dtype = x.dtype
        if (wide := _ACCUMULATORS.get(dtype.kind)) is None:
            total = wide_sum(xp, x, axes, self.keep_dims)
            return narrowed(total / (x.size // (total.size or 1)), dtype)
        total = xp.add.reduce(x, axes, wide, None, self.keep_dims)
        count = x.size // (total.size or 1) or 1
        return ((total - xp.fmod(total, count)) // count).astype(dtype)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return leading(node, self.spread(node, dy, average=True))

    def from_parts(self, x: Spec, axes: Ints) -> Callable[..., Tensor] | None:
        def divided_sum(x: Tensor, *rest: Tensor) -> Tensor:
            wide = widen(x) if x.dtype.is_inexact else cast(x, _ACCUMULATORS[x.dtype.kind])
            total, count = emit(Sum(axes, self.keep_dims), wide), _count(x, axes, wide.dtype)
            if x.dtype.is_inexact:
                return cast(total / count, x.dtype)
            return cast(truncatediv(total, maximum(count, 1)), x.dtype)

        return divided_sum


def reduce_mean(
    input_tensor: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """The mean along `axis`, in the same dtype: for integers, rounded towards zero."""
    return _reduce(Mean, input_tensor, axis, keepdims, name, reduction_indices, keep_dims)


@register_op("Prod")
class Prod(Reduction):
    kinds = NUMBER + COMPLEX
    joins = "multiply"

    def reduce(self, xp: ArrayModule, x: Array, axes: Ints | None) -> Array:
        wide = xp.multiply.reduce(x, axes, accumulator(x.dtype).type, None, self.keep_dims)
        return narrowed(wide, x.dtype)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        # Each element gets the product of the others. Zeros cannot be divided out, so the other
        # zeros are a factor of their own: 1 if there is none, the zero itself if one, else 0.
        x = node.inputs[0]
        is_zero = equal(x, 0)
        nonzero, zero = where_v2(is_zero, 1, x), where_v2(is_zero, x, 0)
        counted = cast(is_zero, dtypes.int64)
        count = self.spread(node, self.sum_alike(node, counted)) - counted
        other_zero = self.spread(node, self.sum_alike(node, zero)) - zero
        factor = where_v2(equal(count, 0), 1, where_v2(equal(count, 1), other_zero, 0))
        product = emit(self, nonzero, *node.inputs[1:])
        return leading(node, self.spread(node, dy * product) / nonzero * factor)


def reduce_prod(
    input_tensor: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """The product along `axis`, by default of all elements."""
    return _reduce(Prod, input_tensor, axis, keepdims, name, reduction_indices, keep_dims)


class Extreme(Reduction):
    """Picks one element. Elements that tie share the gradient evenly."""

    def identity(self, xp: ArrayModule, x: Array, axes: Ints | None, highest: bool) -> Array:
        """The result for an input with no elements: the highest value there is, or the lowest."""
        if kind_of(x.dtype) == "f":
            value = math.inf if highest else -math.inf
        else:
            value = np.iinfo(x.dtype).max if highest else np.iinfo(x.dtype).min
        return xp.full(_reduced_shape(x.shape, axes, self.keep_dims), value, x.dtype)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        picked = cast(equal(node.inputs[0], self.spread(node, node.outputs[0])), dy.dtype)
        share = cast(widen(dy) / self.sum_alike(node, widen(picked)), dy.dtype)
        return leading(node, picked * self.spread(node, share))


@register_op("Max")
class Max(Extreme):
    kernel_reduction = "max"
    joins = "maximum"

    def reduce(self, xp: ArrayModule, x: Array, axes: Ints | None) -> Array:
        if not x.size:
            return self.identity(xp, x, axes, highest=False)
        return x.max(axes, None, self.keep_dims)


def reduce_max(
    input_tensor: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """The largest element along `axis`. Of no elements, the lowest value of the dtype."""
    return _reduce(Max, input_tensor, axis, keepdims, name, reduction_indices, keep_dims)


@register_op("Min")
class Min(Extreme):
    kernel_reduction = "min"
    joins = "minimum"

    def reduce(self, xp: ArrayModule, x: Array, axes: Ints | None) -> Array:
        if not x.size:
            return self.identity(xp, x, axes, highest=True)
        return x.min(axes, None, self.keep_dims)


def reduce_min(
    input_tensor: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """The smallest element along `axis`. Of no elements, the highest value of the dtype."""
    return _reduce(Min, input_tensor, axis, keepdims, name, reduction_indices, keep_dims)


@register_op("All")
class All(Reduction):
    kinds = BOOL
    joins = "logical_and"

    def reduce(self, xp: ArrayModule, x: Array, axes: Ints | None) -> Array:
        return x.all(axes, keepdims=self.keep_dims)


def reduce_all(
    input_tensor: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """Whether every element along `axis` is true."""
    return _reduce(All, input_tensor, axis, keepdims, name, reduction_indices, keep_dims)


@register_op("Any")
class AnyOp(Reduction):
    kinds = BOOL
    joins = "logical_or"

    def reduce(self, xp: ArrayModule, x: Array, axes: Ints | None) -> Array:
        return x.any(axes, keepdims=self.keep_dims)


def reduce_any(
    input_tensor: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """Whether some element along `axis` is true."""
    return _reduce(AnyOp, input_tensor, axis, keepdims, name, reduction_indices, keep_dims)


def reduce_logsumexp(
    input_tensor: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """`log(reduce_sum(exp(x), axis))`, without overflow."""
    axis = renamed("axis", axis, "reduction_indices", reduction_indices)
    keepdims = renamed("keepdims", keepdims, "keep_dims", keep_dims)
    with name_scope(name, "ReduceLogSumExp", [input_tensor, axis]) as scope:
        given = convert_to_tensor(input_tensor, name="input")
        x = widen(given)
        peak = reduce_max(x, axis, keepdims=True)
        shift = stop_gradient(where_v2(is_finite(peak), peak, 0))
        total = reduce_sum(exp(x - shift), axis, keepdims)
        terms = log(total), shift if keepdims else reduce_sum(shift, axis)
        return narrow(lambda name: add(*terms, name), given.dtype, scope)


def count_nonzero(
    input_tensor: Any = None,
    axis: Any = None,
    keepdims: bool | None = None,
    dtype: Any = dtypes.int64,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
    input: Any = None,
) -> Tensor:
    """How many elements along `axis` are not zero, false or the empty string."""
    value = renamed("input", input, "input_tensor", input_tensor)
    with name_scope(name, "count_nonzero", [value, axis]):
        x = convert_to_tensor(value, name="input")
        flags = cast(not_equal(x, zeros([], x.dtype)), dtypes.int64)
        return cast(reduce_sum(flags, axis, keepdims, None, reduction_indices, keep_dims), dtype)
