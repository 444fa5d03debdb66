"""Gradients through `while_loop`."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.training import CPU0, CPU1, check_gradient

import graphspan as gs
from graphspan.ops.control.tensor_array import Write

POINT = [0.4, -0.7]


def repeat(count, body, *initial, **options):
    """The last values after `count` calls of `body(i, *values)`."""
    step = lambda i, *values: (i + 1, *body(i, *values))  # noqa: E731
    return gs.while_loop(lambda i, *_: i < count, step, (0, *initial), **options)[1:]


@pytest.mark.parametrize("count", [0, 1, 3])
def test_the_gradient_reaches_initial_values_and_captured_tensors(sess, count):
    n, start, x = gs.placeholder(gs.int32, []), gs.constant(2.0), gs.constant(3.0)
    [y] = repeat(n, lambda i, a: [a * x], start)
    expected = [3**count, 2 * count * 3.0 ** (count - 1)]
    assert sess.run(gs.gradients(y, [start, x]), {n: count}) == pytest.approx(expected)


def test_the_gradient_passes_from_one_loop_variable_to_another(sess):
    x = gs.placeholder(gs.float64, [2])
    ones = gs.ones([2], gs.float64)
    y, _, _ = repeat(4, lambda i, a, b, c: [gs.tanh(a + b), c, b * x], ones, ones, x)
    check_gradient(sess, y, x, {x: POINT})


def test_the_body_can_use_what_the_condition_computed(sess):
    x, shared = gs.placeholder(gs.float64, [2]), []

    def test(a):
        shared.append(gs.exp(a * x))
        return gs.reduce_sum(a) < 4

    y = gs.while_loop(test, lambda a: a + shared[0], [x], maximum_iterations=9)
    check_gradient(sess, y, x, {x: POINT})


def test_loop_variables_can_change_shape(sess):
    x = gs.placeholder(gs.float64, [2])
    shapes = (gs.TensorShape([]), gs.TensorShape([None]))
    [y] = repeat(
        3, lambda i, a: [gs.concat([gs.sin(a), a[-2:] * x], 0)], x, shape_invariants=shapes
    )
    check_gradient(sess, y * y, x, {x: POINT})


def random_program(rng, x, value, depth, index=0):
    """Loops and branches, nested at random and spread over two devices."""
    kind = rng.choice(["loop", "cond", "both"]) if depth else "plain"
    inner = lambda v, i=index: random_program(rng, x, v, depth - 1, i)  # noqa: E731
    with gs.device(rng.choice([CPU0, CPU1])):
        if kind == "loop":
            count = rng.choice([2, index % 3 + 1, index % 2])
            return repeat(count, lambda i, a, b: [inner(a + b, i + index), a * 0.5], value, x)[0]
        if kind == "cond":
            taken = gs.equal((index + rng.randrange(2)) % 2, 0)
            return gs.cond(taken, lambda: inner(value), lambda: inner(gs.cos(value)))
        if kind == "both":
            return inner(inner(value)) + value
        return rng.choice([gs.sin(value * x), value, gs.tanh(value) + gs.gather(x, [1, 1])])


@pytest.mark.parametrize("seed", range(16))
def test_random_nests_of_loops_and_branches(sess, seed):
    rng = random.Random(seed)
    x = gs.placeholder(gs.float64, rng.choice([[2], None]))
    [y] = repeat(2, lambda i, a: [random_program(rng, x, a, 3, i)], x)
    [gradient] = gs.gradients(y, x, colocate_gradients_with_ops=seed % 2, gate_gradients=seed % 3)
    check_gradient(sess, y, x, {x: POINT}, gs.convert_to_tensor(gradient))


def test_a_loop_inside_a_branch(sess):
    x, take = gs.placeholder(gs.float64, [2]), gs.placeholder(gs.bool, [])
    y = gs.cond(take, lambda: repeat(3, lambda i, a: [gs.sin(a * x)], x)[0], lambda: x * x)
    for choice in (True, False):
        check_gradient(sess, y, x, {x: POINT, take: choice})


def test_a_loop_that_has_run_can_be_differentiated_twice_in_one_step(sess):
    x = gs.constant(2.0)
    a, b = repeat(3, lambda i, a, b: [a * x, b + a], 1.0, 0.0)
    assert sess.run([a, b]) == [8, 7]
    assert sess.run(gs.gradients(a, x) + gs.gradients(b, x)) == [12, 5]


def test_the_forward_loop_runs_once_and_its_random_values_are_reused(sess):
    runs, x = gs.Variable(0.0), gs.constant(1.0)
    [y] = repeat(3, lambda i, a: [a * runs.assign_add(1.0) * gs.random_normal([])], x)
    runs.initializer.run()
    value, slope = sess.run([y, *gs.gradients(y, x)])
    assert (slope, runs.eval()) == (pytest.approx(value), 3)


def test_each_iteration_keeps_the_value_that_it_read_from_a_changing_variable(sess):
    factor, x = gs.Variable(2.0), gs.constant(1.0)

    def body(i, a):
        product = a * factor
        with gs.control_dependencies([product]), gs.control_dependencies([factor.assign_add(1.0)]):
            return [gs.identity(product)]

    [y] = repeat(3, body, x)
    factor.initializer.run()
    assert sess.run([y, *gs.gradients(y, [x, factor])]) == [24, 24, 12 + 8 + 6]


def test_rows_gathered_in_a_loop_give_a_sparse_gradient(sess):
    table, ids = gs.Variable(np.arange(8.0).reshape(4, 2)), gs.placeholder(gs.int64, [None])

    def body(i, total):
        row = lambda: gs.reduce_sum(gs.gather(table, ids[i]) ** 2)  # noqa: E731
        return [total + gs.cond(ids[i] >= 0, row, lambda: np.float64(0))]

    [y] = repeat(gs.size(ids), body, np.float64(0))
    [gradient] = gs.gradients(y, table)
    table.initializer.run()
    values, indices = sess.run([gradient.values, gradient.indices], {ids: [3, -1, 1, 3]})
    assert_array_equal(indices, [3, 1, 3])
    assert_array_equal(values, [[12, 14], [4, 6], [12, 14]])
    assert sess.run(gradient.values, {ids: []}).shape == (0, 2)


def test_a_recurrent_network_trains_as_its_unrolled_twin_does(sess):
    rng = np.random.default_rng(0)
    inputs, start = gs.constant(rng.normal(size=(5, 2, 3))), rng.normal(size=(3, 3))
    looped, unrolled = gs.Variable(start), gs.Variable(start)
    [first] = repeat(5, lambda i, h: [gs.tanh(h @ looped + inputs[i])], inputs[0])
    second = inputs[0]
    for i in range(5):
        second = gs.tanh(second @ unrolled + inputs[i])
    train = gs.train.AdamOptimizer(0.1).minimize(gs.reduce_sum(first) + gs.reduce_sum(second))
    gs.global_variables_initializer().run()
    for _ in range(3):
        train.run()
    assert_allclose(looped.eval(), unrolled.eval(), rtol=1e-9)
    assert not np.allclose(looped.eval(), start)


def test_a_long_loop_needs_no_recursion(sess):
    x = gs.constant(1.0, gs.float64)
    [y] = repeat(20_000, lambda i, a: [a * x], x)
    assert sess.run(gs.gradients(y, x)) == [20_001]


def test_a_step_without_the_gradient_saves_nothing_and_one_with_it_can_be_traced(sess):
    x = gs.placeholder(gs.float32, [])
    [y] = repeat(3, lambda i, a: [a * x], x)
    gradient = gs.gradients(y, x)
    options = gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE, output_partition_graphs=True)
    for fetch, saves in ((y, False), (gradient, True)):
        metadata = gs.RunMetadata()
        sess.run(fetch, {x: 2}, options, metadata)
        ops = {node.op for graph in metadata.partition_graphs for node in graph.node}
        assert ("_StackPush" in ops) == saves


@pytest.mark.parametrize("sparse", [False, True])
def test_a_second_derivative_is_an_error_and_never_a_wrong_number(sess, sparse):
    x = gs.constant([2.0])
    [y] = repeat(3, lambda i, a: [a + (gs.gather(x, [0]) if sparse else a) ** 3], x)
    with pytest.raises(LookupError, match="unroll the loop"):
        gs.gradients(gs.gradients(y, x), x)


def test_an_op_without_a_gradient_in_the_body_is_named(sess):
    x = gs.constant([2.0])
    [y] = repeat(3, lambda i, a: [gs.reshape(gs.unique(a, name="culprit").y, [1])], x)
    with pytest.raises(LookupError, match="culprit"):
        gs.gradients(y, x)


def test_a_second_derivative_that_needs_no_saved_value_is_right(sess):
    x = gs.constant(2.0)
    [y] = repeat(3, lambda i, a: [a + x**3], x)
    assert sess.run(gs.gradients(gs.gradients(y, x), x)) == [3 * 6 * 2]


def test_a_loop_that_spans_tasks_has_a_gradient(cluster_session):
    with gs.device("/job:ps"):
        w = gs.Variable(np.full(10_000, 2.0))
    x = gs.placeholder(gs.float64, [])

    def body(i, a):
        with gs.device("/job:worker/task:1"):
            product = a * w
        return [gs.cond(i > 0, lambda: product * x, lambda: product)]

    [y] = repeat(3, body, gs.ones([10_000], gs.float64))  # w**3 * x**2
    cluster_session.run(w.initializer)
    dw, dx = cluster_session.run(gs.gradients(y, [w, x]), {x: 3})
    assert (dw == 3 * 4 * 9).all() and dx == 8 * 6 * 10_000


def test_a_loop_fills_a_large_array_in_place(sess, monkeypatch):
    copied, kernel = [], Write.kernel

    def recording(op, xp, flow, *inputs, out=None):
        copied.append(out is not flow)
        return kernel(op, xp, flow, *inputs, out=out)

    monkeypatch.setattr(Write, "kernel", recording)
    x, rows = gs.placeholder(gs.float64, [None, 4000]), np.arange(80_000.0).reshape(20, -1)
    y = gs.map_fn(gs.square, x)
    assert_array_equal(sess.run([y, *gs.gradients(y, x)], {x: rows}), [rows**2, 2 * rows])
    assert len(copied) > 30 and sum(copied) <= 2
