"""Values at the edges of what an op's attributes and dtypes allow."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import graphspan as gs
from graphspan.onnx import backend

f16, f32, f64, i32, i64 = np.float16, np.float32, np.float64, np.int32, np.int64


def apply(op_type, *inputs, opset=22, **attributes):
    node = onnx.helper.make_node(
        op_type, [f"x{n}" for n in range(len(inputs))], ["y"], **attributes
    )
    return backend.run_node(node, inputs, opset_version=opset)[0]


def texts(*items):
    return np.array(items, object)


@pytest.mark.parametrize("alpha", [-1.0, 0.25])
def test_celu_follows_its_formula(alpha):
    y = apply("Celu", f32([-2, 0, 2, 3e38]), alpha=alpha)
    np.testing.assert_allclose(y, [alpha * np.expm1(-2 / alpha), 0, 2, 3e38], 1e-6)


def test_shrink_of_integers_rounds_the_exact_result_towards_zero():
    x = i64([-5, -2, -1, 0, 1, 2, 5, 2**60 + 3])
    assert apply("Shrink", x, lambd=1.5, bias=1.5).tolist() == [-3, 0, 0, 0, 0, 0, 3, 2**60 + 1]
    assert apply("Shrink", np.uint8([0, 1, 255]), lambd=0.5, bias=1.5).tolist() == [0, 0, 253]


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        (f32([-1, -1, -1, -2]), i64([3, 2**24 + 1, 2**24 + 2, 2**24 + 1]), [-1, -1, 1, -np.inf]),
        (f64([-1, -1]), i64([2**53 + 1, -(2**63) + 1]), [-1, -1]),
        (f16([-1, -1]), f32([2049, 2050]), [-1, 1]),
        (f32([-1]), f64([2**24 + 1]), [-1]),
        (i32([2, 1, -1, -1, 3]), i32([-1, -3, -3, -2, 2]), [0, 1, -1, 1, 9]),
        (i64([3]), i64([39]), [3**39]),
    ],
)
def test_pow_loses_no_digit_of_its_exponent(x, y, expected):
    np.testing.assert_array_equal(apply("Pow", x, y), np.array(expected, x.dtype), strict=True)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (f32([1e-7, 0.5, 100, 123456789012]), ["1e-07", "0.5", "100", "1.2345679e+11"]),
        (f64([np.nan, np.inf, -np.inf]), ["NaN", "INF", "-INF"]),
        (np.array([True, False]), ["1", "0"]),
    ],
)
def test_cast_writes_numbers_as_onnxruntime_does(x, expected):
    assert apply("Cast", x, to=TensorProto.STRING).tolist() == expected


def test_cast_reads_integers_exactly_and_truncates_fractions():
    given = texts("-100.5", str(2**63 - 1))
    assert apply("Cast", given, to=TensorProto.INT64).tolist() == [-100, 2**63 - 1]
    assert apply("Cast", texts(str(2**64 - 1)), to=TensorProto.UINT64).tolist() == [2**64 - 1]
    with pytest.raises(gs.errors.InvalidArgumentError, match="cannot read b'inf'"):
        apply("Cast", texts("inf"), to=TensorProto.INT32)


@pytest.mark.parametrize(("dtype", "mean"), [(f16, 300), (f32, 1e4), (f64, 1e9)])
def test_mean_variance_normalization_far_from_zero(dtype, mean):
    y = apply("MeanVarianceNormalization", dtype([mean - 1, mean + 1]), axes=[0])
    np.testing.assert_allclose(y, dtype([-1, 1]), 1e-6, strict=True)


def test_lp_pool_keeps_a_partial_window_with_ceil_mode_and_valid_padding():
    options = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "auto_pad": "VALID"}
    y = apply("LpPool", f32([[[3, 4, 6, 8, 7]]]), **options)
    np.testing.assert_allclose(y, [[[5, 10, 7]]], 1e-6)


def test_affine_grid_takes_a_batch_of_one_and_an_axis_of_one():
    y = apply("AffineGrid", f32([[[2, 0, 1], [0, 1, 0]]]), i64([1, 1, 1, 2]))
    assert y.tolist() == [[[[0, 0], [2, 0]]]]


def test_an_empty_sequence_leaves_a_recurrent_op_with_zeros_as_its_state():
    node = onnx.helper.make_node("RNN", ["x", "w", "r", "", "n", "h"], ["y", "last"], hidden_size=1)
    one, ones = np.ones((1, 1, 1), f32), np.ones((1, 2, 1), f32)
    last = backend.run_node(node, [ones, one, one, i32([0, 1]), ones])[1]
    np.testing.assert_allclose(last.ravel(), [0, np.tanh(2)], 1e-6)
