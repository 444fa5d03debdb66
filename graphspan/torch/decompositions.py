"""Ops written in terms of other PyTorch ops, where its own table has no entry or a harmful one."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.nn import functional

_Function = TypeVar("_Function", bound=Callable[..., Any])
_aten = torch.ops.aten

# Each takes the op's arguments. One that returns NotImplemented leaves the op as it is.
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}


def _decomposes(*ops: Any) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        DECOMPOSITIONS.update(dict.fromkeys(ops, function))
        return function

    return register


@_decomposes(_aten.var_mean.correction)
def _moments(x: Any, axes: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return x.var(axes, correction=correction, keepdim=keepdim), x.mean(axes, keepdim)


@_decomposes(_aten.binary_cross_entropy.default)
def _binary_cross_entropy(x: Any, target: Any, weight: Any = None, reduction: int = 1) -> Any:
    def log(chance: Any) -> Any:
        """A chance of 0, as from a saturated sigmoid, must not make the gradient NaN."""
        is_zero = chance == 0
        return chance.masked_fill(is_zero, 1).log().masked_fill(is_zero, -100).clamp(min=-100)

    losses = (target - 1) * log(1 - x) - target * log(x)
    losses = losses if weight is None else losses * weight
    return losses if reduction == 0 else losses.mean() if reduction == 1 else losses.sum()


@_decomposes(_aten.bilinear.default)
def _bilinear(a: Any, b: Any, weight: Any, bias: Any = None) -> Any:
    y = (torch.einsum("...i,oij->...oj", a, weight) * b[..., None, :]).sum(-1)
    return y if bias is None else y + bias


@_decomposes(_aten._cdist_forward.default)
def _distances(a: Any, b: Any, order: float, mode: Any) -> Any:
    return torch.linalg.vector_norm(a[..., None, :] - b[..., None, :, :], order, -1)


@_decomposes(_aten.bucketize.Tensor)
def _bucketize(x: Any, bounds: Any, *, out_int32: bool = False, right: bool = False) -> Any:
    is_below = x[..., None] < bounds if right else x[..., None] <= bounds
    return (~is_below).sum(-1, dtype=torch.int32 if out_int32 else torch.int64)


@_decomposes(_aten.masked_scatter.default)
def _masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    places = mask.flatten().cumsum(0).view(mask.shape)
    return torch.where(mask, torch.cat([source.new_zeros(1), source.flatten()])[places], x)


@_decomposes(_aten.diagonal_scatter.default)
def _set_diagonal(x: Any, values: Any, offset: int = 0, first: int = 0, second: int = 1) -> Any:
    steps, axes = torch.arange(values.shape[-1]), (first, second)
    places = steps + max(-offset, 0), steps + max(offset, 0)
    table = x.movedim(axes, (0, 1)).index_put(places, values.movedim(-1, 0).to(x.dtype))
    return table.movedim((0, 1), axes)


@_decomposes(_aten.as_strided.default)
def _restrided(x: Any, shape: Any, strides: Any, offset: Any = None) -> Any:
    """Pooling marks a result as channels-last in this way, by the strides of axes of length 1."""
    if offset is not None or not statically_known_true(sym_eq(list(x.shape), list(shape))):
        return NotImplemented
    is_same = all(
        statically_known_true(length == 1) or statically_known_true(old == new)
        for length, old, new in zip(shape, x.stride(), strides, strict=True)
    )
    return x.view_as(x) if is_same else NotImplemented


@_decomposes(_aten.adaptive_max_pool2d.default)
def _adaptive_max_pool(x: Any, wanted: list[int]) -> Any:
    if list(wanted) == [1, 1]:
        return tuple(own[..., None, None] for own in x.flatten(-2).max(-1))
    pairs = list(zip(x.shape[-2:], wanted, strict=True))
    if any(type(length) is not int or length % count for length, count in pairs):
        return NotImplemented
    return _aten.max_pool2d_with_indices(x, [length // count for length, count in pairs])


@_decomposes(_aten._embedding_bag.default, _aten._embedding_bag_forward_only.default)
def _embedding_bag(
    table: Any,
    indices: Any,
    offsets: Any,
    is_scaled: bool = False,
    mode: int = 0,
    is_sparse: bool = False,
    weights: Any = None,
    has_end: bool = False,
    padding: int = -1,
) -> Any:
    rows, count = _aten.embedding(table, indices, -1, is_scaled), offsets.shape[0] - has_end
    rows = rows if weights is None else rows * weights[:, None]
    starts = offsets.new_zeros(indices.shape[0] + 1).index_add(0, offsets, torch.ones_like(offsets))
    # What is in no bag goes to one more, which is dropped.
    bags = (starts.cumsum(0)[:-1] - 1).masked_fill(indices == padding, count)
    y = rows.new_zeros(count + 1, rows.shape[1])
    if mode == 2:
        y = y.scatter_reduce(0, bags[:, None].expand_as(rows), rows, "amax", include_self=False)
    else:
        y = y.index_add(0, bags, rows)
    if mode == 1:
        sizes = bags.new_zeros(count + 1).index_add(0, bags, torch.ones_like(bags))
        y = y / sizes.clamp(min=1)[:, None]
    return y[:-1], *(offsets.new_zeros(0) for _ in range(3))


# `torch.compile` meets the next two, which are the fast paths of `torch.nn` for inference.


@_decomposes(_aten._native_multi_head_attention.default)
def _multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    needs_weights: bool = True,
    averages: bool = True,
    mask_type: int | None = None,
) -> Any:
    query, key, value = (
        functional.linear(*own).unflatten(-1, (heads, -1)).transpose(1, 2)
        for own in zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    )
    scores = query * (width // heads) ** -0.5 @ key.mT
    if mask is not None:
        is_hidden = (mask[:, None, None] if mask_type == 1 else mask).bool()
        scores = scores.masked_fill(is_hidden, -torch.inf)
    weights = scores.softmax(-1)
    y = functional.linear((weights @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    return y, (weights.mean(1) if averages else weights) if needs_weights else y.new_zeros(0)


@_decomposes(_aten._transformer_encoder_layer_fwd.default)
def _encoder_layer(x: Any, width: int, heads: int, *others: Any) -> Any:
    projections, (is_gelu, norms_first, epsilon) = others[:4], others[4:7]
    norms, layers = (others[7:9], others[9:11]), (others[11:13], others[13:15])
    mask, mask_type = (*others[15:], None, None)[:2]

    def attend(x: Any) -> Any:
        options: Any = (*projections, mask, False, False, mask_type)
        return _multi_head_attention(x, x, x, width, heads, *options)[0]

    def feed_forward(x: Any) -> Any:
        hidden = functional.linear(x, *layers[0])
        return functional.linear(functional.gelu(hidden) if is_gelu else hidden.relu(), *layers[1])

    for block, (scale, offset) in zip((attend, feed_forward), norms, strict=True):
        if norms_first:
            x = x + block(functional.layer_norm(x, [width], scale, offset, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [width], scale, offset, epsilon)
    return x
