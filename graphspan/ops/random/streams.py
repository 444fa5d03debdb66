"""The base class of ops that draw from a stream of random numbers."""

import functools
from typing import Any

from graphspan.graph.op import Kernel, KernelContext, Op

# The graph's seed and the node's, or None for a stream that differs in every session.
Seed = tuple[int, int] | None
# A `Generator` of the array module.
Stream = Any


class RandomOp(Op):
    """An op whose kernel takes its stream after the array module."""

    seed: Seed

    stateful = True

    def bind(self, context: KernelContext) -> Kernel:
        stream = context.state(lambda: context.xp.random.default_rng(self.seed))
        return functools.partial(self.kernel, context.xp, stream)
