"""Products and quotients that are zero wherever their second operand is."""

from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.ops.base.arguments import Gradients, apply
from graphspan.ops.base.core import convert_alike
from graphspan.ops.base.rules import COMPLEX, FLOAT
from graphspan.ops.math.elementwise.base import Binary, unbroadcast_pair
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.selection import where_v2


@register_op("MulNoNan")
class MulNoNan(Binary):
    kinds = FLOAT + COMPLEX

    def kernel(self, xp: ArrayModule, x: Array, y: Array, *, out: Array = None) -> Array:
        return xp.multiply(xp.where(y == 0, x.dtype.type(0), x), y, out=out)

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        x, y = node.inputs
        return unbroadcast_pair(node, multiply_no_nan(dz, y), multiply_no_nan(x, dz))


def multiply_no_nan(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x * y` for each element, and 0 where `y` is 0, even if `x` is infinite or NaN."""
    return apply(MulNoNan(), name, "multiply_no_nan", x=x, y=y)


def div_no_nan(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x / y` for each element. Where `y` is 0, the result and both gradients are 0."""
    with name_scope(name, "div_no_nan", [x, y]) as scope:
        x, y = convert_alike(x=x, y=y)
        undefined = equal(y, 0)
        return where_v2(undefined, 0, x / where_v2(undefined, 1, y), scope)
