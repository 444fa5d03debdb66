"""Softmax, losses, biases and statistics against their definitions."""

import numpy as np
import pytest
from support.op_checks import FLOATS, check, check_rejected, ints, sample

import graphspan as gs

every_float = pytest.mark.parametrize("dtype", FLOATS)


def log_softmax(x, axis=-1):
    wide = x.astype(np.float64)
    return (wide - np.log(np.exp(wide).sum(axis, keepdims=True))).astype(x.dtype)


def sparse_loss(labels, logits):
    return gs.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)


def dense_loss(labels, logits, **options):
    return gs.nn.softmax_cross_entropy_with_logits(labels=labels, logits=logits, **options)


def sigmoid_loss(labels, logits):
    return gs.nn.sigmoid_cross_entropy_with_logits(labels=labels, logits=logits)


@every_float
@pytest.mark.parametrize(
    ("shape", "axis"), [((3,), -1), ((2, 3, 4), 1), ((0, 3), -1), ((2, 0), -1), ((1024, 130), -1)]
)
def test_softmax_normalizes_along_an_axis(shape, axis, dtype):
    x = sample(*shape, dtype=dtype)
    check(
        lambda x: [gs.nn.log_softmax(-x, axis), gs.nn.softmax(-x, dim=axis)],
        lambda x: [log_softmax(-x, axis), np.exp(log_softmax(-x, axis))],
        x,
        knowledge=["nothing"] if x.size > 100 else ["static", "nothing"],
    )


@every_float
@pytest.mark.parametrize("shape", [(3,), (4, 3), (2, 4, 3), (0, 3)])
def test_softmax_losses_match_their_definition(shape, dtype):
    logits, classes = sample(*shape, dtype=dtype), sample(*shape[:-1], dtype=int, low=0, high=3)
    labels = np.eye(3, dtype=dtype)[classes]
    expected = -(labels * log_softmax(logits)).sum(-1)
    check(sparse_loss, expected, classes, logits)
    check(dense_loss, expected, labels, logits)
    check(gs.nn.softmax_cross_entropy_with_logits_v2, expected, labels.astype(np.int32), logits)
    check(lambda y, x: dense_loss(y, x, dim=0), expected.T, labels.T, logits.T)


def test_losses_stay_finite_for_huge_logits():
    logits = np.float32([[-1000, 0, 1000]])
    check(gs.nn.log_softmax, logits - 1000, logits)
    check(lambda x: dense_loss([[0.5, 0.5, 0]], x), np.float32([1500]), logits)
    check(lambda x: sparse_loss([0], x), np.float32([2000]), logits)
    check(lambda x: sparse_loss([0], x), np.float32([0]), np.float32([[0, -np.inf]]))
    check(lambda x: sigmoid_loss([[1, 1, 0]], x), np.float32([[1000, np.log(2), 1000]]), logits)


@every_float
def test_sigmoid_loss_matches_its_definition(dtype):
    logits, labels = sample(2, 3, dtype=dtype), sample(2, 3, dtype=dtype, low=0, high=1, seed=1)
    p = 1 / (1 + np.exp(-logits))
    check(sigmoid_loss, -labels * np.log(p) - (1 - labels) * np.log(1 - p), labels, logits)


def test_labels_that_do_not_fit_are_rejected():
    logits = sample(2, 3)
    for bad in (3, -1):
        check_rejected(sparse_loss, ints([0, bad]), logits, match=f"label {bad} is", early=False)
    check_rejected(sparse_loss, ints([0]), logits, match="one class for each example")
    check_rejected(sparse_loss, ints([[0], [1]]), logits, match="one class for each example")
    check_rejected(sparse_loss, ints(0), sample(), match="rank 1 or more")
    check_rejected(dense_loss, sample(2, 1), logits, match="one shape")
    check_rejected(sigmoid_loss, sample(2, 1), logits, match="one shape")
    check_rejected(lambda x: gs.nn.softmax(x, 2), logits, match="out of range")
    with gs.Graph().as_default():
        with pytest.raises(TypeError, match="labels must hold signed integers"):
            sparse_loss([0.0, 1.0], logits)
        with pytest.raises(ValueError, match="both labels and logits"):
            sparse_loss(None, logits)


def test_bias_add_runs_along_the_channels():
    x, bias = sample(2, 3, 3), sample(3)
    check(gs.nn.bias_add, x + bias, x, bias)
    check(lambda x, b: gs.nn.bias_add(x, b, "NCW"), x + bias[:, None], x, bias)
    check_rejected(gs.nn.bias_add, x, bias[:1], match="does not fit")
    check_rejected(gs.nn.bias_add, x, x[0], match="rank 1")
    check_rejected(gs.nn.bias_add, bias, bias, match="rank 2 or more")
    with gs.Graph().as_default(), pytest.raises(ValueError, match="data_format"):
        gs.nn.bias_add(x, bias, "CHWN")


@every_float
def test_norms_and_moments_match_numpy(dtype):
    x = sample(2, 3, 4, dtype=dtype)
    check(gs.nn.l2_loss, (x * x).sum() / 2, x)
    check(lambda x: gs.nn.l2_normalize(x, 1), x / np.linalg.norm(x, axis=1, keepdims=True), x)
    check(lambda x: gs.nn.l2_normalize(x, epsilon=1e-4), x * 0, x * 0)
    check(lambda x: gs.nn.moments(x, [0, 2]), [x.mean((0, 2)), x.var((0, 2))], x)
    kept = [x.mean(1, keepdims=True), x.var(1, keepdims=True)]
    check(lambda x: gs.nn.moments(x, [1], keep_dims=True), kept, x)
