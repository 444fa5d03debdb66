"""onnxruntime's fused normalisations and activations give what they give there."""

import numpy as np
import pytest
from support.onnx_contrib import Weight
from support.onnx_models import assert_agrees, normal

X, SKIP = normal(2, 3, 8), normal(2, 3, 8, seed=1)
SCALE, SHIFT, BIAS = (normal(8, seed=seed) for seed in (2, 3, 4))
PRECISIONS = pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 2e-5), ("f2", 4e-3)])


@pytest.mark.parametrize("attributes", [{}, {"axis": 1, "epsilon": 0.5, "stash_type": 1}])
def test_simplified_layer_normalization(agrees, attributes):
    scale = normal(*X.shape[attributes.get("axis", -1) :])
    agrees("SimplifiedLayerNormalization", X / 100, scale, domain="", **attributes)


@PRECISIONS
@pytest.mark.parametrize("outputs", ["y", "y - - sum"])
@pytest.mark.parametrize(
    ("op_type", "inputs"),
    [
        ("SkipSimplifiedLayerNormalization", [X, SKIP, SCALE]),
        ("SkipSimplifiedLayerNormalization", [X[0], SKIP[0], SCALE, BIAS]),
        ("SkipLayerNormalization", [X, SKIP[0], SCALE]),
        ("SkipLayerNormalization", [X, SKIP[:1], SCALE, SHIFT, BIAS]),
    ],
)
def test_a_normalised_sum(agrees, op_type, inputs, outputs, dtype, tolerance):
    inputs = [x.astype(dtype) for x in inputs]
    agrees(op_type, *inputs, outputs=outputs, epsilon=0.1, tolerance=tolerance)


@pytest.mark.parametrize("op_type", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_the_default_epsilon_is_tiny(agrees, op_type):
    agrees(op_type, X * 1e-6, SKIP * 1e-6, SCALE, tolerance=1e-3)


@pytest.mark.parametrize("segments", [False, True])
@pytest.mark.parametrize(
    "rest", [[], [[[1, 1, 0], [1, 0, 0]]], [None, [[4, 0, 2]]], [None, [[4, 0, 2], [1, 1, 3]]]]
)
def test_embed_layer_normalization(agrees, segments, rest):
    ids, (words, places, kinds) = (
        np.int32([[3, 0, 6], [1, 1, 2]]),
        (normal(n, 8) for n in (7, 5, 2)),
    )
    inputs = [ids, ids % 2 if segments else None, words, places, kinds if segments else None]
    rest = [own and np.int32(own) for own in rest]
    agrees("EmbedLayerNormalization", *inputs, SCALE, SHIFT, *rest, outputs="y lengths sum")


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Gelu", [], {}),
        ("BiasGelu", [Weight(BIAS)], {}),
        ("FastGelu", [], {}),
        ("FastGelu", [BIAS], {}),
        ("QuickGelu", [], {}),
        ("QuickGelu", [], {"alpha": 1.0}),
    ],
)
def test_a_gelu(agrees, op_type, inputs, attributes):
    agrees(op_type, X * 2, *inputs, tolerance=2e-6, **attributes)


@pytest.mark.parametrize(
    ("a", "b", "attributes"),
    [
        (X, SKIP, {"transA": 1, "alpha": 0.3}),
        (X, SKIP[0], {"transB": 1}),
        (SCALE, SKIP, {"transA": 1, "transB": 1, "transBatchA": 0}),
    ],
)
def test_a_scaled_product(agrees, a, b, attributes):
    agrees("FusedMatMul", a, b, **attributes)


def test_layer_normalization_before_onnx_had_it(write):
    path = write("g (float[N, 8] x) => (y) { y = LayerNormalization(x, scale) }", 11, scale=SCALE)
    assert_agrees(path, {"x": X[0] / 100})


def test_what_is_not_implemented_is_refused_by_name(refused):
    refused("with the output mean", "SkipLayerNormalization", X, X, SCALE, outputs="y mean")
    refused("with the attribute novel.*'node'", "Gelu", X, novel=1)
    refused("stash_type=11", "SimplifiedLayerNormalization", X, SCALE, domain="", stash_type=11)
