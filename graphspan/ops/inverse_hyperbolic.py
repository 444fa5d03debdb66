"""The inverses of sinh, cosh and tanh."""

from typing import Any

from graphspan.graph.op import register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.ops.arguments import Gradients, apply
from graphspan.ops.elementwise import Unary
from graphspan.ops.transcendental import cosh, sinh


@register_op("Asinh")
class Asinh(Unary):
    ufunc = "arcsinh"

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [dy / cosh(node.outputs[0])]


def asinh(x: Any, name: str | None = None) -> Tensor:
    """The inverse hyperbolic sine of each element."""
    return apply(Asinh(), name, x=x)


@register_op("Acosh")
class Acosh(Unary):
    ufunc = "arccosh"

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [dy / sinh(node.outputs[0])]


def acosh(x: Any, name: str | None = None) -> Tensor:
    """The inverse hyperbolic cosine of each element."""
    return apply(Acosh(), name, x=x)


@register_op("Atanh")
class Atanh(Unary):
    ufunc = "arctanh"

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        x = node.inputs[0]
        return [dy / (1 - x * x)]


def atanh(x: Any, name: str | None = None) -> Tensor:
    """The inverse hyperbolic tangent of each element."""
    return apply(Atanh(), name, x=x)
