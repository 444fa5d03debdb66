"""A tall or a wide matrix is factorised where it lies, with LAPACK's signs."""

import numpy as np
import pytest
from numpy import linalg
from support.arrays import assert_same, check, mesh_of, normal, transfers_of

import graphspan as gs
from graphspan.ops.numpy.algebra import row_blocks


def factors(a):
    return linalg.qr(a), linalg.qr(a, "r"), linalg.svd(a, False), linalg.svd(a.T, False)


def solutions(a, b):
    return linalg.lstsq(a, b), linalg.pinv(a), linalg.svdvals(a), linalg.matrix_rank(a)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((50, 4), "d"), ((50, 4), "F"), ((11, 5), "D"), ((2, 1), "d")]
)
def test_factors_are_numpys_signs_included(shape, dtype):
    check(factors, normal(*shape, dtype=dtype))


def test_uneven_blocks_are_factorised_under_jit(session):
    a = session.put(data := normal(90, 4), mesh_of(rows=3).split("rows"))
    assert_same(gs.jit(lambda a: factors(a[28:62]))(a), factors(data[28:62]))


@pytest.mark.parametrize("dtype", "fD")
def test_least_squares_are_numpys(dtype):
    a = normal(30, 4, dtype=dtype)
    check(solutions, a, normal(30, dtype=dtype), layouts=2)
    check(linalg.lstsq, a.T, normal(4, 2), layouts=1)
    check(lambda a, b: linalg.lstsq(a, b, 1e-5), a[:, [0, 1, 1]], normal(30, 2), layouts=1)


@pytest.mark.parametrize("smallest", [1e-3, 1e-7, 1e-13, 0])
@pytest.mark.parametrize("scale", [1, 1e-160, 1e200])
def test_ill_conditioned_matrices_keep_their_digits(session, monkeypatch, smallest, scale):
    monkeypatch.setattr(row_blocks, "_RUN_ELEMENTS", 1)
    u, _, vh = linalg.svd(normal(2005, 6), False)
    values = np.array([1, 0.5, *np.geomspace(0.1, smallest or 1e-9, 3), smallest / 2])
    data = u * values @ vh
    a = session.put(data * scale)
    q, r = map(np.asarray, linalg.qr(a))
    np.testing.assert_allclose(q.T @ q, np.eye(6), rtol=0, atol=1e-14)
    assert linalg.norm(q @ r / scale - data) < 1e-14
    np.testing.assert_allclose(np.asarray(linalg.svdvals(a)) / scale, values, rtol=0, atol=1e-14)


def test_only_triangles_move():
    def functions(a, b):
        slope = gs.grad(lambda a: linalg.qr(a).R.sum() + linalg.norm(a, 2))(a)
        return factors(a), gs.jit(factors)(a), solutions(a, b), slope

    assert max(transfers_of(functions, normal(4000, 3), normal(4000))) < 300


def test_a_wide_matrix_that_is_split_by_rows_is_not_gathered():
    a = normal(8, 4000)
    assert (
        max(transfers_of(lambda a: (linalg.svd(a, False), linalg.svdvals(-a)), a)) <= a.nbytes / 16
    )
