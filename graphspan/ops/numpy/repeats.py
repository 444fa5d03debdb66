"""Results that have an element several times: in a run, or in windows that overlap."""

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.creation import zeros_like
from graphspan.ops.array.padding import pad
from graphspan.ops.base.arguments import Gradients
from graphspan.ops.base.core import emit
from graphspan.ops.math.elementwise.arithmetic import add_n
from graphspan.ops.numpy.index_arrays import Put
from graphspan.ops.numpy.iota import Iota
from graphspan.ops.numpy.masks import TakeMasked
from graphspan.sharding.rules import Rule, Specs, Via, numbered


@register_op("gs.Repeat")
class Repeat(TakeMasked):
    """In place of a mask, it has a vector that says how often to take each element."""

    cpu_only = True

    def work(self, x: Array, repeats: Array) -> int:
        return self.counts[-1] * int(x.size) // max(len(repeats), 1)

    def kernel(self, xp: ArrayModule, x: Array, mask: Array) -> Array:
        return xp.repeat(x, mask, self.axis)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        (x, repeats), length = node.inputs, self.bounds[-1]
        sources = emit(Repeat(0, self.bounds, self.counts), emit(Iota(0, length)), repeats)
        add = Put(self.axis, (length,), (0,), function="add")
        return [emit(add, zeros_like(x), dy, sources), None]


@register_op("gs.SlidingWindows")
class SlidingWindows(Op):
    """Each run of `length` elements along an axis, as a new last axis. It copies nothing."""

    axis: int
    length: int

    cpu_only = True
    constant_time = True
    certain_shape = True

    def infer(self, x: Spec) -> Spec:
        shape = list(x.shape or ())
        shape[self.axis] = max((shape[self.axis] or 0) - self.length + 1, 0)
        return Spec(x.dtype, (*shape, self.length))

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        shape = [*x.shape, self.length]
        shape[self.axis] = max(shape[self.axis] - self.length + 1, 0)
        strides = *x.strides, x.strides[self.axis]
        return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        terms, amounts = [], [(0, 0)] * (len(dy.shape) - 1)
        for offset in range(self.length):
            amounts[self.axis] = offset, self.length - 1 - offset
            terms.append(pad(dy[..., offset], amounts))
        return [add_n(terms)]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        def needs(start: int, stop: int) -> tuple[int, int]:
            return start, stop + (self.length - 1) * (stop > start)

        labels = numbered(inputs[0])
        given = [Via(a, needs, lambda at: at) if a == self.axis else a for a in labels]
        return Rule([given], [[*labels, None]])
