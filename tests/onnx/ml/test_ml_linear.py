"""Linear models and support vector machines, against onnxruntime."""

from itertools import product
from statistics import NormalDist

import numpy as np
import pytest
from support.onnx_ml import assert_op_agrees, run_op
from support.onnx_models import normal

X = normal(30, 4)
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]


def labels(count):
    return (
        {"classlabels_ints": [7, 3]} if count == 2 else {"classlabels_strings": [*"céab"[:count]]}
    )


@pytest.mark.parametrize(("count", "transform"), [*product([1, 2, 3], TRANSFORMS), (3, "PROBIT")])
def test_linear_models(count, transform):
    attributes = {
        "coefficients": normal(4 * count, seed=1) / 4,
        "intercepts": normal(count, seed=2) / 2,
        "post_transform": transform,
    }
    for x in X, X[0], (3 * X).astype(np.int64):
        assert_op_agrees("LinearClassifier", x, **attributes, **labels(max(count, 2)))
    assert_op_agrees("LinearRegressor", X, targets=count, **attributes)


def test_the_probit_of_one_score_is_given_for_both_classes():
    """onnxruntime leaves half of this result unwritten."""
    attributes = {"coefficients": [1.0], "intercepts": [0.0], "post_transform": "PROBIT"}
    _, scores = run_op("LinearClassifier", np.float32([[0.8]]), **attributes, **labels(2))
    np.testing.assert_allclose(scores, [list(map(NormalDist().inv_cdf, [0.2, 0.8]))], 2e-3)


def machine(kernel, vectors):
    return {
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 3.0],
        "support_vectors": normal(4 * vectors, seed=1),
    }


@pytest.mark.parametrize("one_class", [0, 1])
@pytest.mark.parametrize("kernel", KERNELS)
def test_support_vector_regression(kernel, one_class):
    attributes = {"coefficients": normal(5, seed=2), "rho": [0.2], "one_class": one_class}
    assert_op_agrees("SVMRegressor", X, n_supports=5, **machine(kernel, 5), **attributes)


def classifier(kernel, count, has_probabilities=False):
    lengths, pairs = [2, 3, 1, 2][:count], count * (count - 1) // 2
    return machine(kernel, sum(lengths)) | {
        "vectors_per_class": lengths,
        "coefficients": normal((count - 1) * sum(lengths), seed=2),
        "rho": normal(pairs, seed=3) / 4,
        "prob_a": -abs(normal(pairs, seed=4)) if has_probabilities else None,
        "prob_b": normal(pairs, seed=5) if has_probabilities else None,
        **labels(count),
    }


@pytest.mark.parametrize("has_probabilities", [False, True])
@pytest.mark.parametrize(("kernel", "count"), list(zip(KERNELS, [2, 3, 4, 2], strict=True)))
def test_support_vector_classification(kernel, count, has_probabilities):
    assert_op_agrees("SVMClassifier", X, **classifier(kernel, count, has_probabilities))


@pytest.mark.parametrize("transform", TRANSFORMS[1:])
@pytest.mark.parametrize("count", [2, 3])
def test_a_machines_scores_are_transformed(count, transform):
    assert_op_agrees("SVMClassifier", X, post_transform=transform, **classifier("RBF", count))


@pytest.mark.parametrize("count", [2, 3])
def test_machines_without_support_vectors_are_linear(count):
    shared = {"rho": [0.2], "kernel_params": [0.0, 0.0, 0.0]}
    assert_op_agrees("SVMRegressor", X, coefficients=normal(4), **shared)
    for weights in normal(4 * count), abs(normal(4 * count)):
        assert_op_agrees("SVMClassifier", X, coefficients=weights, **shared, **labels(count))


@pytest.mark.parametrize(
    ("op_type", "attributes", "problem"),
    [
        ("LinearRegressor", {"coefficients": normal(7), "targets": 2}, "do not make 2 equal rows"),
        ("LinearClassifier", {"coefficients": normal(8)}, "lacks the attribute 'classlabels"),
        ("SVMClassifier", classifier("RBF", 3) | {"rho": [1.0]}, "rho must have 3 elements"),
        ("SVMClassifier", classifier("CUBIC", 3), "kernel_type must be one of"),
    ],
)
def test_a_model_that_contradicts_itself_is_refused(op_type, attributes, problem):
    with pytest.raises(ValueError, match=f"{op_type} node 'node'.*{problem}"):
        run_op(op_type, X, **attributes)
