"""Normalisation, as plain reductions and arithmetic. Other kinds come from ONNX's own bodies."""

from onnx import TensorProto

from graphspan.graph.tensor import Tensor
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.reading.element_types import dtype_of
from graphspan.onnx.values import along_axis_of, axes_from, dims, product, rank
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast, widen
from graphspan.ops.base.core import emit
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.elementwise.transcendental import sqrt
from graphspan.ops.math.reductions import reduce_mean, reduce_sum
from graphspan.ops.nn.normalization import LayerNorm, local_response, rms_norm, standardized


@converts("LayerNormalization")
def _layer_norm(call: Call, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> list[Tensor]:
    axes, epsilon = axes_from(x, call.get("axis", -1)), call.get("epsilon", 1e-5)
    if call.output_count == 1 and isinstance(axes, list):
        return [emit(LayerNorm(tuple(axes), epsilon), x, scale, *([] if bias is None else [bias]))]
    y, mean, deviation = standardized(x, axes, epsilon)
    dtype = dtype_of(call.get("stash_type", TensorProto.FLOAT))
    y = y * scale if bias is None else y * scale + bias
    return [y, cast(mean, dtype), cast(1 / deviation, dtype)]


@converts("RMSNormalization")
def _rms_norm(call: Call, x: Tensor, scale: Tensor) -> Tensor:
    return rms_normalized(x, scale, call["axis"], call["epsilon"])


def rms_normalized(x: Tensor, scale: Tensor, axis: int, epsilon: float) -> Tensor:
    """Over the axes from `axis` on, and in the dtype of `scale`."""
    axes = axes_from(x, axis)
    if isinstance(axes, list) and axes == [-1] and x.dtype is scale.dtype:
        return rms_norm(x, scale, epsilon)
    wide = widen(x)
    power = reduce_mean(arithmetic.square(wide), axes, True)
    return cast(wide / sqrt(power + epsilon), scale.dtype) * scale


@converts("InstanceNormalization")
def _instance_norm(call: Call, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    y = standardized(x, axes_from(x, 2), call["epsilon"])[0]
    return y * _per_channel(scale, x) + _per_channel(bias, x)


def _per_channel(vector: Tensor, x: Tensor) -> Tensor:
    return along_axis_of(vector, 1, x)


@converts("GroupNormalization")
def _group_norm(call: Call, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    lengths, groups = dims(x), call["num_groups"]
    grouped = shapes.reshape(x, [lengths[0], groups, product(lengths[1:]) // groups])
    y = standardized(grouped, [2], call["epsilon"])[0]
    if call.version < 21:  # One scale and bias for each group.
        return shapes.reshape(y * scale[:, None] + bias[:, None], lengths)
    return shapes.reshape(y, lengths) * _per_channel(scale, x) + _per_channel(bias, x)


@converts("BatchNormalization")
def _batch_norm(call: Call, x: Tensor, *given: Tensor) -> list[Tensor]:
    wide = widen(x)
    scale, bias, mean, variance = (cast(vector, wide.dtype) for vector in given)
    statistics = []
    if call.get("training_mode", call.output_count > 1):
        axes, momentum = [0, *range(2, rank(x))], call["momentum"]
        new_mean = reduce_mean(wide, axes)
        new_variance = reduce_mean(arithmetic.square(wide - _per_channel(new_mean, x)), axes)
        for old, new in (mean, new_mean), (variance, new_variance):
            statistics.append(cast(old * momentum + new * (1 - momentum), given[2].dtype))
        mean, variance = new_mean, new_variance
    # All but the last multiplication and addition folds to constants.
    factor = scale / sqrt(variance + call["epsilon"])
    y = wide * _per_channel(factor, x) + _per_channel(bias - mean * factor, x)
    return [cast(y, x.dtype), *statistics]


@converts("MeanVarianceNormalization")
def _standardize(call: Call, x: Tensor) -> Tensor:
    wide, axes = widen(x), call["axes"] or None
    centred = wide - reduce_mean(wide, axes, True)
    deviation = sqrt(reduce_mean(arithmetic.square(centred), axes, True))
    return cast(centred / (deviation + call.get("epsilon", 1e-9)), x.dtype)


@converts("LpNormalization")
def _unit_norm(call: Call, x: Tensor) -> Tensor:
    if call["p"] not in (1, 2):
        raise ValueError(f"p must be 1 or 2; got {call['p']}")
    wide, is_sum = widen(x), call["p"] == 1
    total = reduce_sum((arithmetic.abs if is_sum else arithmetic.square)(wide), call["axis"], True)
    total = where_v2(equal(total, 0), 1, total)
    return cast(wide / (total if is_sum else sqrt(total)), x.dtype)


@converts("LRN")
def _local_response(call: Call, x: Tensor) -> Tensor:
    size = call["size"]
    factors = call["bias"], call["alpha"] / size, call["beta"]
    return cast(local_response(widen(x), (size - 1) // 2, size // 2, *factors, 1), x.dtype)
