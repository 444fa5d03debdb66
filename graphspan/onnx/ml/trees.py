"""Tree ensembles: reading and checking their attributes, and finishing their scores."""

from typing import Any

import numpy as np

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.ml.branches import MEMBER, MODES, Branches
from graphspan.onnx.ml.forests import Forest, Weights
from graphspan.onnx.ml.operands import DOMAIN, Array, array, required, sized
from graphspan.onnx.ml.scores import (
    TRANSFORMS,
    classes_of,
    for_both_classes,
    labelled,
    transform_of,
    transformed,
)
from graphspan.ops.array.casting import cast
from graphspan.ops.array.joining import concat
from graphspan.ops.base.core import constant
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.ranking import argmax

# In the order in which TreeEnsemble numbers them.
_AGGREGATES = "AVERAGE", "SUM", "MIN", "MAX"
_LEAF = -1
_MODES = {f"BRANCH_{mode}": index for index, mode in enumerate(MODES[:MEMBER])} | {"LEAF": _LEAF}
_MAX_FEATURES = 1 << 31


def _integers(call: Call, name: str, count: int, default: int | None = None) -> Array:
    return sized(call, name, count, default).astype(np.int64)


def _below(ids: Array, limit: int, name: str) -> Array:
    if (wrong := ids[(ids < 0) | (ids >= limit)]).size:
        raise ValueError(f"{name} has {wrong[0]}, which is outside [0, {limit})")
    return ids


def _numbered(call: Call, name: str, options: tuple[str, ...]) -> str:
    return options[int(_below(np.array([call[name]]), len(options), name)[0])]


def _aggregated(forest: Forest, aggregate: str) -> Tensor:
    if aggregate == "AVERAGE":
        return forest.reduced("sum") / forest.tree_count
    return forest.reduced(aggregate.lower())


@converts(f"{DOMAIN}.TreeEnsemble")
def _ensemble(call: Call, x: Tensor) -> Tensor:
    modes = _below(required(call, "nodes_modes").astype(np.int64), len(MODES), "nodes_modes")
    count, values, target_count = modes.size, required(call, "leaf_weights"), call["n_targets"]

    def references(way: str) -> Array:
        name = f"nodes_{way}nodeids"
        ids, is_leaf = _integers(call, name, count), sized(call, f"nodes_{way}leafs", count) != 0
        _below(ids[is_leaf], values.size, name)
        _below(ids[~is_leaf], count, name)
        return np.where(is_leaf, ~ids, ids)

    branches = Branches(
        modes,
        _below(_integers(call, "nodes_featureids", count), _MAX_FEATURES, "nodes_featureids"),
        sized(call, "nodes_splits", count),
        references("true"),
        references("false"),
        sized(call, "nodes_missing_value_tracks_true", count, 0) != 0,
        _members(array(call, "membership_values"), np.flatnonzero(modes == MEMBER).tolist()),
    )
    roots = _below(required(call, "tree_roots"), count, "tree_roots")
    targets = _below(_integers(call, "leaf_targetids", values.size), target_count, "leaf_targetids")
    weights = Weights(np.arange(values.size), targets, values)
    forest = Forest(x, branches, roots, weights, target_count)
    scores = _aggregated(forest, _numbered(call, "aggregate_function", _AGGREGATES))
    return cast(transformed(scores, _numbered(call, "post_transform", TRANSFORMS)), x.dtype)


def _members(values: Array, branches: list[int]) -> dict[int, Array]:
    """NaN ends each set, but may be left out after the last."""
    sets = [part[~np.isnan(part)] for part in np.split(values, np.flatnonzero(np.isnan(values)))]
    if len(sets) < len(branches) or any(part.size for part in sets[len(branches) :]):
        raise ValueError(f"membership_values must hold a set for each of {len(branches)} nodes")
    return dict(zip(branches, sets, strict=False))


class _Nodes:
    """Finds nodes by the id of their tree and their id in it."""

    def __init__(self, trees: Array, nodes: Array) -> None:
        self._trees, self._nodes = np.unique(trees), np.unique(nodes)
        self._ids = trees, nodes
        self._keys, self._places = np.unique(self._key(trees, nodes), return_index=True)
        if self._keys.size < trees.size:
            twice = np.setdiff1d(np.arange(trees.size), self._places)[0]
            raise ValueError(f"tree {trees[twice]} has node {nodes[twice]} twice")

    def _key(self, trees: Array, nodes: Array) -> Array:
        key: Array = self._trees.searchsorted(trees) * self._nodes.size
        return key + self._nodes.searchsorted(nodes)

    def places(self, trees: Array, nodes: Array, name: str) -> Array:
        """The position of each node among the attributes."""
        places: Array = self._places[self._keys[:-1].searchsorted(self._key(trees, nodes))]
        if (is_wrong := (self._ids[0][places] != trees) | (self._ids[1][places] != nodes)).any():
            at = is_wrong.argmax()
            raise ValueError(f"{name} names node {nodes[at]}, which tree {trees[at]} lacks")
        return places


def _forest_by_ids(call: Call, x: Tensor, prefix: str, target_count: int) -> Forest:
    """The trees of the older ops, which list leaves among the nodes, and refer to both by id."""
    trees = required(call, "nodes_treeids")
    count = trees.size
    nodes = _Nodes(trees, _integers(call, "nodes_nodeids", count))
    if len(call["nodes_modes"]) != count or not _MODES.keys() >= set(call["nodes_modes"]):
        raise ValueError(f"nodes_modes must hold one of {', '.join(_MODES)} for each node")
    modes = np.array([_MODES[mode] for mode in call["nodes_modes"]])
    tests = modes != _LEAF
    references: Array = np.where(tests, tests.cumsum() - 1, -(~tests).cumsum())

    def children(name: str) -> Array:
        return references[nodes.places(trees[tests], _integers(call, name, count)[tests], name)]

    branches = Branches(
        modes[tests],
        _below(
            _integers(call, "nodes_featureids", count)[tests], _MAX_FEATURES, "nodes_featureids"
        ),
        sized(call, "nodes_values", count)[tests],
        children("nodes_truenodeids"),
        children("nodes_falsenodeids"),
        sized(call, "nodes_missing_value_tracks_true", count, 0)[tests] != 0,
        {},
    )
    targets = required(call, f"{prefix}_ids")
    ids = [_integers(call, f"{prefix}_{kind}ids", targets.size) for kind in ("tree", "node")]
    leaves = ~references[nodes.places(ids[0], ids[1], f"{prefix}_nodeids")]
    values = sized(call, f"{prefix}_weights", targets.size)
    # Some exporters give weights to branches too, which mean nothing.
    kept = np.flatnonzero(leaves >= 0)
    if target_count == 1:  # onnxruntime reads only a leaf's first weight, and exporters repeat it.
        kept = kept[np.unique(leaves[kept], return_index=True)[1]]
    _below(targets, target_count, f"{prefix}_ids")
    weights = Weights(leaves[kept], targets[kept], values[kept])
    # A tree's first node is its root.
    roots = references[np.sort(np.unique(trees, return_index=True)[1])]
    return Forest(x, branches, roots, weights, target_count)


@converts(f"{DOMAIN}.TreeEnsembleRegressor")
def _regress(call: Call, x: Tensor) -> Tensor:
    count = call["n_targets"]
    forest = _forest_by_ids(call, x, "target", count)
    scores = _aggregated(forest, call.choice("aggregate_function", *_AGGREGATES))
    scores += constant(sized(call, "base_values", count, 0), scores.dtype)
    return transformed(cast(scores, dtypes.float32), transform_of(call))


@converts(f"{DOMAIN}.TreeEnsembleClassifier")
def _classify(call: Call, x: Tensor) -> list[Tensor]:
    classes = classes_of(call)
    forest = _forest_by_ids(call, x, "class", classes.size)
    if classes.size == 2:
        return _classify_in_two(call, forest, classes)
    scores = forest.reduced("sum")
    scores += constant(sized(call, "base_values", classes.size, 0), scores.dtype)
    if classes.size == 1:
        label = cast(scores[:, 0] > 0, dtypes.int64)
    elif array(call, "base_values", "base_values_as_tensor").size:
        label = labelled(classes, argmax(scores, 1))
    else:  # A class for which the row reached no weight cannot win.
        label = labelled(classes, argmax(where_v2(forest.reached(), scores, -np.inf), 1))
    return [label, transformed(cast(scores, dtypes.float32), transform_of(call))]


def _classify_in_two(call: Call, forest: Forest, classes: Array) -> list[Tensor]:
    """What onnxruntime makes of two classes.

    Exporters give weights to the first class alone, and mean the second's probability if none is
    negative, and otherwise its margin.
    """
    base, transform = array(call, "base_values", "base_values_as_tensor"), transform_of(call)
    if base.size > 2:
        raise ValueError(f"base_values has {base.size} elements, for 2 classes")
    is_one_score = len(set(call["class_ids"])) == 1
    weights = array(call, "class_weights", "class_weights_as_tensor")
    is_probability = is_one_score and bool(weights.min() >= 0)
    sums = forest.reduced("sum")
    first, second = sums[:, :1] + (float(base[0]) if base.size else 0.0), sums[:, 1:]

    def result(decisive: Tensor, scores: Tensor) -> list[Tensor]:
        return [decisive[:, 0] > (0.5 if is_probability else 0.0), cast(scores, dtypes.float32)]

    def with_second() -> list[Tensor]:
        if base.size < 2:
            return result(second, transformed(concat([first, second], 1), transform))
        margin = sums[:, :1] + float(base[1])
        return result(margin, transformed(concat([-margin, margin], 1), transform))

    def without_second() -> list[Tensor]:
        if base.size < 2:
            return result(first, for_both_classes(first, transform, is_probability))
        return result(first, transformed(concat([first, second], 1), transform))

    reached: Any = forest.reached() if 1 in call["class_ids"] else np.zeros(2, bool)
    if isinstance(reached, Tensor):
        ways = zip([reached[:, 1], reached[:, 1:]], with_second(), without_second(), strict=True)
        is_second, scores = (where_v2(*way) for way in ways)
    else:
        is_second, scores = with_second() if reached[1] else without_second()
    is_named = is_one_score or classes.dtype == object
    return [labelled(classes if is_named else np.arange(2), is_second), scores]
