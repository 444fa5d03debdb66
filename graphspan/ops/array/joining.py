"""Joining tensors, and cutting them apart."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan.graph import nest
from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, op_base, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, compatible, format_shape, merge_shapes
from graphspan.ops.array import shapes
from graphspan.ops.array.excerpts import Need, Wanted, excerpt, is_split, place_of, whole_shape
from graphspan.ops.base.arguments import (
    Gradients,
    Ints,
    all_known,
    as_given,
    convert_all,
    convert_indices,
    int_argument,
    leading,
    read_int,
    read_ints,
    static_int,
    static_ints,
)
from graphspan.ops.base.core import Pack, add_node, convert_to_tensor, emit, identity, is_tensor
from graphspan.ops.base.rules import (
    ANY,
    check_min_rank,
    common_dtype,
    normalize_axis,
    static_value,
    unknown_dims,
    with_value,
)
from graphspan.sharding import rules
from graphspan.sharding.boxes import BoxCopy, Range, clipped, even_range, joined_boxes
from graphspan.sharding.rules import Part, Rule, Shard, Specs, numbered


def _replace(shape: tuple[Any, ...], axis: int, length: int | None) -> tuple[Any, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _along(axis: int, entry: int | slice) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, entry, ...)


@register_op("ConcatV2")
class Concat(Op):
    axis: int | None

    certain_shape = True

    def reads_on_host(self, position: int, count: int) -> bool:
        return self.axis is None and position == count - 1

    def _parted(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], Any]:
        """The inputs to join, and the input that holds the axis, if there is one."""
        return (inputs[:-1], inputs[-1]) if self.axis is None else (inputs, None)

    def infer(self, *inputs: Spec) -> Spec:
        parts, axis = self._parted(inputs)
        at = static_int(self.axis, axis, "axis")
        result = Spec(common_dtype(ANY, *parts), _joined_shape([part.shape for part in parts], at))
        return with_value(self, result, moved=parts, read=[axis] if axis else [])

    def kernel(self, xp: ArrayModule, *inputs: Array) -> Array:
        parts, axis = self._parted(inputs)
        at = read_int(self.axis, axis, "axis")
        try:
            return xp.concatenate(parts, at)
        except ValueError:
            _joined_shape([part.shape for part in parts], at)  # Says the same more plainly.
            raise

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        axis = as_given(node, self.axis)
        lengths = [_length(part, axis) for part in self._parted(node.inputs)[0]]
        return leading(node, *split(dy, lengths, axis))

    def copied_boxes(self, *shapes: Ints) -> Sequence[BoxCopy]:
        if self.axis is None:
            return ()
        return joined_boxes(shapes, ((self.axis % len(shapes[0]), len(shapes)),))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        parts, axis = self._parted(inputs)
        if (at := static_int(self.axis, axis, "axis")) is None:
            return None
        labels: list[Any] = numbered(outputs[0])
        at %= len(labels)
        lengths = all_known(tuple((part.shape or ())[at] for part in parts))
        if lengths is None:
            return _joined_at_run_time(labels, at, len(parts))
        # A part stays where it is if it is most of the result, which is then still balanced.
        joined = [
            [
                *labels[:at],
                rules.shifted(at, offset, n, 4 * n >= 3 * sum(lengths)),
                *labels[at + 1 :],
            ]
            for offset, n in zip(itertools.accumulate(lengths, initial=0), lengths, strict=False)
        ]
        return Rule(joined, [labels], linear=len(parts))


def _joined_at_run_time(labels: list[Any], axis: int, count: int) -> Rule:
    """The rule of a concat of `count` tensors, whose lengths along the axis are not all known."""

    def lengths(peer: Shard, _: Part) -> list[Part]:
        return [whole_shape(peer, position, axis, axis) for position in range(count)]

    def local(shard: Shard) -> Part:
        parts = shard.inputs[:count]
        if is_split(shard, axis):
            wanted = (ConcatRanges(axis, place_of(shard, axis)[1], at) for at in range(count))
            parts = [excerpt(shard, own.position, [Need(axis, own, lengths)]) for own in wanted]
        return shard.emit(Concat(axis), *parts)

    return Rule([labels] * count, [labels], local=local, lengths={axis: None})


@register_op("_ConcatRanges")
class ConcatRanges(Wanted):
    """What each device's part of a concat has of input `position`, given all inputs' shapes."""

    position: int

    def ranges(self, index: int, *shapes: Array) -> Sequence[Range]:
        ends = [0, *itertools.accumulate(int(shape[self.axis]) for shape in shapes)]
        own = even_range(ends[-1], index, self.count)
        return [clipped(own, ends[self.position], ends[self.position + 1])]


def _joined_shape(parts: list[Shape], axis: int | None) -> Shape:
    ranked = [shape for shape in parts if shape is not None]
    if not ranked:
        return None
    check_min_rank(ranked[0], 1, "each input")
    if axis is None:
        return unknown_dims(len(ranked[0]))
    axis = normalize_axis(axis, len(ranked[0]))
    rest: Any = unknown_dims(len(ranked[0]))
    for shape in ranked:
        if len(shape) != len(rest) or not compatible(rest, _replace(shape, axis, None)):
            listed = ", ".join(map(format_shape, parts))
            raise ValueError(f"the inputs may differ only along axis {axis}; got shapes {listed}")
        rest = merge_shapes(rest, _replace(shape, axis, None))
    lengths = all_known(tuple(None if shape is None else shape[axis] for shape in parts))
    return _replace(rest, axis, None if lengths is None else sum(lengths))


def _length(x: Tensor, axis: int | Tensor) -> int | Tensor:
    shape = x.spec.shape
    known = shape[axis] if shape is not None and isinstance(axis, int) else None
    return shapes.shape(x)[axis] if known is None else known


def concat(values: Any, axis: Any, name: str | None = "concat") -> Tensor:
    """The tensors in `values`, joined along their existing `axis`."""
    if isinstance(values, int | np.integer) and isinstance(axis, list | tuple):
        raise ValueError(f"concat takes the tensors first: write concat(tensors, axis={values})")
    with name_scope(name, "concat", [values, axis]) as scope:
        parts = convert_all(values if isinstance(values, list | tuple) else [values], "values")
        at, inputs = int_argument(axis, "axis")
        if len(parts) == 1:
            # As in TensorFlow, the axis must be one integer, but need not be in range.
            static_int(at, inputs[0].spec if inputs else None, "axis")
            return identity(parts[0], scope)
        return emit(Concat(at), *parts, *inputs, name=scope)


@op_base
class Cut(Op):
    """Cuts its first input into `num_split` views."""

    axis: int | None
    num_split: int

    constant_time = True
    host_inputs = (1, 2)
    output_count_attr = "num_split"

    def lengths(self, total: int | None, sizes: Shape) -> Sequence[Any]:
        """The length of each piece, as far as it is known. Raises ValueError if they cannot fit."""
        raise NotImplementedError

    def specs(self, x: Spec, sizes: Shape, axis: Spec | None) -> list[Spec]:
        """The shape rule."""
        check_min_rank(x.shape, 1, "the input")
        at = static_int(self.axis, axis, "axis")
        if x.shape is None or at is None:
            return [Spec(x.dtype, unknown_dims(x.rank))] * self.num_split
        at = normalize_axis(at, len(x.shape))
        return [Spec(x.dtype, _replace(x.shape, at, n)) for n in self.lengths(x.shape[at], sizes)]

    def views(self, x: Array, sizes: Shape, axis: Array) -> Any:
        """The kernel."""
        at = normalize_axis(read_int(self.axis, axis, "axis"), x.ndim)
        ends = itertools.accumulate(self.lengths(x.shape[at], sizes), initial=0)
        pieces = [x[_along(at, slice(*bounds))] for bounds in itertools.pairwise(ends)]
        return pieces if self.num_split > 1 else pieces[0]

    def gradient(self, node: Operation, *dys: Tensor) -> Gradients:
        return leading(node, concat(dys, as_given(node, self.axis)))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        axis = inputs[-1] if self.axis is None else None
        if (given := static_int(self.axis, axis, "axis")) is None:
            return None
        at = given % (inputs[0].rank or 1)
        lengths = all_known(tuple((piece.shape or ())[at] for piece in outputs))

        def sliced(x: Tensor, *rest: Tensor) -> list[Tensor]:
            ends = itertools.accumulate(lengths or (), initial=0)
            return [x[_along(at, slice(*bounds))] for bounds in itertools.pairwise(ends)]

        def sliced_at_run_time(x: Tensor, *rest: Tensor) -> list[Tensor]:
            sizes = rest[: len(rest) - (self.axis is None)]
            ends = emit(CutEnds(at, self.num_split), shapes.shape(x), *sizes, name="ends")
            pieces = [x[_along(at, slice(ends[i], ends[i + 1]))] for i in range(self.num_split)]
            for piece, spec in zip(pieces, outputs, strict=True):
                piece.set_shape(spec.shape)
            return pieces

        if (inputs[0].shape or ())[at] is None:
            return rules.along([at], inputs[:1], outputs, sliced_at_run_time)
        return rules.along([at], inputs[:1], outputs, sliced if lengths else None)


@register_op("_CutEnds")
class CutEnds(Op):
    """Where the pieces of a tensor of this shape start and stop. It fails as their `Cut` does."""

    axis: int
    num_split: int

    constant_time = True
    host_inputs = (0, 1)

    def infer(self, shape: Spec, sizes: Spec | None = None) -> Spec:
        return Spec(dtypes.int64, (self.num_split + 1,))

    def kernel(self, xp: ArrayModule, shape: Array, sizes: Array = None) -> Array:
        cut = (Split if sizes is None else SplitV)(self.axis, self.num_split)
        given = None if sizes is None else read_ints(None, sizes, "the sizes")
        return np.cumsum([0, *cut.lengths(int(shape[self.axis]), given)], dtype=np.int64)


@register_op("Split")
class Split(Cut):
    def lengths(self, total: int | None, sizes: Shape) -> Sequence[Any]:
        if total is not None and total % self.num_split:
            raise ValueError(f"a length of {total} does not split evenly in {self.num_split}")
        return [None if total is None else total // self.num_split] * self.num_split

    def infer(self, x: Spec, axis: Spec | None = None) -> list[Spec]:
        return self.specs(x, None, axis)

    def kernel(self, xp: ArrayModule, x: Array, axis: Array = None) -> Any:
        return self.views(x, None, axis)


@register_op("SplitV")
class SplitV(Cut):
    def lengths(self, total: int | None, sizes: Shape) -> Sequence[Any]:
        sizes = (None,) * self.num_split if sizes is None else sizes
        given = [size for size in sizes if size is not None and size != -1]
        if len(sizes) != self.num_split or sizes.count(-1) > 1 or min(given, default=0) < 0:
            raise ValueError(
                f"expected {self.num_split} sizes, of which one may be -1 and no other negative; "
                f"got {format_shape(sizes)}"
            )
        rest = None if total is None or None in sizes else total - sum(given)
        if rest is not None and (rest < 0 or (rest and -1 not in sizes)):
            raise ValueError(f"sizes {format_shape(sizes)} do not add up to a length of {total}")
        return [rest if size == -1 else size for size in sizes]

    def infer(self, x: Spec, sizes: Spec, axis: Spec | None = None) -> list[Spec]:
        return self.specs(x, static_ints(None, sizes, "the sizes"), axis)

    def kernel(self, xp: ArrayModule, x: Array, sizes: Array, axis: Array = None) -> Any:
        return self.views(x, read_ints(None, sizes, "the sizes"), axis)


def split(
    value: Any,
    num_or_size_splits: Any,
    axis: Any = 0,
    num: int | None = None,
    name: str | None = "split",
) -> list[Tensor]:
    """`value` cut along `axis` into a number of equal pieces, or into pieces of listed sizes.

    One size may be -1: the rest. `num` says how many sizes a tensor of unknown length holds.
    """
    with name_scope(name, "split", [value, num_or_size_splits, axis]) as scope:
        x = convert_to_tensor(value, name="value")
        at, inputs = int_argument(axis, "split_dim")
        op: type[Split | SplitV] = Split
        if is_tensor(num_or_size_splits) or np.iterable(num_or_size_splits):
            sizes = convert_indices(num_or_size_splits, "size_splits")
            if sizes.spec.rank == 0:
                raise ValueError("the number of pieces must be an integer, not a tensor")
            op, inputs, num = SplitV, [sizes, *inputs], sizes.spec.size if num is None else num
        else:
            num = operator.index(num_or_size_splits)
        if num is None or num < 1:
            raise ValueError(f"the number of pieces must be known and at least 1; got {num}")
        return list(add_node(op(at, int(num)), [x, *inputs], scope).outputs)


def stack(values: Any, axis: int = 0, name: str | None = "stack") -> Tensor:
    """The tensors in `values`, which have one shape, joined along a new `axis`."""
    with name_scope(name, "stack", [values]) as scope:
        # Python numbers are converted together, so that `[1, 2.5]` is floats.
        plain = all(type(leaf) in (int, float) for leaf in nest.flatten(values))
        if axis == 0 and (plain or not isinstance(values, list | tuple)):
            return convert_to_tensor(values, name=scope)
        parts = convert_all(list(values), "values")
        return emit(Pack(operator.index(axis)), *parts, name=scope)


@register_op("Unpack")
class Unpack(Op):
    axis: int
    num: int

    constant_time = True
    output_count_attr = "num"

    def _checked_axis(self, shape: tuple[int | None, ...]) -> int:
        axis = normalize_axis(self.axis, len(shape))
        if shape[axis] not in (self.num, None):
            raise ValueError(f"axis {axis} of {format_shape(shape)} is not {self.num} long")
        return axis

    def infer(self, x: Spec) -> list[Spec]:
        if x.shape is None:
            return [Spec(x.dtype, None)] * self.num
        axis = self._checked_axis(x.shape)
        if x.rank == 1 and x.value is not None and x.dtype.is_integer:
            return [Spec(x.dtype, (), static_value(item, x.dtype)) for item in x.value]
        return [Spec(x.dtype, x.shape[:axis] + x.shape[axis + 1 :])] * self.num

    def kernel(self, xp: ArrayModule, x: Array) -> Any:
        axis = self._checked_axis(x.shape)
        pieces = [x[_along(axis, index)] for index in range(self.num)]
        return pieces[0] if self.num == 1 else pieces

    def gradient(self, node: Operation, *dys: Tensor) -> Gradients:
        return [stack(dys, self.axis)]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        at = self.axis % (inputs[0].rank or 1)
        kept = [rules.reduced(inputs[0], [at], keep_dims=False)] * self.num

        def sliced(x: Tensor) -> list[Tensor]:
            return [x[_along(at, index)] for index in range(self.num)]

        otherwise = sliced if (inputs[0].shape or ())[at] else None
        return Rule([numbered(inputs[0])], kept, whole=[at], otherwise=otherwise)


def unstack(
    value: Any, num: int | None = None, axis: int = 0, name: str | None = "unstack"
) -> list[Tensor]:
    """The slices of `value` along `axis`. `num` is their number, if the shape does not say."""
    with name_scope(name, "unstack", [value]) as scope:
        x = convert_to_tensor(value, name="value")
        if num is None and (shape := x.spec.shape) is not None:
            num = shape[normalize_axis(axis, len(shape))]
        if num is None or num < 0:
            raise ValueError(f"unstack needs num, the length of axis {axis} of shape {x.shape}")
        op = Unpack(operator.index(axis), operator.index(num))
        return list(add_node(op, [x], scope).outputs)
