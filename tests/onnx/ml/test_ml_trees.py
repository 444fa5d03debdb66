"""Tree ensembles, against onnxruntime."""

import numpy as np
import pytest
from onnx.numpy_helper import from_array
from support.onnx_forests import FEATURES, forest, rows
from support.onnx_ml import assert_op_agrees, model_of, run_op
from support.onnx_models import save

import graphspan as gs

# Which of `count` targets a leaf has weights for.
LAYOUTS = {
    "bagged": lambda rng, count: lambda tree: range(count),
    "boosted": lambda rng, count: lambda tree: [tree % count],
    "sparse": lambda rng, count: lambda tree: np.flatnonzero(rng.random(count) < 0.3),
    "first": lambda rng, count: lambda tree: [0],
    "repeated": lambda rng, count: lambda tree: [0, count - 1, 0],
}

# In these, a row reaches every target. onnxruntime drops the base value of one that it does not.
COMPLETE = "bagged", "boosted"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("count", "layout"), [(1, "repeated"), *((4, name) for name in LAYOUTS)])
def test_regression(rng, count, layout):
    for aggregate in "SUM", "AVERAGE", "MIN", "MAX":
        assert_op_agrees(
            "TreeEnsembleRegressor",
            rows(rng),
            n_targets=count,
            aggregate_function=aggregate,
            base_values=rng.normal(size=count) if layout in COMPLETE else None,
            **forest(rng, "target", LAYOUTS[layout](rng, count)),
        )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
def test_classification(rng, transform, count, layout):
    for bases, lowest in (0, 0), (0, -1), (count, -1), (1 if count == 2 else count, 0):
        bases = 0 if layout == "sparse" else bases
        assert_op_agrees(
            "TreeEnsembleClassifier",
            rows(rng),
            post_transform=transform,
            base_values=rng.normal(size=bases) / 8 if bases else None,
            classlabels_strings=[*"céa"[:count]] if lowest else None,
            classlabels_int64s=None if lowest else [7, 3, 5][:count],
            **forest(rng, "class", LAYOUTS[layout](rng, count), lowest=lowest),
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("aggregate", range(4))
def test_the_newer_op_with_its_sets(rng, aggregate, dtype):
    """Three full trees, with three branches and four leaves each."""
    modes = np.uint8([6, 0, 1, 2, 6, 3, 4, 5, 6])
    sets = [[*members, np.nan] for members in ([1], [2, 0], [0, 5, 1, 3])]
    assert_op_agrees(
        "TreeEnsemble",
        rng.choice([0, 1, 2, 3, 4, np.nan], (200, FEATURES)).astype(dtype),
        version=5,
        n_targets=2,
        aggregate_function=aggregate,
        tree_roots=[0, 3, 6],
        nodes_modes=from_array(modes),
        nodes_featureids=rng.integers(FEATURES, size=9),
        nodes_splits=from_array(rng.integers(4, size=9).astype(dtype)),
        nodes_missing_value_tracks_true=rng.integers(2, size=9),
        nodes_trueleafs=[0, 1, 1] * 3,
        nodes_falseleafs=[0, 1, 1] * 3,
        nodes_truenodeids=[1, 0, 2, 4, 4, 6, 7, 8, 10],
        nodes_falsenodeids=[2, 1, 3, 5, 5, 7, 8, 9, 11],
        membership_values=from_array(np.concatenate(sets).astype(dtype)),
        leaf_targetids=rng.integers(2, size=12),
        leaf_weights=from_array(rng.normal(size=12).astype(dtype)),
    )


@pytest.mark.parametrize("layout", COMPLETE)
def test_a_rows_result_does_not_depend_on_its_batch(rng, layout):
    """The batch is large enough to be walked in several blocks of rows and of trees."""
    attributes = forest(rng, "target", LAYOUTS[layout](rng, 2), trees=21, depth=7)
    x = rows(rng, 5000)
    assert_op_agrees("TreeEnsembleRegressor", x, n_targets=2, **attributes)
    (whole,) = run_op("TreeEnsembleRegressor", x, n_targets=2, **attributes)
    for part in slice(0), slice(4999, None):
        (alone,) = run_op("TreeEnsembleRegressor", x[part], n_targets=2, **attributes)
        np.testing.assert_array_equal(alone, whole[part], strict=True)


def test_the_graph_does_not_grow_with_the_forest(rng, tmp_path):
    def node_count(trees):
        attributes = forest(rng, "target", lambda tree: [0], trees)
        model = model_of("TreeEnsembleRegressor", [rows(rng)], n_targets=1, **attributes)
        with gs.Graph().as_default() as graph:
            gs.import_onnx(save(model, tmp_path / f"{trees}.onnx"))
        return len(graph.get_operations())

    assert node_count(3) == node_count(100)


STUMP = {
    "n_targets": 1,
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_featureids": [0, 0, 0],
    "nodes_values": [1.0, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 0],
    "target_weights": [10.0, 20.0],
}


def test_a_target_without_weights_has_its_base_value():
    attributes = STUMP | {"n_targets": 2, "base_values": [1.0, 2.0]}
    assert run_op("TreeEnsembleRegressor", np.float32([[0]]), **attributes)[0].tolist() == [[11, 2]]


def test_a_double_is_not_rounded_before_it_is_compared():
    x = np.float64([[1], [1 + 1e-12]])
    assert run_op("TreeEnsembleRegressor", x, **STUMP)[0].tolist() == [[10], [20]]


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "leads back to itself"),
        ({"nodes_falsenodeids": [5, 0, 0]}, "names node 5, which tree 0 lacks"),
        ({"nodes_nodeids": [0, 1, 1]}, "has node 1 twice"),
        ({"nodes_featureids": [4, 0, 0]}, "feature 4, but the input has only 4"),
        ({"nodes_featureids": [-1, 0, 0]}, "nodes_featureids has -1"),
        ({"nodes_modes": ["MAYBE", "LEAF", "LEAF"]}, "nodes_modes must hold"),
        ({"nodes_values": [1.0]}, "nodes_values must have 3 elements"),
        ({"target_ids": [0, 1]}, "target_ids has 1"),
    ],
)
def test_a_broken_tree_is_refused(rng, change, problem):
    with pytest.raises(ValueError, match=f"TreeEnsembleRegressor node 'node'.*{problem}"):
        run_op("TreeEnsembleRegressor", rows(rng), **STUMP | change)
