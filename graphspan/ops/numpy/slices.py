"""Assigning to a slice, and reading one that begins where the step's data says."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphspan.graph.op import Array, ArrayModule, Cost, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.broadcast import unbroadcast
from graphspan.ops.array.creation import zeros, zeros_like
from graphspan.ops.array.slice_parts import positions_in, slice_axis
from graphspan.ops.array.slicing import StridedSlice
from graphspan.ops.base.accumulation import additive_zero
from graphspan.ops.base.arguments import Gradients, Ints, leading
from graphspan.ops.base.core import emit
from graphspan.sharding.boxes import BoxCopy, Range, clipped, key_of, whole_box
from graphspan.sharding.rules import Part, Rule, Shard, Specs, numbered

# A `range` as an attribute: its start, stop and step.
Span = tuple[int, int, int]


class Moving(NamedTuple):
    """An axis along which a slice of `length` elements begins at a fed index."""

    axis: int
    length: int
    # The length of the whole axis, and where the op's input begins along it.
    whole: int
    origin: int = 0
    # The user wrote `i : i + length`, which in NumPy is empty if it ends at 0.
    is_slice: bool = False


def slice_shape(moving: Sequence[Any], shape: Sequence[Any]) -> Ints:
    """That of the slice with these `Moving` axes, of a tensor of this shape."""
    lengths = {own[0]: own[1] for own in moving}
    return tuple(lengths.get(axis, length) for axis, length in enumerate(shape))


def span_of(taken: range) -> Span:
    """With the same numbers for all ranges that are equal."""
    if len(taken) < 2:
        return (taken[0], taken[0] + 1, 1) if taken else (0, 0, 1)
    return taken[0], taken[-1] + (1 if taken.step > 0 else -1), taken.step


def bounds_of(span: Span) -> tuple[int, int | None, int]:
    """The arguments of `slice`."""
    return span[0], None if span[1] < 0 else span[1], span[2]


def if_static(inputs: Specs, rule: Rule) -> Rule | None:
    """For a rule that needs every length, as an Array has them."""
    return rule if all(spec.size is not None for spec in inputs) else None


def _overlaps(moving: Sequence[Any], starts: Array, shape: Ints) -> dict[int, tuple[Range, Range]]:
    """By axis: what the input has of the slice, and where that lies in the slice."""
    found = {}
    for along, index in zip(moving, starts.tolist(), strict=True):
        axis, length, whole, origin, is_slice = along
        start = index + whole * (index < 0)
        if not 0 <= start <= whole - length or (is_slice and index == -length):
            is_index = length == 1 and not is_slice
            what = f"index {index}" if is_index else f"the slice {index}:{index + length}"
            raise IndexError(f"{what} is out of bounds for axis {axis} with size {whole}")
        own, wanted = (origin, origin + shape[axis]), (start, start + length)
        found[axis] = clipped(wanted, *own), clipped(own, *wanted)
    return found


def _of_part(moving: Sequence[Any], shard: Shard) -> tuple[Moving, ...]:
    return tuple(Moving(*own)._replace(origin=(shard.range(own[0]) or (0,))[0]) for own in moving)


@register_op("gs.SliceAt")
class SliceAt(Op):
    """The second input has a start for each `Moving` axis. What the first lacks is zero."""

    moving: tuple[Any, ...]
    # The client has seen to it that the slice is within bounds.
    is_checked: bool = False

    raises = IndexError
    host_inputs = (1,)
    certain_shape = True

    def infer(self, x: Spec, starts: Spec) -> Spec:
        return Spec(x.dtype, slice_shape(self.moving, x.shape or ()))

    def work(self, x: Array, starts: Array) -> int:
        return math.prod(slice_shape(self.moving, x.shape))

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        return super().cost(outputs, outputs)

    def kernel(self, xp: ArrayModule, x: Array, starts: Array) -> Array:
        """It copies, since a view would keep the next assignment from working in place."""
        found = _overlaps(self.moving, starts, x.shape)
        source, target = (
            key_of([found[axis][side] if axis in found else None for axis in range(x.ndim)])
            for side in (0, 1)
        )
        if (part := x[source]).shape == (shape := slice_shape(self.moving, x.shape)):
            return part.copy()
        result = xp.full(shape, additive_zero(x.dtype), x.dtype)
        result[target] = part
        return result

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        x, starts = node.inputs
        op = SetSlice(tuple((0, int(n), 1) for n in node.outputs[0].shape), self.moving)
        return leading(node, emit(op, zeros_like(x), dy, starts))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        def local(shard: Shard) -> Part:
            return shard.emit(SliceAt(_of_part(self.moving, shard)), *shard.inputs)

        labels = numbered(inputs[0], [own[0] for own in self.moving])
        return if_static(
            inputs, Rule([numbered(inputs[0])], [labels], "add", local=local, selects=True)
        )


@register_op("gs.SetSlice")
class SetSlice(Op):
    """The first input, with the second in a slice. That has the same rank, and is broadcast.

    Along the `Moving` axes, the slice begins at the indices in the third input.
    """

    spans: tuple[Span, ...]
    moving: tuple[Any, ...] = ()
    is_checked: bool = False

    raises = IndexError
    in_place = True
    host_inputs = (2,)
    certain_shape = True

    def infer(self, x: Spec, value: Spec, starts: Spec | None = None) -> Spec:
        return Spec(x.dtype, x.shape)

    def result_shape(self, x: Array, value: Array, starts: Array = None) -> Ints:
        return tuple(x.shape)

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        written = inputs[0]._replace(shape=tuple(len(range(*span)) for span in self.spans))
        return super().cost([written], [written])

    def kernel(
        self, xp: ArrayModule, x: Array, value: Array, starts: Array = None, *, out: Array = None
    ) -> Array:
        key: list[Any] = [slice(*bounds_of(span)) for span in self.spans]
        if self.moving:
            for axis, (own, within) in _overlaps(self.moving, starts, x.shape).items():
                key[axis] = slice(*own)
                if value.shape[axis] != 1:
                    value = value[key_of([*[None] * axis, within])]
        if out is not x:
            value = value.copy() if out is value else value
            out = xp.empty(x.shape, x.dtype) if out is None else out
            kept = [box for _, box, _ in self.copied_boxes(x.shape, value.shape)[1:]]
            for box in kept or [()]:
                out[key_of(box)] = x[key_of(box)]
        out[(*key, ...)] = value
        return out

    def copied_boxes(self, shape: Ints, given: Ints, *others: Ints) -> Sequence[BoxCopy]:
        """Only if the slice is most of the tensor. Less is better written in place."""
        inside = tuple(span[:2] for span in self.spans)
        is_box = tuple(stop - start for start, stop in inside) == given and not self.moving
        if not is_box or 2 * math.prod(given) <= math.prod(shape):
            return ()
        copies: list[BoxCopy] = [(1, whole_box(given), inside)]
        for axis, (start, stop) in enumerate(inside):
            for edge in ((0, start), (stop, shape[axis])):
                box = (*inside[:axis], edge, *whole_box(shape)[axis + 1 :])
                copies.append((0, box, box))
        return copies

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        _, value, *starts = node.inputs
        moved = {own[0] for own in self.moving}
        index = [(None,) * 3 if a in moved else bounds_of(s) for a, s in enumerate(self.spans)]
        part = emit(StridedSlice(tuple(index)), dy)
        part = emit(SliceAt(self.moving), part, *starts) if starts else part
        rest = emit(self, dy, zeros([1] * len(self.spans), dy.dtype), *starts)
        return [rest, unbroadcast(part, value, part.spec.shape), *[None] * len(starts)]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        ranges, moved = [range(*span) for span in self.spans], {own[0] for own in self.moving}
        of_value = [
            None if axis in moved or length != len(taken) else slice_axis(axis, taken)
            for axis, (taken, length) in enumerate(zip(ranges, inputs[1].shape or (), strict=True))
        ]

        def local(shard: Shard) -> Part:
            own = [
                taken if axis in moved else _within(taken, shard.range(axis))
                for axis, taken in enumerate(ranges)
            ]
            if not all(own) and not moved:
                return shard.inputs[0]
            op = SetSlice(tuple(map(span_of, own)), _of_part(self.moving, shard))
            return shard.emit(op, *shard.inputs)

        labels = numbered(inputs[0])
        return if_static(inputs, Rule([labels, of_value], [labels], local=local))


def _within(taken: range, span: Range | None) -> range:
    """Those of the indices that lie in a part, counted from its start."""
    if span is None:
        return taken
    own = taken[slice(*positions_in(taken, *span))]
    return range(own.start - span[0], own.stop - span[0], own.step)
