"""Attention and rotary embedding, as composite nodes between the reshapes that they need."""

from typing import Any

import numpy as np
from onnx import TensorProto

from graphspan.graph.tensor import Tensor
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.values import Dim, as_tensor, counting, dim, dims, is_static, larger, rank
from graphspan.ops.array import shapes
from graphspan.ops.array.joining import concat
from graphspan.ops.array.keeping_reshape import keeping_reshape
from graphspan.ops.array.padding import pad
from graphspan.ops.base.core import constant, emit
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.nn.attention import Attention
from graphspan.ops.nn.rotary import rotary_embedding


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
        query = split_heads(query, call["q_num_heads"])
        key, value = (split_heads(x, call["kv_num_heads"]) for x in (key, value))
    offset = 0
    if past_key is not None and past_value is not None and lengths is None:
        offset = dim(past_key, 2)
        key, value = concat([past_key, key], 2), concat([past_value, value], 2)
    elif past_key is not None or past_value is not None:
        raise ValueError("past_key and past_value go together, and not with nonpad_kv_seqlen")
    if mask is not None:
        mask = mask if mask.dtype.is_bool else as_tensor(mask, query.dtype)
        mask = padded_mask(mask, dim(key, 2)) if call.version >= 24 and rank(mask) else mask
    if lengths is not None:
        offset = lengths - dim(query, 2)
        filled = counting(dim(key, 2)) < shapes.reshape(lengths, [-1, 1, 1, 1])
        mask = filled if mask is None else where_v2(filled, mask, _hiding(mask))
    after = 0 if call["is_causal"] else _window(call, "right_window_size")
    op = Attention(call.get("scale"), call["softcap"], _window(call, "left_window_size"), after)
    y = emit(op, query, key, value, as_tensor(offset), *([] if mask is None else [mask]))
    return [join_heads(y) if joined else y, key, value]


@converts("RotaryEmbedding")
def _rotary(
    call: Call, x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None
) -> Tensor:
    if positions is not None:
        cos, sin = gather(cos, positions), gather(sin, positions)
    heads = call["num_heads"] if rank(x, (3, 4)) == 3 else None
    return rotated(x, cos, sin, heads, call["rotary_embedding_dim"], call["interleaved"])


def rotated(
    x: Tensor, cos: Tensor, sin: Tensor, heads: Dim | None, width: int, interleaved: int
) -> Tensor:
    """Turn the first `width` elements of each head, or if that is 0, all.

    `x` is `[batch, heads, length, depth]`, or given `heads`, `[batch, length, heads * depth]`. The
    angles are `[batch, length, width / 2]`.
    """
    apart = x if heads is None else _with_heads(x, heads)
    turned = width or apart.shape.as_list()[-1]
    shape = [None, None, turned and turned // 2]
    cos, sin = (
        shapes.expand_dims(_checked(own, shape), 1 if heads is None else 2) for own in (cos, sin)
    )
    y = rotary_embedding(apart, cos, sin, bool(interleaved))
    return y if heads is None else _without_heads(y)


def _checked(x: Tensor, shape: list[Any]) -> Tensor:
    """`ensure_shape`, unless that is known already."""
    is_known = x.spec.rank == len(shape) and shape[-1] in (None, x.shape.as_list()[-1])
    return x if is_known else shapes.ensure_shape(x, shape)


def split_heads(x: Tensor, heads: int) -> Tensor:
    """`[batch, length, heads * depth]` as `[batch, heads, length, depth]`."""
    return shapes.transpose(_with_heads(x, heads), [0, 2, 1, 3])


def join_heads(x: Tensor) -> Tensor:
    """The inverse of `split_heads`."""
    return _without_heads(shapes.transpose(x, [0, 2, 1, 3]))


def _with_heads(x: Tensor, heads: Dim) -> Tensor:
    width = dim(x, 2)
    if is_static([heads]) and (heads < 1 or (is_static([width]) and width % heads)):
        raise ValueError(f"{x.spec} cannot be cut into {heads} heads")
    return _regrouped(x, [heads, width // heads])


def _without_heads(x: Tensor) -> Tensor:
    return _regrouped(x, [dim(x, 2) * dim(x, 3)])


def _regrouped(x: Tensor, lengths: list[Dim]) -> Tensor:
    """`x` with these lengths after its first two axes. A step need not work out static ones."""
    if is_static(lengths) and all(lengths):
        return keeping_reshape(x, [0, 0, *lengths])
    return shapes.reshape(x, as_tensor([*dims(x)[:2], *lengths]))


def _window(call: Call, name: str) -> int | None:
    size: int = call.get(name, -1)
    if size < -1:
        raise ValueError(f"{name} must be -1 or more; got {size}")
    return None if size == -1 else size


def _hiding(mask: Tensor) -> Tensor:
    """What this kind of mask holds for a key that is not seen."""
    return constant(False if mask.dtype.is_bool else -np.inf, mask.dtype)


def padded_mask(mask: Tensor, keys: Any) -> Tensor:
    """A mask that ends early hides the keys after its end."""
    missing = larger(keys - dim(mask, -1), 0)
    if isinstance(missing, int) and not missing:
        return mask
    widths = [as_tensor([0, 0])] * (rank(mask) - 1) + [as_tensor([0, missing])]
    return pad(mask, as_tensor(widths), constant_values=_hiding(mask))
