"""Recurrent cells, and the loops that run them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.tensorflow_names import FOLDER, assert_as_in_tensorflow, cases, recorded

import graphspan as gs

cells = gs.nn.rnn_cell


@pytest.mark.parametrize("name", [name for name in cases.CASES if name.startswith("rnn")])
def test_names_values_and_gradients_are_tensorflows(name):
    assert_as_in_tensorflow(name)


def test_tensorflows_checkpoint_loads(sess):
    logits = cases.classifier(gs)
    gs.train.Saver().restore(sess, str(FOLDER / "classifier"))
    assert_allclose(sess.run(logits), recorded()["classifier"], atol=1e-6)


def test_first_values_are_tensorflows(sess):
    with gs.variable_scope("model", initializer=gs.constant_initializer(0.25)):
        cell = cells.MultiRNNCell([cells.GRUCell(2), cells.DropoutWrapper(cells.LSTMCell(2))])
        gs.nn.dynamic_rnn(cell, gs.zeros([1, 1, 3], gs.float64), dtype=gs.float64)
    sess.run(gs.global_variables_initializer())
    assert cell.trainable_variables == gs.trainable_variables()
    values = [np.unique(value).item() for value in sess.run(cell.variables)]
    assert values == [0.25, 1, 0.25, 0, 0.25, 0]


class Echo(cells.RNNCell):
    """Its output is its input, and its state is ones."""

    state_size = cells.LSTMStateTuple(500, 500)
    output_size = gs.TensorShape([500])

    def call(self, inputs, state):
        return inputs, cells.LSTMStateTuple(gs.ones_like(inputs), gs.ones_like(inputs))


@pytest.mark.parametrize("variational", [False, True])
def test_dropout_spares_the_memory_and_may_keep_its_mask(sess, variational):
    keep = gs.placeholder(gs.float32, [])
    cell = cells.DropoutWrapper(Echo(), 0.5, keep, 0.25, variational, 500, gs.float32, seed=1)
    run = gs.nn.dynamic_rnn(cell, gs.ones([1, 2, 500]), dtype=gs.float32)
    [outputs], state = sess.run(run, {keep: 0.5})
    assert (state.c == 1).all()
    for values in (outputs, state.h):
        assert set(np.unique(values)) == {0, 4}
        assert 0.15 < np.mean(values > 0) < 0.35
    assert (outputs[0] == outputs[1]).all() == variational


def test_a_cell_may_build_its_weights_and_nest_its_inputs_and_outputs(sess):
    class Pair(cells.RNNCell):
        state_size = 1
        output_size = (1, gs.TensorShape([1, 1]))

        def build(self, shapes):
            self.gain = self.add_weight("gain", shapes["a"][1:], initializer=gs.ones_initializer)

        def call(self, inputs, state):
            total = state + inputs["a"] * inputs["b"] * self.gain
            return (total, -total[:, None]), total

    x = np.arange(3, dtype=np.float32).reshape(1, 3, 1)
    run = gs.nn.dynamic_rnn(Pair(), {"a": x, "b": x}, initial_state=np.float32([[10]]))
    sess.run(gs.global_variables_initializer())
    (sums, negated), last = sess.run(run)
    assert [v.name for v in gs.global_variables()] == ["rnn/pair/gain:0"]
    assert (sums.ravel().tolist(), negated.shape, last.item()) == ([10, 11, 15], (1, 3, 1, 1), 15)


def test_no_time_steps_leave_the_state(sess):
    x = gs.placeholder(gs.float32, [None, None, 2])
    run = gs.nn.dynamic_rnn(cells.GRUCell(3), x, [0], gs.ones([1, 3]))
    sess.run(gs.global_variables_initializer())
    outputs, state = sess.run(run, {x: np.zeros((1, 0, 2))})
    assert (outputs.shape, state.tolist()) == ((1, 0, 3), [[1, 1, 1]])
    with pytest.raises(gs.errors.InvalidArgumentError, match="a length for each of"):
        sess.run(run, {x: np.zeros((2, 1, 2))})


def test_layers_on_two_tasks_train_as_on_one(cluster_session):
    x, results = gs.constant(cases.drawn("x", 3, 5, 2)), []
    for tasks in ((0, 0), (0, 1)):
        with gs.variable_scope("model", reuse=gs.AUTO_REUSE):
            stack = [cells.DeviceWrapper(cells.GRUCell(2), f"/job:worker/task:{n}") for n in tasks]
            outputs, _ = gs.nn.dynamic_rnn(cells.MultiRNNCell(stack), x, [5, 1, 3], dtype=x.dtype)
        results.append([outputs, *gs.gradients(outputs, gs.trainable_variables())])
    cluster_session.run(gs.global_variables_initializer())
    for whole, split in zip(*cluster_session.run(results), strict=True):
        assert_allclose(split, whole, atol=1e-6)


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda x: gs.nn.dynamic_rnn(cells.GRUCell, x, dtype=x.dtype), TypeError, "an RNNCell"),
        (lambda x: gs.nn.dynamic_rnn(cells.GRUCell(2), x), ValueError, "pass the dtype"),
        (lambda x: gs.nn.static_rnn(cells.GRUCell(2), x, dtype=x.dtype), TypeError, "unstack"),
        (lambda x: cells.GRUCell(2)(x, x), ValueError, r"\[batch, features\]"),
        (lambda x: cells.LSTMCell(2)(x[0], x[0]), TypeError, "LSTMStateTuple"),
        (lambda x: cells.DropoutWrapper(cells.GRUCell(2), 0.0), ValueError, "input_keep_prob"),
    ],
)
def test_a_bad_argument_is_refused(fresh_graph, build, error, words):
    with pytest.raises(error, match=words):
        build(gs.zeros([2, 2, 2]))
