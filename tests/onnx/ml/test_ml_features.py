"""The ops that prepare features, against onnxruntime."""

import numpy as np
import pytest
from onnx.numpy_helper import from_array
from support.onnx_ml import assert_op_agrees, run_op, strings
from support.onnx_models import normal

import graphspan as gs

X = np.float32([[1.5, -2, 0], [0, 0, 0], [-1, -4, -3], [7, 2, 2]])
GAPS = np.where(X == 2, np.nan, X)
IDS = X.astype(np.int64)
WORDS = strings(["b", "é"], ["", "a"], ["zz", "b"])
CATEGORIES = {"cats_strings": ["b", "a", "é"], "cats_int64s": [7, -2, 0]}


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("x", [X, X[0]], ids=["rows", "vector"])
def test_numbers_of_each_dtype_are_scaled_picked_and_joined(x, dtype):
    x = x.astype(dtype)
    assert_op_agrees("Scaler", x, offset=[1.0, 2.0, 3.0], scale=[0.5, -1.0, 3.0])
    assert_op_agrees("Scaler", x, offset=[0.5], scale=[3.0])
    for norm in "MAX", "L1", "L2":
        assert_op_agrees("Normalizer", x, norm=norm)
    assert_op_agrees("ArrayFeatureExtractor", x, np.int64([[2, 0], [0, 1]]))
    assert_op_agrees("FeatureVectorizer", x, x + 1, x + 2, inputdimensions=[2, 5, 3])


@pytest.mark.parametrize(
    ("op_type", "x", "attributes"),
    [
        ("Binarizer", X, {"threshold": 1.5}),
        ("Imputer", GAPS, {"imputed_value_floats": [4.0, 5, 6], "replaced_value_float": np.nan}),
        ("Imputer", GAPS, {"imputed_value_floats": [4.0]}),
        ("Imputer", IDS, {"imputed_value_int64s": [4, 5, 6], "replaced_value_int64": 2}),
        ("OneHotEncoder", WORDS, {"cats_strings": ["b", "", "é"]}),
        ("OneHotEncoder", IDS, {"cats_int64s": [7, -2, 0]}),
        ("OneHotEncoder", X, {"cats_int64s": [1]}),
        ("CategoryMapper", WORDS, CATEGORIES),
        ("CategoryMapper", IDS, CATEGORIES),
        ("LabelEncoder", WORDS, {"version": 1, "classes_strings": ["b", "a"]}),
        ("LabelEncoder", IDS, {"version": 1, "classes_strings": ["b", "a"], "default_string": "?"}),
        ("LabelEncoder", WORDS, {"keys_strings": ["é", "b"], "values_floats": [0.5, 2.0]}),
        ("LabelEncoder", IDS, {"keys_int64s": [7, 0], "values_strings": ["é", "b"]}),
        ("LabelEncoder", GAPS, {"keys_floats": [1.5, np.nan], "values_int64s": [3, 4]}),
        (
            "LabelEncoder",
            GAPS.astype(np.float64),
            {
                "version": 4,
                "keys_tensor": from_array(np.float64([1.5, np.nan, 0])),
                "values_tensor": from_array(np.int64([3, 4, 5])),
                "default_tensor": from_array(np.int64([9])),
            },
        ),
        ("ZipMap", X, {"classlabels_strings": ["é", "a", "b"]}),
        ("ZipMap", X[0], {"classlabels_int64s": [5, 0, 2]}),
        (
            "DictVectorizer",
            {"b": np.float32(2), "?": np.float32(1)},
            {"string_vocabulary": ["a", "b", "b"]},
        ),
        ("DictVectorizer", {7: np.float32(2), 1: np.float32(3)}, {"int64_vocabulary": [1, 4, 7]}),
        ("CastMap", {7: np.float32(2.5), 1: np.float32(3)}, {"cast_to": "TO_INT64"}),
        ("CastMap", {2: np.float32(2.5), 0: np.float32(3)}, {"map_form": "SPARSE", "max_map": 4}),
    ],
)
def test_an_op_agrees_with_onnxruntime(op_type, x, attributes):
    assert_op_agrees(op_type, x, **attributes)


def test_a_negative_feature_index_counts_from_the_end():
    """Exports of radius neighbours have -1 for the rows that are out of reach."""
    assert run_op("ArrayFeatureExtractor", X[:1], np.int64([-1, -3]))[0].tolist() == [[0, 1.5]]
    with pytest.raises(gs.errors.InvalidArgumentError, match="index"):
        run_op("ArrayFeatureExtractor", X, np.int64([-4]))


def test_an_unknown_category_fails_the_step_if_the_encoder_says_so():
    assert_op_agrees("OneHotEncoder", WORDS[:1], cats_strings=["é", "b"], zeros=0)
    with pytest.raises(gs.errors.InvalidArgumentError, match=r"unknown categories.*zz"):
        run_op("OneHotEncoder", WORDS[2:], cats_strings=["é", "b"], zeros=0)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_distances_between_rows_far_from_the_origin_are_accurate(metric):
    x, y = normal(5, 3) + 1000, normal(4, 3, seed=1) + 1000
    (actual,) = run_op("CDist", x, y, domain="com.microsoft", metric=metric)
    squares = np.square(x[:, None] - y).sum(-1)
    expected = squares if metric == "sqeuclidean" else np.sqrt(squares)
    np.testing.assert_allclose(actual, expected, 1e-5, strict=True)


@pytest.mark.parametrize(
    ("op_type", "x", "attributes", "problem"),
    [
        ("Scaler", X[:, :1], {"scale": [1.0, 2.0]}, "incompatible"),
        ("Normalizer", X, {"norm": "L3"}, "norm must be one of"),
        ("Imputer", X, {}, "lacks the attribute 'imputed_value_floats'"),
        ("OneHotEncoder", WORDS, {"cats_int64s": [1]}, "categories are int64.*input is string"),
        ("LabelEncoder", IDS, {"keys_int64s": [1, 2], "values_int64s": [1]}, "2 keys but 1"),
        ("ZipMap", X, {"classlabels_int64s": [1, 2]}, "incompatible"),
        ("DictVectorizer", X, {"int64_vocabulary": [1]}, "must be a map"),
    ],
)
def test_a_node_that_contradicts_itself_is_refused(op_type, x, attributes, problem):
    with pytest.raises(ValueError, match=f"(?s){op_type} node 'node'.*{problem}"):
        run_op(op_type, x, **attributes)
