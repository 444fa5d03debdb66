"""Products of integers and float16 go through BLAS, and those of integers stay exact."""

import types

import numpy as np
import pytest

import graphspan as gs
from graphspan.ops.linalg.blas import product

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


def recording():
    """NumPy, and the left operand of each call of its `matmul`."""
    calls = []

    def matmul(a, b, out=None):
        calls.append(a)
        return np.matmul(a, b, out=out)

    return types.SimpleNamespace(matmul=matmul, empty=np.empty, copyto=np.copyto), calls


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("limit", [3, 127, 255, 2**15, 2**26, 2**64])
@pytest.mark.parametrize("extreme", [False, True])
def test_integer_products_are_exact_and_use_only_float_products(dtype, limit, extreme):
    info, rng = np.iinfo(dtype), np.random.default_rng(0)
    high = min(limit, info.max)
    low = high - 1 if extreme else max(-limit, info.min)
    a = rng.integers(low, high, (2, 5, 1501), dtype, endpoint=True)
    b = rng.integers(low, high, (1501, 7), dtype, endpoint=True)
    xp, calls = recording()
    np.testing.assert_array_equal(product(xp, a, b), a @ b, strict=True)
    assert {call.dtype.char for call in calls} in ({"f"}, {"d"})


def test_matmul_sums_float16_in_float32_and_integers_exactly():
    ones, large = np.ones((30, 4100), np.float16), np.full((40, 40), 2**40 + 1)
    halves, longs = gs.placeholder(gs.float16), gs.placeholder(gs.int64)
    with gs.Session() as session:
        y, z = session.run(
            [gs.matmul(halves, halves, transpose_b=True), longs @ longs],
            {halves: ones, longs: large},
        )
    np.testing.assert_array_equal(y, np.full((30, 30), 4100, np.float16), strict=True)
    np.testing.assert_array_equal(z, large @ large, strict=True)


@pytest.mark.parametrize("weight_shape", [(5, 6), (1, 5, 6), (1, 1, 1, 5, 6)])
def test_a_batch_against_one_weight_is_one_call_however_it_is_laid_out(weight_shape):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(3, 5, 4)).swapaxes(1, 2), rng.normal(size=weight_shape)
    xp, calls = recording()
    np.testing.assert_allclose(product(xp, a, b), a @ b, strict=True)
    assert [call.shape for call in calls] == [(12, 5)]
