"""Walking decision trees, many trees and rows at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Cost, Op, estimated_size, register_op
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.rules import FLOAT, INDEX, check_kind, check_rank, common_dtype

# How many walks, each of one row down one tree, go on at once. A CPU's then stay in its cache.
_CPU_WALKS, _GPU_WALKS = 1 << 14, 1 << 22
# Walks that have ended are set aside, once they are this share of those that go on.
_ENDED_SHARE = 0.3
_LEVELS_BETWEEN_CHECKS = 2
_REDUCTIONS = {"sum": "add", "min": "minimum", "max": "maximum"}


@register_op("gs.WalkTrees")
class WalkTrees(Op):
    """Takes each row of `x` down each tree, and reduces the `values` of the leaves over the trees.

    From node `i`, a row goes to `children[i] + (row[features[i]] >= thresholds[i])`. A leaf is its
    own child, and its threshold is NaN. No walk has more than `depth` steps. `roots` is `[trees,
    groups]`, `values` is `[nodes, width]`, and the result is `[groups, rows, width]`. Sums are made
    in the order of the trees, so a row's result does not depend on its batch.
    """

    depth: int
    reduction: str

    def infer(
        self, x: Spec, roots: Spec, features: Spec, thresholds: Spec, children: Spec, values: Spec
    ) -> Spec:
        if self.reduction not in _REDUCTIONS:
            raise ValueError(f"reduction must be sum, min or max; got {self.reduction!r}")
        common_dtype(FLOAT, x, thresholds)
        common_dtype(INDEX, roots, features, children)
        shapes: Any = []
        for name, matrix in {"roots": roots, "x": x, "values": values}.items():
            check_rank(matrix.shape, 2, name)
            shapes.append(matrix.shape or (None, None))
        return Spec(check_kind(FLOAT, values.dtype), (shapes[0][1], shapes[1][0], shapes[2][1]))

    def work(self, x: Array, roots: Array, *tables: Array) -> int:
        return int(len(x) * roots.size * self._work_of_walk(tables[-1].shape[1]))

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        trees = (inputs[1].shape or (None,))[0] or 1
        width = (outputs[0].shape or (None,))[-1] or 1
        work = estimated_size(outputs[0]) // width * trees * self._work_of_walk(width)
        return Cost(work, work * inputs[0].dtype.size)

    def _work_of_walk(self, width: int) -> int:
        return 7 * self.depth + width

    def kernel(self, xp: ArrayModule, x: Array, roots: Array, *tables: Array) -> Array:
        *nodes, values = tables
        groups, width = roots.shape[1], values.shape[1]
        result = xp.zeros((groups, len(x), width), values.dtype)
        # Few trees and many rows at a time, so that each tree's nodes are read from cache.
        walks = _CPU_WALKS if xp is np else _GPU_WALKS
        rows = max(min(len(x), walks // groups // 4), 1)
        trees = max(walks // groups // rows, 1)
        for start in range(0, len(x), rows):
            block, total = xp.ascontiguousarray(x[start : start + rows]), None
            for first in range(0, len(roots), trees):
                leaves = self._leaves(xp, block, roots[first : first + trees], *nodes)
                total = self._reduced(xp, total, values.take(leaves, 0))
            result[:, start : start + rows] = total
        return result

    def _leaves(
        self,
        xp: ArrayModule,
        x: Array,
        roots: Array,
        features: Array,
        thresholds: Array,
        children: Array,
    ) -> Array:
        """The leaf that each row reaches from each root."""
        elements, starts = x.reshape(-1), xp.tile(xp.arange(len(x)) * x.shape[1], roots.size)
        leaves = at = roots.repeat(len(x))
        places = xp.arange(at.size)
        for level in range(min(self.depth, len(children))):
            following = children.take(at)
            if level and level % _LEVELS_BETWEEN_CHECKS == 0:
                going = xp.flatnonzero(following != at)
                if not going.size:
                    break
                if at.size - going.size > _ENDED_SHARE * at.size:
                    leaves[places] = at
                    at, following, starts, places = (
                        part.take(going) for part in (at, following, starts, places)
                    )
            tested = features.take(at)
            tested += starts
            following += elements.take(tested) >= thresholds.take(at)
            at = following
        leaves[places] = at
        return leaves.reshape(*roots.shape, len(x))

    def _reduced(self, xp: ArrayModule, total: Array, parts: Array) -> Array:
        if total is not None:
            getattr(xp, _REDUCTIONS[self.reduction])(total, parts[0], out=parts[0])
        if self.reduction == "sum" and parts.size == len(parts):
            return parts.cumsum(0)[-1]  # NumPy would sum a vector in pairs.
        return getattr(parts, self.reduction)(0)
