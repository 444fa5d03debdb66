"""The kinds of division, and their remainders."""

from typing import Any

from graphspan._bfloat16 import kind_of
from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.array.casting import cast
from graphspan.ops.base.arguments import Gradients, apply, leading
from graphspan.ops.base.core import convert_alike, emit
from graphspan.ops.base.rewrites import drops_neutral
from graphspan.ops.base.rules import COMPLEX, FLOAT, NUMBER
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.elementwise.base import Binary, Unary, unbroadcast_pair
from graphspan.ops.math.elementwise.no_nan import multiply_no_nan


@register_op("RealDiv")
class RealDiv(Binary):
    kernel_ufunc = "true_divide"
    kinds = FLOAT + COMPLEX
    simplify = drops_neutral(1.0)

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        dx = dz / node.inputs[1]
        return unbroadcast_pair(node, dx, -dx * node.outputs[0])


def realdiv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x / y` for each element of floating-point tensors."""
    return apply(RealDiv(), name, x=x, y=y)


def truediv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x / y` for each element. Integers of up to 16 bits give float32, and wider ones float64."""
    with name_scope(name, "truediv", [x, y]) as scope:
        x, y = convert_alike(x=x, y=y)
        if x.dtype.is_integer and y.dtype is x.dtype:
            dtype = quotient_dtype(x.dtype)
            x, y = cast(x, dtype), cast(y, dtype)
        return emit(RealDiv(), x, y, name=scope)


divide = truediv


def quotient_dtype(dtype: dtypes.DType) -> dtypes.DType:
    """The dtype that `truediv` gives for operands of `dtype`."""
    if not dtype.is_integer:
        return dtype
    return dtypes.float32 if dtype.size <= 2 else dtypes.float64


def div(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Division as in Python 2: `floordiv` for integers, and `truediv` for floats."""
    with name_scope(name, "div", [x, y]) as scope:
        x, y = convert_alike(x=x, y=y)
        return emit(FloorDiv() if x.dtype.is_integer else RealDiv(), x, y, name=scope)


@register_op("FloorDiv")
class FloorDiv(Binary):
    kinds = NUMBER

    def kernel(self, xp: ArrayModule, x: Array, y: Array, *, out: Array = None) -> Array:
        if kind_of(x.dtype) == "f":
            # As in TensorFlow, the rounded quotient is floored: 1.0 // 0.1 is 10, not 9.
            return xp.floor(xp.true_divide(x, y, out=out), out=out)
        _check_divisor(x, y)
        return xp.floor_divide(x, y, out=out)

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        return leading(node)


def floordiv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x / y` rounded down, for each element. Dividing an integer by zero fails the step."""
    return apply(FloorDiv(), name, "floordiv", x=x, y=y)


@register_op("FloorMod")
class FloorMod(Binary):
    kinds = NUMBER

    def kernel(self, xp: ArrayModule, x: Array, y: Array, *, out: Array = None) -> Array:
        if kind_of(x.dtype) != "f":
            _check_divisor(x, y)
        return xp.remainder(x, y, out=out)

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        x, y = node.inputs
        return unbroadcast_pair(node, dz, -dz * (x // y))


def floormod(x: Any, y: Any, name: str | None = None) -> Tensor:
    """The remainder of `floordiv` for each element, which has the sign of `y`."""
    return apply(FloorMod(), name, x=x, y=y)


mod = floormod


def _check_divisor(x: Array, y: Array) -> None:
    if x.size and not (y.all() if y.ndim else y):
        raise ZeroDivisionError("integer division by zero")


@register_op("Reciprocal")
class Reciprocal(Unary):
    kernel_ufunc = "reciprocal"
    kinds = FLOAT + COMPLEX

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        y = node.outputs[0]
        return [multiply_no_nan(y, multiply_no_nan(y, -dy))]


def reciprocal(x: Any, name: str | None = None) -> Tensor:
    """`1 / x` for each element."""
    return apply(Reciprocal(), name, x=x)


@register_op("TruncateDiv")
class TruncateDiv(Binary):
    kinds = NUMBER

    def kernel(self, xp: ArrayModule, x: Array, y: Array, *, out: Array = None) -> Array:
        if kind_of(x.dtype) == "f":
            return xp.trunc(xp.true_divide(x, y, out=out), out=out)
        _check_divisor(x, y)
        return xp.floor_divide(x - xp.fmod(x, y), y, out=out)

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        return leading(node)


def truncatediv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x / y` rounded towards zero. Dividing an integer by zero fails the step."""
    return apply(TruncateDiv(), name, x=x, y=y)


@register_op("TruncateMod")
class TruncateMod(Binary):
    kinds = NUMBER

    def kernel(self, xp: ArrayModule, x: Array, y: Array, *, out: Array = None) -> Array:
        if kind_of(x.dtype) != "f":
            _check_divisor(x, y)
        return xp.fmod(x, y, out=out)

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        x, y = node.inputs
        return unbroadcast_pair(node, dz, dz * arithmetic.round((node.outputs[0] - x) / y))


def truncatemod(x: Any, y: Any, name: str | None = None) -> Tensor:
    """The remainder of a division that rounds towards zero, which has the sign of `x`."""
    return apply(TruncateMod(), name, x=x, y=y)
