"""Queues stay on the host beside a GPU, and cells and image functions run on it."""

import numpy as np
import pytest
from support.queues import drained
from support.tensorflow_names import assert_as_in_tensorflow

import graphspan as gs


def test_a_gpu_gives_to_a_queue_and_takes_from_it(gpu):
    with gs.device("/gpu:0"):
        [row] = gs.train.slice_input_producer([np.float32([[1, 2], [3, 4]])], 1, shuffle=False)
        batch = gs.train.batch([-row], 2)
        product = batch @ batch
    with gs.Session(config=gs.ConfigProto(allow_soft_placement=True)) as session:
        assert "GPU" in {n.name: n.device for n in session.explain(product).nodes}[product.op.name]
        assert [own.tolist() for own in drained(session, product)] == [[[7, 10], [15, 22]]]


@pytest.mark.parametrize(
    "name",
    ["rnn-both-basic_lstm", "image-colours-float32", "image-geometry-unknown", "image-resize"],
)
def test_a_gpu_gives_tensorflows_values(gpu, name):
    assert_as_in_tensorflow(name, device="/gpu:0")
