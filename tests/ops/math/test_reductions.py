"""Reductions, matrix products and the ops that rank elements, against NumPy."""

import itertools

import numpy as np
import pytest
from support.op_checks import FLOATS, NUMBERS, check, check_rejected, fed, ints, sample

import graphspan as gs

AXES = [None, 0, -1, (0, 2), ()]


def keeping_dtype(function):
    return lambda x, axis, keepdims: function(x, axis, keepdims=keepdims).astype(x.dtype)


def logsumexp(x, axis, keepdims):
    return np.log(np.exp(x).sum(axis, keepdims=keepdims))


@pytest.mark.parametrize(
    ("function", "reference", "dtypes"),
    [
        (gs.reduce_sum, keeping_dtype(np.sum), NUMBERS),
        (gs.reduce_mean, keeping_dtype(np.mean), NUMBERS),
        (gs.reduce_prod, keeping_dtype(np.prod), NUMBERS),
        (gs.reduce_max, np.max, NUMBERS),
        (gs.reduce_min, np.min, NUMBERS),
        (gs.reduce_all, np.all, [np.bool_]),
        (gs.reduce_any, np.any, [np.bool_]),
        (gs.reduce_logsumexp, logsumexp, FLOATS),
        (gs.count_nonzero, np.count_nonzero, [np.float32, np.int32, np.bool_]),
    ],
)
def test_reductions_match_numpy(function, reference, dtypes):
    def every_way(reduce):
        ways = list(itertools.product(AXES, [False, True]))
        return lambda x, scalar: [
            reduce(scalar, None, keepdims=False),
            *(reduce(x, axis, keepdims=keepdims) for axis, keepdims in ways),
        ]

    for dtype in dtypes:
        x = sample(2, 3, 2, low=0 if dtype is np.uint8 else -3, high=3)
        x = x > 0 if dtype is np.bool_ else x.astype(dtype)
        check(every_way(function), every_way(reference), x, x[0, 0, 0, ...])
    for axis, keepdims in itertools.product([1, (-1, 0), ()], [False, True]):
        build = lambda x, axis, keepdims=keepdims: function(x, axis, keepdims)  # noqa: E731
        check(build, reference(x, axis, keepdims=keepdims), x, ints(axis), inferred=False)


@pytest.mark.parametrize(
    ("function", "dtype", "identity"),
    [
        (gs.reduce_sum, np.float32, 0),
        (gs.reduce_prod, np.int32, 1),
        (gs.reduce_mean, np.float32, np.nan),
        (gs.reduce_mean, np.int32, 0),
        (gs.reduce_max, np.float32, -np.inf),
        (gs.reduce_max, np.int8, -128),
        (gs.reduce_min, np.float64, np.inf),
        (gs.reduce_min, np.uint8, 255),
        (gs.reduce_logsumexp, np.float32, -np.inf),
        (gs.reduce_all, np.bool_, True),
        (gs.reduce_any, np.bool_, False),
    ],
)
def test_reducing_nothing_gives_the_identity(function, dtype, identity):
    expected = [np.full(shape, identity, dtype) for shape in [(), (2,), (0,)]]
    check(lambda x: [function(x, axis) for axis in (None, 0, 1)], expected, np.zeros((0, 2), dtype))


def test_narrow_dtypes_accumulate_in_wider_ones():
    halves = np.ones((70000, 2), np.float16)
    check(lambda x: gs.reduce_mean(x, 0), halves[0], halves)
    check(lambda x: gs.reduce_sum(x, 0), halves[0] * 4096, halves[:4096])
    check(gs.reduce_mean, np.int8(-100), ints([-100, -100, -101], np.int8))
    check(gs.reduce_mean, np.int64(2**60 + 1), ints([2**60, 2**60 + 2], np.int64))


def test_logsumexp_survives_huge_and_infinite_inputs():
    x = np.array([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0]])
    check(lambda x: gs.reduce_logsumexp(x, 1), np.array([1000 + np.log(2), -np.inf, np.inf]), x)


def test_older_argument_names_work_but_not_beside_the_new_ones():
    x = sample(2, 3)
    check(lambda x: gs.reduce_sum(x, reduction_indices=1, keep_dims=True), x.sum(1)[:, None], x)
    check(lambda x: gs.argmax(x, dimension=1), x.argmax(1), x)
    with gs.Graph().as_default(), pytest.raises(ValueError, match="reduction_indices"):
        gs.reduce_sum(x, 0, reduction_indices=0)


@pytest.mark.parametrize("function", [gs.reduce_sum, gs.reduce_mean, gs.reduce_max, gs.reduce_all])
def test_bad_axes_are_rejected(function):
    x = sample(2, 3) > 0 if function is gs.reduce_all else sample(2, 3)
    check_rejected(lambda x: function(x, 2), x, match="axis 2 is out of")
    check_rejected(lambda x: function(x, 0), x[0, 0, ...], match="axis 0 is out of")
    check_rejected(lambda x: function(x, [0, -2]), x, match="twice|duplicate")
    check_rejected(function, x, ints([[0]]), match="must be a vector")
    with fed([x]) as ([x], _), pytest.raises(TypeError, match="integer"):
        function(x, 0.5)


@pytest.mark.parametrize(
    ("function", "reference"), [(gs.argmax, np.argmax), (gs.argmin, np.argmin)]
)
def test_argmax_and_argmin_pick_the_first_of_equals(function, reference):
    x = ints([[1, 5, 5], [1, 0, 0]])
    check(function, reference(x, 0), x)
    check(lambda x: function(x, -1, output_type=gs.int32), ints(reference(x, -1)), x)
    check(function, reference(x, 1), x, ints(1), inferred=False)
    check(lambda x: function(x, 1), np.zeros(0, np.int64), x[:0])
    check_rejected(function, x[:0], match="no element", early=False)
    check_rejected(lambda x: function(x, 2), x, match="out of range")


def test_in_top_k_counts_ties_in_and_bad_rows_out():
    scores = np.float32([[1, 3, 2], [1, 3, 2], [5, 5, 5], [1, 3, 2], [1, 3, 2], [np.nan, 3, 2]])
    targets = ints([2, 0, 2, 3, -1, 1])
    expected = np.array([True, False, True, False, False, False])
    check(lambda x, y: gs.nn.in_top_k(x, y, 2), expected, scores, targets)
    check(gs.nn.in_top_k, expected, scores, targets, ints(2))
    check_rejected(gs.nn.in_top_k, scores, targets[:1], ints(2), match="incompatible")


@pytest.mark.parametrize("flip_a", [False, True])
@pytest.mark.parametrize("flip_b", [False, True])
@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        ((2, 3), (3, 4), np.float16),
        ((2, 3), (3, 4), np.int32),
        ((2, 0), (0, 4), np.float32),
        ((5, 2, 3), (3, 4), np.float32),
        ((0, 2, 3), (3, 4), np.float32),
        ((2, 3), (5, 3, 4), np.float64),
        ((2, 1, 2, 3), (5, 3, 4), np.int64),
        ((512, 3), (3, 513), np.float32),
        ((4, 128, 3), (3, 513), np.float32),
    ],
)
def test_matmul_matches_numpy(left, right, dtype, flip_a, flip_b):
    a, b = sample(*left, dtype=dtype), sample(*right, dtype=dtype)
    stored = [x.mT.copy() if flip else x for x, flip in [(a, flip_a), (b, flip_b)]]
    check(lambda a, b: gs.matmul(a, b, flip_a, adjoint_b=flip_b), a @ b, *stored)


def test_matmul_rejects_what_it_cannot_multiply():
    check_rejected(gs.matmul, sample(2, 3), sample(2, 3), match="inner dimensions 3 and 2")
    check_rejected(gs.matmul, sample(3), sample(3, 2), match="rank 2 or more")
    check_rejected(gs.matmul, sample(2, 1, 1), sample(3, 1, 1), match="broadcast")
    with fed([sample(2, 2)]) as ([x], _):
        with pytest.raises(ValueError, match="not both"):
            gs.matmul(x, x, transpose_a=True, adjoint_a=True)
        with pytest.warns(UserWarning, match="a_is_sparse"):
            gs.matmul(x, x, a_is_sparse=True)


@pytest.mark.parametrize("axes", [0, 1, [1, -1], [[2, 1], [0, 2]], [[0, 1, 2], [1, 2, 0]]])
def test_tensordot_matches_numpy(axes):
    a, b = sample(2, 3, 4), sample(4, 2, 3)
    expected = np.tensordot(a, b, axes)
    check(lambda a, b: gs.tensordot(a, b, axes), expected, a, b, knowledge=["static", "rank"])


@pytest.mark.parametrize("axes", [3, -1, 1, [0], [[0, 1], [0]]])
def test_tensordot_rejects_axes_that_do_not_pair_up(axes):
    with fed([sample(2, 3)]) as ([x], _), pytest.raises(ValueError, match="axes"):
        gs.tensordot(x, x, axes)


@pytest.mark.parametrize("find", [gs.argmax, gs.argmin])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("columns", [2, 2000])
def test_the_first_nan_is_both_the_largest_and_the_smallest(find, dtype, columns):
    x = np.repeat(np.array([[np.inf], [-np.inf], [np.nan], [0], [np.nan]], dtype), columns, 1)
    check(find, np.full(columns, 2), x)
    check(lambda x: find(x, 1), np.full(columns, 2), np.ascontiguousarray(x.T))
