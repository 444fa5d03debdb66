"""Functions whose operands must have one shape neither broadcast nor flatten them."""

import numpy as np
import pytest
from support.op_checks import check_rejected, evaluate, fed

import graphspan as gs


@pytest.mark.parametrize("odd", range(3))
@pytest.mark.parametrize("fetched", range(3))
def test_all_reduce_refuses_one_size_in_different_shapes(odd, fetched):
    arrays = [np.ones((3, 2) if index == odd else (2, 3)) for index in range(3)]
    check_rejected(lambda *xs: gs.all_reduce(xs)[fetched], *arrays, match="one shape|incompatible")


@pytest.mark.parametrize("length", [3, 600])
@pytest.mark.parametrize(
    "build",
    [
        lambda x, y: gs.all_reduce([x, y]),
        lambda x, y: gs.add_n([x * 2, y * 2, x]) + 1,
        lambda x, y: gs.nn.sigmoid_cross_entropy_with_logits(labels=x, logits=y * 2),
        lambda x, y: gs.nn.weighted_cross_entropy_with_logits(x, y, 2.0),
        gs.losses.mean_squared_error,
        gs.losses.absolute_difference,
        gs.losses.huber_loss,
        gs.losses.log_loss,
        gs.losses.hinge_loss,
        gs.losses.sigmoid_cross_entropy,
        gs.losses.softmax_cross_entropy,
    ],
)
def test_a_column_is_not_broadcast_against_a_matrix(build, length):
    matrix = np.ones((length, length), np.float32)
    for arrays in [(matrix, matrix[:, :1]), (matrix[:, :1], matrix)]:
        check_rejected(build, *arrays, match="shape")


@pytest.mark.parametrize("metric", [gs.metrics.accuracy, gs.metrics.mean_squared_error])
def test_a_metric_does_not_compare_each_label_with_every_prediction(metric):
    with fed([np.ones((3, 1)), np.ones(3)], "nothing") as (inputs, feeds), gs.Session() as session:
        _, update = metric(*inputs)
        session.run(gs.local_variables_initializer())
        with pytest.raises(gs.errors.InvalidArgumentError, match="must have one shape"):
            session.run(update, feeds)


def test_confusion_matrix_ignores_only_axes_of_length_one():
    labels = np.arange(6).reshape(2, 3) % 2
    check_rejected(gs.confusion_matrix, labels, labels.T, match="must have one shape")
    counts = evaluate(gs.confusion_matrix, labels.reshape(6, 1), labels.ravel(), knowledge="rank")
    assert counts.tolist() == [[3, 0], [0, 3]]
