"""Sums, differences, products, powers, extremes and rounding, element by element."""

import functools
from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.indexed_slices import IndexedSlices, map_values
from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec, compatible, merge_shapes
from graphspan.ops.array import creation
from graphspan.ops.base.accumulation import sum_terms
from graphspan.ops.base.arguments import Gradients, Ints, apply, convert_all, leading
from graphspan.ops.base.core import convert_alike, convert_to_tensor, emit, identity
from graphspan.ops.base.rewrites import drops_neutral, undoes_itself
from graphspan.ops.base.rules import (
    COMPLEX,
    NUMBER,
    SIGNED,
    STRING,
    check_one_shape,
    check_rank,
    common_dtype,
)
from graphspan.ops.math.elementwise import logic, selection, transcendental
from graphspan.ops.math.elementwise.base import Binary, Unary, unbroadcast_pair
from graphspan.ops.math.elementwise.complex_numbers import ComplexAbs


@register_op("AddV2")
class Add(Binary):
    kernel_ufunc = "add"
    kinds = NUMBER + COMPLEX
    is_commutative = True
    simplify = drops_neutral(-0.0)
    is_linear = True

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        return unbroadcast_pair(node, dz, dz)


@register_op("Add")
class AddStrings(Binary):
    kernel_ufunc = "add"
    kinds = STRING
    cpu_only = True


def add(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x + y` for each element. Strings are joined."""
    with name_scope(name, "Add", [x, y]) as scope:
        x, y = convert_alike(x=x, y=y)
        return emit(AddStrings() if x.dtype is dtypes.string else Add(), x, y, name=scope)


@register_op("AddN")
class AddN(Op):
    is_elementwise = True
    certain_shape = True
    is_linear = True

    def infer(self, *terms: Spec) -> Spec:
        shape = functools.reduce(merge_shapes, [term.shape for term in terms])
        return Spec(common_dtype(NUMBER + COMPLEX, *terms), shape)

    def result_shape(self, *terms: Array) -> Ints:
        return tuple(terms[0].shape)

    def kernel(self, xp: ArrayModule, *terms: Array, out: Array = None) -> Array:
        check_one_shape(terms)
        return sum_terms(xp, terms, out)

    def loop_form(self, xp: ArrayModule, *terms: Array) -> Array:
        return sum_terms(xp, terms)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [dy] * len(node.inputs)


def add_n(inputs: Any, name: str | None = None) -> Tensor:
    """The sum of a list of tensors of one shape and dtype."""
    with name_scope(name, "AddN", [inputs]) as scope:
        terms = convert_all(inputs, "inputs")
        if len(terms) == 1:
            return identity(terms[0], scope) if name else terms[0]
        return emit(AddN(), *terms, name=scope)


@register_op("Sub")
class Sub(Binary):
    kernel_ufunc = "subtract"
    kinds = NUMBER + COMPLEX
    simplify = drops_neutral(0.0)
    is_linear = True

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        dx, dy = unbroadcast_pair(node, dz, dz)
        return [dx, negative(dy)]


def subtract(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x - y` for each element."""
    return apply(Sub(), name, x=x, y=y)


@register_op("Mul")
class Mul(Binary):
    kernel_ufunc = "multiply"
    kinds = NUMBER + COMPLEX
    is_commutative = True
    simplify = drops_neutral(1.0)

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        x, y = node.inputs
        dx = dz * y
        return unbroadcast_pair(node, dx, dx if x is y else dz * x)


def multiply(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x * y` for each element."""
    return apply(Mul(), name, x=x, y=y)


def scalar_mul(scalar: Any, x: Any, name: str | None = None) -> Any:
    """`scalar * x`, where `scalar` must have rank 0. An `IndexedSlices` stays one."""
    if isinstance(x, IndexedSlices):
        return map_values(lambda values: scalar_mul(scalar, values, name), x)
    with name_scope(name, "Mul", [scalar, x]) as scope:
        x, scalar = convert_alike(x=x, scalar=scalar)
        check_rank(scalar.spec.shape, 0, "scalar")
        return emit(Mul(), scalar, x, name=scope)


@register_op("Neg")
class Neg(Unary):
    kernel_ufunc = "negative"
    kinds = SIGNED + COMPLEX
    simplify = undoes_itself
    is_linear = True

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [-dy]


def negative(x: Any, name: str | None = None) -> Tensor:
    """`-x` for each element."""
    return apply(Neg(), name, x=x)


@register_op("Abs")
class Abs(Unary):
    kernel_ufunc = "absolute"
    kinds = SIGNED

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [dy * sign(node.inputs[0])]


def abs(x: Any, name: str | None = None) -> Tensor:
    """The absolute value of each element. That of a complex number is real."""
    with name_scope(name, "Abs", [x]) as scope:
        x = convert_to_tensor(x, name="x")
        return emit(ComplexAbs() if x.dtype.is_complex else Abs(), x, name=scope)


@register_op("Sign")
class Sign(Unary):
    kernel_ufunc = "sign"
    kinds = SIGNED

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [creation.zeros_like(dy)]


def sign(x: Any, name: str | None = None) -> Tensor:
    """-1, 0 or 1 for each element, and NaN for NaN."""
    return apply(Sign(), name, x=x)


@register_op("Square")
class Square(Unary):
    kernel_ufunc = "square"
    kinds = NUMBER + COMPLEX

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [dy * (node.inputs[0] * 2)]


def square(x: Any, name: str | None = None) -> Tensor:
    """`x * x` for each element."""
    return apply(Square(), name, x=x)


@register_op("SquaredDifference")
class SquaredDifference(Binary):
    kinds = SIGNED

    def kernel(self, xp: ArrayModule, x: Array, y: Array, *, out: Array = None) -> Array:
        return xp.square(xp.subtract(x, y, out=out), out=out)

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        x, y = node.inputs
        slope = (dz * 2) * (x - y)
        dx, dy = unbroadcast_pair(node, slope, slope)
        return [dx, negative(dy)]


def squared_difference(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`(x - y) ** 2` for each element."""
    return apply(SquaredDifference(), name, x=x, y=y)


@register_op("Pow")
class Pow(Binary):
    kernel_ufunc = "power"
    kinds = SIGNED + COMPLEX
    simplify = drops_neutral(1.0)

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        (x, y), z = node.inputs, node.outputs[0]
        # Where the base has no logarithm, the exponent gets no gradient.
        has_log = logic.not_equal(x, 0) if x.dtype.is_complex else x > 0
        log_x = transcendental.log(selection.where_v2(has_log, x, 1))
        return unbroadcast_pair(node, dz * y * x ** (y - 1), dz * z * log_x)


def pow(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x ** y` for each element. A negative power of an integer fails the step."""
    return apply(Pow(), name, x=x, y=y)


@register_op("Maximum")
class Maximum(Binary):
    kernel_ufunc = "maximum"
    kinds = NUMBER

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        return _route(node, node.inputs[0] >= node.inputs[1], dz)


def maximum(x: Any, y: Any, name: str | None = None) -> Tensor:
    """The larger of each pair of elements. In a tie, `x` gets the gradient."""
    return apply(Maximum(), name, x=x, y=y)


@register_op("Minimum")
class Minimum(Binary):
    kernel_ufunc = "minimum"
    kinds = NUMBER

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        return _route(node, node.inputs[0] <= node.inputs[1], dz)


def minimum(x: Any, y: Any, name: str | None = None) -> Tensor:
    """The smaller of each pair of elements. In a tie, `x` gets the gradient."""
    return apply(Minimum(), name, x=x, y=y)


def _route(node: Operation, to_first: Tensor, dz: Tensor) -> Gradients:
    dx, dy = selection.where_v2(to_first, dz, 0), selection.where_v2(to_first, 0, dz)
    return unbroadcast_pair(node, dx, dy)


def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None) -> Any:
    """`t` with each element moved to within the bounds, which must broadcast to its shape.

    Of an `IndexedSlices`, the `values` are clipped.
    """
    if isinstance(t, IndexedSlices):
        return map_values(lambda x: clip_by_value(x, clip_value_min, clip_value_max, name), t)
    with name_scope(name, "clip_by_value", [t, clip_value_min, clip_value_max]) as scope:
        x = convert_to_tensor(t, name="t")
        clipped = maximum(minimum(x, clip_value_max), clip_value_min, scope)
        if not compatible(x.spec.shape, clipped.spec.shape):
            raise ValueError(f"the bounds must broadcast to {x.shape}, not to {clipped.shape}")
        return clipped


class Rounding(Unary):
    """A step function, through which no gradient flows."""

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return leading(node)


@register_op("Floor")
class Floor(Rounding):
    kernel_ufunc = "floor"


def floor(x: Any, name: str | None = None) -> Tensor:
    """Each element rounded down."""
    return apply(Floor(), name, x=x)


@register_op("Ceil")
class Ceil(Rounding):
    kernel_ufunc = "ceil"


def ceil(x: Any, name: str | None = None) -> Tensor:
    """Each element rounded up."""
    return apply(Ceil(), name, x=x)


@register_op("Round")
class Round(Rounding):
    kernel_ufunc = "rint"


def round(x: Any, name: str | None = None) -> Tensor:
    """Each element rounded to the nearest whole number; halves go to the even one."""
    with name_scope(name, "Round", [x]) as scope:
        tensor = convert_to_tensor(x, name="x")
        return tensor if tensor.dtype.is_integer else emit(Round(), tensor, name=scope)
