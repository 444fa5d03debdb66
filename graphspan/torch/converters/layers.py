"""Products, normalisation and attention. The last two stay composite nodes where they can."""

from typing import Any

import numpy as np

from graphspan.autodiff import recomputed
from graphspan.graph.tensor import Tensor
from graphspan.onnx.converters.products import with_vectors
from graphspan.onnx.values import Dim, along, as_tensor, counting, dim, dims, plus, rank
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast, widen
from graphspan.ops.array.creation import fill, ones
from graphspan.ops.base.core import add_node, constant, emit
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.linalg.matmul import matmul
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.elementwise.transcendental import rsqrt
from graphspan.ops.math.reductions import reduce_max
from graphspan.ops.nn import normalization
from graphspan.ops.nn.attention import Attention
from graphspan.ops.nn.softmax import softmax
from graphspan.torch.converters.layout import lengths
from graphspan.torch.converters.sources import drawn_mask, masked
from graphspan.torch.converting import Call, converts


@converts("mm.default", "bmm.default", "matmul")
def _matmul(call: Call, a: Tensor, b: Tensor) -> Tensor:
    return with_vectors(matmul, a, b)


@converts("addmm.default")
def _add_product(call: Call, bias: Tensor, a: Tensor, b: Tensor) -> Tensor:
    y = matmul(a, b) if call["alpha"] == 1 else matmul(a, b) * call["alpha"]
    return y if call["beta"] == 0 else y + (bias if call["beta"] == 1 else bias * call["beta"])


@converts("linear")
def _linear(call: Call, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # As one matrix of rows, so that the weight's gradient is one product.
    *lead, width = dims(x)
    rows, matrix = (
        own if rank(own) == 2 else shapes.reshape(own, lengths([-1, width])) for own in (x, weight)
    )
    y = plus(matmul(rows, matrix, transpose_b=True), bias)
    return (
        y
        if rank(x) == rank(weight) == 2
        else shapes.reshape(y, lengths([*lead, *dims(weight)[:-1]]))
    )


def _scaled(y: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """With a weight and a bias for each channel."""
    y = y if weight is None else y * along(cast(weight, y.dtype), 1, rank(y))
    return y if bias is None else y + along(cast(bias, y.dtype), 1, rank(y))


@converts("layer_norm")
def _layer_norm(
    call: Call, x: Tensor, shape: list[Dim], weight: Any, bias: Any, epsilon: float, *others: Any
) -> Tensor:
    x, op = widen(x), normalization.LayerNorm(tuple(range(-len(shape), 0)), epsilon)
    given = [ones([]) if weight is None else weight, *([] if bias is None else [bias])]
    return emit(op, x, *[cast(own, x.dtype) for own in given])


@converts("rms_norm")
def _rms_norm(
    call: Call, x: Tensor, shape: list[Dim], weight: Any, epsilon: float | None
) -> Tensor:
    x, whole = widen(x), dims(x)
    epsilon = float(np.finfo(x.dtype.numpy).eps) if epsilon is None else epsilon
    scale = 1 if weight is None else shapes.reshape(cast(weight, x.dtype), [-1])
    if len(shape) == 1:
        return normalization.rms_norm(x, scale, epsilon)
    rows = shapes.reshape(x, lengths([*whole[: -len(shape)], -1]))
    return shapes.reshape(normalization.rms_norm(rows, scale, epsilon), lengths(whole))


@converts("group_norm")
def _group_norm(
    call: Call, x: Tensor, groups: int, weight: Any, bias: Any, epsilon: float, *others: Any
) -> Tensor:
    grouped = shapes.reshape(widen(x), lengths([dim(x, 0), groups, -1]))
    y = normalization.standardized(grouped, [-1], epsilon)[0]
    return _scaled(shapes.reshape(y, lengths(dims(x))), weight, bias)


@converts(
    "_native_batch_norm_legit_no_training",
    "_native_batch_norm_legit_functional",
    "_native_batch_norm_legit.no_stats",
)
def _batch_norm(call: Call, x: Tensor, weight: Any, bias: Any, *others: Any) -> list[Any]:
    x = widen(x)
    running: list[Any] = [call.keywords.get(key) for key in ("running_mean", "running_var")]
    if call.keywords.get("training"):
        scale, offset = (
            fill(lengths([dim(x, 1)]), constant(default, x.dtype))
            if own is None
            else cast(own, x.dtype)
            for own, default in ((weight, 1), (bias, 0))
        )
        op = normalization.BatchNorm(1, rank(x), call["eps"])
        y, mean, variance = add_node(op, (x, scale, offset)).outputs
        if running[0] is not None:
            pairs = zip(running, (mean, normalization.unbiased(variance, x)), strict=True)
            running = [old + (cast(new, old.dtype) - old) * call["momentum"] for old, new in pairs]
        return [y, None, None, *running]
    mean, variance = (cast(own, x.dtype) for own in running)
    factor = rsqrt(variance + call["eps"])
    scale = factor if weight is None else factor * cast(weight, x.dtype)
    return [_scaled(x - along(mean, 1, rank(x)), scale, bias), None, None, *running]


@converts("scaled_dot_product_attention")
def _attention(
    call: Call, query: Tensor, key: Tensor, value: Tensor, mask: Any, rate: float, is_causal: bool
) -> Tensor:
    mask = mask if mask is None or mask.dtype.is_bool else cast(mask, query.dtype)
    # The composite broadcasts neither examples nor heads, and has no dropout.
    leads = {(x.spec.shape or ())[: 1 if call["enable_gqa"] else 2] for x in (query, key, value)}
    if not rate and len(leads) == 1 and rank(query) == rank(key) == rank(value) == 4:
        op = Attention(call["scale"], after=0 if is_causal else None)
        return emit(op, query, key, value, constant(0), *([] if mask is None else [mask]))
    query, key, value = map(widen, (query, key, value))
    if call["enable_gqa"]:
        heads = counting(dim(query, -3))
        key, value = (
            gather(x, heads // (dim(query, -3) // dim(x, -3)), axis=-3) for x in (key, value)
        )
    scale = call["scale"]
    scale = rsqrt(as_tensor(dim(query, -1), query.dtype)) if scale is None else scale
    scores = matmul(query * scale, key, transpose_b=True)
    if is_causal:
        mask = counting(dim(key, -2)) <= counting(dim(query, -2))[:, None]
    sees = None
    if mask is not None:
        added = (
            where_v2(mask, constant(0, scores.dtype), -np.inf)
            if mask.dtype.is_bool
            else widen(mask)
        )
        # A query that sees no key gives zeros.
        sees = reduce_max(added, -1, True) > -np.inf
        scores += where_v2(sees, added, 0)
    weights = softmax(scores)
    if rate:
        is_kept = drawn_mask(call, weights, rate)
        with recomputed():  # Or the backward pass would keep the weights twice.
            y = matmul(masked(weights, is_kept, rate), value)
    else:
        y = matmul(weights, value)
    return y if sees is None else y * cast(sees, y.dtype)
