"""Laying a model's trees out as the tables of `WalkTrees`."""

from typing import NamedTuple

import numpy as np

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.ml.branches import Branches, Splits, as_splits, levels_of
from graphspan.onnx.ml.operands import Array, as_rows
from graphspan.onnx.values import dim
from graphspan.ops.array import shapes
from graphspan.ops.array.padding import pad
from graphspan.ops.base.core import constant, emit, stop_gradient
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.indexing.trees import WalkTrees
from graphspan.ops.math.elementwise.selection import where_v2

# For each reduction: its ufunc, and the value that changes no result.
_REDUCTIONS = {"sum": (np.add, 0), "min": (np.minimum, np.inf), "max": (np.maximum, -np.inf)}


class Weights(NamedTuple):
    """What the leaves give: for each weight its leaf, its target and its value."""

    leaves: Array
    targets: Array
    values: Array


class Forest:
    """The trees of one node, on its input `x`. All ids must be in range.

    If no tree has weights for two targets, as in boosting, each target is a group of trees and a
    leaf has one value. Otherwise there is one group, and a leaf has a value for each target.
    """

    def __init__(
        self, x: Tensor, branches: Branches, roots: Array, weights: Weights, target_count: int
    ) -> None:
        is_wide = x.dtype is dtypes.float64 or branches.thresholds.dtype == np.float64
        dtype = dtypes.float64 if is_wide else dtypes.float32
        splits = as_splits(branches._replace(thresholds=branches.thresholds.astype(dtype.numpy)))
        levels = levels_of(splits.children)
        self.tree_count, self._depth, self._dtype = len(roots), len(levels), dtype
        self._weights, self._target_count = weights, target_count
        # The targets that have weights, and which of them each weight is for.
        self._targets, self._columns = np.unique(weights.targets, return_inverse=True)

        # A node of the tables stands for a reference: two for each split, and then the roots.
        references = np.concatenate([splits.children.reshape(-1), roots])
        last_leaf = max(~references.min(), weights.leaves.max(initial=0))
        # The last node is a leaf without weights, for the groups that have fewer trees.
        self._references = np.append(references, ~(last_leaf + 1))
        self._leaf_count = last_leaf + 2
        groups = self._group_of_each_tree(splits, levels, roots)
        self._is_grouped = groups is not None
        if groups is None:
            groups = np.zeros(len(roots), np.int64)
        else:
            self._columns = np.zeros_like(self._columns)
        group_count = max(len(self._targets), 1) if self._is_grouped else 1
        nodes = splits.children.size + np.arange(len(roots))
        self._has_trees = np.bincount(groups, minlength=group_count) > 0
        grid = _grid(nodes, groups, group_count, len(references))
        self._inputs = _tables(as_rows(x, dtype), grid, splits, self._references)

    def _group_of_each_tree(
        self, splits: Splits, levels: list[Array], roots: Array
    ) -> Array | None:
        """The place among the targets of each tree's only one, or None if a tree has several."""
        bounds = []
        for ufunc, nothing in (np.minimum, len(self._targets)), (np.maximum, -1):
            # A reference to a leaf counts from the end.
            bound = np.full(len(splits.children) + self._leaf_count, nothing)
            ufunc.at(bound, ~self._weights.leaves, self._columns)
            for level in reversed(levels):
                bound[level] = ufunc(*bound[splits.children[level].T])
            bounds.append(bound[roots])
        return None if (bounds[0] < bounds[1]).any() else np.maximum(bounds[1], 0)

    def reduced(self, reduction: str) -> Tensor:
        """`[rows, targets]`: the "sum", "min" or "max" of the weights reached, or else 0."""
        result = self._walk(self._weights.values, reduction)
        return result if reduction == "sum" else where_v2(self.reached(), result, 0.0)

    def reached(self) -> Array | Tensor:
        """Whether a row reaches any weight for each target: a vector if all rows are alike."""
        ones = np.ones(len(self._columns))
        leaves = ~self._references[:-1]
        if not self._by_leaf(ones, "sum")[leaves[leaves >= 0]].all():
            return self._walk(ones, "sum") > 0
        always = np.zeros(self._target_count, bool)
        always[self._targets] = self._has_trees
        return always

    def _by_leaf(self, values: Array, reduction: str) -> Array:
        ufunc, nothing = _REDUCTIONS[reduction]
        width = 1 if self._is_grouped else len(self._targets)
        table = np.full((self._leaf_count, width), nothing, self._dtype.numpy)
        ufunc.at(table, (self._weights.leaves, self._columns), values.astype(table.dtype))
        return table

    def _walk(self, values: Array, reduction: str) -> Tensor:
        table = self._by_leaf(values, reduction)[np.maximum(~self._references, 0)]
        result = emit(WalkTrees(self._depth, reduction), *self._inputs, constant(table))
        result = shapes.transpose(result[:, :, 0]) if self._is_grouped else result[0]
        if len(self._targets) == self._target_count:
            return result
        columns = np.zeros(self._target_count, np.int64)
        columns[self._targets] = 1 + np.arange(len(self._targets))
        return gather(pad(result, [[0, 0], [1, 0]]), constant(columns), axis=1)


def _grid(nodes: Array, groups: Array, count: int, filler: int) -> Array:
    """The nodes of each group as a column, in their order."""
    order, lengths = np.argsort(groups, kind="stable"), np.bincount(groups, minlength=count)
    grid = np.full((count, lengths.max()), filler)
    grid[np.arange(lengths.max()) < lengths[:, None]] = nodes[order]
    return grid.T


def _tables(x: Tensor, roots: Array, splits: Splits, references: Array) -> list[Tensor]:
    """The inputs of `WalkTrees`, but for the values."""
    width, last = dim(x, 1), splits.features.max(initial=0)
    if isinstance(width, int) and last >= width:
        raise ValueError(f"a node tests feature {last}, but the input has only {width}")
    # A column for each pair of a feature and a sign that is tested.
    pairs = np.stack([splits.features, splits.signs])
    _, firsts, columns = np.unique(2 * pairs[0] + (pairs[1] < 0), True, True)
    features, signs = pairs[:, firsts] if firsts.size else np.array([[0], [1]])
    tested = gather(stop_gradient(x), constant(features), axis=1) * constant(signs, x.dtype)
    is_leaf = references < 0
    at = np.where(is_leaf, -1, references)
    return [
        tested,
        constant(roots),
        constant(np.append(columns, 0)[at]),
        constant(np.append(splits.thresholds, np.nan)[at], x.dtype),
        constant(np.where(is_leaf, np.arange(len(at)), 2 * at)),
    ]
