"""Optimizers against NumPy, their slots, and the order of their reads and updates."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.training import CPU0, CPU1

import graphspan as gs

RATE = 0.1
SGD = gs.train.GradientDescentOptimizer


def descent(w, gradient, steps):
    for _ in range(steps):
        w = w - RATE * gradient(w)
    return w


def momentum(w, gradient, steps, nesterov=False):
    velocity = 0
    for _ in range(steps):
        velocity = 0.8 * velocity + gradient(w)
        w = w - RATE * (gradient(w) + 0.8 * velocity if nesterov else velocity)
    return w


def adam(w, gradient, steps):
    mean = square = 0
    for t in range(1, steps + 1):
        mean = 0.7 * mean + 0.3 * gradient(w)
        square = 0.9 * square + 0.1 * gradient(w) ** 2
        w = w - RATE * np.sqrt(1 - 0.9**t) / (1 - 0.7**t) * mean / (np.sqrt(square) + 0.01)
    return w


OPTIMIZERS = {
    "descent": (SGD, descent),
    "momentum": (lambda rate: gs.train.MomentumOptimizer(rate, 0.8), momentum),
    "nesterov": (
        lambda rate: gs.train.MomentumOptimizer(rate, 0.8, use_nesterov=True),
        lambda *args: momentum(*args, nesterov=True),
    ),
    "adam": (lambda rate: gs.train.AdamOptimizer(rate, 0.7, 0.9, 0.01), adam),
}
every_optimizer = pytest.mark.parametrize(
    ("make", "reference"), OPTIMIZERS.values(), ids=OPTIMIZERS
)


def train(sess, step, steps, feed=None):
    sess.run(gs.global_variables_initializer())
    for _ in range(steps):
        sess.run(step, feed)


@every_optimizer
@pytest.mark.parametrize(
    ("shape", "dtype", "tolerance"),
    [
        ((), np.float64, 1e-12),
        ((0, 3), np.float32, 0),
        ((5,), np.float16, 1e-2),
        ((301, 1000), np.float32, 1e-5),  # Several tiles, and a shorter last one.
    ],
)
def test_steps_match_numpy(sess, make, reference, shape, dtype, tolerance):
    start = np.asarray(np.random.default_rng(0).normal(size=shape), dtype)
    with gs.device(CPU1):
        w = gs.Variable(start)
    train(sess, make(RATE).minimize(gs.reduce_sum(gs.sin(w))), 4)
    assert w.eval().dtype == dtype
    assert_allclose(w.eval(), reference(start.astype(np.float64), np.cos, 4), atol=tolerance)


@every_optimizer
@pytest.mark.parametrize("view", [lambda w: w, np.transpose], ids=["itself", "transposed"])
def test_the_gradient_can_be_a_view_of_the_variable(sess, make, reference, view):
    start = np.random.default_rng(0).normal(size=(400, 400))
    w = gs.Variable(start)
    gradient = w if view is not np.transpose else gs.transpose(w)
    train(sess, make(RATE).apply_gradients([(gradient, w)]), 3)
    assert_allclose(w.eval(), reference(start, view, 3), atol=1e-12)


@every_optimizer
@pytest.mark.parametrize("kind", ["placeholder", "variable", "function"])
def test_the_learning_rate_can_be_a_tensor_or_a_function(sess, make, reference, kind):
    fed = gs.placeholder(gs.float32, [])
    rates = {"placeholder": fed, "variable": gs.Variable(RATE, False), "function": lambda: fed}
    w = gs.Variable(np.float64(0.5))
    train(sess, make(rates[kind]).minimize(lambda: gs.sin(w)), 3, {fed: RATE})
    assert_allclose(w.eval(), reference(0.5, np.cos, 3), atol=1e-7)


@every_optimizer
def test_training_can_run_inside_a_loop(sess, make, reference):
    w = gs.Variable(np.float64(0.5))

    def body(i):
        with gs.control_dependencies([make(RATE).minimize(gs.sin(w))]):
            return i + 1

    train(sess, gs.while_loop(lambda i: i < 5, body, [0]), 1)
    assert_allclose(w.eval(), reference(0.5, np.cos, 5))


def test_a_schedule_sees_the_global_step_before_it_grows(sess):
    w, step = gs.Variable(0.0), gs.train.get_or_create_global_step()
    train(sess, SGD(10.0 ** gs.cast(step, gs.float32)).minimize(-w, step), 3)
    assert (w.eval(), gs.train.global_step(sess, step)) == (111, 3)


def after_a_remote_node(build):
    with gs.control_dependencies([gs.random_uniform([])]), gs.device(CPU1):
        return build()


@pytest.mark.parametrize("gate", [SGD.GATE_NONE, SGD.GATE_OP, SGD.GATE_GRAPH])
@pytest.mark.parametrize(
    "delay",
    [
        lambda build: build(),
        after_a_remote_node,
        lambda build: gs.cond(gs.constant(True), build, build),
    ],
    ids=["plain", "control edge", "branch"],
)
def test_no_gradient_sees_a_variable_that_its_step_has_updated(sess, gate, delay):
    with gs.device(CPU1):
        a, b = gs.Variable(2.0), gs.Variable(3.0)
    with gs.device(CPU0):
        # The gradient of `a` is ready at once, and that of `b` needs the old `a` later.
        product = delay(lambda: gs.stop_gradient(a) * b)
    with gs.device(CPU1):
        train(sess, SGD(1.0).minimize(a + product, gate_gradients=gate), 1)
    assert sess.run([a, b]) == [1, 1]


def test_gate_graph_applies_nothing_if_a_gradient_fails(sess):
    a, b, x = gs.Variable(1.0), gs.Variable(1.0), gs.placeholder(gs.float32, [])
    with gs.device(CPU1):
        checked = gs.check_numerics(x, "bad input")
    step = SGD(1.0).minimize(a + b * checked, gate_gradients=SGD.GATE_GRAPH)
    with pytest.raises(gs.errors.InvalidArgumentError, match="bad input"):
        train(sess, step, 1, {x: np.nan})
    assert sess.run([a, b]) == [1, 1]


def test_concurrent_steps_update_a_variable_and_its_slots_as_a_whole(sess):
    size, steps = 300_000, 24
    w, u = (gs.Variable(gs.zeros([size], gs.float64)) for _ in range(2))
    ones = gs.ones([size], gs.float64)
    with_momentum, with_adam = OPTIMIZERS["momentum"][0](RATE), OPTIMIZERS["adam"][0](RATE)
    step = [with_momentum.apply_gradients([(ones, w)]), with_adam.apply_gradients([(ones, u)])]
    sess.run(gs.global_variables_initializer())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(sess.run, [step] * steps))
    assert_allclose(w.eval(), momentum(0, lambda _: 1, steps))
    m, v, *powers = sess.run(with_adam.variables())
    assert_allclose([1 - m.min(), 1 - v.min()], [0.7**steps, 0.9**steps])
    assert_allclose(powers, [0.7 ** (steps + 1), 0.9 ** (steps + 1)])


def test_slots_live_beside_their_variable_and_are_made_once(sess):
    with gs.device(CPU1), gs.container("model"):
        w = gs.Variable([1.0, 2.0], name="w")
    optimizer = gs.train.AdamOptimizer()
    assert optimizer.get_slot(w, "m") is None
    with gs.device(CPU0):
        steps = [optimizer.minimize(w * w) for _ in range(2)]
    own = optimizer.variables()
    assert [v.op.name for v in own] == ["beta1_power", "beta2_power", "w/Adam", "w/Adam_1"]
    assert [optimizer.get_slot(w, name) for name in optimizer.get_slot_names()] == own[2:]
    assert {(v.device, v.op.get_attr("container")) for v in own} == {(CPU1, "model")}
    assert gs.trainable_variables() == [w]
    assert [step.name for step in steps] == ["Adam", "Adam_1"]
    assert gs.get_collection(gs.GraphKeys.TRAIN_OP) == steps


def test_one_optimizer_serves_several_graphs():
    optimizer = OPTIMIZERS["adam"][0](RATE)
    for _ in range(2):
        with gs.Graph().as_default(), gs.Session() as session:
            w = gs.Variable(np.float64(0.5))
            train(session, optimizer.minimize(gs.sin(w)), 2)
            assert_allclose(w.eval(), adam(0.5, np.cos, 2))
            assert len(optimizer.variables()) == 4


def test_a_variable_of_unknown_shape_gets_slots(sess):
    w = gs.Variable([1.0, 2.0], validate_shape=False)
    train(sess, gs.train.MomentumOptimizer(1.0, 0.5).minimize(w), 2)
    assert_array_equal(w.eval(), [-1.5, -0.5])


def test_var_list_grad_loss_and_constraints_are_respected(sess):
    w = gs.Variable([1.0, 5.0], constraint=lambda value: gs.maximum(value, 0))
    frozen = gs.Variable(1.0)
    train(sess, SGD(1.0).minimize(w * frozen, var_list={"w": w}, grad_loss=[2.0, 3.0]), 1)
    assert (w.eval().tolist(), frozen.eval()) == ([0, 2], 1)


def test_a_subclass_needs_only_its_update_rule(sess):
    class Adagrad(gs.train.Optimizer):
        def _create_slots(self, var_list):
            for var in var_list:
                self._zeros_slot(var, "sum", self.get_name())

        def _apply_dense(self, grad, var):
            return var.assign_sub(grad / gs.sqrt(self.get_slot(var, "sum").assign_add(grad * grad)))

    w = gs.Variable(0.0)
    train(sess, Adagrad(False, "Adagrad").minimize(3 * w), 2)
    assert_allclose(w.eval(), -1 - 0.5**0.5, rtol=1e-6)


def test_a_bad_fed_value_changes_neither_variable_nor_slots(sess):
    w, grad, rate = gs.Variable([1.0, 2.0]), gs.placeholder(gs.float32), gs.placeholder(gs.float32)
    optimizer = gs.train.MomentumOptimizer(rate, 0.9)
    step = optimizer.apply_gradients([(grad, w)])
    for feed, message in [
        ({grad: 1, rate: 1}, "gradient"),
        ({grad: [1, 1], rate: [1, 1]}, "scalar"),
    ]:
        with pytest.raises(gs.errors.InvalidArgumentError, match=message):
            train(sess, step, 1, feed)
        assert_array_equal(sess.run([w, *optimizer.variables()]), [[1, 2], [0, 0]])


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda w: SGD(1).minimize(gs.constant(1.0)), ValueError, "No gradients.*'w:0'"),
        (lambda w: SGD(1).minimize(w, var_list=[]), ValueError, "no variables"),
        (lambda w: SGD(1).minimize(gs.constant(1)), ValueError, "floating-point"),
        (lambda w: SGD(1).minimize(1.0), TypeError, "must be a tensor"),
        (lambda w: SGD(1).minimize(w, gate_gradients=7), ValueError, "GATE_OP"),
        (lambda w: SGD(1).minimize(w, global_step=0), TypeError, "expected a variable"),
        (lambda w: SGD("fast").minimize(w), TypeError, "learning_rate must be a number"),
        (lambda w: SGD([1, 2]).minimize(w), ValueError, "learning_rate must be a scalar"),
        (lambda w: SGD(1).apply_gradients([w]), TypeError, "pairs"),
        (lambda w: SGD(1).apply_gradients([(w, w * 2)]), TypeError, "expected a variable"),
        (lambda w: SGD(1).apply_gradients([([1.0], w)]), ValueError, r"gradient has \[1\]"),
        (lambda w: SGD(1).apply_gradients([(1, gs.Variable(1))]), ValueError, "floating-point"),
    ],
)
def test_bad_arguments_are_rejected(sess, build, error, message):
    with pytest.raises(error, match=message):
        build(gs.Variable(1.0, name="w"))
