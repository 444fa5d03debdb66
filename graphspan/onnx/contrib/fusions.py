"""The normalisations, activations and products into which onnxruntime fuses their neighbours."""

from typing import Any

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.converters.elementwise import gelu
from graphspan.onnx.converters.normalization import rms_normalized
from graphspan.onnx.converting import CONVERTERS, Call, converts
from graphspan.onnx.values import counting, dim, moved, plus, rank
from graphspan.ops.array.casting import cast, widen
from graphspan.ops.array.creation import zeros
from graphspan.ops.base.core import emit
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.reductions import reduce_sum
from graphspan.ops.nn.activations import sigmoid
from graphspan.ops.nn.normalization import LayerNorm

# onnxruntime's default for the fused layer normalisations.
_EPSILON = 1e-12


@converts("SimplifiedLayerNormalization")
def _simplified(call: Call, x: Tensor, scale: Tensor) -> Tensor:
    return rms_normalized(x, scale, call.get("axis", -1), call.get("epsilon", 1e-5))


@converts("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_simplified(
    call: Call, x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None
) -> list[Any]:
    total = plus(x + skip, bias)
    return [rms_normalized(total, scale, -1, call.get("epsilon", _EPSILON)), None, None, total]


@converts("com.microsoft.SkipLayerNormalization")
def _skip(
    call: Call,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
) -> list[Any]:
    total = plus(x + skip, bias)
    return [_layer_norm(call, total, scale, shift), None, None, total]


def _layer_norm(call: Call, x: Tensor, scale: Tensor, shift: Tensor | None) -> Tensor:
    op = LayerNorm((-1,), call.get("epsilon", _EPSILON))
    return emit(op, x, scale, *([] if shift is None else [shift]))


@converts("com.microsoft.EmbedLayerNormalization")
def _embed(
    call: Call,
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    places: Tensor,
    segments: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
) -> list[Tensor]:
    positions = counting(dim(ids, 1)) if positions is None else positions
    total = gather(words, ids) + gather(places, positions)
    if segment_ids is not None and segments is not None:
        total += gather(segments, segment_ids)
    elif segment_ids is not None or segments is not None:
        raise ValueError("segment_ids and segment_embedding go together")
    if mask is None:
        lengths = zeros([dim(ids, 0)], dtypes.int32)
    else:
        lengths = reduce_sum(cast(equal(mask, 1), dtypes.int32), 1)
    return [_layer_norm(call, total, scale, shift), lengths, total]


@converts("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def _gelu(call: Call, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return cast(gelu(widen(plus(x, bias)), call.op_type.endswith("FastGelu")), x.dtype)


@converts("com.microsoft.QuickGelu")
def _quick_gelu(call: Call, x: Tensor) -> Tensor:
    wide = widen(x)
    return cast(wide * sigmoid(wide * call.get("alpha", 1.702)), x.dtype)


@converts("com.microsoft.FusedMatMul")
def _scaled_product(call: Call, a: Tensor, b: Tensor) -> Tensor:
    a, b = (
        moved(x, -1, -2) if call.get(flag) and rank(x) > 1 else x
        for x, flag in ((a, "transA"), (b, "transB"))
    )
    product: Tensor = CONVERTERS["MatMul"](call, a, b)
    return product if call.get("alpha", 1) == 1 else product * call["alpha"]
