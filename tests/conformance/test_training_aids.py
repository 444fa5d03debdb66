"""Optimizers on dense and sparse gradients, clipping, decay, averages and loop gradients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

START = np.array([[1.0, -2.0], [0.5, 0.01], [3.0, 1.5], [-1.0, 2.0]], np.float32)
# Row 1 is left out after the first step, row 3 always, and row 0 comes twice.
BATCHES = [[0, 1, 0], [2, 0], [0, 0, 2]]


def sgd(w, g):
    return w - 0.1 * g


def nesterov(w, g, velocity=0):
    velocity = 0.8 * velocity + g
    return w - 0.1 * (g + 0.8 * velocity), velocity


def adagrad(w, g, total=0.2):
    total = total + g**2
    return w - 0.1 * g / np.sqrt(total), total


def rmsprop(w, g, square=1, step=0):
    square = 0.7 * square + 0.3 * g**2
    step = 0.5 * step + 0.1 * g / np.sqrt(square + 0.01)
    return w - step, square, step


def centered_rmsprop(w, g, square=1, mean=0):
    square, mean = 0.9 * square + 0.1 * g**2, 0.9 * mean + 0.1 * g
    return w - 0.1 * g / np.sqrt(square - mean**2 + 1e-10), square, mean


def adadelta(w, g, square=0, steps=0):
    square = 0.9 * square + 0.1 * g**2
    step = np.sqrt(steps + 0.01) / np.sqrt(square + 0.01) * g
    return w - 0.5 * step, square, 0.9 * steps + 0.1 * step**2


def ftrl(w, g, total=0.1, linear=0):
    root = np.sqrt(total + g**2)
    linear = linear + g + 2 * 0.05 * w - (root - np.sqrt(total)) / 0.5 * w
    new = (np.sign(linear) * 0.3 - linear) / ((root + 0.4) / 0.5 + 2 * 0.2)
    return np.where(abs(linear) > 0.3, new, 0), root**2, linear


def adam(w, g, mean=0, square=0, step=0):
    mean, square, step = 0.9 * mean + 0.1 * g, 0.999 * square + 0.001 * g**2, step + 1
    rate = 0.1 * np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
    return w - rate * mean / (np.sqrt(square) + 1e-8), mean, square, step


OPTIMIZERS = {
    sgd: (lambda t: t.GradientDescentOptimizer(0.1), []),
    nesterov: (lambda t: t.MomentumOptimizer(0.1, 0.8, use_nesterov=True), ["momentum"]),
    adagrad: (lambda t: t.AdagradOptimizer(0.1, 0.2), ["accumulator"]),
    rmsprop: (lambda t: t.RMSPropOptimizer(0.1, 0.7, 0.5, 0.01), ["momentum", "rms"]),
    centered_rmsprop: (lambda t: t.RMSPropOptimizer(0.1, centered=True), ["mg", "momentum", "rms"]),
    adadelta: (lambda t: t.AdadeltaOptimizer(0.5, 0.9, 0.01), ["accum", "accum_update"]),
    ftrl: (
        lambda t: t.FtrlOptimizer(
            0.5, -0.5, 0.1, 0.3, 0.2, l2_shrinkage_regularization_strength=0.05, beta=0.4
        ),
        ["accum", "linear"],
    ),
    adam: (lambda t: t.AdamOptimizer(0.1), ["m", "v"]),
}


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("rule", OPTIMIZERS, ids=lambda rule: rule.__name__)
def test_an_optimizer_sums_repeated_rows_and_only_adam_moves_the_others(tf, local, rule, sparse):
    table, ids = tf.Variable(START), tf.placeholder(tf.int32, [None])
    make, slots = OPTIMIZERS[rule]
    optimizer = make(tf.train)
    [(gradient, _)] = optimizer.compute_gradients(tf.nn.l2_loss(tf.gather(table, ids)))
    gradient = gradient if sparse else tf.convert_to_tensor(gradient)
    train = optimizer.apply_gradients([(gradient, table)])
    assert optimizer.get_slot_names() == slots
    local.run(tf.global_variables_initializer())
    states = [(row.astype(np.float64),) for row in START]
    for batch in BATCHES:
        local.run(train, {ids: batch})
        for index, (row, *state) in enumerate(states):
            if index in batch or not sparse or rule is adam:
                result = rule(row, batch.count(index) * row, *state)
                states[index] = result if isinstance(result, tuple) else (result,)
    assert_allclose(local.run(table), [state[0] for state in states], rtol=1e-4, atol=1e-6)


def test_slots_have_tensorflows_names(tf):
    table = tf.get_variable("t", [4, 2], partitioner=tf.fixed_size_partitioner(2))
    optimizer = tf.train.RMSPropOptimizer(0.1, centered=True)
    optimizer.minimize(tf.nn.embedding_lookup(table, [1]))
    slots = [optimizer.get_slot(list(table)[1], name) for name in ("rms", "mg", "momentum")]
    assert [slot.op.name for slot in slots] == [f"t/part_1/RMSProp{n}" for n in ("", "_1", "_2")]
    assert [slot._save_slice_info.full_name for slot in slots][1:] == ["t/RMSProp_1", "t/RMSProp_2"]


def test_clip_by_norm_scales_only_what_is_too_long(tf, local):
    x = tf.constant([[3.0, 4.0], [0.0, 0.0], [0.6, 0.0]])
    rows = tf.clip_by_norm(x, 1.0, axes=[1])
    assert_allclose(local.run(rows), [[0.6, 0.8], [0, 0], [0.6, 0]], rtol=1e-6)
    assert np.isfinite(local.run(tf.gradients(rows, x))).all()
    assert np.linalg.norm(local.run(tf.clip_by_norm(x, 2.0))) == pytest.approx(2)


def test_clip_by_global_norm_scales_all_alike(tf, local):
    x = tf.placeholder(tf.float32, [1])
    (a, none, b), norm = tf.clip_by_global_norm([x, None, tf.constant([[4.0]])], 2.5)
    assert none is None
    assert [np.sum(v) for v in local.run([a, b, norm], {x: [3]})] == pytest.approx([1.5, 2, 5])
    assert np.isnan(local.run(b, {x: [np.inf]})).all()
    [zero], _ = tf.clip_by_global_norm([x], 2.5)
    [given], _ = tf.clip_by_global_norm([x], 2.5, use_norm=tf.constant(25.0))
    assert local.run(zero, {x: [0]}) == 0 and local.run(given, {x: [10]}) == pytest.approx(1)
    assert local.run(tf.global_norm([[3.0], None, [[4.0]]])) == 5


STEPS = np.array([0, 3, 10, 15, 27])
SHARE = np.minimum(STEPS / 10, 1)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("exponential_decay", (0.5,), 0.5 ** (STEPS / 10)),
        ("exponential_decay", (0.5, True), 0.5 ** (STEPS // 10)),
        ("natural_exp_decay", (0.5,), np.exp(-0.5 * STEPS / 10)),
        ("natural_exp_decay", (0.5, True), np.exp(-0.5 * (STEPS // 10))),
        ("inverse_time_decay", (0.5,), 1 / (1 + 0.5 * STEPS / 10)),
        ("inverse_time_decay", (0.5, True), 1 / (1 + 0.5 * (STEPS // 10))),
        ("polynomial_decay", (0.2, 2.0), 0.9 * (1 - SHARE) ** 2 + 0.1),
        ("polynomial_decay", (0.0, 1.0, True), [1, 0.7, 0, 0.25, 0.1]),
        ("cosine_decay", (0.1,), 0.45 * (1 + np.cos(np.pi * SHARE)) + 0.1),
        ("cosine_decay_restarts", (1.0,), 0.5 * (1 + np.cos(np.pi * (STEPS % 10) / 10))),
        (
            "cosine_decay_restarts",
            (2.0, 0.5),
            (1 + np.cos(np.pi * np.array([0, 0.3, 0, 0.25, 0.85]))) / [2, 2, 4, 4, 4],
        ),
    ],
)
def test_a_learning_rate_decays(tf, local, name, arguments, expected):
    step = tf.placeholder(tf.int64, [])
    rate = getattr(tf.train, name)(2.0, step, 10, *arguments)
    assert rate.dtype == tf.float32
    assert_allclose([local.run(rate, {step: n}) / 2 for n in STEPS], expected, 1e-5, 1e-6)


def test_a_piecewise_constant_rate_changes_after_each_boundary(tf, local):
    step = tf.placeholder(tf.int64, [])
    rate = tf.train.piecewise_constant(step, [3, 15], [1.0, 0.5, 0.25])
    assert [local.run(rate, {step: n}) for n in STEPS] == [1, 1, 0.5, 0.5, 0.25]
    with pytest.raises(ValueError):
        tf.train.piecewise_constant(step, [3], [1.0])
    with pytest.raises(ValueError):
        tf.train.exponential_decay(1.0, None, 10, 0.5)


def test_a_moving_average_starts_at_a_variable_or_at_zero(tf, local):
    w, x = tf.Variable(10.0, name="w"), tf.placeholder(tf.float32, [])
    ema = tf.train.ExponentialMovingAverage(0.75)
    assert ema.average(w) is None and ema.average_name(w) == "w/ExponentialMovingAverage"
    with tf.control_dependencies([w.assign_add(4.0)]):
        update = ema.apply([w, x])
    local.run(tf.global_variables_initializer())
    local.run(update, {x: 8})
    assert local.run([ema.average(w), ema.average(x)]) == [11, 2]
    assert tf.moving_average_variables() == tf.trainable_variables() == [w]
    assert ema.variables_to_restore()["w/ExponentialMovingAverage"] is w
    assert "w" not in ema.variables_to_restore()
    with pytest.raises(TypeError):
        ema.apply([tf.Variable(1)])


def test_a_moving_average_can_warm_up_and_remove_its_bias(tf, local):
    x = tf.placeholder(tf.float32, [2])
    warm = tf.train.ExponentialMovingAverage(0.99, num_updates=tf.constant(2))
    debiased = tf.train.ExponentialMovingAverage(0.5, zero_debias=True, name="debiased")
    updates = [warm.apply([x]), debiased.apply([x])]
    local.run(tf.global_variables_initializer())
    for value in (4, 16):
        local.run(updates, {x: [value, 0]})
    assert_allclose(local.run([warm.average(x), debiased.average(x)]), [[12.75, 0], [12, 0]], 1e-6)


def test_gradients_flow_through_nested_loops_and_branches(tf, local):
    w, x = tf.Variable(2.0), tf.placeholder(tf.float32, [])

    def outer(i, a):
        _, a = tf.while_loop(lambda j, _: j < i, lambda j, b: (j + 1, b * w), (0, a))
        return i + 1, tf.cond(tf.equal(i, 1), lambda: a + x, lambda: a)

    _, y = tf.while_loop(lambda i, _: i < 3, outer, (0, x))  # x * w**3 + x * w**2
    gradients = tf.gradients(y, [x, w])
    local.run(w.initializer)
    assert_array_equal(local.run([y, *gradients], {x: 3}), [36, 12, 48])
