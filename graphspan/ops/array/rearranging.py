"""Repeating a tensor, reversing it, and rolling its elements around."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Shape, Spec, format_shape
from graphspan.ops.array import shapes
from graphspan.ops.array.excerpts import Need, Wanted, excerpt, is_split, place_of
from graphspan.ops.array.joining import concat
from graphspan.ops.array.slice_parts import source_axis
from graphspan.ops.array.slicing import Embed
from graphspan.ops.base.accumulation import sum_along
from graphspan.ops.base.arguments import (
    Gradients,
    Ints,
    all_known,
    as_given,
    holds_tensor,
    ints_argument,
    leading,
    read_ints,
    static_ints,
)
from graphspan.ops.base.core import convert_to_tensor, emit
from graphspan.ops.base.rules import normalize_axes, normalize_axis, unknown_dims, with_value
from graphspan.sharding import rules
from graphspan.sharding.boxes import Range, even_range
from graphspan.sharding.rules import Part, Rule, Shard, Specs, numbered


@register_op("Tile")
class Tile(shapes.Reshaper):
    multiples: Ints | None

    host_inputs = (1,)

    def infer(self, x: Spec, multiples: Spec | None = None) -> Spec:
        counts = static_ints(self.multiples, multiples, "multiples")
        if counts is None:
            return Spec(x.dtype, unknown_dims(x.rank))
        dims = (None,) * len(counts) if x.shape is None else x.shape
        return Spec(x.dtype, _tiled_shape(dims, counts))

    def work(self, x: Array, multiples: Array = None) -> int:
        return int(x.size) * math.prod(read_ints(self.multiples, multiples, "multiples"))

    def kernel(self, xp: ArrayModule, x: Array, multiples: Array = None) -> Array:
        counts = read_ints(self.multiples, multiples, "multiples")
        out = xp.empty(_tiled_shape(x.shape, counts), x.dtype)
        copies = out.reshape(_interleave(counts, x.shape))
        copies[...] = x.reshape(_interleave((1,) * x.ndim, x.shape))
        return out

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        x, *multiples = node.inputs
        op = TileGrad(self.multiples)
        return leading(node, emit(op, dy, shapes.shape(x), *multiples, name="tile_grad"))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        counts = static_ints(self.multiples, rules.optional(inputs, 1), "multiples") or ()
        tiled = [axis for axis, count in enumerate(counts) if count != 1]
        return rules.along(tiled, inputs[:1], outputs)


def _tiled_shape(dims: tuple[int | None, ...], counts: tuple[int | None, ...]) -> Shape:
    if len(counts) != len(dims) or any(count is not None and count < 0 for count in counts):
        raise ValueError(
            f"multiples must be a count of 0 or more for each axis of {format_shape(dims)}; "
            f"got {format_shape(counts)}"
        )
    pairs = zip(dims, counts, strict=True)
    return tuple([None if dim is None or count is None else dim * count for dim, count in pairs])


def _interleave(counts: Ints, dims: Ints) -> Ints:
    return tuple(itertools.chain.from_iterable(zip(counts, dims, strict=True)))


@register_op("_TileGrad")
class TileGrad(Embed):
    multiples: Ints | None

    host_inputs = (1, 2)

    def kernel(self, xp: ArrayModule, dy: Array, shape: Array, multiples: Array = None) -> Array:
        counts = read_ints(self.multiples, multiples, "multiples")
        copies = dy.reshape(_interleave(counts, read_ints(None, shape, "shape")))
        return sum_along(xp, copies, tuple(range(0, copies.ndim, 2)))

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return leading(node, tile(dy, as_given(node, self.multiples)))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        counts = static_ints(self.multiples, rules.optional(inputs, 2), "multiples") or ()
        labels = numbered(inputs[0], [axis for axis, count in enumerate(counts) if count != 1])
        return Rule([labels], [labels], linear=1, local=rules.with_shape_input(self, 1))


def tile(input: Any, multiples: Any, name: str | None = None) -> Tensor:
    """`input` repeated `multiples[i]` times along each axis `i`."""
    with name_scope(name, "Tile", [input, multiples]) as scope:
        x = convert_to_tensor(input, name="input")
        counts, inputs = ints_argument(multiples, "multiples")
        return emit(Tile(counts), x, *inputs, name=scope)


@register_op("ReverseV2")
class Reverse(Op):
    axis: Ints | None

    constant_time = True
    host_inputs = (1,)

    def infer(self, x: Spec, axis: Spec | None = None) -> Spec:
        axes = all_known(static_ints(self.axis, axis, "axis"))
        if axes is not None and x.shape is not None:
            normalize_axes(axes, len(x.shape))
        return with_value(self, Spec(x.dtype, x.shape), moved=[x], read=[axis] if axis else [])

    def kernel(self, xp: ArrayModule, x: Array, axis: Array = None) -> Array:
        axes = normalize_axes(read_ints(self.axis, axis, "axis"), x.ndim)
        return x[(*[slice(None, None, -1 if at in axes else 1) for at in range(x.ndim)], ...)]

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return leading(node, reverse(dy, as_given(node, self.axis)))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        if (axes := all_known(static_ints(self.axis, rules.optional(inputs, 1), "axis"))) is None:
            return None
        labels, dims = numbered(inputs[0]), inputs[0].shape or ()
        axes, given = normalize_axes(axes, len(dims)), list[Any](labels)
        for axis in axes:
            if (length := dims[axis]) is not None:
                given[axis] = source_axis(axis, range(length)[::-1])
        key = tuple(slice(None, None, -1 if axis in axes else None) for axis in range(len(dims)))
        late = [axis for axis in axes if dims[axis] is None]
        return Rule([given], [labels], linear=1, whole=late, otherwise=lambda x, *axis: x[key])


def reverse(tensor: Any, axis: Any, name: str | None = None) -> Tensor:
    """`tensor` with its elements in the opposite order along each of the listed axes."""
    with name_scope(name, "ReverseV2", [tensor, axis]) as scope:
        x = convert_to_tensor(tensor, name="tensor")
        axes, inputs = ints_argument(axis, "axis")
        return emit(Reverse(axes), x, *inputs, name=scope)


@register_op("Roll")
class Roll(Op):
    """Both attributes are None if they are inputs."""

    shift: Ints | None
    axis: Ints | None

    host_inputs = (1, 2)
    traces_kernel = True

    def infer(self, x: Spec, shift: Spec | None = None, axis: Spec | None = None) -> Spec:
        shifts, axes = static_ints(self.shift, shift, "shift"), static_ints(self.axis, axis, "axis")
        if shifts is not None and axes is not None:
            _check_roll(x.rank, shifts, axes)
        return Spec(x.dtype, x.shape)

    def kernel(self, xp: ArrayModule, x: Array, shift: Array = None, axis: Array = None) -> Array:
        shifts, axes = read_ints(self.shift, shift, "shift"), read_ints(self.axis, axis, "axis")
        _check_roll(x.ndim, shifts, axes)
        return xp.roll(x, shifts, axes) if axes and x.size else x

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        if self.shift is None:
            return leading(node, roll(dy, -node.inputs[1], node.inputs[2]))
        return [roll(dy, [-shift for shift in self.shift], self.axis)]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        shifts = all_known(static_ints(self.shift, rules.optional(inputs, 1), "shift"))
        axes = all_known(static_ints(self.axis, rules.optional(inputs, 2), "axis"))
        if axes is None:
            return self._rule_at_run_time(inputs[0], range(inputs[0].rank or 0))
        if shifts is None or any((inputs[0].shape or ())[axis] is None for axis in axes):
            return self._rule_at_run_time(inputs[0], axes)

        def joined(x: Tensor, *rest: Tensor) -> Tensor:
            for shift, axis in zip(shifts, axes, strict=True):
                dims = x.spec.shape or ()
                lead, length = [slice(None)] * (axis % len(dims)), dims[axis] or 0
                # A piece that is most of the result would stay where it is, and so each roll
                # would move the cuts. No piece here is more than half.
                cut, middle = -shift % (length or 1), length // 2
                ends = itertools.pairwise(sorted({0, cut, middle, length}))
                pieces = sorted(ends, key=lambda piece: piece[0] < cut) or [(0, 0)]
                x = concat([x[(*lead, slice(*piece))] for piece in pieces], axis)
            return x

        return rules.along(axes, inputs[:1], outputs, joined)

    def _rule_at_run_time(self, x: Spec, axes: Sequence[int]) -> Rule:
        """It may roll along any of the `axes`."""
        rolled = dict.fromkeys(axis % (x.rank or 1) for axis in axes)

        def need(shard: Shard, axis: int) -> Need:
            wanted = RollRanges(axis, place_of(shard, axis)[1], self.shift, self.axis)
            return Need(axis, wanted, lambda peer, shape: [shape, *peer.inputs[1:]])

        def local(shard: Shard) -> Part:
            if not any(is_split(shard, axis) for axis in rolled):
                return shard.emit(self, *shard.inputs)
            return excerpt(shard, 0, [need(shard, axis) for axis in rolled])

        return Rule([numbered(x)], [numbered(x)], local=local, lengths=rolled)


@register_op("_RollRanges")
class RollRanges(Wanted):
    """What comes to lie on a device: up to the end of the axis, and on from its start."""

    shift: Ints | None
    axes: Ints | None

    @property
    def ranges_each(self) -> int:
        return 2

    def ranges(self, index: int, *inputs: Array) -> Sequence[Range]:
        shifts = read_ints(self.shift, rules.optional(inputs, 1), "shift")
        axes, rank = read_ints(self.axes, rules.optional(inputs, 2), "axis"), len(inputs[0])
        _check_roll(rank, shifts, axes)
        shift = sum(own for own, axis in zip(shifts, axes, strict=True) if axis % rank == self.axis)
        length = int(inputs[0][self.axis])
        start, stop = even_range(length, index, self.count)
        first = (start - shift) % (length or 1)
        last = first + stop - start
        return (first, min(last, length)), (0, max(last - length, 0))


def _check_roll(rank: int | None, shifts: tuple[Any, ...], axes: tuple[Any, ...]) -> None:
    if len(shifts) != len(axes):
        raise ValueError(f"roll needs one shift for each axis; got {len(shifts)} and {len(axes)}")
    for axis in axes:
        if rank is not None and axis is not None:
            normalize_axis(axis, rank)


def roll(input: Any, shift: Any, axis: Any, name: str | None = None) -> Tensor:
    """`input` moved `shift` places towards the end of `axis`, and around. Both may be lists."""
    with name_scope(name, "Roll", [input, shift, axis]) as scope:
        x = convert_to_tensor(input, name="input")
        if holds_tensor([shift, axis]):
            given = convert_to_tensor(shift, name="shift"), convert_to_tensor(axis, name="axis")
            return emit(Roll(None, None), x, *given, name=scope)
        op = Roll(ints_argument(shift, "shift")[0], ints_argument(axis, "axis")[0])
        return emit(op, x, name=scope)
