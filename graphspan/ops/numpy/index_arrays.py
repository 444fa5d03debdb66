"""Reading and assigning by arrays of indices, under NumPy's rules."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from graphspan.graph.op import Array, ArrayModule, Cost, Op, op_base, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.broadcast import broadcast_to, unbroadcast
from graphspan.ops.array.creation import fill, zeros, zeros_like
from graphspan.ops.array.shapes import reshape
from graphspan.ops.base.accumulation import additive_zero
from graphspan.ops.base.arguments import Gradients, Ints
from graphspan.ops.base.core import constant, emit
from graphspan.ops.base.rules import broadcast_shape
from graphspan.ops.math.elementwise.base import broadcast_size
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.numpy.iota import Iota
from graphspan.ops.numpy.slices import if_static
from graphspan.ops.numpy.ufuncs import ufunc_in
from graphspan.sharding.rules import Part, Rule, Shard, Specs, broadcasting, numbered


def check_bounds(low: int, high: int, axis: int, length: int) -> None:
    """Raise NumPy's IndexError unless the indices from `low` to `high` are all on the axis."""
    if low < -length or high >= length:
        index = high if high >= length else low
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")


@op_base
class ByIndices(Op):
    """Its last inputs broadcast together, and index neighbouring axes of the first from `axis`."""

    axis: int
    # The whole length of each of those axes, and where the first input begins along it.
    lengths: Ints
    origins: Ints
    # The client has seen to it that the indices are within bounds.
    is_checked: bool = False

    raises = IndexError
    certain_shape = True

    def _picked(self, shape: Sequence[Any], picks: Sequence[Any]) -> tuple[Any, ...]:
        return *shape[: self.axis], *picks, *shape[self.axis + len(self.lengths) :]

    def _own(self, xp: ArrayModule, x: Array, indices: Sequence[Array]) -> tuple[list[Any], Any]:
        """The indices that are within `x`, and which those are; None if all are."""
        own, inside = [], None
        for at, (index, whole) in enumerate(zip(indices, self.lengths, strict=True)):
            low, high = (int(index.min()), int(index.max())) if index.size else (0, -1)
            check_bounds(low, high, self.axis + at, whole)
            index = xp.where(index < 0, index + whole, index) if low < 0 else xp.asarray(index)
            if (length := x.shape[self.axis + at]) != whole:
                index = index - self.origins[at]
                here = (index >= 0) & (index < length)
                inside = here if inside is None else inside & here
            own.append(index)
        if inside is None:
            return own, None
        *own, inside = xp.broadcast_arrays(*own, inside)
        return [index[inside] for index in own], inside

    def _key(self, *indices: Any) -> tuple[Any, ...]:
        return *[slice(None)] * self.axis, *indices

    def _origins(self, shard: Shard) -> Ints:
        axes = range(self.axis, self.axis + len(self.lengths))
        return tuple((shard.range(axis) or (0,))[0] for axis in axes)


def _broadcast(indices: Sequence[Spec]) -> tuple[Any, ...]:
    return functools.reduce(broadcast_shape, [index.shape for index in indices]) or ()


@register_op("gs.Take")
class Take(ByIndices):
    """`x[:, :, i, j]`, with zeros for the elements that `x`, as a part, lacks."""

    def infer(self, x: Spec, *indices: Spec) -> Spec:
        return Spec(x.dtype, self._picked(x.shape or (), _broadcast(indices)))

    def work(self, x: Array, *indices: Array) -> int:
        return int(math.prod(self._picked(x.shape, [broadcast_size(*indices)])))

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        return super().cost([*outputs, *inputs[1:]], outputs)

    def kernel(self, xp: ArrayModule, x: Array, *indices: Array) -> Array:
        own, inside = self._own(xp, x, indices)
        if len(own) == 1 and x.flags.c_contiguous:
            picked = x.take(own[0], self.axis)
        else:
            picked = xp.array(x[self._key(*own)], order="C", copy=None if own[0].ndim else True)
        if inside is None:
            return picked
        result = xp.full(self._picked(x.shape, inside.shape), additive_zero(x.dtype), x.dtype)
        result[self._key(inside)] = picked
        return result

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        x, *indices = node.inputs
        add = Put(self.axis, self.lengths, self.origins, function="add")
        return [emit(add, zeros_like(x), dy, *indices), *[None] * len(indices)]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        def local(shard: Shard) -> Part:
            return shard.emit(Take(self.axis, self.lengths, self._origins(shard)), *shard.inputs)

        labels = numbered(inputs[0])
        picked = self._picked(labels, range(-len(_broadcast(inputs[1:])), 0))
        rule = Rule(
            [labels, *map(broadcasting, inputs[1:])], [picked], "add", local=local, selects=True
        )
        return if_static(inputs, rule)


@register_op("gs.Put")
class Put(ByIndices):
    """The first input after `x[:, :, i, j] = values`, or after `ufunc.at` if it has a `function`.

    The values have the rank of what the indices pick, and are broadcast.
    """

    function: str = ""

    # On a GPU, any of the values for one place may be the one that stays.
    cpu_only = True
    in_place = True

    def infer(self, x: Spec, values: Spec, *indices: Spec) -> Spec:
        return Spec(x.dtype, x.shape)

    def result_shape(self, x: Array, *others: Array) -> Ints:
        return tuple(x.shape)

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        return super().cost(inputs[1:], ())

    def kernel(
        self, xp: ArrayModule, x: Array, values: Array, *indices: Array, out: Array = None
    ) -> Array:
        own, inside = self._own(xp, x, indices)
        if inside is not None:
            values = xp.broadcast_to(values, self._picked(x.shape, inside.shape))[self._key(inside)]
        if out is None or any(out is other for other in (values, *own)):
            out = xp.array(x, order="C")
        elif out is not x:
            out[...] = x
        if self.function:
            ufunc = ufunc_in(xp, self.function)
            ufunc.at(out, self._key(*own), *[values][: ufunc.nin - 1])
        else:
            out[self._key(*own)] = values
        return out

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        _, values, *indices = node.inputs
        if self.function not in ("", "add", "subtract"):
            raise LookupError(f"no gradient is defined for {self.function}.at")
        picked = emit(Take(self.axis, self.lengths, self.origins), dy, *indices)
        if not self.function:
            dy = emit(self, dy, zeros([1] * (values.spec.rank or 0), dy.dtype), *indices)
            picked = where_v2(self._is_last(dy, indices), picked, 0)
        picked = unbroadcast(picked, values, picked.spec.shape)
        return [dy, -picked if self.function == "subtract" else picked, *[None] * len(indices)]

    def _is_last(self, x: Tensor, indices: Sequence[Tensor]) -> Tensor:
        """Of the values for one place, only the last is in the result."""
        shape = _broadcast([index.spec for index in indices])
        turns = broadcast_to(reshape(emit(Iota(0, math.prod(shape))), shape), shape)
        blank = fill(self.lengths, constant(-1, dtypes.int64))
        last = emit(Put(0, self.lengths, self.origins), blank, turns, *indices)
        kept = equal(emit(Take(0, self.lengths, self.origins), last, *indices), turns)
        return reshape(kept, self._picked([1] * (x.spec.rank or 0), shape))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        def local(shard: Shard) -> Part:
            op = Put(self.axis, self.lengths, self._origins(shard), function=self.function)
            return shard.emit(op, *shard.inputs)

        labels = numbered(inputs[0])
        of_values = self._picked(labels, [None] * len(_broadcast(inputs[2:])))
        return if_static(inputs, Rule([labels, of_values], [labels], local=local, stretches=True))
