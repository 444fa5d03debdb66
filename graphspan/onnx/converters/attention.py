"""Attention, as one composite node between the reshapes that the model asks for."""

from typing import Any

import numpy as np
from onnx import TensorProto

from graphspan.graph.tensor import Tensor
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.values import as_tensor, counting, dim, dims, larger, rank
from graphspan.ops.array import shapes
from graphspan.ops.array.joining import concat
from graphspan.ops.array.padding import pad
from graphspan.ops.base.core import constant, emit
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.nn.attention import Attention


@converts("Attention")
def _attention(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
) -> Any:
    needs_scores = call.output_count > 3 or call.get("softmax_precision") == TensorProto.DOUBLE
    ranks = [x.spec.rank for x in (query, key, value, mask) if x is not None]
    if needs_scores or None in ranks:
        return NotImplemented
    if joined := rank(query) == 3:
        query = _split_heads(query, call["q_num_heads"])
        key, value = (_split_heads(x, call["kv_num_heads"]) for x in (key, value))
    offset = 0
    if past_key is not None and past_value is not None and lengths is None:
        offset = dim(past_key, 2)
        key, value = concat([past_key, key], 2), concat([past_value, value], 2)
    elif past_key is not None or past_value is not None:
        raise ValueError("past_key and past_value go together, and not with nonpad_kv_seqlen")
    if mask is not None:
        mask = mask if mask.dtype.is_bool else as_tensor(mask, query.dtype)
        mask = _padded(mask, dim(key, 2)) if call.version >= 24 and rank(mask) else mask
    if lengths is not None:
        offset = lengths - dim(query, 2)
        filled = counting(dim(key, 2)) < shapes.reshape(lengths, [-1, 1, 1, 1])
        mask = filled if mask is None else where_v2(filled, mask, _hiding(mask))
    after = 0 if call["is_causal"] else _window(call, "right_window_size")
    op = Attention(call.get("scale"), call["softcap"], _window(call, "left_window_size"), after)
    y = emit(op, query, key, value, as_tensor(offset), *([] if mask is None else [mask]))
    if joined:
        batch, heads, queries, depth = dims(y)
        y = shapes.reshape(shapes.transpose(y, [0, 2, 1, 3]), [batch, queries, heads * depth])
    return [y, key, value]


def _split_heads(x: Tensor, heads: int) -> Tensor:
    batch, length, width = dims(x)
    return shapes.transpose(shapes.reshape(x, [batch, length, heads, width // heads]), [0, 2, 1, 3])


def _window(call: Call, name: str) -> int | None:
    size: int = call.get(name, -1)
    if size < -1:
        raise ValueError(f"{name} must be -1 or more; got {size}")
    return None if size == -1 else size


def _hiding(mask: Tensor) -> Tensor:
    """What this kind of mask holds for a key that is not seen."""
    return constant(False if mask.dtype.is_bool else -np.inf, mask.dtype)


def _padded(mask: Tensor, keys: Any) -> Tensor:
    """A mask that ends early hides the keys after its end."""
    missing = larger(keys - dim(mask, -1), 0)
    if isinstance(missing, int) and not missing:
        return mask
    widths = [as_tensor([0, 0])] * (rank(mask) - 1) + [as_tensor([0, missing])]
    return pad(mask, as_tensor(widths), constant_values=_hiding(mask))
