"""Linear algebra, sorting, scans, padding and counting."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

RNG = np.random.default_rng(0)
TALL, SQUARE, RHS = (RNG.normal(size=shape) for shape in [(2, 5, 3), (2, 3, 3), (2, 3, 2)])
POSITIVE = TALL.mT @ TALL


def test_solvers(tf, local):
    lower = np.tril(SQUARE)
    for x, matrix in [
        (tf.linalg.solve(SQUARE, RHS), SQUARE),
        (tf.matrix_solve(SQUARE, RHS, adjoint=True), SQUARE.mT),
        (tf.matrix_inverse(SQUARE, adjoint=True) @ RHS, SQUARE.mT),
        (tf.linalg.triangular_solve(SQUARE, RHS), lower),
        (tf.matrix_triangular_solve(SQUARE, RHS, adjoint=True), lower.mT),
        (tf.cholesky_solve(tf.cholesky(POSITIVE), RHS), POSITIVE),
    ]:
        assert x.shape.as_list() == [2, 3, 2]
        assert_allclose(matrix @ local.run(x), RHS)


def test_a_singular_matrix_fails_the_step(tf, local):
    for x in (tf.linalg.solve(np.ones((2, 2)), np.eye(2)), tf.linalg.inv(np.zeros((2, 2)))):
        with pytest.raises(tf.errors.InvalidArgumentError, match="not invertible"):
            local.run(x)


@pytest.mark.parametrize("a", [TALL, TALL.mT])
def test_lstsq(tf, local, a):
    b = np.cos(a[..., :2])
    for fast in (True, False):
        assert_allclose(local.run(tf.linalg.lstsq(a, b, fast=fast)), np.linalg.pinv(a) @ b)
    ridge = np.linalg.solve(a.mT @ a + 0.5 * np.eye(a.shape[-1]), a.mT @ b)
    assert_allclose(local.run(tf.matrix_solve_ls(a, b, l2_regularizer=0.5)), ridge)


def test_determinants(tf, local):
    assert_allclose(local.run(tf.linalg.det(SQUARE)), np.linalg.det(SQUARE))
    result = local.run(tf.linalg.slogdet(SQUARE))
    assert_allclose([result.sign, result.log_abs_determinant], np.linalg.slogdet(SQUARE))
    assert_allclose(local.run(tf.linalg.logdet(POSITIVE)), np.linalg.slogdet(POSITIVE)[1])


def test_decompositions(tf, local):
    s, u, v = local.run(tf.linalg.svd(TALL))
    assert (s.shape, u.shape, v.shape) == ((2, 3), (2, 5, 3), (2, 3, 3))
    assert_allclose(u * s[:, None] @ v.mT, TALL)
    assert_allclose(local.run(tf.svd(TALL, compute_uv=False)), s)
    factors = local.run(tf.linalg.qr(TALL, full_matrices=True))
    assert factors.q.shape == (2, 5, 5)
    assert_allclose(factors.q @ np.triu(factors.r), TALL)
    e, v = local.run(tf.linalg.eigh(np.tril(POSITIVE)))
    assert_allclose(e, s[:, ::-1] ** 2)
    assert_allclose(v * e[:, None] @ v.mT, POSITIVE)
    assert_allclose(local.run(tf.linalg.cholesky(POSITIVE)), np.linalg.cholesky(POSITIVE))


def test_gradients_for_symmetric_matrices(tf, local):
    a = tf.constant(POSITIVE)
    [symmetric] = tf.gradients(tf.log(tf.matrix_diag_part(tf.cholesky(a))), a)
    assert_allclose(local.run(symmetric), np.linalg.inv(POSITIVE) / 2)
    [lower] = tf.gradients(tf.square(tf.linalg.eigvalsh(a)), a)
    assert_allclose(local.run(lower), 2 * (np.tril(POSITIVE) + np.tril(POSITIVE, -1)))


@pytest.mark.parametrize(
    ("order", "axis"),
    [
        (2, 1),
        (1, -1),
        (np.inf, 0),
        (3, 0),
        ("fro", (1, 2)),
        (1, (2, 0)),
        (np.inf, (1, 2)),
        (2, (2, 0)),
    ],
)
@pytest.mark.parametrize("keepdims", [False, True])
def test_norm(tf, local, order, axis, keepdims):
    actual = local.run(tf.norm(TALL, order, axis, keep_dims=keepdims))
    assert_allclose(actual, np.linalg.norm(TALL, order, axis, keepdims), strict=True)


def test_norm_without_an_axis_takes_all_elements_as_one_vector(tf, local):
    assert_allclose(local.run(tf.linalg.norm(TALL)), np.linalg.norm(TALL.ravel()))
    assert_allclose(local.run(tf.linalg.norm(TALL[0], 1)), np.abs(TALL[0]).sum())
    with pytest.raises(ValueError):
        tf.norm(TALL, "fro")


def test_parts_of_matrices(tf, local):
    assert_array_equal(local.run(tf.linalg.band_part(TALL, 1, -1)), np.triu(TALL, -1))
    assert_array_equal(local.run(tf.linalg.diag_part(TALL)), np.linalg.diagonal(TALL))
    assert_array_equal(local.run(tf.diag_part(SQUARE[0])), np.diag(SQUARE[0]))
    assert_array_equal(local.run(tf.linalg.diag([[1, 2]])), [[[1, 0], [0, 2]]])
    assert_allclose(local.run(tf.linalg.matvec(TALL, RHS[..., 0])), (TALL @ RHS)[..., 0])


def test_bincount(tf, local):
    values = [1, 1, 4, 2]
    assert_array_equal(local.run(tf.bincount(values)), np.int32([0, 2, 1, 0, 1]), strict=True)
    assert_array_equal(local.run(tf.math.bincount(values, minlength=6)), [0, 2, 1, 0, 1, 0])
    weighted = tf.bincount(values, [0.5, 1.0, 2.0, 4.0], maxlength=3)
    assert_array_equal(local.run(weighted), np.float32([0, 1.5, 4]), strict=True)
    with pytest.raises(tf.errors.InvalidArgumentError):
        local.run(tf.bincount([-1, 2]))


def test_sorting(tf, local):
    x = [[3.0, 1.0, 3.0, 2.0]]
    assert_array_equal(local.run(tf.sort(x, direction="DESCENDING")), [[3, 3, 2, 1]])
    assert_array_equal(local.run(tf.argsort(x, stable=True)), np.int32([[1, 3, 0, 2]]), strict=True)
    best = local.run(tf.nn.top_k(x, 3))
    assert_array_equal(best.values, [[3, 3, 2]])
    assert_array_equal(best.indices, np.int32([[0, 2, 3]]), strict=True)


def test_scans(tf, local):
    assert_array_equal(local.run(tf.cumsum([1, 2, 3], exclusive=True, reverse=True)), [5, 3, 0])
    assert_array_equal(local.run(tf.math.cumprod([[2, 3, 4]], axis=-1)), [[2, 6, 24]])


def test_pad_and_roll(tf, local):
    x = tf.constant([1, 2, 3])
    assert_array_equal(local.run(tf.pad(x, [[1, 2]], constant_values=9)), [9, 1, 2, 3, 9, 9])
    assert_array_equal(local.run(tf.pad(x, [[2, 1]], "reflect")), [3, 2, 1, 2, 3, 2])
    assert_array_equal(local.run(tf.pad(x, [[2, 1]], "SYMMETRIC")), [2, 1, 1, 2, 3, 3])
    assert_array_equal(local.run(tf.roll(x, shift=-4, axis=0)), [2, 3, 1])
    with pytest.raises(ValueError, match="negative"):
        tf.pad(x, [[-1, 0]])


def test_einsum(tf, local):
    a, b = tf.constant(TALL), tf.constant(RHS)
    assert_allclose(local.run(tf.einsum("bij,bjk->bik", a, b)), TALL @ RHS)
    assert_allclose(local.run(tf.einsum("...ii", tf.constant(SQUARE))), np.linalg.trace(SQUARE))


def test_an_array_times_a_tensor_is_a_tensor(tf, local):
    assert_allclose(local.run(TALL @ tf.constant(RHS)), TALL @ RHS)


def test_unsorted_segment_mean(tf, local):
    means = tf.unsorted_segment_mean([[1.0, 2.0], [3.0, 6.0], [5.0, 5.0]], [2, 2, 0], 3)
    assert means.shape.as_list() == [3, 2]
    assert_array_equal(local.run(means), [[5, 5], [0, 0], [2, 4]])
