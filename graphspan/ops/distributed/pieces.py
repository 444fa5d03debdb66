"""The small ops that the sharding pass puts around collectives. None is in a user's graph."""

import functools
import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Kernel, KernelContext, Op, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, compatible, format_shape
from graphspan.ops.array.shapes import JoinedShape, ShapeOp
from graphspan.ops.base.arguments import Ints
from graphspan.sharding.boxes import (
    BoxCopy,
    Selection,
    key_of,
    selected,
    selected_shape,
    viewed_box,
)
from graphspan.sharding.rules import Label, Part, Shard
from graphspan.wire.framing.bfloat16 import INFINITY_BITS, QUIET_NAN_BIT, SPECIAL_BITS


@register_op("_Piece")
class Piece(Op):
    """A view of its input, which must have the shape `of`."""

    of: Shape
    selection: Selection

    constant_time = True
    prepares_transfer = True
    certain_shape = True

    def infer(self, x: Spec) -> Spec:
        if (given := x.shape if self.of is None else self.of) is None:
            return Spec(x.dtype, None)
        return Spec(x.dtype, selected_shape(self.selection, given))

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        if x.shape != self.of and not compatible(x.shape, self.of):
            raise ValueError(
                f"it was split as a tensor of shape {format_shape(self.of)}, "
                f"but has the shape {format_shape(x.shape)}"
            )
        return x[key_of(selected(self.selection, x.shape))]

    def bind(self, context: KernelContext) -> Kernel:
        if self.of is None and all(span is None or len(span) == 2 for span in self.selection):
            return operator.itemgetter(key_of(self.selection))
        return super().bind(context)

    def copied_boxes(self, shape: Ints) -> Sequence[BoxCopy]:
        box: list[Any] = selected(self.selection, shape)
        return viewed_box(tuple(box)) if self.of is None else ()


@register_op("_PartShape")
class PartShape(Op):
    """The shape of a `selection` from a tensor whose shape is the input."""

    selection: Selection

    constant_time = True
    host_inputs = (0,)

    def infer(self, shape: Spec) -> Spec:
        return Spec(shape.dtype, shape.shape)

    def kernel(self, xp: ArrayModule, shape: Array) -> Array:
        return np.array(selected_shape(self.selection, shape.reshape(-1).tolist()), shape.dtype)


def joined_shape_of(shard: Shard, position: int, labels: Mapping[int, Label]) -> Part:
    """See `Shard.joined_shape`."""
    peers = shard.peers(*labels.values()) if labels else [shard]
    grid = tuple((axis, len(shard.peers(label))) for axis, label in labels.items())
    shapes = [peer.emit(ShapeOp(dtypes.int64), peer.inputs[position]) for peer in peers]
    return shard.emit(JoinedShape(grid), *shapes)


@register_op("_Bundle")
class Bundle(Op):
    """All the inputs' elements in one vector, so that one collective serves them all."""

    traces_kernel = True

    def infer(self, *parts: Spec) -> Spec:
        return Spec(parts[0].dtype, (sum(part.size or 0 for part in parts),))

    def kernel(self, xp: ArrayModule, *parts: Array) -> Array:
        return xp.concatenate([part.reshape(-1) for part in parts])


@register_op("_Unbundle")
class Unbundle(Op):
    """The reverse of `Bundle`, as views."""

    shapes: tuple[Ints, ...]

    constant_time = True

    def __post_init__(self) -> None:
        if len(self.shapes) < 2:
            raise ValueError("a bundle holds at least two tensors")

    def infer(self, x: Spec) -> list[Spec]:
        return [Spec(x.dtype, shape) for shape in self.shapes]

    def kernel(self, xp: ArrayModule, x: Array) -> list[Array]:
        return [x[span].reshape(shape) for span, shape in _spans(self.shapes)]


@functools.lru_cache(1024)
def _spans(shapes: tuple[Ints, ...]) -> list[tuple[slice, Ints]]:
    ends = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
    return [(slice(*span), shape) for span, shape in zip(ends, shapes, strict=True)]


@register_op("_RoundToBfloat16")
class RoundToBfloat16(Op):
    """What a float32 tensor is after a transfer as bfloat16, for the device that keeps it."""

    prepares_transfer = True

    def infer(self, x: Spec) -> Spec:
        return Spec(dtypes.float32, x.shape)

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        bits = xp.ascontiguousarray(x).reshape(-1).view(np.uint32)
        magnitude = bits & 0x7FFFFFFF
        rounded = xp.where(magnitude < SPECIAL_BITS, bits + (((bits >> 16) & 1) + 0x7FFF), bits)
        rounded = xp.where(magnitude > INFINITY_BITS, bits | QUIET_NAN_BIT << 16, rounded)
        return (rounded & 0xFFFF0000).view(np.float32).reshape(x.shape)
