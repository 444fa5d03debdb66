"""Scaled dot-product attention, with grouped heads, masks and sliding windows."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from graphspan.graph.op import Array, ArrayModule, register_op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec, format_shape, merge_shapes
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast, widen
from graphspan.ops.array.creation import zeros_part
from graphspan.ops.base.accumulation import dot_products, widened
from graphspan.ops.base.composite import Composite
from graphspan.ops.base.core import constant, stop_gradient
from graphspan.ops.base.rules import FLOAT, INDEX, check_kind, check_rank, common_dtype
from graphspan.ops.linalg.matmul import matmul
from graphspan.ops.math import ranges
from graphspan.ops.math.elementwise.arithmetic import Add, maximum
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.elementwise.transcendental import exp, rsqrt, tanh
from graphspan.ops.math.reductions import reduce_max, reduce_sum
from graphspan.sharding import rules
from graphspan.sharding.rules import Part, Rule, Shard, Specs

# The scores that the kernel holds at a time: few enough to stay in the cache between its passes.
_TILE_SCORES = 1 << 17
# Fewer queries than this make a slow matrix product.
_TILE_QUERIES = 128


@register_op("gs.Attention")
class Attention(Composite):
    """`softmax(scale * query @ key.T + mask) @ value`. A query that sees no key gives zeros.

    The first three inputs are `[batch, heads, length, depth]`, and neighbouring query heads may
    share one head of keys and values. The first query is at the position `offset` among the keys,
    which is a scalar or one for each example. A mask broadcasts to `[batch, heads, queries, keys]`,
    and holds either numbers to add, or True where a key is seen.
    """

    # None for one over the root of the depth.
    scale: float | None = None
    # If not 0, `tanh` keeps the scores within this before they are masked.
    softcap: float = 0.0
    # How many keys a query sees on each side of its position, if not all. Causal is `after=0`.
    before: int | None = None
    after: int | None = None

    def infer(
        self, query: Spec, key: Spec, value: Spec, offset: Spec, mask: Spec | None = None
    ) -> Spec:
        check_kind(INDEX, offset.dtype, "offset")
        check_kind(FLOAT, value.dtype, "value")
        added = [] if mask is None or mask.dtype is dtypes.bool else [mask]
        dtype = common_dtype(FLOAT, query, key, *added)
        masked = None if mask is None else mask.shape
        return Spec(dtype, _result_shape(query.shape, key.shape, value.shape, offset.shape, masked))

    def decompose(
        self, query: Tensor, key: Tensor, value: Tensor, offset: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        q = widen(query)
        batch, heads, queries, depth = shapes.lengths_of(q, 4)
        _, groups, keys, value_depth = shapes.lengths_of(value, 4)
        q *= rsqrt(cast(depth, q.dtype)) if self.scale is None else self.scale
        # The heads that share their keys are rows of one product.
        grouped = [batch, groups, heads // groups * queries]
        scores = matmul(shapes.reshape(q, [*grouped, depth]), widen(key), transpose_b=True)
        scores = shapes.reshape(scores, [batch, heads, queries, keys])
        if self.softcap:
            scores = tanh(scores * (1 / self.softcap)) * self.softcap
        hidden = constant(-np.inf, q.dtype)
        if mask is not None:
            is_added = mask.dtype.is_floating
            scores = scores + widen(mask) if is_added else where_v2(mask, scores, hidden)
        if (self.before, self.after) != (None, None):
            first = shapes.reshape(cast(offset, dtypes.int32), [-1, 1, 1, 1])
            ahead = ranges.range(keys) - (ranges.range(queries)[:, None] + first)
            scores = where_v2(self._sees(ahead), scores, hidden)
        peak = stop_gradient(reduce_max(scores, -1, True))
        weights = exp(scores - where_v2(equal(peak, hidden), 0, peak))
        # The peak's own weight is 1, so only a query that sees no key has a smaller total.
        weights /= maximum(reduce_sum(weights, -1, True), 1)
        result = matmul(shapes.reshape(weights, [*grouped, keys]), cast(value, q.dtype))
        return cast(shapes.reshape(result, [batch, heads, queries, value_depth]), query.dtype)

    def _sees(self, ahead: Any) -> Any:
        """Whether a query sees a key that is so many positions ahead of it."""
        if self.before is None or self.after is None:
            return ahead <= self.after if self.before is None else ahead >= -self.before
        return (ahead <= self.after) & (ahead >= -self.before)

    def work(self, query: Array, key: Array, *others: Array) -> int:
        return int(query.size * max(key.shape[2:3], default=1) + key.size)

    def kernel(
        self,
        xp: ArrayModule,
        query: Array,
        key: Array,
        value: Array,
        offset: Array,
        mask: Array = None,
    ) -> Array:
        """Works on tiles, so the scores never leave the cache, and skips keys outside a window."""
        masked = None if mask is None else mask.shape
        shape = _result_shape(query.shape, key.shape, value.shape, offset.shape, masked)
        (batch, heads, queries, depth), (_, groups, keys, _) = query.shape, key.shape
        out = np.zeros(shape, query.dtype)
        if not out.size or not keys:
            return out
        grouped = batch, groups, heads // groups, queries
        q, results = query.reshape(*grouped, depth), out.reshape(*grouped, -1)
        k = widened(key)
        v = value.astype(k.dtype, copy=False)
        if mask is not None:
            mask = np.broadcast_to(mask, (batch, heads, queries, keys)).reshape(*grouped, keys)
        scale = 1 / math.sqrt(depth or 1) if self.scale is None else self.scale

        scores = grouped[2] * keys * (rows := min(queries, _TILE_QUERIES))
        some_groups = max(_TILE_SCORES // scores, 1)
        examples = 1 if offset.size > 1 else max(some_groups // groups, 1)
        for b, g, r in itertools.product(
            _cut(batch, examples), _cut(groups, some_groups), _cut(queries, rows)
        ):
            at = np.arange(r.start, r.stop) + offset.item(b.start % offset.size)
            low = 0 if self.before is None else max(at[0] - self.before, 0)
            high = keys if self.after is None else min(at[-1] + self.after + 1, keys)
            if low < high:
                tile = widened(q[b, g, :, r]) * scale
                flat = tile.reshape(*tile.shape[:2], tile.shape[2] * len(at), depth)
                flat = flat @ k[b, g, low:high].swapaxes(-1, -2)
                own_mask = None if mask is None else mask[b, g, :, r, low:high]
                total = self._weigh(flat.reshape(*tile.shape[:4], -1), own_mask, at - low)
                mixed = dot_products(np, flat, v[b, g, low:high]).reshape(*tile.shape[:4], -1)
                np.divide(mixed, total, out=results[b, g, :, r])
        return out

    def _weigh(self, scores: Array, mask: Array, positions: Array) -> Array:
        """Turn a tile of scores into weights, in place, and return what each row is divided by."""
        if self.softcap:
            scores *= 1 / self.softcap
            np.tanh(scores, out=scores)
            scores *= self.softcap
        if mask is not None and mask.dtype == bool:
            np.copyto(scores, -np.inf, where=~mask)
        elif mask is not None:
            scores += mask
        if (self.before, self.after) != (None, None):
            ahead = np.arange(scores.shape[-1]) - positions[:, None]
            np.copyto(scores, -np.inf, where=~self._sees(ahead))
        scores -= scores.max(-1, keepdims=True, initial=np.finfo(scores.dtype).min)
        return np.maximum(np.exp(scores, out=scores).sum(-1, keepdims=True), 1)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        heads, groups = ((x.shape or ())[1] for x in inputs[:2])
        if not heads or not groups:
            return None
        # The query heads that share keys stay together, unless all do.
        head, group = (
            ("head", None) if groups == 1 else (rules.scaled("head", heads // groups), "head")
        )
        given: list[Any] = [
            ["batch", head, "query", "depth"],
            ["batch", group, "key", "depth"],
            ["batch", group, "key", "value"],
        ]
        others: list[list[Any]] = [["batch"], ["batch", head, "query", "key"]]
        for spec, labels in zip(inputs[3:], others, strict=False):
            dims = spec.shape or ()
            pairs = zip(labels[len(labels) - len(dims) :], dims, strict=False)
            given.append([None if dim == 1 else label for label, dim in pairs])

        def local(shard: Shard) -> Part:
            query, key, value, offset, *mask = shard.inputs
            if 0 in shard.shape() and None not in shard.shape():
                return zeros_part(shard, query.spec.dtype)
            if (span := shard.range("query")) and span[0]:
                offset = shard.emit(Add(), offset, shard.constant(span[0], offset.spec.dtype.numpy))
            return shard.emit(self, query, key, value, offset, *mask)

        result = ["batch", head, "query", "value"]
        return Rule(
            given, [result], local=local, positional=["query", "head"], whole=["key", "depth"]
        )


def _cut(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


@functools.lru_cache(maxsize=256)
def _result_shape(query: Any, key: Any, value: Any, offset: Any, mask: Any) -> Any:
    """Checks the inputs' shapes, which may be partly unknown."""
    for name, shape in ("query", query), ("key", key), ("value", value):
        check_rank(shape, 4, name)
    query, key, value = (shape or (None,) * 4 for shape in (query, key, value))
    batch, heads, queries, depth = query
    try:
        shared = merge_shapes(merge_shapes((batch, None, None, depth), key), (*value[:3], None))
    except ValueError:
        listed = ", ".join(map(format_shape, (query, key, value)))
        raise ValueError(f"the shapes of query, key and value do not fit: {listed}") from None
    batch, groups, keys, _ = shared or ()
    if heads and groups is not None and (not groups or heads % groups):
        raise ValueError(f"{heads} query heads cannot share {groups} heads of keys evenly")
    for name, shape, full in ("offset", offset, (batch,)), ("mask", mask, (*query[:3], keys)):
        pairs = zip(reversed(shape or ()), reversed(full), strict=False)
        fits = all(wanted is None or given in (None, 1, wanted) for given, wanted in pairs)
        if not fits or len(shape or ()) > len(full):
            raise ValueError(
                f"{name} of shape {format_shape(shape)} does not broadcast to {format_shape(full)}"
            )
    return batch, heads, queries, value[3]
