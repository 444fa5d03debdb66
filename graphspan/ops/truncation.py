"""Division that rounds towards zero, and its remainder."""

from typing import Any

from graphspan.graph.op import Array, ArrayModule, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.ops import arithmetic
from graphspan.ops.arguments import Gradients, apply
from graphspan.ops.division import _check_divisor
from graphspan.ops.elementwise import Binary, unbroadcast_pair
from graphspan.ops.rules import INTEGER, NUMBER


@register_op("TruncateDiv")
class TruncateDiv(Binary):
    kinds = INTEGER

    def kernel(self, xp: ArrayModule, x: Array, y: Array, *, out: Array = None) -> Array:
        _check_divisor(x, y)
        return xp.floor_divide(x - xp.fmod(x, y), y, out=out)


def truncatediv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x / y` rounded towards zero, for integers. Dividing by zero fails the step."""
    return apply(TruncateDiv(), name, x=x, y=y)


@register_op("TruncateMod")
class TruncateMod(Binary):
    kinds = NUMBER

    def kernel(self, xp: ArrayModule, x: Array, y: Array, *, out: Array = None) -> Array:
        if x.dtype.kind != "f":
            _check_divisor(x, y)
        return xp.fmod(x, y, out=out)

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        x, y = node.inputs
        return unbroadcast_pair(node, dz, dz * arithmetic.round((node.outputs[0] - x) / y))


def truncatemod(x: Any, y: Any, name: str | None = None) -> Tensor:
    """The remainder of a division that rounds towards zero, which has the sign of `x`."""
    return apply(TruncateMod(), name, x=x, y=y)
