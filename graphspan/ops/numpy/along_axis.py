"""Reading and assigning by indices along one axis, with other indices for each line."""

from typing import Any

from graphspan.graph.op import Array, ArrayModule, Op, op_base, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.broadcast import broadcast_to
from graphspan.ops.array.creation import zeros_like
from graphspan.ops.array.shapes import reshape
from graphspan.ops.base.arguments import Gradients, Ints
from graphspan.ops.base.core import emit
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.numpy.index_arrays import Put, Take
from graphspan.ops.numpy.iota import Iota
from graphspan.sharding.rules import Part, Rule, Shard, Specs, along, numbered


@op_base
class AlongAxis(Op):
    """Its inputs differ in shape only along `axis`, so splitting another moves nothing."""

    axis: int
    # The whole length of that axis, and where the first input begins along it.
    length: int
    origin: int = 0

    raises = IndexError
    cpu_only = True
    certain_shape = True

    def _spread(self, xp: ArrayModule, x: Array, index: Array) -> tuple[Ints, Ints, list[Array]]:
        """The lengths, origins and indices of a `ByIndices` op that does the same."""
        lengths, origins = list(x.shape), [0] * x.ndim
        indices = list(xp.indices(index.shape, sparse=True))
        lengths[self.axis], origins[self.axis], indices[self.axis] = self.length, self.origin, index
        return tuple(lengths), tuple(origins), indices

    def _origin(self, shard: Shard) -> int:
        return (shard.range(self.axis) or (0,))[0]


@register_op("gs.TakeAlong")
class TakeAlong(AlongAxis):
    """`take_along_axis`, with zeros for the elements that the input, as a part, lacks."""

    def infer(self, x: Spec, index: Spec) -> Spec:
        return Spec(x.dtype, index.shape)

    def kernel(self, xp: ArrayModule, x: Array, index: Array) -> Array:
        lengths, origins, indices = self._spread(xp, x, index)
        return Take(0, lengths, origins).kernel(xp, x, *indices)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        x, index = node.inputs
        return [emit(PutAlong(self.axis, self.length, 0, "add"), zeros_like(x), dy, index), None]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        def local(shard: Shard) -> Part:
            return shard.emit(TakeAlong(self.axis, self.length, self._origin(shard)), *shard.inputs)

        picked: list[Any] = numbered(inputs[1])
        picked[self.axis] = "picks"
        return Rule(
            [numbered(inputs[0]), picked], [picked], "add", local=local, positional=[self.axis]
        )


@register_op("gs.PutAlong")
class PutAlong(AlongAxis):
    """The first input after `put_along_axis`. With the `function` "add", the values are added."""

    function: str = ""

    def infer(self, x: Spec, values: Spec, index: Spec) -> Spec:
        return Spec(x.dtype, x.shape)

    def kernel(self, xp: ArrayModule, x: Array, values: Array, index: Array) -> Array:
        lengths, origins, indices = self._spread(xp, x, index)
        return Put(0, lengths, origins, function=self.function).kernel(xp, x, values, *indices)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        x, values, index = node.inputs
        take = TakeAlong(self.axis, self.length)
        if self.function:
            return [dy, emit(take, dy, index), None]
        # Of the values for one place, only the last is in the result.
        shape = index.shape.as_list()
        line = [n if axis == self.axis else 1 for axis, n in enumerate(shape)]
        turns = broadcast_to(reshape(emit(Iota(0, shape[self.axis] or 0)), line), shape)
        last = emit(take, emit(self, zeros_like(x, dtypes.int64), turns, index), index)
        picked = where_v2(equal(last, turns), emit(take, dy, index), 0)
        return [emit(self, dy, zeros_like(values), index), picked, None]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        def local(shard: Shard) -> Part:
            op = PutAlong(self.axis, self.length, self._origin(shard), self.function)
            return shard.emit(op, *shard.inputs)

        labels, lines = numbered(inputs[0]), numbered(inputs[0], [self.axis])
        return Rule([labels, lines, lines], [labels], local=local, positional=[self.axis])


@register_op("gs.InRange")
class InRange(Op):
    """The input, which must have only integers from 0 up to `stop`."""

    stop: int
    problem: str

    raises = ValueError
    cpu_only = True
    certain_shape = True

    def infer(self, x: Spec) -> Spec:
        return Spec(x.dtype, x.shape)

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        if x.size and (x.min() < 0 or x.max() >= self.stop):
            raise ValueError(self.problem)
        return x

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return along((), inputs, outputs)
