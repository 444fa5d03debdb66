"""Roots, exponentials, logarithms, and trigonometric and hyperbolic functions."""

from typing import Any

from graphspan.graph.op import Array, ArrayModule, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.ops.base.arguments import Gradients, apply
from graphspan.ops.base.core import emit
from graphspan.ops.base.rules import COMPLEX, FLOAT
from graphspan.ops.math.elementwise.base import Binary, Unary, unbroadcast_pair
from graphspan.ops.math.elementwise.no_nan import multiply_no_nan


@register_op("Sqrt")
class Sqrt(Unary):
    kernel_ufunc = "sqrt"
    kinds = FLOAT + COMPLEX

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        # As in TensorFlow, an element that `where` left out gets 0, whatever the slope there.
        return [multiply_no_nan(0.5 / node.outputs[0], dy)]


def sqrt(x: Any, name: str | None = None) -> Tensor:
    """The square root of each element."""
    return apply(Sqrt(), name, x=x)


@register_op("Rsqrt")
class Rsqrt(Unary):
    kinds = FLOAT + COMPLEX

    def kernel(self, xp: ArrayModule, x: Array, *, out: Array = None) -> Array:
        return xp.reciprocal(xp.sqrt(x, out=out), out=out)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        y = node.outputs[0]
        return [multiply_no_nan(y * y * y, dy * -0.5)]


def rsqrt(x: Any, name: str | None = None) -> Tensor:
    """`1 / sqrt(x)` for each element."""
    return apply(Rsqrt(), name, x=x)


@register_op("Exp")
class Exp(Unary):
    kernel_ufunc = "exp"
    kinds = FLOAT + COMPLEX

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [dy * node.outputs[0]]


def exp(x: Any, name: str | None = None) -> Tensor:
    """`e ** x` for each element."""
    return apply(Exp(), name, x=x)


@register_op("Expm1")
class Expm1(Unary):
    kernel_ufunc = "expm1"
    kinds = FLOAT + COMPLEX

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [dy * exp(node.inputs[0])]


def expm1(x: Any, name: str | None = None) -> Tensor:
    """`exp(x) - 1` for each element, accurate near zero."""
    return apply(Expm1(), name, x=x)


@register_op("Log")
class Log(Unary):
    kernel_ufunc = "log"
    kinds = FLOAT + COMPLEX

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [dy / node.inputs[0]]


def log(x: Any, name: str | None = None) -> Tensor:
    """The natural logarithm of each element."""
    return apply(Log(), name, x=x)


@register_op("Log1p")
class Log1p(Unary):
    kernel_ufunc = "log1p"
    kinds = FLOAT + COMPLEX

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [dy / (1 + node.inputs[0])]


def log1p(x: Any, name: str | None = None) -> Tensor:
    """`log(1 + x)` for each element, accurate near zero."""
    return apply(Log1p(), name, x=x)


@register_op("Sin")
class Sin(Unary):
    kernel_ufunc = "sin"
    kinds = FLOAT + COMPLEX

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [dy * cos(node.inputs[0])]


def sin(x: Any, name: str | None = None) -> Tensor:
    """The sine of each element, which is in radians."""
    return apply(Sin(), name, x=x)


@register_op("Cos")
class Cos(Unary):
    kernel_ufunc = "cos"
    kinds = FLOAT + COMPLEX

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [-dy * sin(node.inputs[0])]


def cos(x: Any, name: str | None = None) -> Tensor:
    """The cosine of each element, which is in radians."""
    return apply(Cos(), name, x=x)


@register_op("Tan")
class Tan(Unary):
    kernel_ufunc = "tan"
    kinds = FLOAT + COMPLEX

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        y = node.outputs[0]
        return [dy * (1 + y * y)]


def tan(x: Any, name: str | None = None) -> Tensor:
    """The tangent of each element, which is in radians."""
    return apply(Tan(), name, x=x)


@register_op("Asin")
class Asin(Unary):
    kernel_ufunc = "arcsin"
    kinds = FLOAT + COMPLEX

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        x = node.inputs[0]
        return [dy * rsqrt(1 - x * x)]


def asin(x: Any, name: str | None = None) -> Tensor:
    """The inverse sine of each element, in [-pi/2, pi/2]."""
    return apply(Asin(), name, x=x)


@register_op("Acos")
class Acos(Unary):
    kernel_ufunc = "arccos"
    kinds = FLOAT + COMPLEX

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        x = node.inputs[0]
        return [-dy * rsqrt(1 - x * x)]


def acos(x: Any, name: str | None = None) -> Tensor:
    """The inverse cosine of each element, in [0, pi]."""
    return apply(Acos(), name, x=x)


@register_op("Atan")
class Atan(Unary):
    kernel_ufunc = "arctan"
    kinds = FLOAT + COMPLEX

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        x = node.inputs[0]
        return [dy / (1 + x * x)]


def atan(x: Any, name: str | None = None) -> Tensor:
    """The inverse tangent of each element, in [-pi/2, pi/2]."""
    return apply(Atan(), name, x=x)


@register_op("Atan2")
class Atan2(Binary):
    kernel_ufunc = "arctan2"

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        y, x = node.inputs
        scale = dz / (x * x + y * y)
        return unbroadcast_pair(node, scale * x, -scale * y)


def atan2(y: Any, x: Any, name: str | None = None) -> Tensor:
    """The angle of each point `(x, y)`, in [-pi, pi]."""
    return apply(Atan2(), name, y=y, x=x)


@register_op("Sinh")
class Sinh(Unary):
    kernel_ufunc = "sinh"
    kinds = FLOAT + COMPLEX

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [dy * cosh(node.inputs[0])]


def sinh(x: Any, name: str | None = None) -> Tensor:
    """The hyperbolic sine of each element."""
    return apply(Sinh(), name, x=x)


@register_op("Cosh")
class Cosh(Unary):
    kernel_ufunc = "cosh"
    kinds = FLOAT + COMPLEX

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [dy * sinh(node.inputs[0])]


def cosh(x: Any, name: str | None = None) -> Tensor:
    """The hyperbolic cosine of each element."""
    return apply(Cosh(), name, x=x)


@register_op("Tanh")
class Tanh(Unary):
    kernel_ufunc = "tanh"
    kinds = FLOAT + COMPLEX

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [emit(TanhGrad(), node.outputs[0], dy)]


def tanh(x: Any, name: str | None = None) -> Tensor:
    """The hyperbolic tangent of each element."""
    return apply(Tanh(), name, x=x)


@register_op("TanhGrad")
class TanhGrad(Binary):
    kinds = FLOAT + COMPLEX

    def kernel(self, xp: ArrayModule, y: Array, dy: Array, *, out: Array = None) -> Array:
        return xp.multiply(dy, 1 - y * y, out=out)

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        y, dy = node.inputs
        return [dz * -2 * dy * y, emit(self, y, dz)]


@register_op("Asinh")
class Asinh(Unary):
    kernel_ufunc = "arcsinh"
    kinds = FLOAT + COMPLEX

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [dy / cosh(node.outputs[0])]


def asinh(x: Any, name: str | None = None) -> Tensor:
    """The inverse hyperbolic sine of each element."""
    return apply(Asinh(), name, x=x)


@register_op("Acosh")
class Acosh(Unary):
    kernel_ufunc = "arccosh"
    kinds = FLOAT + COMPLEX

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [dy / sinh(node.outputs[0])]


def acosh(x: Any, name: str | None = None) -> Tensor:
    """The inverse hyperbolic cosine of each element."""
    return apply(Acosh(), name, x=x)


@register_op("Atanh")
class Atanh(Unary):
    kernel_ufunc = "arctanh"
    kinds = FLOAT + COMPLEX

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        x = node.inputs[0]
        return [dy / (1 - x * x)]


def atanh(x: Any, name: str | None = None) -> Tensor:
    """The inverse hyperbolic tangent of each element."""
    return apply(Atanh(), name, x=x)
