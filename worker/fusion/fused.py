"""What every way of running a group shares: the early nodes, and the buffers for the results."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from graphspan.graph.op import Array, Op
from graphspan.wire.memory.buffers import owns_its_memory, shareable_segment
from graphspan.wire.memory.pool import BufferPool
from graphspan.worker.codegen.instructions import Group
from graphspan.worker.codegen.kernels import SMALL_WORK
from graphspan.worker.fusion.layout import Layout
from graphspan.worker.fusion.lowering import traced

# These take about so many times as long as the primitives that are a machine instruction.
_COSTLY, _COSTLY_WEIGHT = {"exp", "log", "tanh", "erf", "sin", "cos", "power"}, 8


class Fused:
    """A group, for inputs of certain shapes. Any number of steps may call it at once."""

    def __init__(self, group: Group, layout: Layout) -> None:
        self.group = group
        self.layout = layout
        self.size = layout.size
        self.is_large = layout.size * len(layout.fused) >= SMALL_WORK

    def __call__(self, spare: Array | None, *inputs: Array) -> Sequence[Array]:
        """Return the outputs. `spare` is an input that nobody else refers to."""
        raise NotImplementedError

    @functools.cached_property
    def shares(self) -> list[tuple[int, float, tuple[int, ...], int]]:
        """Each node's id, estimated share of the time, shape and bytes, for a traced step."""
        group, shapes = self.group, self.layout.shapes
        weights = [
            max(math.prod(shapes[v]) for v in (value, *operands)) * _weight(op, operands)
            for value, op, operands in group.members()
        ]
        total = sum(weights)
        return [
            (node.id, weight / total, shapes[value], self.nbytes(value))
            for node, weight, (value, _, _) in zip(
                group.nodes, weights, group.members(), strict=True
            )
        ]

    def nbytes(self, value: int) -> int:
        """The size that a value has, or would have if it were made whole."""
        return math.prod(self.layout.shapes[value]) * self.group.dtypes[value].size


# The fused form of a group for these inputs, or None to run its nodes one by one.
Choose = Callable[..., Fused | None]


class HostFused(Fused):
    """Runs on NumPy's arrays. A subclass fills the results."""

    def __init__(
        self, group: Group, layout: Layout, pool: BufferPool, shared: Collection[int]
    ) -> None:
        """The values in `shared` are best made in shared memory."""
        super().__init__(group, layout)
        self._pool = pool
        inner = {value for value, _, _ in layout.fused}
        self.results = [value for value in group.outputs if value in inner]
        self._forms = [
            (value, layout.shapes[value], group.dtypes[value].numpy, value in shared)
            for value in self.results
        ]
        # Only the last node writes to a block after every input's part of it has been read.
        value, op, _ = layout.fused[-1]
        self._overwrites = value if op.in_place and layout.shapes[value] == layout.full else None

    def __call__(self, spare: Array | None, *inputs: Array) -> Sequence[Array]:
        values = dict(enumerate(inputs))
        for value, op, operands in self.layout.early:
            values[value] = op.kernel(np, *[values[operand] for operand in operands])
            if spare is not None and np.may_share_memory(values[value], spare):
                spare = None
        for value, shape, dtype, shared in self._forms:
            if margins := self.layout.margins.get(value):
                values[value] = margins.empty(self._pool, dtype, shared)
                continue
            reuse = value == self._overwrites and _can_hold(spare, shape, dtype, shared)
            values[value] = spare if reuse else self._pool.empty(shape, dtype, shared=shared)
        self.fill(values)
        return [values[value] for value in self.group.outputs]

    def fill(self, values: dict[int, Array]) -> None:
        """Compute the fused nodes. `values` has their operands, and an array for each result."""
        raise NotImplementedError


def _weight(op: Op, operands: Sequence[int]) -> int:
    primitives = traced(op, operands, -1, np.dtype(np.float32), itertools.count(-2, -1))
    return _COSTLY_WEIGHT if any(primitive.name in _COSTLY for primitive in primitives) else 1


def _can_hold(spare: Array | None, shape: tuple[int, ...], dtype: Any, shared: bool) -> bool:
    return (
        spare is not None
        and (spare.shape, spare.dtype) == (shape, dtype)
        and owns_its_memory(spare)
        and not (shared and shareable_segment(spare) is None)
    )
