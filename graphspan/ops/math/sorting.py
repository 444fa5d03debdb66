"""Sorting, and the largest elements. Equal elements keep their order, and NaN is the largest."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphspan.graph import hooks
from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, op_base, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, format_shape
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import Cast
from graphspan.ops.array.excerpts import is_split
from graphspan.ops.array.slicing import Embed
from graphspan.ops.array.spans import span_of
from graphspan.ops.base.accumulation import narrowed, sortable
from graphspan.ops.base.arguments import (
    Gradients,
    int_argument,
    leading,
    read_int,
    read_ints,
    static_int,
)
from graphspan.ops.base.core import add_node, convert_to_tensor, emit
from graphspan.ops.base.rules import INDEX, NUMBER, check_kind, check_min_rank, normalize_axis
from graphspan.ops.math.elementwise.arithmetic import Add, Minimum
from graphspan.sharding import rules
from graphspan.sharding.rules import BY_LOCAL, Part, Rule, Shard, Specs, numbered

# `top_k` selects before it sorts if a row is this many times longer than `k`.
_SELECT_RATIO = 8


def _order(xp: ArrayModule, x: Array, axis: int, descending: bool) -> Array:
    x = sortable(x)
    if not descending:
        return xp.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - xp.flip(xp.argsort(xp.flip(x, axis), axis, kind="stable"), axis)


@op_base
class Ordering(Op):
    axis: int
    descending: bool

    def _check(self, x: Spec) -> Shape:
        check_kind(NUMBER, x.dtype)
        check_min_rank(x.shape, 1, "the input")
        if x.rank is not None:
            normalize_axis(self.axis, x.rank)
        return x.shape

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return rules.along([self.axis], inputs, outputs)


@register_op("Sort")
class Sort(Ordering):
    def infer(self, x: Spec) -> Spec:
        return Spec(x.dtype, self._check(x))

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        ascending = narrowed(xp.sort(sortable(x), normalize_axis(self.axis, x.ndim)), x.dtype)
        return xp.flip(ascending, self.axis).copy() if self.descending else ascending

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        x = node.inputs[0]
        order = emit(ArgSort(self.axis, self.descending), x)
        return [emit(PutAlong(self.axis), dy, shapes.shape(x), order)]


@register_op("ArgSort")
class ArgSort(Ordering):
    def infer(self, x: Spec) -> Spec:
        return Spec(dtypes.int32, self._check(x))

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        return _order(xp, x, normalize_axis(self.axis, x.ndim), self.descending).astype(np.int32)


def sort(
    values: Any, axis: Any = -1, direction: str = "ASCENDING", name: str | None = None
) -> Tensor:
    """`values` in order along `axis`. `direction` is "ASCENDING" or "DESCENDING"."""
    return _sorted(Sort, values, axis, direction, name or "sort")


def argsort(
    values: Any,
    axis: Any = -1,
    direction: str = "ASCENDING",
    stable: bool = False,
    name: str | None = None,
) -> Tensor:
    """The int32 indices that would `sort` the values. It is stable, whatever `stable` allows."""
    return _sorted(ArgSort, values, axis, direction, name or "argsort")


def _sorted(op: type[Ordering], values: Any, axis: Any, direction: str, name: str) -> Tensor:
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f"direction must be 'ASCENDING' or 'DESCENDING'; got {direction!r}")
    with name_scope(name, name, [values]) as scope:
        at, inputs = int_argument(axis, "axis")
        at = static_int(at, inputs[0].spec if inputs else None, "axis")
        if at is None:
            raise ValueError("the axis of a sort must be a constant")
        x = convert_to_tensor(values, name="values")
        return emit(op(at, direction == "DESCENDING"), x, name=scope)


@register_op("TopKV2")
class TopK(Ordering):
    k: int | None
    index_type: dtypes.DType

    host_inputs = (1,)

    def infer(self, x: Spec, k: Spec | None = None) -> list[Spec]:
        shape = self._kept(self._check(x), static_int(self.k, k, "k"))
        return [Spec(x.dtype, shape), Spec(check_kind(INDEX, self.index_type, "index_type"), shape)]

    def _kept(self, shape: Shape, k: int | None) -> Shape:
        if k is not None and k < 0:
            raise ValueError(f"k cannot be negative; got {k}")
        if shape is None:
            return None
        axis = normalize_axis(self.axis, len(shape))
        if k is not None and (length := shape[axis]) is not None and k > length:
            raise ValueError(f"cannot take {k} elements along axis {axis} of {format_shape(shape)}")
        return (*shape[:axis], k, *shape[axis + 1 :])

    def kernel(self, xp: ArrayModule, x: Array, k: Array = None) -> tuple[Array, Array]:
        count = read_int(self.k, k, "k")
        self._kept(x.shape, count)
        rows = xp.moveaxis(sortable(x), self.axis, -1)
        picks = self._select(xp, rows, count)
        if picks is None:
            picks = _order(xp, rows, -1, self.descending)[..., :count]
        else:
            order = _order(xp, xp.take_along_axis(rows, picks, -1), -1, self.descending)
            picks = xp.take_along_axis(picks, order, -1)
        picks = xp.moveaxis(picks, -1, self.axis)
        return xp.take_along_axis(x, picks, self.axis), picks.astype(self.index_type.numpy)

    def _select(self, xp: ArrayModule, rows: Array, k: int) -> Array:
        """The indices of each row's best `k`, unsorted, or None where a whole sort is better."""
        length = rows.shape[-1]
        if not (k and rows.size) or length < _SELECT_RATIO * k or bool((rows != rows).any()):
            return None
        place = length - k if self.descending else k - 1
        worst = xp.partition(rows, place, -1)[..., place, None]
        chosen = rows >= worst if self.descending else rows <= worst
        if int(xp.count_nonzero(chosen)) > k * worst.size:
            tied = rows == worst
            excess = chosen.sum(-1, keepdims=True) - k
            chosen &= ~tied | (tied.cumsum(-1) <= tied.sum(-1, keepdims=True) - excess)
        return (xp.flatnonzero(chosen) % length).reshape(*rows.shape[:-1], k)

    def gradient(self, node: Operation, dy: Tensor, _: None) -> Gradients:
        shape = shapes.shape(node.inputs[0])
        return leading(node, emit(PutAlong(self.axis), dy, shape, node.outputs[1]))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        at = self.axis % (inputs[0].rank or 1)
        length, count = ((own.shape or ())[at] for own in (inputs[0], outputs[0]))

        def candidates(peer: Shard) -> tuple[Part, Part]:
            x, span, known = peer.inputs[0], span_of(peer, at, length), peer.range(at)
            if known and count is not None:
                k, given = min(count, known[1] - known[0]), []
            else:
                wanted = peer.inputs[1] if count is None else peer.constant(count, np.int64)
                k, given = None, [peer.emit(Minimum(), _as(peer, wanted, span.size), span.size)]
            values, found = peer.emit_all(TopK(at, self.descending, k, self.index_type), x, *given)
            return values, counted_from(peer, found, span.start)

        def local(shard: Shard) -> Sequence[Part]:
            if not is_split(shard, at):
                return shard.emit_all(self, *shard.inputs)
            values, places = zip(*map(candidates, shard.peers(at)), strict=True)
            top, picks = shard.emit_all(self, shard.all_gather(values, at), *shard.inputs[1:])
            return top, shard.emit(TakeAlong(at), shard.all_gather(places, at), picks)

        kept = numbered(inputs[0], [at])
        return Rule([numbered(inputs[0])], [kept, kept], BY_LOCAL, local=local)


def counted_from(shard: Shard, places: Part, start: Part) -> Part:
    """Indices into a device's part, as the whole counts them."""
    return shard.emit(Add(), places, _as(shard, start, places))


def _as(shard: Shard, x: Part, like: Part) -> Part:
    dtype = like.spec.dtype
    if x.spec.has_value:
        return shard.constant(x.spec.value, dtype.numpy)
    return x if x.spec.dtype is dtype else shard.emit(Cast(dtype), x)


class TopKV2(NamedTuple):
    """What `top_k` returns."""

    values: Tensor
    indices: Tensor


def top_k(
    input: Any,
    k: Any = 1,
    sorted: bool = True,
    index_type: Any = dtypes.int32,
    name: str | None = None,
) -> TopKV2:
    """The `k` largest elements along the last axis, and their indices.

    The largest comes first, whatever `sorted` allows; of equal ones, that with the lower index.
    """
    return extremes(input, k, -1, True, index_type, name)


def extremes(
    input: Any, k: Any, axis: int, largest: bool, index_type: Any, name: str | None = None
) -> TopKV2:
    """`top_k` along any axis, of the largest elements or the smallest."""
    with name_scope(name, "TopKV2", [input, k]) as scope:
        x = convert_to_tensor(input, name="input")
        count, inputs = int_argument(k, "k")
        op = TopK(int(axis), bool(largest), count, dtypes.as_dtype(index_type))
        return TopKV2(*add_node(op, [x, *inputs], scope).outputs)


@register_op("_PutAlong")
class PutAlong(Embed):
    """Zeros with `dy` at `indices` along `axis`, which are valid and distinct in each row."""

    axis: int

    host_inputs = (1,)

    def kernel(self, xp: ArrayModule, dy: Array, shape: Array, indices: Array) -> Array:
        dx = xp.zeros(read_ints(None, shape, "shape"), dy.dtype)
        xp.put_along_axis(dx, indices, dy, self.axis)
        return dx

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        return leading(node, emit(TakeAlong(self.axis), dz, node.inputs[2]))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        at = self.axis % (outputs[0].rank or 1)
        picked = numbered(outputs[0], [at])
        given, made = inputs[0].shape or (), outputs[0].shape or ()

        def scattered(dy: Tensor, shape: Tensor, indices: Tensor) -> Any:
            return hooks.operators["gather_grad"](dy, shape, indices, at, batch_dims=at)

        # A sort's indices are as many as the result's elements, so they would have to be gathered.
        is_top_k = at == len(made) - 1 and given[at] != made[at]
        return Rule(
            [picked, None, picked],
            [numbered(outputs[0])],
            local=rules.with_shape_input(self, 1),
            whole=[at],
            otherwise=scattered if is_top_k else None,
        )


@register_op("_TakeAlong")
class TakeAlong(Op):
    axis: int

    def infer(self, x: Spec, indices: Spec) -> Spec:
        return Spec(x.dtype, indices.shape)

    def kernel(self, xp: ArrayModule, x: Array, indices: Array) -> Array:
        return xp.take_along_axis(x, indices, self.axis)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return rules.along([self.axis], inputs, outputs)
