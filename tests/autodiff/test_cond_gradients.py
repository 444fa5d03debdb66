"""Gradients through `cond`, and gradients taken inside branches and loop bodies."""

import itertools
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.training import CPU0, CPU1, check_gradient

import graphspan as gs

POINT = [0.4, -0.7]


def test_an_input_of_one_branch_gets_zeros_from_the_other(sess):
    take, x = gs.placeholder(gs.bool, []), gs.placeholder(gs.float32, [None])
    [grad] = gs.gradients(gs.cond(take, lambda: x * x, lambda: gs.ones([5])), x)
    assert grad.shape.as_list() == [None]
    results = [sess.run(grad, {take: choice, x: [1, 2]}) for choice in (True, False)]
    assert_array_equal(results, [[2, 4], [0, 0]])


def test_branches_can_return_outer_tensors_of_different_shapes(sess):
    take, a, b = gs.placeholder(gs.bool, []), gs.constant([1.0, 2.0]), gs.constant([[3.0]])
    grads = gs.gradients(gs.square(gs.cond(take, lambda: a, lambda: b)), [a, b])
    assert [grad.shape for grad in grads] == [a.shape, b.shape]
    results = [[g.tolist() for g in sess.run(grads, {take: choice})] for choice in (True, False)]
    assert results == [[[2, 4], [[0]]], [[0, 0], [[6]]]]


def test_the_untaken_branch_has_no_gradient_to_fail_or_give_nan(sess):
    x, index = gs.placeholder(gs.float32, [2]), gs.placeholder(gs.int32, [])
    y = gs.cond(index < 2, lambda: gs.sqrt(gs.gather(x, index)), lambda: gs.reduce_sum(x))
    assert_array_equal(sess.run(gs.gradients(y, x), {x: [-1, 0], index: 9}), [[1, 1]])


def test_the_forward_branch_runs_once_and_its_values_are_reused(sess):
    runs, x = gs.Variable(0.0), gs.constant(1.0)
    y = gs.cond(x > 0, lambda: x * runs.assign_add(1.0) * gs.random_normal([]), lambda: x)
    runs.initializer.run()
    value, slope = sess.run([y, *gs.gradients(y, x)])
    assert (slope, runs.eval()) == (value, 1)


def test_a_predicate_that_is_random_is_drawn_once(sess):
    x = gs.constant(1.0)
    y = gs.cond(gs.random_uniform([], seed=1) < 0.5, lambda: 2 * x, lambda: 3 * x)
    fetches = [y, *gs.gradients(y, x)]
    assert {tuple(sess.run(fetches)) for _ in range(20)} == {(2, 2), (3, 3)}


def test_a_branch_that_has_already_run_can_be_differentiated(sess):
    x = gs.placeholder(gs.float64, [2])
    y = gs.cond(x[0] > 0, lambda: gs.exp(x * x), lambda: x)
    sess.run(y, {x: POINT})
    check_gradient(sess, y, x, {x: POINT})


def test_gradients_can_wait_for_the_result_of_the_branch(sess):
    x = gs.placeholder(gs.float64, [2])
    y = gs.cond(x[0] > 0, lambda: gs.exp(x * x), lambda: x)
    with gs.control_dependencies([y + 1]):
        [grad] = gs.gradients(y, x, gate_gradients=True)
    check_gradient(sess, y, x, {x: POINT}, grad)


def test_shapes_and_axes_made_in_a_branch_reach_its_gradient(sess):
    x = gs.placeholder(gs.float64, [2])

    def reshaped():
        grid = gs.reshape(gs.tile(x, gs.constant([3])), gs.constant([2, 3]))
        return gs.reduce_sum(gs.square(gs.reduce_max(grid * grid[::-1], gs.constant(0))))

    check_gradient(sess, gs.cond(x[0] > 0, reshaped, lambda: x[1]), x, {x: POINT})


def test_gradients_inside_a_branch_reach_outer_nodes_and_conds(sess):
    x = gs.placeholder(gs.float64, [2])
    outer = gs.cond(x[1] < 0, lambda: gs.sin(x * x), lambda: x)

    def loss():
        return gs.cond(x[0] > 0, lambda: gs.exp(outer) * x, lambda: outer)

    inside = gs.cond(x[0] < 1, lambda: gs.gradients(loss(), x), lambda: x)
    check_gradient(sess, loss(), x, {x: POINT}, inside)
    check_gradient(sess, gs.square(inside), x, {x: POINT})


def test_gradients_inside_a_loop_body_are_those_of_one_iteration(sess):
    target = gs.constant(1.0)

    def descend(i, x):
        loss = gs.cond(x > 3, lambda: 4 * x, lambda: gs.square(x - target))
        dx, dtarget = gs.gradients(loss, [x, target])
        return i + 1, x - 0.25 * dx + 0.125 * dtarget

    _, x = gs.while_loop(lambda i, _: i < 4, descend, [0, 4 * target])
    assert sess.run(x) == 1 + 2 / 4**3


def test_a_tensor_of_a_closed_branch_is_rejected(sess):
    x, inner = gs.constant(1.0), []
    y = gs.cond(x > 0, lambda: inner.append(x * x) or inner[0], lambda: x)
    for ys, xs in [(y, inner), (inner, x)]:
        with pytest.raises(ValueError, match="call gradients in that branch"):
            gs.gradients(ys, xs)


def random_program(rng, values, switches, depth):
    """Build smooth functions of `values`, some in nested conds, and return two of the results."""
    values = list(values)
    for _ in range(rng.randint(0 if depth else 3, 3)):
        a, b = values[-1], rng.choice(values)
        with gs.device(rng.choice([CPU0, CPU1])):
            if depth < 3 and rng.random() < 0.7 - 0.2 * depth:

                def region():
                    return random_program(rng, values, switches, depth + 1)

                values.extend(gs.cond(rng.choice(switches), region, region))
            else:
                values.append(rng.choice([gs.sin(a) * b, gs.tanh(a + b), a * gs.reduce_mean(b)]))
    return [rng.choice(values), values[-1]]


@pytest.mark.parametrize("seed", range(12))
def test_random_nestings_match_finite_differences_to_second_order(sess, seed):
    rng = random.Random(seed)
    x = gs.placeholder(gs.float64, rng.choice([[2], [None], None]))
    switches = [gs.placeholder(gs.bool, []) for _ in range(3)]
    y = gs.multiply(*random_program(rng, [x], switches, depth=0))
    [first] = gs.gradients(y, x, colocate_gradients_with_ops=seed % 2, gate_gradients=seed % 3 == 0)
    z = gs.sin(first) + y
    [second] = gs.gradients(z, x, colocate_gradients_with_ops=seed % 4 < 2)
    for choices in itertools.product([False, True], repeat=3):
        feed = {x: POINT, **dict(zip(switches, choices, strict=True))}
        check_gradient(sess, y, x, feed, first)
        check_gradient(sess, z, x, feed, second)


@pytest.mark.parametrize("point", np.array([[1, 1], [1, -1], [-1, 1]]) * 0.6)
def test_nested_conds_have_a_third_derivative(sess, point):
    x = gs.placeholder(gs.float64, [None])

    def nested():
        wave = gs.sin(x)
        return gs.cond(x[1] > 0, lambda: gs.exp(wave * x), lambda: wave * wave) * wave

    y = gs.cond(x[0] > 0, nested, lambda: x**3)
    for _ in range(3):
        y = check_gradient(sess, y, x, {x: point})
