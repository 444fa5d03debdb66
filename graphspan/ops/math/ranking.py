"""Ops that say which elements are the largest or the smallest."""

from typing import Any, ClassVar

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, op_base, register_op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, format_shape, merge_shapes
from graphspan.ops.array.excerpts import is_split
from graphspan.ops.array.shapes import ExpandDims, Squeeze
from graphspan.ops.array.slicing import first_rows
from graphspan.ops.array.spans import NotEmpty, span_of
from graphspan.ops.base.arguments import (
    convert_indices,
    int_argument,
    read_int,
    renamed,
    static_int,
)
from graphspan.ops.base.core import convert_to_tensor, emit
from graphspan.ops.base.rules import (
    BOOL,
    FLOAT,
    INDEX,
    NUMBER,
    check_kind,
    check_min_rank,
    check_rank,
    normalize_axis,
    unknown_dims,
)
from graphspan.ops.math.short_axes import find_extreme, has_short_axis
from graphspan.ops.math.sorting import TakeAlong, counted_from
from graphspan.sharding import rules
from graphspan.sharding.rules import BY_LOCAL, Part, Rule, Shard, Specs, numbered


@op_base
class ArgExtreme(Op):
    """Finds the position of the element that the array method `method` picks."""

    axis: int | None
    output_type: dtypes.DType

    method: ClassVar[str]

    host_inputs = (1,)

    def infer(self, x: Spec, axis: Spec | None = None) -> Spec:
        check_kind(BOOL + NUMBER, x.dtype)
        check_min_rank(x.shape, 1, "the input")
        dtype = check_kind(INDEX, self.output_type, "output_type")
        at = static_int(self.axis, axis, "axis")
        if x.shape is None or at is None:
            return Spec(dtype, None if x.shape is None else unknown_dims(len(x.shape) - 1))
        at = normalize_axis(at, len(x.shape))
        return Spec(dtype, x.shape[:at] + x.shape[at + 1 :])

    def kernel(self, xp: ArrayModule, x: Array, axis: Array = None) -> Array:
        at = normalize_axis(read_int(self.axis, axis, "axis"), x.ndim)
        if not x.shape[at]:
            raise ValueError(f"axis {at} of shape {format_shape(x.shape)} has no element to pick")
        short = has_short_axis(x, at)
        found = find_extreme(x, at, self.method) if short else getattr(x, self.method)(at)
        return found.astype(self.output_type.numpy, copy=False)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        if (given := static_int(self.axis, rules.optional(inputs, 1), "axis")) is None:
            return None
        at, dims = given % (inputs[0].rank or 1), inputs[0].shape or ()
        find = type(self)(at, self.output_type)

        def candidate(peer: Shard) -> tuple[Part, Part]:
            """The device's best and its place; or none, if its part turns out to be empty."""
            x, span = peer.inputs[0], span_of(peer, at, dims[at])
            x = x if dims[at] else peer.emit(NotEmpty((at,)), x)
            own = peer.emit(ExpandDims(at), peer.emit(find, x))
            value, place = peer.emit(TakeAlong(at), x, own), counted_from(peer, own, span.start)
            if dims[at]:
                return value, place
            return first_rows(peer, value, at, span.size), first_rows(peer, place, at, span.size)

        def local(shard: Shard) -> Part:
            if not is_split(shard, at):
                return shard.emit(find, shard.inputs[0])
            spans = {peer: peer.range(at) for peer in shard.peers(at)}
            holders = [peer for peer, span in spans.items() if not span or span[0] < span[1]]
            values, places = zip(*map(candidate, holders), strict=True)
            best = shard.emit(ExpandDims(at), shard.emit(find, shard.all_gather(values, at)))
            return shard.emit(
                Squeeze((at,)), shard.emit(TakeAlong(at), shard.all_gather(places, at), best)
            )

        kept = rules.reduced(inputs[0], [at], keep_dims=False)
        return Rule(
            [numbered(inputs[0], [at] if dims[at] == 0 else ())], [kept], BY_LOCAL, local=local
        )


@register_op("ArgMax")
class ArgMax(ArgExtreme):
    method = "argmax"


def argmax(
    input: Any,
    axis: Any = None,
    name: str | None = None,
    dimension: Any = None,
    output_type: Any = dtypes.int64,
) -> Tensor:
    """The index of the first largest element along `axis`, which is 0 by default.

    As in NumPy, the first NaN wins, so this points at what `reduce_max` gives.
    """
    return _find(ArgMax, input, renamed("axis", axis, "dimension", dimension), output_type, name)


@register_op("ArgMin")
class ArgMin(ArgExtreme):
    method = "argmin"


def argmin(
    input: Any,
    axis: Any = None,
    name: str | None = None,
    dimension: Any = None,
    output_type: Any = dtypes.int64,
) -> Tensor:
    """The index of the first smallest element along `axis`, which is 0 by default.

    As in NumPy, the first NaN wins, so this points at what `reduce_min` gives.
    """
    return _find(ArgMin, input, renamed("axis", axis, "dimension", dimension), output_type, name)


def _find(op: type[ArgExtreme], value: Any, axis: Any, dtype: Any, name: str | None) -> Tensor:
    with name_scope(name, op.type, [value, axis]) as scope:
        x = convert_to_tensor(value, name="input")
        at, inputs = int_argument(0 if axis is None else axis, "dimension")
        return emit(op(at, dtypes.as_dtype(dtype)), x, *inputs, name=scope)


@register_op("InTopKV2")
class InTopK(Op):
    k: int | None

    host_inputs = (2,)

    def infer(self, predictions: Spec, targets: Spec, k: Spec | None = None) -> Spec:
        check_kind(FLOAT, predictions.dtype, "predictions")
        check_kind(INDEX, targets.dtype, "targets")
        static_int(self.k, k, "k")
        return Spec(dtypes.bool, _batch_shape(predictions.shape, targets.shape))

    def kernel(self, xp: ArrayModule, predictions: Array, targets: Array, k: Array = None) -> Array:
        _batch_shape(predictions.shape, targets.shape)
        is_target = xp.arange(predictions.shape[1]) == targets[:, None]
        scores = xp.where(is_target, predictions, 0).sum(1, keepdims=True)
        within = (predictions > scores).sum(1) < read_int(self.k, k, "k")
        return within & is_target.any(1) & xp.isfinite(predictions).all(1)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return Rule([["batch", None], ["batch"]], [["batch"]])


def _batch_shape(predictions: Shape, targets: Shape) -> Shape:
    check_rank(predictions, 2, "predictions")
    check_rank(targets, 1, "targets")
    return merge_shapes(predictions[:1] if predictions else (None,), targets)


def in_top_k(predictions: Any, targets: Any, k: Any, name: str | None = None) -> Tensor:
    """For each row, whether fewer than `k` classes score higher than the target class.

    It is false for a target that is out of range, and for a row that is not all finite.
    """
    with name_scope(name, "in_top_k", [predictions, targets, k]):
        scores = convert_to_tensor(predictions, name="predictions")
        count, inputs = int_argument(k, "k")
        return emit(InTopK(count), scores, convert_indices(targets, "targets"), *inputs, name=name)
