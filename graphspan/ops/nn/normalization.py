"""Batch, layer, RMS and local response normalisation."""

from typing import Any

import numpy as np

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Spec
from graphspan.ops.array import shapes
from graphspan.ops.array.broadcast import unbroadcast
from graphspan.ops.array.casting import cast, narrow, widen
from graphspan.ops.base.accumulation import accumulator, narrowed, widened
from graphspan.ops.base.arguments import Gradients
from graphspan.ops.base.composite import Composite
from graphspan.ops.base.core import convert_to_tensor, emit, identity
from graphspan.ops.base.rules import (
    FLOAT,
    broadcast_shape,
    check_kind,
    check_min_rank,
    check_rank,
    common_dtype,
    normalize_axis,
)
from graphspan.ops.math.elementwise.arithmetic import add, maximum, multiply, square
from graphspan.ops.math.elementwise.transcendental import rsqrt, sqrt
from graphspan.ops.math.reductions import reduce_mean, reduce_sum
from graphspan.ops.math.statistics import moments
from graphspan.ops.nn.windows.geometry import Axis
from graphspan.ops.nn.windows.image_arguments import is_channels_last
from graphspan.sharding import rules
from graphspan.sharding.rules import Rule, Specs

# NumPy's.
_MAX_RANK = 64


def standardized(x: Tensor, axes: Any, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """`x` with mean 0 and variance 1 along `axes`, and the mean and deviation that it had."""
    wide = widen(x)
    mean = reduce_mean(wide, axes, True)
    centred = wide - mean
    deviation = sqrt(reduce_mean(square(centred), axes, True) + epsilon)
    return cast(centred / deviation, x.dtype), mean, deviation


@register_op("gs.LayerNorm")
class LayerNorm(Composite):
    """Has no kernel: its decomposition is fused into one loop, with the nodes around it too."""

    axes: tuple[int, ...]
    epsilon: float

    def decompose(self, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
        y = standardized(x, list(self.axes), self.epsilon)[0] * scale
        return y if bias is None else y + bias

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        """It is one loop, and needs only one tensor of the forward pass."""
        x, scale, *bias = node.inputs
        axes, whole = list(self.axes), node.outputs[0].spec.shape
        y, _, deviation = standardized(x, axes, self.epsilon)
        others = [own.spec.shape for own in (scale, *bias)]
        slope, wide = widen(unbroadcast(dy * scale, x, *others)), widen(y)
        shared = reduce_mean(slope, axes, True) + wide * reduce_mean(slope * wide, axes, True)
        dx = cast((slope - shared) / deviation, x.dtype)
        return [dx, unbroadcast(dy * y, scale, whole), *[unbroadcast(dy, b, whole) for b in bias]]


@register_op("gs.BatchNorm")
class BatchNorm(Composite):
    """Normalises the channels along `axis` by their own mean and variance, and gives those too.

    Its gradient takes two sums over the batch, which devices can exchange at once.
    """

    axis: int
    rank: int
    epsilon: float

    def _others(self) -> list[int]:
        if self.rank > _MAX_RANK:
            raise ValueError(f"a tensor cannot have {self.rank} axes")
        return [axis for axis in range(self.rank) if axis != self.axis]

    def _spread(self, vector: Tensor) -> Tensor:
        after = self.rank - 1 - self.axis
        return shapes.reshape(vector, [-1, *[1] * after]) if after else vector

    def decompose(self, x: Tensor, scale: Tensor, offset: Tensor) -> list[Tensor]:
        mean = reduce_mean(x, self._others())
        centred = x - self._spread(mean)
        variance = reduce_mean(square(centred), self._others())
        factor = rsqrt(variance + self.epsilon) * scale
        return [centred * self._spread(factor) + self._spread(offset), mean, variance]

    def gradient(self, node: Operation, dy: Tensor, dmean: Tensor, dvariance: Tensor) -> Gradients:
        (x, scale, offset), (_, mean, variance) = node.inputs, node.outputs
        centred = x - self._spread(mean)
        total, moment = (reduce_sum(own, self._others()) for own in (dy, dy * centred))
        count, inverse = _count(mean, x), rsqrt(variance + self.epsilon)
        factor = inverse * scale
        slope = (2 * dvariance - factor * square(inverse) * moment) / count
        shift = (dmean - factor * total) / count
        factor, slope, shift = map(self._spread, (factor, slope, shift))
        return [
            dy * factor + centred * slope + shift,
            unbroadcast(moment * inverse, scale, mean.spec.shape),
            unbroadcast(total, offset, mean.spec.shape),
        ]


@register_op("gs.RmsNorm")
class RmsNorm(Composite):
    """Its kernel sums in float64, so that the order of the terms hardly ever shows."""

    epsilon: float

    traces_kernel = True
    accumulates = True

    def infer(self, x: Spec, scale: Spec) -> Spec:
        check_min_rank(x.shape, 1, "x")
        return Spec(common_dtype(FLOAT, x, scale), broadcast_shape(x.shape, scale.shape))

    def decompose(self, x: Tensor, scale: Tensor) -> Tensor:
        wide = widen(x)
        factor = rsqrt(reduce_mean(square(wide), -1, True) + self.epsilon)
        return cast(wide * factor, x.dtype) * scale

    def kernel(self, xp: ArrayModule, x: Array, scale: Array) -> Array:
        check_min_rank(x.shape, 1, "x")
        wide = widened(x)
        power = (wide * wide).sum(-1, dtype=np.float64, keepdims=True) / max(x.shape[-1], 1)
        factor = (1 / xp.sqrt(power + self.epsilon)).astype(wide.dtype)
        return narrowed(wide * factor, x.dtype) * scale

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule:
        return Rule(
            [*map(rules.broadcasting, inputs)], [rules.broadcasting(outputs[0])], whole=[-1]
        )


def rms_norm(x: Any, scale: Any, epsilon: float = 1e-6, name: str | None = None) -> Tensor:
    """`scale * x / sqrt(mean(x ** 2) + epsilon)`, with the mean along the last axis."""
    with name_scope(name, "RmsNorm", [x, scale]) as scope:
        x = convert_to_tensor(x, name="x")
        scale = convert_to_tensor(scale, name="scale", dtype_hint=x.dtype)
        return emit(RmsNorm(float(epsilon)), x, scale, name=scope)


def batch_normalization(
    x: Any,
    mean: Any,
    variance: Any,
    offset: Any,
    scale: Any,
    variance_epsilon: Any,
    name: str | None = None,
) -> Tensor:
    """`scale * (x - mean) / sqrt(variance + variance_epsilon) + offset`, all broadcast together.

    `scale` and `offset` may be None.
    """
    with name_scope(name, "batchnorm", [x, mean, variance, scale, offset]) as scope:
        x = convert_to_tensor(x, name="x")
        variance = convert_to_tensor(variance, name="variance", dtype_hint=x.dtype)
        factor = rsqrt(variance + variance_epsilon)
        factor = factor if scale is None else factor * scale
        shift = -(factor * mean) if offset is None else offset - factor * mean
        return add(x * cast(factor, x.dtype), cast(shift, x.dtype), scope)


def fused_batch_norm(
    x: Any,
    scale: Any,
    offset: Any,
    mean: Any = None,
    variance: Any = None,
    epsilon: float = 0.001,
    data_format: str = "NHWC",
    is_training: bool = True,
    name: str | None = None,
    exponential_avg_factor: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalise each channel of images or volumes; return the result, a mean and a variance.

    In training it uses the batch's moments, and returns `mean` and `variance` moved towards the
    batch's mean and unbiased variance by `exponential_avg_factor`. Otherwise it uses those two.
    """
    if (mean is None or variance is None) and not (is_training and exponential_avg_factor == 1):
        raise ValueError("mean and variance are needed, unless training with a factor of 1")
    rank = len(data_format)
    last = is_channels_last(data_format, rank - 2)
    with name_scope(name, "FusedBatchNorm", [x, scale, offset, mean, variance]):
        x = convert_to_tensor(x, name="x")
        check_rank(x.spec.shape, rank, "x")
        wide = widen(x)
        axes = [axis for axis in range(rank) if axis != (rank - 1 if last else 1)]
        used = moments(wide, axes) if is_training else (mean, variance)
        vectors = [convert_to_tensor(v, wide.dtype) for v in (*used, offset, scale)]
        for vector, what in zip(vectors, ("mean", "variance", "offset", "scale"), strict=True):
            check_rank(vector.spec.shape, 1, what)
        center, spread, offset, scale = (
            vector if last else shapes.reshape(vector, [-1, *[1] * (rank - 2)])
            for vector in vectors
        )
        y = cast(batch_normalization(wide, center, spread, offset, scale, epsilon), x.dtype)
        if not is_training:
            return y, identity(vectors[0]), identity(vectors[1])
        results = [vectors[0], unbiased(vectors[1], x)]
        if (factor := exponential_avg_factor) != 1:
            olds = (convert_to_tensor(old, wide.dtype) for old in (mean, variance))
            results = [a + (b - a) * factor for a, b in zip(olds, results, strict=True)]
        return y, results[0], results[1]


def unbiased(variance: Tensor, x: Tensor) -> Tensor:
    """The variances of `x` with Bessel's correction."""
    count = _count(variance, x)
    return variance * (count / maximum(count - 1, 1))


def _count(moment: Tensor, x: Tensor) -> Tensor:
    """How many elements of `x` each element of `moment` stands for."""
    return cast(shapes.size(x) // maximum(shapes.size(moment), 1), moment.dtype)


@register_op("_NeighbourSum")
class NeighbourSum(Op):
    """The sum of each element with up to `before` and `after` of its neighbours along `axis`."""

    axis: int
    before: int
    after: int

    def infer(self, x: Spec) -> Spec:
        return Spec(check_kind(FLOAT, x.dtype), x.shape)

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        at = normalize_axis(self.axis, x.ndim)
        length, lead = x.shape[at], (slice(None),) * at
        axis = Axis(length, self.before + 1 + self.after, 1, 1, self.before, self.after, length)
        total = x.astype(accumulator(x.dtype, axis.window), order="C")
        for index in range(axis.window):
            if index != self.before:
                steps, places = axis.tap(index)
                part = total[(*lead, steps)]
                part += x[(*lead, places)]
        return narrowed(total, x.dtype)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [emit(NeighbourSum(self.axis, self.after, self.before), dy)]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return rules.along([self.axis], inputs, outputs)


def local_response(
    x: Any,
    before: int,
    after: int,
    bias: float,
    alpha: float,
    beta: float,
    axis: int,
    name: str | None = None,
) -> Tensor:
    """`x / (bias + alpha * s) ** beta`, where `s` sums the squares of neighbours along `axis`."""
    if min(before, after) < 0:
        raise ValueError(f"the radius cannot be negative; got {min(before, after)}")
    with name_scope(name, "LRN", [x]) as scope:
        given = convert_to_tensor(x, name="input")
        x = widen(given)
        base = bias + alpha * emit(NeighbourSum(axis, int(before), int(after)), x * x)
        # The two usual powers are several times faster as roots.
        if beta in (0.5, 0.75):
            factor = rsqrt(base if beta == 0.5 else base * sqrt(base))
        else:
            factor = base**-beta
        return narrow(lambda name: multiply(x, factor, name), given.dtype, scope)


def local_response_normalization(
    input: Any,
    depth_radius: int = 5,
    bias: float = 1,
    alpha: float = 1,
    beta: float = 0.5,
    name: str | None = None,
) -> Tensor:
    """`input / (bias + alpha * s) ** beta`.

    `s` is the sum of squares over the channels, on the last axis, within `depth_radius`.
    """
    return local_response(input, depth_radius, depth_radius, bias, alpha, beta, -1, name)
