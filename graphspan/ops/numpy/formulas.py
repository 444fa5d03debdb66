"""Formulas whose results have the very bits that NumPy gives."""

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.creation import ones_like, zeros_like
from graphspan.ops.base.arguments import Gradients
from graphspan.ops.base.core import emit
from graphspan.ops.math.reductions import reduce_sum
from graphspan.sharding.rules import Part, Rule, Shard, Specs, along, numbered


@register_op("gs.Ramp")
class Ramp(Op):
    """`i * step + first` for each `i` from `start` to `stop`, along a new first axis.

    The inputs have one shape. It is an op because a fused loop may round only once, and NumPy
    rounds twice.
    """

    start: int
    stop: int

    cpu_only = True
    certain_shape = True

    def infer(self, first: Spec, step: Spec) -> Spec:
        return Spec(first.dtype, (self.stop - self.start, *(first.shape or ())))

    def work(self, first: Array, step: Array) -> int:
        return (self.stop - self.start) * int(first.size)

    def kernel(self, xp: ArrayModule, first: Array, step: Array) -> Array:
        index = xp.arange(self.start, self.stop).astype(first.dtype, copy=False)
        result = index.reshape(len(index), *[1] * first.ndim) * step
        result += first
        return result

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        first = node.inputs[0]
        index = emit(self, zeros_like(first), ones_like(first))
        return [reduce_sum(dy, 0), reduce_sum(dy * index, 0)]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        def local(shard: Shard) -> Part:
            start, stop = shard.range(0) or (0, self.stop - self.start)
            return shard.emit(Ramp(self.start + start, self.start + stop), *shard.inputs)

        labels = numbered(outputs[0])
        return Rule([labels[1:], labels[1:]], [labels], local=local, positional=[0])


@register_op("gs.BesselI0")
class BesselI0(Op):
    """`numpy.i0`, which is no ufunc."""

    cpu_only = True
    certain_shape = True

    def infer(self, x: Spec) -> Spec:
        return Spec(x.dtype, x.shape)

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        return np.i0(x)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return along((), inputs, outputs)
