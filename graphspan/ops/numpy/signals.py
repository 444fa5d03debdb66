"""Sliding one vector along another, and counting a vector's elements by bins."""

from collections.abc import Sequence

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Cost, Op, estimated_size, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.arguments import Gradients
from graphspan.ops.base.core import emit
from graphspan.sharding.boxes import clipped
from graphspan.sharding.rules import Part, Rule, Shard, Specs, Via, numbered

_LONGER = "longer"


@register_op("gs.Correlate")
class Correlate(Op):
    """`y[i] = sum(x[start + i + j] * v[j])` over the `j` for which `x` has that element."""

    start: int
    length: int

    cpu_only = True
    certain_shape = True

    def infer(self, x: Spec, v: Spec) -> Spec:
        return Spec(x.dtype, (self.length,))

    def work(self, x: Array, v: Array) -> int:
        return int(self.length * v.size)

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        flops = 2 * self.length * estimated_size(inputs[1])
        return super().cost(inputs, outputs)._replace(flops=flops)

    def kernel(self, xp: ArrayModule, x: Array, v: Array) -> Array:
        span = self.start, self.start + self.length + len(v) - 1
        own, within = x[slice(*clipped(span, 0, len(x)))], clipped((0, len(x)), *span)
        if not (self.length and own.size and v.size):
            return np.zeros(self.length, x.dtype)
        before, after = within[0], span[1] - span[0] - within[1]
        if np.isfinite(v).all():
            padded = np.pad(own, (before, after)) if before or after else own
            return np.convolve(padded, v[::-1], "valid")
        # A zero of the padding, times infinity, would be NaN.
        full = np.pad(np.convolve(own, v[::-1]), (before, after))
        return full[len(v) - 1 :][: self.length]

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        x, v = node.inputs
        size, width = (int(own.shape[0]) for own in (x, v))
        dx = emit(Correlate(1 - width - self.start, size), dy, v[::-1])
        return [dx, emit(Correlate(self.start, width), x, dy)]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        """It splits the longer of `i` and `j`. The other is the halo."""
        size, width = inputs[0].size, inputs[1].size
        if size is None or not width or not self.length:
            return None
        splits_sum, halo = width > self.length, min(width, self.length) - 1

        def needs(start: int, stop: int) -> tuple[int, int]:
            return clipped((self.start + start, self.start + stop + halo * (start < stop)), 0, size)

        def local(shard: Shard) -> Part:
            if (span := shard.range(_LONGER)) is None:
                return shard.emit(self, *shard.inputs)
            start = self.start + span[0] - needs(*span)[0]
            return shard.emit(Correlate(start, *shard.shape()), *shard.inputs)

        signal = Via(_LONGER, needs, lambda at: at - self.start - halo // 2)
        of_v, of_y = (_LONGER, None) if splits_sum else (None, _LONGER)
        return Rule([[signal], [of_v]], [[of_y]], "add", local=local)


@register_op("gs.Histogram")
class Histogram(Op):
    """How many elements of the first input lie between each two edges. The last bin is closed."""

    cpu_only = True

    def infer(self, x: Spec, edges: Spec) -> Spec:
        return Spec(dtypes.int64, (edges.size and edges.size - 1,))

    def kernel(self, xp: ArrayModule, x: Array, edges: Array) -> Array:
        return np.histogram(x, edges)[0].astype(np.int64, copy=False)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return Rule([numbered(inputs[0])], [[None]], "add")
