"""Linear algebra and counting: shapes, batches and errors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.op_checks import check, check_rejected, evaluate, fed, ints, sample

import graphspan as gs

linalg = gs.linalg
BATCH = sample(2, 3, 3) + 4 * np.eye(3)
RANK_ONE = np.outer([1.0, 2, 4], [1, 2, 3])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_results_keep_the_dtype_and_know_their_shapes(dtype):
    a, b = BATCH.astype(dtype), sample(3, 2, dtype=dtype)
    wide = a.astype(np.float64)
    check(linalg.solve, np.linalg.solve(wide, b.astype(np.float64)).astype(dtype), a, b)
    check(linalg.inv, np.linalg.inv(wide).astype(dtype), a)
    check(linalg.det, np.linalg.det(wide[0]).astype(dtype), a[0])
    check(linalg.eigh, [y.astype(dtype) for y in np.linalg.eigh(wide)], a)
    check(linalg.diag_part, np.linalg.diagonal(b), b)


@pytest.mark.parametrize("shape", [(2, 4, 3), (3, 4), (0, 2, 3), (0, 2)])
@pytest.mark.parametrize("full", [False, True])
def test_factors_have_numpys_values_in_tensorflows_order(shape, full):
    a = sample(*shape)
    u, s, vt = np.linalg.svd(a, full)
    check(lambda a: linalg.svd(a, full), [s, u, vt.mT], a)
    check(lambda a: linalg.qr(a, full), np.linalg.qr(a, "complete" if full else "reduced"), a)


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("adjoint", [False, True])
def test_a_large_triangular_system_reads_only_its_triangle(lower, adjoint):
    a, b = sample(2, 150, 150) + 30 * np.eye(150), sample(150, 2)
    triangle = np.tril(a) if lower else np.triu(a)
    a = np.where(triangle == a, a, np.nan)
    x = evaluate(lambda a, b: linalg.triangular_solve(a, b, lower, adjoint), a, b)
    assert_allclose((triangle.mT if adjoint else triangle) @ x, [b, b], atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lstsq_without_fast_gives_the_shortest_solution(dtype):
    a, b = (RANK_ONE / 7).astype(dtype), sample(3, 2, dtype=dtype)
    check(lambda a, b: linalg.lstsq(a, b, fast=False), np.linalg.pinv(a, 1e-6) @ b, a, b)


@pytest.mark.parametrize(
    ("build", "match"),
    [
        (lambda a: linalg.solve(a, a), r"matrix \[1\] of the batch is singular"),
        (linalg.inv, r"matrix \[1\] of the batch is singular"),
        (lambda a: linalg.triangular_solve(a - 4, a), r"matrix \[1\] of the batch is singular"),
        (lambda a: linalg.lstsq(a, a), r"\[1\] of the batch does not have full rank; pass fast"),
        (linalg.cholesky, r"matrix \[1\] of the batch is not positive definite"),
        (lambda a: linalg.svd(a[0] / 0), "the matrix holds NaN"),
        (lambda a: linalg.eigh(a[0] / 0), "the matrix holds NaN"),
        (lambda a: linalg.lstsq(a, a, -1), "at least 0"),
        (lambda a: gs.math.bincount(gs.cast(-a, gs.int32)), "no negative number"),
    ],
)
def test_bad_values_fail_the_step_and_name_the_matrix(build, match):
    check_rejected(build, np.stack([np.eye(3), RANK_ONE]), match=match, early=False)


@pytest.mark.parametrize(
    ("build", "shapes", "match"),
    [
        (linalg.solve, [(3, 3), (3,)], "rhs must have rank 2"),
        (linalg.solve, [(3, 3), (2, 1)], "as many rows"),
        (linalg.solve, [(2, 3, 3), (3, 3, 1)], "broadcast"),
        (linalg.cholesky, [(2, 3)], "must be square"),
        (linalg.qr, [(3,)], "rank 2"),
        (lambda w: gs.math.bincount([0, 1], w), [(3,)], "shape of arr"),
    ],
)
def test_wrong_shapes_are_rejected(build, shapes, match):
    check_rejected(build, *(sample(*shape) for shape in shapes), match=match)


def test_full_factors_of_an_oblong_matrix_have_no_gradient():
    with fed([sample(3, 2)]) as ([a], _), pytest.raises(LookupError, match="full_matrices"):
        gs.gradients(linalg.qr(a, True).q, a)


def test_bincount_sums_integer_weights_exactly():
    weights = np.array([2**60, 1, 1])
    check(gs.math.bincount, np.array([1, 2**60 + 1]), ints([1, 0, 1]), weights, inferred=False)
    check(lambda x: gs.math.bincount(x, None, 2, 2), ints([0, 0]), ints([]))


def test_long_segments_sum_apart_from_each_other():
    rng = np.random.default_rng(0)
    data, ids = rng.normal(size=(2, 6000, 4, 5)), rng.integers(-1, 3, (2, 6000), np.int32)
    data[ids == 1] = np.inf
    expected = np.stack([data[ids == segment].sum(0) for segment in range(5)])
    assert_allclose(evaluate(gs.unsorted_segment_sum, data, ids, ints(5)), expected, strict=True)


def test_an_array_times_a_tensor_or_variable_builds_a_node():
    a = sample(2, 3)
    check(lambda x: a @ x, a @ a.T, a.T)
    with gs.Graph().as_default():
        assert (a @ gs.Variable(a.T)).op.type == "MatMul"


@pytest.mark.parametrize(("left", "right"), [((2, 3), (3,)), ((3,), (4, 3, 2)), ((3,), (3,))])
def test_the_operator_takes_vectors_as_numpy_does(left, right):
    a, b = sample(*left), sample(*right)
    check(lambda x: a @ x, a @ b, b, knowledge=("static", "rank"))
    check(lambda x: x @ b, a @ b, a, knowledge=("static", "rank"))


def test_lstsq_takes_columns_of_very_different_scales():
    a = sample(20000, 2, dtype=np.float32) * np.float32([1, 1e5])
    assert_allclose(evaluate(linalg.lstsq, a, a[:, :1]), [[1], [0]], atol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        *(np.sin, np.sum, np.mean, np.asarray, np.linalg.norm, np.transpose, np.zeros_like),
        lambda x: np.dot(np.ones(2), x),
        lambda x: np.matmul(np.ones(2), x),
        lambda x: np.concatenate([x, x]),
        lambda x: np.array_equal(x, x),
    ],
)
def test_a_numpy_function_of_a_tensor_points_to_py_func(function):
    with gs.Graph().as_default():
        for x in (gs.ones([2, 2]), gs.Variable([1.0, 2.0])):
            with pytest.raises(TypeError, match="py_func"):
                function(x)


def test_diag_part_undoes_diag_at_any_rank():
    values = np.arange(6.0).reshape(2, 3)
    check(lambda: gs.diag_part(gs.diag(values)), values)
    with pytest.raises(ValueError, match="rank 2, 4, 6"):
        gs.diag_part(np.ones((2, 2, 2)))


def test_the_norm_of_zeros_has_a_gradient_of_zeros():
    rows, slopes = np.float32([[0, 0], [3, 4]]), np.float32([[0, 0], [0.6, 0.8]])
    check(lambda x: gs.gradients(gs.norm(x, axis=1), x), slopes, rows)
