"""Norms and moments."""

from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Spec
from graphspan.graph.user_code import warn
from graphspan.ops.array.casting import cast, narrow, widen
from graphspan.ops.base.accumulation import accumulator, wide_sum
from graphspan.ops.base.arguments import Gradients, apply, renamed
from graphspan.ops.base.core import convert_to_tensor
from graphspan.ops.base.rules import FLOAT, check_kind
from graphspan.ops.math.elementwise.arithmetic import maximum, multiply, square, squared_difference
from graphspan.ops.math.elementwise.transcendental import rsqrt, sqrt
from graphspan.ops.math.reductions import reduce_mean, reduce_sum
from graphspan.sharding.rules import Rule, Specs, numbered


@register_op("L2Loss")
class L2Loss(Op):
    def infer(self, x: Spec) -> Spec:
        return Spec(check_kind(FLOAT, x.dtype), ())

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        # Not a dot product, whose few running sums lose digits on millions of float32 values.
        squares = xp.square(x, dtype=accumulator(x.dtype))
        return (wide_sum(xp, squares, None) / 2).astype(x.dtype)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [node.inputs[0] * dy]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return Rule([numbered(inputs[0])], [[]], "add")


def l2_loss(t: Any, name: str | None = None) -> Tensor:
    """Half the sum of the squares of all elements."""
    return apply(L2Loss(), name, t=t)


def l2_normalize(
    x: Any, axis: Any = None, epsilon: Any = 1e-12, name: str | None = None, dim: Any = None
) -> Tensor:
    """`x` scaled to length 1 along `axis`. A squared length counts as at least `epsilon`."""
    axis = renamed("axis", axis, "dim", dim)
    with name_scope(name, "l2_normalize", [x, axis]) as scope:
        x = convert_to_tensor(x, name="x")
        wide = widen(x)
        squared_length = reduce_sum(square(wide), axis, keepdims=True)
        factor = rsqrt(maximum(squared_length, cast(epsilon, wide.dtype)))
        return narrow(lambda name: multiply(wide, factor, name), x.dtype, scope)


def moments(
    x: Any,
    axes: Any,
    shift: Any = None,
    name: str | None = None,
    keep_dims: bool | None = None,
    keepdims: bool | None = None,
) -> tuple[Tensor, Tensor]:
    """The mean and the variance of `x` along `axes`."""
    if shift is not None:
        warn("shift has no effect: moments subtracts the mean itself")
    keepdims = renamed("keepdims", keepdims, "keep_dims", keep_dims)
    with name_scope(name, "moments", [x, axes]):
        x = convert_to_tensor(x, name="x")
        wide = widen(x)
        mean = reduce_mean(wide, axes, keepdims=True, name="mean")
        variance = reduce_mean(squared_difference(wide, mean), axes, keepdims, name="variance")
        return cast(mean if keepdims else reduce_sum(mean, axes), x.dtype), cast(variance, x.dtype)


def reduce_variance(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The mean squared distance from the mean along `axis`, of floating-point numbers."""
    with name_scope(name, "reduce_variance", [input_tensor, axis]) as scope:
        x = convert_to_tensor(input_tensor, name="input_tensor")
        check_kind(FLOAT, x.dtype)
        wide = widen(x)
        squares = squared_difference(wide, reduce_mean(wide, axis, keepdims=True))
        return narrow(lambda name: reduce_mean(squares, axis, keepdims, name), x.dtype, scope)


def reduce_std(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The square root of `reduce_variance`."""
    with name_scope(name, "reduce_std", [input_tensor, axis]) as scope:
        x = convert_to_tensor(input_tensor, name="input_tensor")
        variance = reduce_variance(widen(x), axis, keepdims)
        return narrow(lambda name: sqrt(variance, name), x.dtype, scope)
