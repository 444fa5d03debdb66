"""The activation functions of neural networks, and the bias that comes before them."""

import math
from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, compatible, format_shape
from graphspan.ops.array.casting import cast
from graphspan.ops.array.creation import zeros_like
from graphspan.ops.base.accumulation import sum_along
from graphspan.ops.base.arguments import Gradients, Ints, apply
from graphspan.ops.base.core import convert_to_tensor, emit, is_tensor
from graphspan.ops.base.rules import NUMBER, check_min_rank, check_rank, common_dtype
from graphspan.ops.math.elementwise.arithmetic import multiply, negative, square
from graphspan.ops.math.elementwise.base import Binary, Unary
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.sharding.rules import Rule, Specs, numbered

# Against a scalar, NumPy's `clip` runs at over twice the speed of `maximum`, but is slower to call.
_MIN_CLIP_SIZE = 4096
# With these, `selu` keeps a mean of 0 and a variance of 1.
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


class PiecewiseLinearGrad(Binary):
    """Scales a gradient by a slope that is a step function of the second input."""

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        return [emit(self, dz, node.inputs[1]), zeros_like(dz)]


@register_op("Relu")
class Relu(Unary):
    kinds = NUMBER

    def kernel(self, xp: ArrayModule, x: Array, *, out: Array = None) -> Array:
        if x.size >= _MIN_CLIP_SIZE and x.dtype.kind == "f":
            return x.clip(0, math.inf, out=out)
        return xp.maximum(0, x, out=out)  # In this order -0.0 stays, as it does in `clip`.

    def loop_form(self, xp: ArrayModule, x: Array) -> Array:
        return xp.maximum(0, x)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        # Going by the output lets the kernel overwrite its input.
        return [emit(ReluGrad(), dy, node.outputs[0])]


@register_op("ReluGrad")
class ReluGrad(PiecewiseLinearGrad):
    def kernel(self, xp: ArrayModule, dy: Array, y: Array, *, out: Array = None) -> Array:
        return xp.multiply(dy, y > 0, out=out)


def relu(features: Any, name: str | None = None) -> Tensor:
    """`max(features, 0)` for each element."""
    return apply(Relu(), name, features=features)


@register_op("Relu6")
class Relu6(Unary):
    kinds = NUMBER

    def kernel(self, xp: ArrayModule, x: Array, *, out: Array = None) -> Array:
        # NumPy clips bfloat16 as float32.
        return x.clip(0, 6, out=out).astype(x.dtype, copy=False)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [emit(Relu6Grad(), dy, node.outputs[0])]


@register_op("Relu6Grad")
class Relu6Grad(PiecewiseLinearGrad):
    def kernel(self, xp: ArrayModule, dy: Array, y: Array, *, out: Array = None) -> Array:
        return xp.multiply(dy, (y > 0) & (y < 6), out=out)


def relu6(features: Any, name: str | None = None) -> Tensor:
    """`min(max(features, 0), 6)` for each element."""
    return apply(Relu6(), name, features=features)


@register_op("LeakyRelu")
class LeakyRelu(Unary):
    alpha: float

    def kernel(self, xp: ArrayModule, x: Array, *, out: Array = None) -> Array:
        if self.alpha == 0:
            return xp.maximum(x, 0, out=out)
        return (xp.maximum if self.alpha <= 1 else xp.minimum)(x, x * self.alpha, out=out)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [emit(LeakyReluGrad(self.alpha), dy, node.inputs[0])]


@register_op("LeakyReluGrad")
class LeakyReluGrad(PiecewiseLinearGrad):
    alpha: float

    def kernel(self, xp: ArrayModule, dy: Array, x: Array, *, out: Array = None) -> Array:
        number = dy.dtype.type
        return xp.multiply(dy, xp.where(x > 0, number(1), number(self.alpha)), out=out)


def leaky_relu(features: Any, alpha: Any = 0.2, name: str | None = None) -> Tensor:
    """Each element if it is positive, and else `alpha` times it. Integers become float32."""
    with name_scope(name, "LeakyRelu", [features, alpha]) as scope:
        x = convert_to_tensor(features, name="features")
        x = cast(x, dtypes.float32) if x.dtype.is_integer else x
        if is_tensor(alpha):
            return where_v2(x > 0, x, alpha * x, scope)
        return emit(LeakyRelu(float(alpha)), x, name=scope)


@register_op("Elu")
class Elu(Unary):
    def kernel(self, xp: ArrayModule, x: Array, *, out: Array = None) -> Array:
        return xp.maximum(x, xp.expm1(xp.minimum(x, 0)), out=out)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [emit(EluGrad(), dy, node.outputs[0])]


@register_op("EluGrad")
class EluGrad(Binary):
    def kernel(self, xp: ArrayModule, dy: Array, y: Array, *, out: Array = None) -> Array:
        return xp.multiply(dy, xp.minimum(y, 0) + 1, out=out)

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        dy, y = node.inputs
        return [emit(self, dz, y), where_v2(y < 0, dz * dy, 0)]


def elu(features: Any, name: str | None = None) -> Tensor:
    """Each element if it is positive, and else `exp(x) - 1`."""
    return apply(Elu(), name, features=features)


def selu(features: Any, name: str | None = None) -> Tensor:
    """About `1.05 * x` for each positive element, and else `1.76 * (exp(x) - 1)`."""
    with name_scope(name, "Selu", [features]) as scope:
        x = convert_to_tensor(features, name="features")
        return multiply(where_v2(x < 0, elu(x) * _SELU_ALPHA, x), _SELU_SCALE, scope)


@register_op("Softsign")
class Softsign(Unary):
    def kernel(self, xp: ArrayModule, x: Array, *, out: Array = None) -> Array:
        return xp.true_divide(x, xp.absolute(x) + 1, out=out)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [dy / square(abs(node.inputs[0]) + 1)]


def softsign(features: Any, name: str | None = None) -> Tensor:
    """`x / (1 + abs(x))` for each element."""
    return apply(Softsign(), name, features=features)


@register_op("Softplus")
class Softplus(Unary):
    def kernel(self, xp: ArrayModule, x: Array, *, out: Array = None) -> Array:
        return xp.add(xp.maximum(x, 0), xp.log1p(xp.exp(-xp.absolute(x))), out=out)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [dy * sigmoid(node.inputs[0])]


def softplus(features: Any, name: str | None = None) -> Tensor:
    """`log(1 + exp(x))` for each element, without overflow."""
    return apply(Softplus(), name, features=features)


@register_op("Sigmoid")
class Sigmoid(Unary):
    def kernel(self, xp: ArrayModule, x: Array, *, out: Array = None) -> Array:
        odds_against = xp.exp(xp.negative(x, out=out), out=out)
        return xp.reciprocal(xp.add(odds_against, 1, out=out), out=out)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [emit(SigmoidGrad(), node.outputs[0], dy)]


@register_op("SigmoidGrad")
class SigmoidGrad(Binary):
    def kernel(self, xp: ArrayModule, y: Array, dy: Array, *, out: Array = None) -> Array:
        return xp.multiply(dy, (1 - y) * y, out=out)

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        y, dy = node.inputs
        return [dz * dy * (1 - 2 * y), emit(self, y, dz)]


def sigmoid(x: Any, name: str | None = None) -> Tensor:
    """`1 / (1 + exp(-x))` for each element."""
    return apply(Sigmoid(), name, x=x)


def log_sigmoid(x: Any, name: str | None = None) -> Tensor:
    """`log(sigmoid(x))` for each element, without underflow."""
    with name_scope(name, "LogSigmoid", [x]) as scope:
        return negative(softplus(-convert_to_tensor(x, name="x")), scope)


@register_op("BiasAdd")
class BiasAdd(Op):
    """`axis` is that of the channels: 1 or -1."""

    axis: int

    in_place = True
    certain_shape = True
    traces_kernel = True

    def infer(self, x: Spec, bias: Spec) -> Spec:
        return Spec(common_dtype(NUMBER, x, bias), self._biased_shape(x.shape, bias.shape))

    def _biased_shape(self, x: Shape, bias: Shape) -> Shape:
        check_min_rank(x, 2, "the value")
        check_rank(bias, 1, "the bias")
        if x is None or bias is None:
            return x
        if not compatible((x[self.axis],), bias):
            raise ValueError(
                f"a bias of shape {format_shape(bias)} does not fit "
                f"axis {self.axis} of {format_shape(x)}"
            )
        dims = list(x)
        dims[self.axis] = x[self.axis] if bias[0] is None else bias[0]
        return tuple(dims)

    def result_shape(self, x: Array, bias: Array) -> Ints:
        return tuple(x.shape)

    def kernel(self, xp: ArrayModule, x: Array, bias: Array, *, out: Array = None) -> Array:
        if x.ndim < 2 or bias.shape != (x.shape[self.axis],):
            self._biased_shape(x.shape, bias.shape)
        if self.axis == 1:
            bias = bias.reshape(bias.shape + (1,) * (x.ndim - 2))
        return xp.add(x, bias, out=out)

    def mixed_axes(self, rank: int) -> Ints | None:
        return () if self.axis == -1 else None

    def loop_form(self, xp: ArrayModule, x: Array, bias: Array) -> Array:
        return x + bias

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [dy, emit(BiasAddGrad(self.axis), dy)]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        labels = numbered(inputs[0])
        return Rule([labels, [labels[self.axis]]], [labels])


@register_op("BiasAddGrad")
class BiasAddGrad(Op):
    axis: int

    def infer(self, dy: Spec) -> Spec:
        return Spec(dy.dtype, (dy.shape[self.axis] if dy.shape else None,))

    def kernel(self, xp: ArrayModule, dy: Array) -> Array:
        axes = (0, *range(2, dy.ndim)) if self.axis == 1 else tuple(range(dy.ndim - 1))
        return sum_along(xp, dy, axes)

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        return [emit(BiasAdd(self.axis), zeros_like(node.inputs[0]), dz)]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        labels = numbered(inputs[0])
        return Rule([labels], [[labels[self.axis]]], "add", linear=1)


def bias_add(
    value: Any, bias: Any, data_format: str | None = None, name: str | None = None
) -> Tensor:
    """`value` plus the vector `bias` along its last axis, or its second for a format like NCHW."""
    if data_format is None or (data_format.startswith("N") and data_format.endswith("C")):
        return apply(BiasAdd(-1), name, input=value, bias=bias)
    if data_format.startswith("NC"):
        return apply(BiasAdd(1), name, input=value, bias=bias)
    raise ValueError(f"data_format must be like 'NHWC' or like 'NCHW'; got {data_format!r}")
