"""Ops that make, reshape, join and cut tensors, and what is known of their shapes beforehand."""

import numpy as np
import pytest
from support.op_checks import assert_same, check, check_rejected, fed, ints, run, sample, texts

import graphspan as gs

CUBE = sample(2, 3, 4)
WORDS = texts([str(number).encode() for number in range(24)]).reshape(2, 3, 4)


@pytest.mark.parametrize("x", [CUBE, CUBE > 0, WORDS, CUBE[:0]], ids=["float", "bool", "str", "0"])
@pytest.mark.parametrize(
    ("build", "reference"),
    [
        (gs.shape, lambda x: ints(x.shape)),
        (lambda x: gs.size(x, out_type=gs.int64), lambda x: np.int64(x.size)),
        (gs.rank, lambda x: np.int32(x.ndim)),
        (lambda x: gs.reshape(x, [4, -1]), lambda x: x.reshape(4, -1)),
        (lambda x: gs.reshape(x, [gs.shape(x)[0], -1]), lambda x: x.reshape(len(x), 12)),
        (lambda x: gs.reshape(gs.transpose(x), [-1]), lambda x: x.T.reshape(-1)),
        (lambda x: gs.transpose(x, [1, -1, 0]), lambda x: x.transpose(1, 2, 0)),
        (lambda x: gs.expand_dims(x, -2), lambda x: x[:, :, None]),
        (lambda x: gs.squeeze(x[:, :1, :1]), lambda x: x[:, 0, 0]),
        (lambda x: gs.squeeze(x[:, :1, :1], [-1]), lambda x: x[:, :1, 0]),
        (lambda x: gs.broadcast_to(x[:, :1], gs.shape(x)), lambda x: x[:, [0, 0, 0]]),
        (lambda x: gs.tile(x, [2, 1, 3]), lambda x: np.tile(x, [2, 1, 3])),
        (lambda x: gs.tile(x, [1, 0, 1]), lambda x: x[:, :0]),
        (lambda x: gs.concat([x, x[:, :1]], -2), lambda x: x[:, [0, 1, 2, 0]]),
        (lambda x: gs.concat([x], 0), lambda x: x),
        (lambda x: gs.split(x, 2, axis=-1), lambda x: np.split(x, 2, -1)),
        (lambda x: gs.split(x, [1, -1, 0], axis=2), lambda x: np.split(x, [1, 4], 2)),
        (lambda x: gs.split(x, 1), lambda x: [x]),
        (lambda x: gs.stack([x, x], axis=-1), lambda x: np.stack([x, x], -1)),
        (lambda x: gs.unstack(x, 3, axis=1), lambda x: list(x.swapaxes(0, 1))),
        (lambda x: gs.reverse(x, [0, -1]), lambda x: x[::-1, :, ::-1]),
        (lambda x: gs.ensure_shape(x, [None, 3, 4]), lambda x: x),
        (gs.zeros_like, lambda x: np.full(x.shape, b"" if x.dtype == object else 0, x.dtype)),
        (lambda x: gs.ones_like(x, gs.int8), lambda x: np.ones(x.shape, np.int8)),
    ],
)
def test_shape_ops_match_numpy_for_any_dtype(build, reference, x):
    check(build, reference, x)


@pytest.mark.parametrize("x", [np.array(2.5), texts(b"word\0")])
def test_rank_zero_goes_through_shape_ops(x):
    check(gs.shape, ints([]), x)
    check(lambda x: [gs.transpose(x), gs.squeeze(x), gs.tile(x, []), gs.reverse(x, [])], [x] * 4, x)
    check(lambda x: gs.reshape(gs.expand_dims(x, 0), []), x, x)
    check(lambda x: gs.unstack(gs.stack([x, x]), 2), [x, x], x)
    check(lambda x: gs.unstack([x], 1), [x], x)
    check(lambda x: gs.fill([2], x), np.stack([x, x]), x)


@pytest.mark.parametrize(
    ("build", "argument", "expected"),
    [
        (gs.reshape, [-1, 8], CUBE.reshape(3, 8)),
        (gs.transpose, [2, 0, 1], CUBE.transpose(2, 0, 1)),
        (gs.expand_dims, -1, CUBE[..., None]),
        (gs.broadcast_to, [1, 2, 3, 4], CUBE[None]),
        (gs.tile, [1, 2, 1], np.tile(CUBE, [1, 2, 1])),
        (gs.reverse, [1], CUBE[:, ::-1]),
        (lambda x, axis: gs.concat([x, x], axis), 1, np.tile(CUBE, [1, 2, 1])),
        (lambda x, axis: gs.split(x, 2, axis), -1, np.split(CUBE, 2, -1)),
        (lambda x, sizes: gs.split(x, sizes, 1, num=2), [2, -1], np.split(CUBE, [2], 1)),
        (lambda x, shape: gs.zeros(shape, gs.bool), [2, 0], np.zeros((2, 0), bool)),
        (lambda x, shape: gs.ones(shape), [3], np.ones(3, np.float32)),
        (lambda x, rows: gs.eye(rows, 2), 3, np.eye(3, 2, dtype=np.float32)),
        (lambda x, num: gs.linspace(0, 1, num), 3, np.array([0, 0.5, 1])),
        (lambda x, depth: gs.one_hot(1, depth), 3, np.float32([0, 1, 0])),
    ],
)
def test_integer_arguments_can_be_tensors(build, argument, expected):
    check(build, expected, CUBE, ints(argument), inferred=False)
    check(lambda x: build(x, gs.constant(argument)), expected, CUBE)


def test_kernels_follow_a_constant_that_is_fed():
    with gs.Graph().as_default():
        shape, axis = gs.constant([4, 6]), gs.constant(0)
        total = gs.reduce_sum(gs.reshape(CUBE, shape), axis)
        assert_same(run(total, {shape: [3, 8], axis: 1}), CUBE.reshape(3, 8).sum(1))


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: gs.zeros([]), np.float32(0)),
        (lambda: gs.zeros(3, gs.int64), np.zeros(3, np.int64)),
        (lambda: gs.zeros(gs.TensorShape([2]), gs.string), texts([b"", b""])),
        (lambda: gs.ones([600, 600], gs.float16), np.ones((600, 600), np.float16)),
        (lambda: gs.ones([2], gs.bool), np.ones(2, bool)),
        (lambda: gs.ones_like(gs.zeros([600, 600]), optimize=False), np.ones((600, 600), "f")),
        (lambda: gs.fill([2, 1], 7), ints([[7], [7]])),
        (lambda: gs.stack([1, 2]), ints([1, 2])),
        (lambda: gs.stack([[1, 2], [3, 4]], axis=1), ints([[1, 3], [2, 4]])),
        (lambda: gs.range(0), ints([])),
        (lambda: gs.range(2, 9, 3), ints([2, 5, 8])),
        (lambda: gs.range(3, -3, -2), ints([3, 1, -1])),
        (lambda: gs.range(0, 1, 0.3), np.float32([0, 0.3, 0.6, 0.9])),
        (lambda: gs.range(0, 0.3, 0.1), np.float32([0, 0.1, 0.2])),
        (lambda: gs.range(2**60, 2**60 + 2), ints([2**60, 2**60 + 1], np.int64)),
        (lambda: gs.range(gs.constant(2), dtype=gs.float64), np.array([0.0, 1.0])),
        (lambda: gs.linspace(1.0, 2.0, 5), np.linspace(1, 2, 5, dtype=np.float32)),
        (lambda: gs.linspace(1.0, 2.0, 1), np.float32([1])),
        (lambda: gs.linspace([0.0, 2.0], 4.0, 3, axis=-1), np.float32([[0, 2, 4], [2, 3, 4]])),
        (lambda: gs.eye(2, dtype=gs.int32), ints([[1, 0], [0, 1]])),
        (lambda: gs.eye(1, 2, batch_shape=[2]), np.float32([[[1, 0]], [[1, 0]]])),
        (lambda: gs.one_hot([1, -1, 2], 2), np.float32([[0, 1], [0, 0], [0, 0]])),
        (lambda: gs.one_hot([1, 0, 0], 2, 5, axis=0), ints([[0, 5, 5], [5, 0, 0]])),
        (lambda: gs.one_hot(np.uint8([0]), 2, "on", "off"), texts([[b"on", b"off"]])),
    ],
)
def test_tensors_are_made_from_scalars(build, expected):
    check(build, expected, knowledge=["static"])


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x, n: gs.reshape(x, [gs.shape(x)[0], 12]), [None, 12]),
        (lambda x, n: gs.reshape(x, [-1, gs.shape(x)[1] * gs.shape(x)[2]]), [None, 12]),
        (lambda x, n: gs.reshape(x, [-1, gs.reduce_prod(gs.shape(x)[1:])]), [None, 12]),
        (lambda x, n: gs.reshape(x, [-1, x.shape[1] * x.shape[2]]), [None, 12]),
        (lambda x, n: gs.zeros(gs.shape(x)), [None, 3, 4]),
        (lambda x, n: gs.zeros(gs.shape(x)[::-1]), [4, 3, None]),
        (lambda x, n: gs.zeros(gs.cast(gs.shape(x), gs.int64)), [None, 3, 4]),
        (lambda x, n: gs.zeros(gs.concat([gs.shape(x)[:2], [n, 7]], 0)), [None, 3, None, 7]),
        (lambda x, n: gs.zeros(gs.unstack(gs.shape(x))[:2]), [None, 3]),
        (lambda x, n: gs.zeros(gs.gather(gs.shape(x), [2, 0])), [4, None]),
        (lambda x, n: gs.zeros(gs.slice(gs.shape(x), [1], [-1])), [3, 4]),
        (lambda x, n: gs.reduce_sum(x, gs.range(1, gs.rank(x))), [None]),
        (lambda x, n: gs.reduce_sum(x, n), [None, None]),
        (lambda x, n: gs.reduce_sum(x, n, keepdims=True), [None, None, None]),
        (lambda x, n: gs.reduce_sum(gs.squeeze(x)), []),
        (lambda x, n: gs.range(gs.shape(x)[2]), [4]),
        (lambda x, n: gs.range(n), [None]),
        (lambda x, n: gs.tile(x, [2, n, 2]), [None, None, 8]),
        (lambda x, n: gs.broadcast_to(x, [5, n, n]), [5, 3, 4]),
        (lambda x, n: gs.concat([x, gs.ones([5, 1, 4])], 1), [5, 4, 4]),
        (lambda x, n: gs.split(x, [1, -1], 0)[0], [1, 3, 4]),
        (lambda x, n: gs.squeeze(x), None),
        (lambda x, n: gs.squeeze(x, 0), [3, 4]),
        (lambda x, n: gs.one_hot(gs.argmax(x, 1), n), [None, 4, None]),
        (lambda x, n: gs.tensordot(x, gs.ones([4, 5]), 1), [None, 3, 5]),
        (lambda x, n: gs.where(x > 0), [None, 3]),
        (lambda x, n: gs.slice(x, [n, n, 1], [2, -1, -1]), [2, None, 3]),
        (lambda x, n: gs.boolean_mask(x, x[..., 0] > 0), [None, 4]),
        (lambda x, n: x[1:, n, None, ::3], [None, 1, 2]),
        (lambda x, n: x[:, :n], [None, None, 4]),
        (lambda x, n: x + gs.ones([5, 1, 1]), [5, 3, 4]),
        (lambda x, n: x + gs.ones([1, 1, 1]), [None, 3, 4]),
    ],
)
def test_static_shapes_keep_all_that_can_be_known(build, expected):
    with gs.Graph().as_default():
        shape = build(gs.placeholder(gs.float32, [None, 3, 4]), gs.placeholder(gs.int32, [])).shape
    assert (None if shape.ndims is None else shape.as_list()) == expected


def test_a_fully_known_shape_needs_no_feed():
    with gs.Graph().as_default():
        x = gs.placeholder(gs.float32, [2, 3])
        shape, size, zeros = run([gs.shape(x), gs.size(x), gs.zeros_like(x)])
    assert (shape.tolist(), size, zeros.shape) == ([2, 3], 6, (2, 3))


@pytest.mark.parametrize(
    ("build", "match"),
    [
        (lambda x: gs.reshape(x, [5, -1]), "cannot reshape the 24 elements"),
        (lambda x: gs.reshape(x, [0, -1]), "cannot reshape the 24 elements"),
        (lambda x: gs.transpose(x, [1, 0]), "each of 3 axes"),
        (lambda x: gs.expand_dims(x, 4), "out of range"),
        (lambda x: gs.squeeze(x, 1), "cannot squeeze axis 1"),
        (lambda x: gs.broadcast_to(x, [2, 1, 4]), "cannot broadcast"),
        (lambda x: gs.broadcast_to(x[:1], [3, 4]), "cannot broadcast"),
        (lambda x: gs.tile(x, [2]), "for each axis"),
        (lambda x: gs.concat([x, x[:1]], 1), "only along axis 1"),
        (lambda x: gs.concat([x, x[0]], 0), "only along axis 0"),
        (lambda x: gs.concat([x, x], 3), "out of range"),
        (lambda x: gs.stack([x, x[0]]), "shape"),
        (lambda x: gs.split(x, 2, axis=1), "evenly"),
        (lambda x: gs.split(x, [1, 1], axis=1), "do not add up"),
        (lambda x: gs.split(x, [4, -1], axis=1), "do not add up"),
        (lambda x: gs.unstack(x, 3), "not 3 long"),
        (lambda x: gs.reverse(x, [0, -3]), "twice"),
        (lambda x: gs.ensure_shape(x, [None, 4, 4]), r"\[\?, 4, 4\]"),
        (lambda x: gs.fill([4], x[0, 0]), "rank 0"),
        (lambda x: gs.range(x[0, 0]), "rank 0"),
        (lambda x: gs.one_hot([0], 4, x[0, 0]), "rank 0"),
    ],
)
def test_wrong_shapes_are_rejected_as_soon_as_they_are_known(build, match):
    check_rejected(build, CUBE, match=match)


@pytest.mark.parametrize(
    ("build", "value", "match"),
    [
        (lambda n: gs.reshape(CUBE, n), [-2, 4], "no other negative"),
        (lambda n: gs.reshape(CUBE, n), [-1, -1], "one dimension may be -1"),
        (lambda n: gs.transpose(CUBE, n), [0, 0, 1], "twice|repeated"),
        (lambda n: gs.tile(CUBE, n), [1, -1, 1], "0 or more"),
        (lambda n: gs.split(CUBE, n, num=2), [-1, -1], "one may be -1"),
        (lambda n: gs.expand_dims(CUBE, n), [0, 1], "one integer"),
        (gs.zeros, [2, -1], "negative"),
        (lambda n: gs.one_hot([0], n), -1, "negative"),
        (lambda n: gs.linspace(0.0, 1.0, n), -1, "negative"),
        (lambda n: gs.range(0, 5, n), 0, "do not lead"),
        (lambda n: gs.range(0, 5, n), -1, "do not lead"),
    ],
)
def test_wrong_integers_are_rejected_as_soon_as_they_are_known(build, value, match):
    with gs.Graph().as_default(), pytest.raises(ValueError, match=match):
        build(value)
    check_rejected(build, ints(value), match=match, early=False)


@pytest.mark.parametrize(
    ("build", "error", "match"),
    [
        (lambda x: gs.reshape(x, [None, 4]), TypeError, "integers"),
        (lambda x: gs.reshape(x, x[0, 0]), TypeError, "integers"),
        (lambda x: gs.zeros(x.shape), ValueError, "unknown dimension"),
        (lambda x: gs.ones([1], gs.string), TypeError, "fill"),
        (lambda x: gs.unstack(x), ValueError, "needs num"),
        (lambda x: gs.split(x, 0), ValueError, "at least 1"),
        (lambda x: gs.split(x, gs.constant(2)), ValueError, "not a tensor"),
        (lambda x: gs.concat([], 0), ValueError, "at least one"),
        (lambda x: gs.concat([x, gs.to_float(x)], 0), TypeError, "one dtype"),
        (lambda x: gs.expand_dims(x), ValueError, "needs an axis"),
        (lambda x: gs.squeeze(x, gs.constant(0)), TypeError, "not a tensor"),
        (lambda x: gs.shape(x, out_type=gs.float32), TypeError, "out_type"),
        (lambda x: gs.one_hot(x, 2), TypeError, "indices"),
        (lambda x: gs.where(x > 0, x), ValueError, "both"),
    ],
)
def test_wrong_arguments_are_rejected_while_building(build, error, match):
    with fed([CUBE], "rank") as ([x], _), pytest.raises(error, match=match):
        build(x)
