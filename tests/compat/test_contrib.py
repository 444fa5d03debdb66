"""The names of `contrib.layers`, and what loads only at its first use."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphspan as gs
from graphspan.contrib import layers


def test_layers_have_contribs_names_and_defaults(fresh_graph):
    def model(x):
        ones, penalty = gs.ones_initializer(), layers.l2_regularizer(0.5)
        x = layers.conv2d(x, 2, [1, 1], weights_initializer=ones, weights_regularizer=penalty)
        x = layers.flatten(layers.max_pool2d(x, 2) + layers.avg_pool2d(x, 2))
        x = layers.dropout(
            layers.fully_connected(x, 1, weights_initializer=ones), is_training=False
        )
        return layers.fully_connected(x, 1, None, gs.negative, weights_initializer=ones)

    shared = gs.make_template("net", model)
    results = [shared(sign * gs.reshape([1.0, 2, 3, -9], [1, 2, 2, 1])) for sign in (1, -1)]
    assert [v.op.name.removeprefix("net/") for v in gs.global_variables()] == [
        "Conv/weights",
        "Conv/biases",
        "fully_connected/weights",
        "fully_connected/biases",
        "fully_connected_1/weights",
    ]
    layers.apply_regularization(layers.l1_regularizer(0.25), [[-4.0, 4.0]])
    with gs.Session() as session:
        session.run(gs.global_variables_initializer())
        assert np.ravel(session.run(results)).tolist() == [-9, -22.5]
        assert session.run(gs.losses.get_regularization_losses()) == [0.5, 2]


@pytest.mark.parametrize(("collections", "mean"), [(gs.GraphKeys.UPDATE_OPS, 0), (None, 0.2)])
def test_batch_norm_updates_its_averages_at_once_or_when_asked(fresh_graph, collections, mean):
    y = layers.batch_norm([[1.0], [3.0]], 0.9, updates_collections=collections)
    with gs.Session() as session:
        session.run(gs.global_variables_initializer())
        assert_allclose(session.run(y), [[-1], [1]], rtol=1e-3)
        assert_allclose(session.run("BatchNorm/moving_mean:0"), mean, rtol=1e-5)
        session.run(gs.get_collection(gs.GraphKeys.UPDATE_OPS))
        assert_allclose(session.run("BatchNorm/moving_mean:0"), 0.2, rtol=1e-5)


def test_slim_is_a_module_with_the_layers(fresh_graph):
    import graphspan.contrib.slim as slim

    ones = {"weights_initializer": gs.ones_initializer()}
    seen = slim.conv2d(inputs=gs.ones([1, 4, 4, 1]), num_outputs=3, kernel_size=2, stride=2, **ones)
    y = slim.fully_connected(slim.flatten(seen), 1, biases_initializer=None, **ones)
    with gs.Session() as session:
        session.run(gs.global_variables_initializer())
        assert session.run(y).tolist() == [[48]]
    assert set(layers.__all__) < set(slim.__all__)


def test_a_block_cell_shares_the_variables_of_an_lstm_cell(fresh_graph):
    plain = gs.nn.rnn_cell.LSTMCell(2, use_peepholes=True, forget_bias=0.0)
    block = gs.contrib.rnn.LSTMBlockCell(2, 0.0, -1, True, reuse=True)
    x = gs.ones([1, 3, 2])
    outputs = [gs.nn.dynamic_rnn(cell, x, dtype=x.dtype)[0] for cell in (plain, block)]
    with gs.Session() as session:
        session.run(gs.global_variables_initializer())
        assert_allclose(*session.run(outputs))


@pytest.mark.parametrize(
    ("initializer", "variance"),
    [
        (layers.xavier_initializer(seed=0), 1 / 200),
        (layers.xavier_initializer(False, 0), 1 / 200),
        (layers.variance_scaling_initializer(seed=0), 2 / 100),
    ],
)
def test_initializers_have_their_variance(fresh_graph, initializer, variance):
    with gs.Session() as session:
        assert_allclose(session.run(initializer([100, 300])).var(), variance, rtol=0.05)


def test_the_core_loads_none_of_these_packages():
    code = "import sys, graphspan as gs; gs.train, gs.nn, gs.Session().run(gs.no_op())"
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{code}; print(*sys.modules)"], text=True
    )
    packages = {f"graphspan.{own}" for own in ("contrib", "image", "queue", "rnn", "train.inputs")}
    assert "graphspan.train" in loaded.split()
    assert packages.isdisjoint(loaded.split())


def test_a_task_starts_without_the_ops_of_queues_and_data_files():
    code = """import sys, graphspan.master.master, graphspan.worker.worker
from graphspan.cluster import servers
servers._tune_process()
print(*sys.modules)"""
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    rare = "graphspan.ops.queues.", "graphspan.ops.io.inputs.", "graphspan.tensorflow"
    assert "graphspan.ops.nn.attention" in loaded
    assert not [name for name in loaded if name.startswith(rare)]
