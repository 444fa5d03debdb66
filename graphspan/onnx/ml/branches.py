"""Rewriting the tests of a model's trees as the one test that `WalkTrees` makes.

A reference to a branch is its index. A reference to leaf `i` is `~i`, which is negative.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from graphspan.onnx.ml.operands import Array

# In the order in which TreeEnsemble numbers them.
MODES = "LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"
LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(len(MODES))


class Branches(NamedTuple):
    """The branches as the model gives them, an element for each."""

    modes: Array
    features: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    # Whether NaN counts as true.
    missing_is_true: Array
    # The set of each branch that tests for membership.
    members: Mapping[int, Array]


class Splits(NamedTuple):
    """Branches that test `sign * x[feature] >= threshold`, which is false for NaN."""

    features: Array
    signs: Array
    thresholds: Array
    # A row for each: where to go if the test is false, and if it is true.
    children: Array


def as_splits(branches: Branches) -> Splits:
    """Equivalent splits, for thresholds and inputs of one dtype. Each branch keeps its index."""
    modes, thresholds, missing = branches.modes, branches.thresholds, branches.missing_is_true
    # NaN fails every comparison, so where it counts as true, test the opposite and swap the ways.
    signs = np.where((modes <= LT) != missing, -1, 1)
    is_strict = ((modes == LT) | (modes == GT)) != missing
    limits = np.where(signs < 0, -thresholds, thresholds)
    with np.errstate(over="ignore"):
        above = np.where(limits == np.inf, np.nan, np.nextafter(limits, np.inf))
    limits = np.where(is_strict, above, limits)
    limits[np.isnan(thresholds) & missing] = -np.inf
    ways = np.stack([branches.if_false, branches.if_true], 1)
    splits = Splits(
        branches.features, signs, limits, np.where(missing[:, None], ways[:, ::-1], ways)
    )
    return _with_searches(splits, branches)


def _with_searches(splits: Splits, branches: Branches) -> Splits:
    """Make each test for equality or membership a binary search, whose steps are new splits."""
    added: list[tuple[int, int, float, tuple[int, int]]] = []

    def split(feature: int, sign: int, limit: float, if_false: int, if_true: int) -> int:
        added.append((feature, sign, limit, (if_false, if_true)))
        return len(splits.signs) + len(added) - 1

    def search(feature: int, members: Array, outside: int, inside: int) -> int:
        """Given that the value is at least the first member."""
        if (half := len(members) // 2) == 0:
            return split(feature, -1, -members[0], outside, inside)
        low, high = (search(feature, m, outside, inside) for m in (members[:half], members[half:]))
        return split(feature, 1, members[half], low, high)

    for index in np.flatnonzero(branches.modes >= EQ).tolist():
        mode, feature = branches.modes[index], branches.features[index]
        members = np.unique(branches.members.get(index, branches.thresholds[index]))
        outside, inside = branches.if_false[index], branches.if_true[index]
        if mode == NEQ:
            outside, inside = inside, outside
        test = outside
        if members.size:
            test = split(feature, 1, members[0], outside, search(feature, members, outside, inside))
        # The branch itself only sets NaN apart.
        if_missing = inside if branches.missing_is_true[index] and mode != NEQ else outside
        splits.signs[index], splits.thresholds[index] = 1, -np.inf
        splits.children[index] = if_missing, test
    if not added:
        return splits
    columns = zip(splits, zip(*added, strict=True), strict=True)
    return Splits(*(np.concatenate([old, np.array(new, old.dtype)]) for old, new in columns))


def levels_of(children: Array) -> list[Array]:
    """The branches in groups, each after all that lead to it. Raises ValueError for a cycle."""
    parents = np.bincount(children[children >= 0], minlength=len(children))
    levels, level = [], np.flatnonzero(parents == 0)
    while level.size:
        levels.append(level)
        below = children[level]
        below, edges = np.unique(below[below >= 0], return_counts=True)
        parents[below] -= edges
        level = below[parents[below] == 0]
    if parents.any():
        raise ValueError("its nodes do not form trees: one of them leads back to itself")
    return levels
