"""Consecutive integers, of which each device makes its own."""

from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.sharding.rules import Part, Rule, Shard, Specs


@register_op("gs.Iota")
class Iota(Op):
    start: int
    stop: int

    certain_shape = True

    def infer(self) -> Spec:
        return Spec(dtypes.int64, (self.stop - self.start,))

    def work(self) -> int:
        return self.stop - self.start

    def kernel(self, xp: ArrayModule) -> Array:
        return xp.arange(self.start, self.stop, dtype=dtypes.int64.numpy)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        def local(shard: Shard) -> Part:
            start, stop = shard.range(0) or (0, self.stop - self.start)
            return shard.emit(Iota(self.start + start, self.start + stop))

        return Rule([], [[0]], local=local)
