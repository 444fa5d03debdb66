"""The kernels for narrow types against NumPy, in each instruction set that this processor has."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from graphspan.native import library
from graphspan.native.narrow import calls
from graphspan.ops.linalg import blas, blocks

HALVES = [np.float16, ml_dtypes.bfloat16]
# Rows, depth and columns: on both sides of every step that a kernel takes.
SIZES = [
    *[(rows, 72, 43) for rows in (1, 2, 3, 4, 5, 6, 7, 13)],
    *[
        (1, 1, 1),
        (3, 21, 7),
        (1, 600, 33),
        (5, 531, 16),
        (2, 8, 2100),
        (4, 1100, 5),
        (140, 2056, 6),
        (270, 40, 51),
    ],
    *[(0, 8, 8), (2, 0, 8), (2, 8, 0)],
]


@pytest.fixture(params=[calls.PORTABLE, calls.VECTOR], ids=["portable", "vector"])
def kernels(request):
    return calls.Kernels(library.core(), min(request.param, calls.kernels().instruction_set))


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def floats(kernels, x, weights):
    out = np.full((len(x), weights.shape[1]), np.nan, np.float32)
    return kernels.floats(x, weights, False, out)


def random_blocks(columns, depth, bits, size, scale_type=np.float16, zero_type=None):
    rng, grid = np.random.default_rng(depth), (columns, -(-depth // size))
    codes = rng.integers(0, 256, (*grid, size * bits // 8), np.uint8)
    zeros = zero_type and rng.uniform(0, 2**bits - 1, grid).astype(zero_type)
    return codes, (normal(*grid) / 2**bits).astype(scale_type), zeros


def rounded(x, limit):
    padded = np.pad(x, [(0, 0), (0, -x.shape[1] % 32)])
    groups = padded.reshape(-1, 32)
    largest = abs(groups).max(1, keepdims=True)
    groups = np.rint(groups * (limit / largest)) * (largest / limit)
    return groups.reshape(padded.shape)[:, : x.shape[1]]


def assert_is_product(actual, x, weights):
    x, weights = x.astype(np.float64), weights.astype(np.float64)
    assert actual.shape == (len(x), weights.shape[1])
    assert (abs(actual - x @ weights) <= 1e-6 * (abs(x) @ (abs(weights) + 1))).all()


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("order", "CF")
def test_products_with_16_bit_floats(kernels, dtype, order):
    for rows, depth, columns in SIZES:
        x, weights = normal(rows, depth), normal(depth, columns, dtype=dtype).copy(order)
        assert_is_product(floats(kernels, x, weights), x, weights)


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("size", blocks.BLOCK_SIZES)
@pytest.mark.parametrize("rounds", [False, True])
def test_products_with_blocks(kernels, bits, size, rounds):
    scale_types = itertools.cycle([np.float32, *HALVES])
    zero_types = itertools.cycle([None, np.uint8, np.float32, None, *HALVES, None])
    for rows, depth, columns in [*SIZES, *[(2, 17 * size - 3, 9), (25, 9 * size, 33)] * 4]:
        given = random_blocks(columns, depth, bits, size, next(scale_types), next(zero_types))
        x, weights = normal(rows, depth), blocks.DequantizeBlocks(bits).kernel(np, *given)
        seen = rounded(x, 127 if bits == 4 else 32512) if rounds and size > 16 else x
        assert_is_product(kernels.blocks(x, *given, bits, rounds), seen, weights[:, :depth].T)


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("rows", [1, 8, 30])
def test_the_largest_codes_and_values_do_not_saturate(kernels, bits, rows):
    codes = np.uint8([255, 0]).repeat(4 * bits).reshape(2, 1, -1)
    for sign in (1, -1):
        x = np.full((rows, 32), sign, np.float32)
        actual = kernels.blocks(x, codes, np.ones((2, 1), np.float32), None, bits, True)
        expected = 32 * sign * np.float32([2 ** (bits - 1) - 1, -(2 ** (bits - 1))])
        np.testing.assert_allclose(actual, [expected] * rows, rtol=1e-6)


@pytest.mark.parametrize("bits", [8, 4])
def test_zeros_and_values_that_are_not_finite_stay_in_their_rows(kernels, bits):
    x, given = normal(5, 64), random_blocks(9, 64, bits, 32)
    x[0], x[1], x[2, 40], x[3, 5] = 0, 1e-42, np.nan, -np.inf
    actual = kernels.blocks(x, *given, bits, True)
    assert not actual[:2].any()
    assert np.isnan(actual[2:4]).all()
    assert np.isfinite(actual[4]).all()


def integers(kernels, x, weights, x_zeros, zeros):
    out = np.full((len(x), len(zeros)), -1, np.int32)
    expected = (np.int64(x) - x_zeros[:, None]) @ (np.int64(weights) - zeros)
    kernels.integers(x, weights, x_zeros, zeros, out)
    np.testing.assert_array_equal(out, expected.astype(np.int32))


@pytest.mark.parametrize("x_type", [np.uint8, np.int8])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_products_of_bytes_are_exact(kernels, x_type, dtype):
    rng = np.random.default_rng(0)
    for rows, depth, columns in [*SIZES, (14, 1030, 17)]:
        shapes = (rows, depth), (depth, columns), rows, columns
        drawn = [rng.integers(0, 256, shape, np.uint8) for shape in shapes]
        integers(kernels, *map(np.ndarray.view, drawn, [x_type, dtype] * 2))


@pytest.mark.parametrize("x_type", [np.uint8, np.int8])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("largest", [64, 65])
def test_products_with_small_weights_are_exact_on_both_sides_of_each_limit(
    kernels, x_type, dtype, largest
):
    rng = np.random.default_rng(0)
    for rows, depth, columns in (40, 64, 32), (15, 601, 70), (140, 3, 5):
        weights = rng.integers(-largest, largest + 1, (depth, columns))
        weights[:, :2] = largest, -largest
        x = rng.integers(-9, 10, (rows, depth))
        x[:5] = np.array([[16], [-16], [16], [127], [-120]])
        x[2, :3] = 15
        x_zeros = rng.integers(120, 129, rows) + np.iinfo(x_type).min
        zeros = rng.integers(70, 180, columns) + np.iinfo(dtype).min
        given = x + x_zeros[:, None], weights + zeros, x_zeros, zeros
        integers(kernels, *map(np.ndarray.astype, given, [x_type, dtype] * 2))


@pytest.mark.parametrize("dtype", HALVES)
def test_16_bit_rows_give_the_rounded_results_of_their_widened_form(dtype):
    for rows, depth, columns in [*SIZES, (9, 0, 3)]:
        x, weights = normal(rows, depth, dtype=dtype), normal(depth, columns, dtype=dtype)
        expected = blas.widening_product(np.float32(x), weights).astype(dtype)
        np.testing.assert_array_equal(blas.product(np, x, weights), expected, strict=True)
    x, weights = normal(9, 2, 70, 64, dtype=dtype), normal(9, 1, 64, 50, dtype=dtype)
    expected = (np.float32(x) @ np.float32(weights)).astype(dtype)
    np.testing.assert_array_equal(blas.product(np, x, weights), expected, strict=True)


def test_products_of_bytes_wrap_as_int32_does(kernels):
    x, weights = np.full((2, 40_000), 255, np.uint8), np.full((40_000, 2), 127, np.int8)
    integers(kernels, x, weights, np.uint8([0, 9]), np.int8([-128, 0]))


PRODUCTS = {
    "float16": lambda k, x: floats(k, x, normal(1100, 300, dtype=np.float16)),
    "bfloat16": lambda k, x: floats(k, x, normal(300, 1100, dtype=ml_dtypes.bfloat16).T),
    "int8": lambda k, x: k.blocks(x, *random_blocks(300, 1100, 8, 32), 8, True),
    "int4": lambda k, x: k.blocks(
        x, *random_blocks(300, 1100, 4, 64, np.float32, np.uint8), 4, True
    ),
    "int8-floats": lambda k, x: k.blocks(x, *random_blocks(300, 1100, 8, 16, *HALVES), 8, True),
    "int4-floats": lambda k, x: k.blocks(x, *random_blocks(300, 1100, 4, 32), 4, False),
}


@pytest.mark.parametrize("multiply", PRODUCTS.values(), ids=PRODUCTS)
def test_a_rows_bits_depend_on_neither_other_rows_nor_threads(kernels, multiply, monkeypatch):
    x = normal(50, 1100)
    monkeypatch.setattr(calls, "kernel_threads", lambda: 1)
    together = multiply(kernels, x)
    monkeypatch.setattr(calls, "kernel_threads", lambda: 3)
    for rows in (1, 2, 3, 4, 10, 26):
        np.testing.assert_array_equal(multiply(kernels, x[-rows:]), together[-rows:])


def test_operands_may_be_strided_or_unaligned(kernels):
    x = np.frombuffer(b"." + normal(3, 40).tobytes(), np.float32, offset=1).reshape(3, 40)
    weights = normal(80, 30, dtype=np.float16)[::-2, 3:]
    assert_is_product(floats(kernels, x, weights), x, weights)


@pytest.mark.parametrize("dtype", HALVES)
def test_conversions_give_numpys_bits(kernels, dtype):
    every = np.arange(2**16 + 3).astype(np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        halfway = (wide[:-1] / 2 + wide[1:] / 2).view(np.int32)
        near = np.concatenate([halfway + step for step in (-1, 0, 1)]).view(np.float32)
        near = np.concatenate([near, wide, np.float32([65519.996, 65520, 3.4e38, 1e-45])])
        for x, expected in (every, wide), (near, near.astype(dtype)):
            actual, is_nan = kernels.convert(x, np.empty_like(expected)), np.isnan(expected)
            assert (np.isnan(actual) == is_nan).all()
            assert actual[~is_nan].tobytes() == expected[~is_nan].tobytes()


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("dtype", [np.float32, *HALVES])
def test_weights_are_rounded_as_numpy_rounds_them(kernels, bits, dtype, monkeypatch):
    monkeypatch.setattr(calls, "kernel_threads", lambda: 2)
    for size, rows, depth in (16, 4200, 17), (32, 7, 100), (256, 5, 513):
        weights, op = normal(rows, depth, dtype=dtype), blocks.QuantizeBlocks(bits, size)
        weights[1], weights[2], weights[3, :2] = 0, weights[2] * dtype(1e-5), [9, -9]
        monkeypatch.setattr(blocks, "kernels", lambda: kernels)
        actual = op.kernel(np, weights)
        monkeypatch.setattr(blocks, "kernels", lambda: None)
        for own, expected in zip(actual, op.kernel(np, weights), strict=True):
            np.testing.assert_array_equal(own, expected, strict=True)
