"""`losses`. The expected numbers are TensorFlow's."""

import numpy as np
import pytest
from support.op_checks import assert_same, check, check_rejected, ints, run

import graphspan as gs

losses, Reduction = gs.losses, gs.losses.Reduction

LABELS, ZEROS = ints([[1, 2], [3, 4]]), np.zeros((2, 2))
ONE_HOT, LOGITS = ints([[0, 1], [1, 0]]), np.float32([[1, 2], [3, 5]])
ROW_WEIGHTS = np.float32([1, 3])


@pytest.mark.parametrize(
    ("reduction", "by_row", "by_scalar", "by_zero"),
    [
        (Reduction.NONE, [[2, 4], [0, 0]], [[2, 4], [6, 8]], ZEROS),
        (Reduction.SUM, 6, 20, 0),
        (Reduction.MEAN, 1.5, 2.5, 0),
        (Reduction.SUM_OVER_BATCH_SIZE, 1.5, 5, 0),
        (Reduction.SUM_BY_NONZERO_WEIGHTS, 3, 5, 0),
    ],
)
def test_reductions(reduction, by_row, by_scalar, by_zero):
    def build(*inputs):
        return losses.absolute_difference(*inputs, reduction=reduction)

    for weights, expected in [([[2], [0]], by_row), (2, by_scalar), (0, by_zero)]:
        check(build, np.float32(expected), LABELS, ZEROS, ints(weights))


def test_mean_squared_error_is_float32_and_zero_for_an_empty_batch():
    check(losses.mean_squared_error, np.float32(7.5), LABELS, ZEROS)
    check(losses.mean_squared_error, np.float32(0), LABELS[:0], ZEROS[:0])


def test_cross_entropies_with_weights_and_smoothing():
    def smoothed(loss):
        return lambda *inputs: loss(*inputs, label_smoothing=0.2)

    softmax, sigmoid = map(smoothed, [losses.softmax_cross_entropy, losses.sigmoid_cross_entropy])
    check(softmax, np.float32(3.0970232), ONE_HOT, LOGITS, ROW_WEIGHTS)
    check(sigmoid, np.float32(4.026524), ONE_HOT, LOGITS, ROW_WEIGHTS[:, None])


@pytest.mark.parametrize("labels", [ints([1, 0]), ints([[1], [0]])])
@pytest.mark.parametrize("weights", [ROW_WEIGHTS, ROW_WEIGHTS[:, None]])
def test_sparse_cross_entropy_takes_vectors_or_columns(labels, weights):
    check(losses.sparse_softmax_cross_entropy, np.float32(3.3470228), labels, LOGITS, weights)


@pytest.mark.usefixtures("fresh_graph")
def test_gradients_reach_predictions_but_not_softmax_labels():
    x, labels = gs.constant([1.0, 3.0]), gs.constant([1.0, 0.0])
    assert_same(run(gs.gradients(losses.mean_squared_error(labels, x), x)[0]), np.float32([0, 3]))
    assert gs.gradients(losses.softmax_cross_entropy([labels], [x]), labels) == [None]


def test_weights_must_have_the_rank_of_the_losses_and_broadcast_to_them():
    build = losses.mean_squared_error
    check_rejected(build, LABELS, ZEROS, ROW_WEIGHTS, match="have the rank of the losses")
    check_rejected(build, LABELS[:1], ZEROS[:1], np.ones((2, 2)), match="broadcast")


@pytest.mark.usefixtures("fresh_graph")
def test_bad_arguments():
    with pytest.raises(ValueError, match="do not match"):
        losses.mean_squared_error([1, 2], [[0], [0]])
    with pytest.raises(ValueError, match="one class for each example"):
        losses.sparse_softmax_cross_entropy(ONE_HOT, LOGITS)
    with pytest.raises(ValueError, match="reduction must be"):
        losses.mean_squared_error(1, 2, reduction="mean")
    with pytest.raises(ValueError, match="no loss to sum"):
        losses.get_total_loss()


@pytest.mark.usefixtures("fresh_graph")
def test_the_total_is_that_of_the_collections():
    assert run(losses.get_regularization_loss()) == 0
    first = losses.mean_squared_error(0, 2)
    second = losses.absolute_difference(0, 1, scope="tower")
    losses.absolute_difference(0, 100, loss_collection=None)
    w = gs.get_variable("w", initializer=6.0, regularizer=gs.nn.l2_loss)
    assert first.name == "mean_squared_error/value:0"
    assert (losses.get_losses(), losses.get_losses("tower")) == ([first, second], [second])
    totals = [losses.get_total_loss(), losses.get_total_loss(False)]
    totals += [losses.get_total_loss(scope="tower"), losses.get_regularization_loss()]
    with gs.Session() as session:
        session.run(w.initializer)
        assert session.run(totals) == [23, 5, 1, 18]
