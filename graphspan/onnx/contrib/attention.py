"""onnxruntime's attention and rotary embedding, on the composites that ONNX's own ops use."""

import math
from typing import Any

from graphspan.graph.tensor import Tensor
from graphspan.onnx.converters.attention import join_heads, padded_mask, rotated, split_heads
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.values import (
    Dim,
    as_tensor,
    counting,
    dim,
    flat,
    larger,
    of_rank,
    plus,
    rank,
    scalar,
)
from graphspan.ops.array import shapes
from graphspan.ops.array.joining import concat, split
from graphspan.ops.base.core import constant, emit
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.linalg.matmul import RowsMatMul
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.nn.attention import Attention
from graphspan.ops.nn.present import Present
from graphspan.ops.nn.rotary import rotary_embedding


@converts("com.microsoft.RotaryEmbedding")
def _rotary(call: Call, x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    width, is_joined = call.get("rotary_embedding_dim", 0), rank(x, (3, 4)) == 3
    heads = call.get("num_heads", 0)
    if is_joined and not heads:
        if width:
            raise ValueError("rotary_embedding_dim needs num_heads")
        heads = dim(x, 2) // (2 * dim(cos, 1))
    if rank(positions, (0, 1, 2)) < 2:  # It is the first position.
        positions = (scalar(positions) + counting(dim(x, -2)))[None]
    angles = gather(cos, positions), gather(sin, positions)
    return rotated(x, *angles, heads if is_joined else None, width, call.get("interleaved", 0))


@converts("com.microsoft.GroupQueryAttention")
def _grouped(
    call: Call,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    positions: Tensor | None = None,
    bias: Tensor | None = None,
    *_unsupported: None,
) -> list[Tensor]:
    heads, groups, query = call["num_heads"], call["kv_num_heads"], of_rank(query, 3)
    count, total = dim(query, 1), as_tensor(scalar(total))
    if pair := _both(key=key, value=value):
        query = split_heads(query, heads)
        key, value = (split_heads(of_rank(x, 3), groups) for x in pair)
    else:
        packed = split_heads(query, heads + 2 * groups)
        query, key, value = split(packed, [heads, groups, groups], 1)
    lengths = as_tensor(flat(last_positions)) + 1
    # A prompt that is padded at its end is shorter than the step.
    offsets = larger(lengths - count, 0)
    if call.get("do_rotary", 0):
        if cos is None or sin is None:
            raise ValueError("do_rotary needs cos_cache and sin_cache")
        if positions is None:
            positions = offsets[:, None] + counting(count)
        else:  # For a first prompt, onnxruntime counts on from the first of them.
            counted = flat(positions)[0] + counting(count)
            positions = where_v2(equal(total, count), counted, positions)
        cos, sin = (shapes.expand_dims(gather(table, positions), 1) for table in (cos, sin))
        interleaved = bool(call.get("rotary_interleaved", 0))
        query, key = (rotary_embedding(x, cos, sin, interleaved) for x in (query, key))
    pasts = _both(past_key=past_key, past_value=past_value) or [key[:, :, :0], value[:, :, :0]]
    key, value = (
        emit(Present(), of_rank(past, 4), new, offsets, total)
        for past, new in zip(pasts, (key, value), strict=True)
    )
    window, is_causal = call.get("local_window_size", -1), call.get("causal", 1)
    if window != -1 and (window < 1 or not is_causal):
        raise ValueError(f"local_window_size must be -1, or positive if causal; got {window}")
    masks = [] if bias is None else [padded_mask(of_rank(bias, 4), dim(key, 2))]
    if not is_causal:
        is_seen = counting(dim(key, 2)) < shapes.reshape(lengths, [-1, 1, 1, 1])
        masks = [where_v2(is_seen, masks[0], -math.inf) if masks else is_seen]
    before, after = None if window == -1 else window - 1, 0 if is_causal else None
    op = Attention(call.get("scale") or None, call.get("softcap", 0.0), before, after)
    return [join_heads(emit(op, query, key, value, offsets, *masks)), key, value]


def _both(**pair: Tensor | None) -> list[Tensor]:
    """Two inputs that go together, or none."""
    given = [x for x in pair.values() if x is not None]
    if len(given) == 1:
        raise ValueError(f"{' and '.join(pair)} go together")
    return given


@converts("com.microsoft.MultiHeadAttention")
def _multi_head(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    padding: Tensor | None = None,
    added: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *_unsupported: None,
) -> list[Tensor]:
    query, heads = of_rank(query, 3), call["num_heads"]
    is_split = rank(key, (3, 4)) == 4
    value, width = of_rank(value, rank(key)), dim(query, 2)
    if bias is not None:
        query += bias[:width]
        if not is_split:
            key, value = key + bias[width : 2 * width], value + bias[2 * width :]
    if not is_split:
        key, value = split_heads(key, heads), split_heads(value, heads)
    offset = 0
    if pasts := _both(past_key=past_key, past_value=past_value):
        offset = dim(pasts[0], 2)
        key, value = concat([pasts[0], key], 2), concat([pasts[1], value], 2)
    y = _attend(call, split_heads(query, heads), key, value, offset, padding, added)
    return [y, key, value]


@converts("com.microsoft.Attention")
def _projected(
    call: Call,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    padding: Tensor | None = None,
    _past: None = None,
    added: Tensor | None = None,
    *_unsupported: None,
) -> Tensor:
    joined = plus(emit(RowsMatMul(), of_rank(x, 3), weights), bias)
    parts = split(joined, call.get("qkv_hidden_sizes", 3), 2)
    query, key, value = (split_heads(part, call["num_heads"]) for part in parts)
    return _attend(call, query, key, value, 0, padding, added)


def _attend(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    offset: Dim,
    padding: Tensor | None,
    added: Tensor | None,
) -> Tensor:
    if padding is not None:
        hidden = constant(call.get("mask_filter_value", -10000.0), query.dtype)
        added = plus(where_v2(_seen(padding, dim(key, 2)), 0, hidden), added)
    op = Attention(call.get("scale") or None, after=0 if call.get("unidirectional") else None)
    masks: list[Any] = [] if added is None else [added]
    return join_heads(emit(op, query, key, value, as_tensor(offset), *masks))


def _seen(padding: Tensor, keys: Dim) -> Tensor:
    """From each example's number of keys, or from a mask of the keys, or of queries and keys."""
    count = rank(padding, (1, 2, 3))
    if count == 1:
        return counting(keys) < shapes.reshape(as_tensor(padding), [-1, 1, 1, 1])
    if count not in (2, 3):
        raise ValueError(f"the mask of the keys must have rank 1, 2 or 3; got {padding.spec}")
    return (padding[:, None, None] if count == 2 else padding[:, None]) > 0
