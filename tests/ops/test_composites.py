"""Diagonals, masks, distinct elements, spreads, and the checks on ranks and tolerances."""

import numpy as np
import pytest
from support.op_checks import FLOATS, check, check_rejected, evaluate, fed, ints, sample, texts

import graphspan as gs

X, CUBE = sample(2, 3), sample(2, 3, 4)


@pytest.mark.parametrize("dtype", FLOATS)
def test_softsign_and_selu(dtype):
    x = np.array([-1, 0, 3], dtype)
    check(gs.nn.softsign, np.array([-0.5, 0, 0.75], dtype), x)
    check(gs.nn.selu, np.array([-1.1113307378125628, 0, 3.1521029620664414], dtype), x)


def test_a_zero_second_operand_gives_zero():
    x, y = np.array([1, np.inf, np.nan, 6, 0]), np.array([0, 0, 0, 3, np.nan])
    check(gs.div_no_nan, np.array([0, 0, 0, 2, np.nan]), x, y)
    check(gs.math.multiply_no_nan, np.array([0, 0, 0, 18, np.nan]), x, y)
    check(gs.div_no_nan, np.array([0.5, 0]), ints(1), ints([2, 0]))


def test_variance_and_standard_deviation():
    check(gs.math.reduce_variance, np.var, CUBE)
    check(lambda x: gs.math.reduce_variance(x, [0, -1]), CUBE.var((0, 2)), CUBE)
    check(lambda x: gs.math.reduce_std(x, 1, True), CUBE.std(1, keepdims=True), CUBE)
    with pytest.raises(TypeError, match="floating-point"):
        evaluate(gs.math.reduce_variance, ints([1, 2]))


def test_diag():
    check(gs.diag, np.diag, np.array([np.inf, 1, 2]))
    check(gs.diag, np.diag(X.ravel()).reshape(2, 3, 2, 3), X)
    check(gs.diag, np.zeros((0, 0), np.int32), ints([]))
    check_rejected(gs.diag, sample(), match="must have rank")


def test_trace_and_matrix_transpose_work_on_the_last_two_axes():
    check(gs.trace, CUBE.trace(0, 1, 2), CUBE)
    check(gs.linalg.trace, ints(5), ints([[1, 2], [3, 4], [5, 6]]))
    check(gs.trace, np.float64(2), np.array([[1, np.nan], [np.inf, 1]]))
    check(gs.matrix_transpose, CUBE.swapaxes(1, 2), CUBE)
    check(gs.linalg.matrix_transpose, X.T, X)
    for build in (gs.trace, gs.matrix_transpose):
        check_rejected(build, sample(3), match="must have rank")


@pytest.mark.parametrize(
    ("x", "y", "idx"),
    [
        (ints([4, 9, 4, 1, 9]), ints([4, 9, 1]), [0, 1, 0, 2, 1]),
        (np.array([3, np.nan, 3, np.nan]), np.array([3, np.nan, np.nan]), [0, 1, 0, 2]),
        (texts([b"b", b"a", b"b"]), texts([b"b", b"a"]), [0, 1, 0]),
        (ints([]), ints([]), []),
    ],
)
def test_unique_keeps_the_order_of_first_appearance(x, y, idx):
    check(gs.unique, [y, ints(idx)], x, inferred=False)
    check(lambda x: gs.unique(x, gs.int64).idx, ints(idx, np.int64), x)


def test_unique_needs_a_vector():
    check_rejected(gs.unique, X, match="must have rank 1")


def test_sequence_mask():
    check(
        gs.sequence_mask, np.array([[1, 0], [1, 1], [0, 0]], bool), ints([1, 2, -3]), inferred=False
    )
    check(gs.sequence_mask, np.zeros((2, 0), bool), ints([-1, -2]), inferred=False)
    check(gs.sequence_mask, np.zeros((0, 0), bool), ints([]), inferred=False)
    expected = np.float32([[[1, 0, 0], [1, 1, 1]]])
    check(lambda x: gs.sequence_mask(x, 3, gs.float32), expected, ints([[1, 5]], np.int64))
    check_rejected(gs.sequence_mask, ints([1]), ints([3]), match="must have rank 0")


@pytest.mark.parametrize("knowledge", ["static", "nothing"])
def test_checks_that_hold_pass(knowledge):
    def build(x):
        return [
            gs.assert_rank(x, 2),
            gs.assert_rank_at_least(x, 1),
            gs.assert_rank_at_least(x, 2),
            gs.assert_near(x, x * (1 + 1e-15)),
            gs.assert_near(x, x + 0.1, atol=0.11),
            gs.assert_near(x, x * 2, rtol=0.51),
        ]

    assert evaluate(build, X, knowledge=knowledge) == [None] * 6


def test_a_wrong_rank_is_found_as_early_as_it_is_known():
    check_rejected(lambda x: gs.assert_rank(x, 1, message="images"), X, match="images.*have rank")
    check_rejected(lambda x: gs.assert_rank_at_least(x, 3), X, match="rank at least")
    check_rejected(gs.assert_rank, X, ints(3), match=r"\[3\].*\[2 3\]", early=False)
    with fed([X]) as ([x], _), pytest.raises(ValueError, match="rank must have rank 0"):
        gs.assert_rank(x, [2])


def test_assert_near_fails_beyond_the_tolerance():
    for build in (
        lambda x: gs.assert_near(x, x + 1e-12),
        lambda x: gs.assert_near(x * 2, x, rtol=0.51),
        lambda x: gs.assert_near(x, x * np.nan),
    ):
        check_rejected(build, X, match="equal to tolerance", early=False)
    with pytest.raises(TypeError, match="floating-point"):
        evaluate(gs.assert_near, ints(1), ints(1))
