"""Broadcasting a tensor to a shape, and summing a gradient back from it."""

import math
from collections.abc import Sequence
from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Shape, Spec, format_shape
from graphspan.ops.array.excerpts import Need, Wanted, excerpt, is_split, place_of
from graphspan.ops.array.shapes import Reshaper, shape_of
from graphspan.ops.base.accumulation import sum_along
from graphspan.ops.base.arguments import (
    Gradients,
    Ints,
    all_known,
    ints_argument,
    leading,
    read_ints,
    static_ints,
)
from graphspan.ops.base.core import convert_to_tensor, emit
from graphspan.ops.base.rules import check_dimensions
from graphspan.sharding import rules
from graphspan.sharding.boxes import Range, even_range
from graphspan.sharding.rules import Axes, Part, Rule, Shard, Specs, numbered


@register_op("BroadcastTo")
class BroadcastTo(Reshaper):
    """It copies: a view with zero strides would keep later kernels off BLAS and vector loops."""

    shape: Ints | None

    host_inputs = (1,)

    def infer(self, x: Spec, shape: Spec | None = None) -> Spec:
        return Spec(x.dtype, _stretched(x.shape, static_ints(self.shape, shape, "shape")))

    def result_shape(self, x: Array, shape: Array = None) -> Ints:
        dims = read_ints(self.shape, shape, "shape")
        _stretched(x.shape, dims)
        return dims

    def work(self, x: Array, shape: Array = None) -> int:
        return math.prod(read_ints(self.shape, shape, "shape"))

    def kernel(self, xp: ArrayModule, x: Array, shape: Array = None, *, out: Array = None) -> Array:
        if out is None:
            out = xp.empty(self.result_shape(x, shape), x.dtype)
        out[...] = x
        return out

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return leading(node, unbroadcast(dy, node.inputs[0], node.outputs[0].spec.shape))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        given, made = rules.broadcasting(inputs[0]), rules.broadcasting(outputs[0])
        extra = len(made) - len(given)
        unknown = [axis for axis, length in enumerate(inputs[0].shape or ()) if length is None]
        for axis in unknown:
            given[axis] = made[extra + axis] = axis

        def need(shard: Shard, axis: int) -> Need:
            wanted = BroadcastRanges(axis, place_of(shard, axis)[1], self.shape)
            return Need(axis, wanted, lambda peer, shape: [shape, *peer.inputs[1:]])

        def local(shard: Shard) -> Part:
            x = excerpt(shard, 0, [need(shard, axis) for axis in unknown if is_split(shard, axis)])
            shape = shard.shape_vector(rules.optional(shard.inputs, 1))
            return shard.emit(BroadcastTo(None), x, shape)

        return Rule([given], [made], local=local, lengths=dict.fromkeys(unknown))


@register_op("_BroadcastRanges")
class BroadcastRanges(Wanted):
    """Each device needs its own range, or else the only row."""

    shape: Ints | None

    def ranges(self, index: int, *shapes: Array) -> Sequence[Range]:
        given = shapes[0].tolist()
        target = read_ints(self.shape, rules.optional(shapes, 1), "shape")[self.axis - len(given)]
        if given[self.axis] not in (1, target):
            raise ValueError(f"cannot broadcast an axis of length {given[self.axis]} to {target}")
        return [(0, 1) if given[self.axis] == 1 else even_range(target, index, self.count)]


def _stretched(source: Shape, target: Shape) -> Shape:
    """Return `target` with what `source` adds to it. Raises ValueError if it cannot stretch so."""
    check_dimensions(target)
    if source is None or target is None:
        return target
    extra = len(target) - len(source)
    pairs = list(zip(source, target[extra:], strict=False))
    if extra < 0 or any(old not in (1, None) and new not in (old, None) for old, new in pairs):
        raise ValueError(f"cannot broadcast {format_shape(source)} to {format_shape(target)}")
    return (*target[:extra], *(new if old in (1, None) else old for old, new in pairs))


def broadcast_to(input: Any, shape: Any, name: str | None = None) -> Tensor:
    """`input` repeated along new leading dimensions, and along those of length 1, to `shape`."""
    with name_scope(name, "BroadcastTo", [input, shape]) as scope:
        x = convert_to_tensor(input, name="input")
        dims, inputs = ints_argument(shape, "shape")
        return emit(BroadcastTo(dims), x, *inputs, name=scope)


@register_op("_Unbroadcast")
class Unbroadcast(Op):
    """Sums a gradient down to `shape`, or if that is None, to the shape of a second input."""

    shape: Ints | None

    traces_kernel = True

    def infer(self, dy: Spec, like: Spec | None = None) -> Spec:
        return Spec(dy.dtype, self.shape if like is None else like.shape)

    def kernel(self, xp: ArrayModule, dy: Array, like: Array = None) -> Array:
        shape: Any = self.shape if like is None else like.shape
        if dy.shape == shape:
            return dy
        extra = dy.ndim - len(shape)
        axes = tuple(range(extra))
        if 1 not in shape:
            return sum_along(xp, dy, axes)
        axes += tuple([axis for axis, dim in enumerate(shape, extra) if dim == 1])
        return sum_along(xp, dy, axes).reshape(shape)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return leading(node, broadcast_to(dy, shape_of(node.inputs[0])))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        given, shape = inputs[0].shape or (), outputs[0].shape or ()
        extra = len(given) - len(shape)
        kept = [None if dim == 1 else axis for axis, dim in enumerate(shape, extra)]

        def local(shard: Shard) -> Part:
            if None in shard.shape():
                return shard.emit(self, *shard.inputs)
            return shard.emit(Unbroadcast(shard.shape()), shard.inputs[0])

        labels: list[Axes] = [numbered(inputs[0]), kept]
        like = 1 if len(inputs) > 1 else None
        return Rule(labels[: len(inputs)], [kept], "add", 1, local, shaped_like=like)


def unbroadcast(dy: Tensor, x: Tensor, *others: Shape) -> Tensor:
    """The gradient for `x`, given `dy` for `x` as it was broadcast against the shapes `others`."""
    shape = x.spec.shape
    if not any(_may_stretch(shape, other) for other in others):
        return dy
    known = all_known(shape)
    return emit(Unbroadcast(known), dy, *([x] if known is None else []), name="unbroadcast")


def _may_stretch(shape: Shape, other: Shape) -> bool:
    if other == ():
        return False
    if shape is None or other is None or len(other) > len(shape):
        return True
    pairs = zip(reversed(shape), reversed(other), strict=False)
    return any(mine in (1, None) and theirs != 1 for mine, theirs in pairs)
