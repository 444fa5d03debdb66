"""`gradients` on graphs without branches: its options, its limits and its errors."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.training import CPU0, CPU1, check_gradient

import graphspan as gs


def test_several_ys_are_summed_with_their_weights(sess):
    x = gs.constant([1.0, 2.0])
    grads = gs.gradients([x * x, 3 * x, x], [x, x], grad_ys=[[1, 10], None, gs.ones([2])])
    assert_array_equal(sess.run(grads), [[6, 44]] * 2)


def test_a_scalar_weights_every_element(sess):
    x = gs.placeholder(gs.float32, [None])
    assert_array_equal(sess.run(gs.gradients(-x, x, grad_ys=2), {x: [1, 2]}), [[-2, -2]])


def test_the_gradient_flows_through_one_x_to_another_unless_it_is_stopped(sess):
    a = gs.constant(0.0)
    b = 2 * a
    assert sess.run(gs.gradients(a + b, [a, b])) == [3, 1]
    assert sess.run(gs.gradients(a + b, [a, b], stop_gradients=[a, b])) == [1, 1]
    assert gs.gradients(b, a, stop_gradients=b) == [None]


def test_only_floating_point_paths_count(sess):
    x, n = gs.constant(2.5), gs.constant(2)
    assert gs.gradients(gs.cast(gs.cast(x, gs.int32), gs.float32), x) == [None]
    assert gs.gradients([n * n, gs.cast(n, gs.float32)], n) == [None]
    [wide] = gs.gradients(gs.square(gs.cast(x, gs.float64)), x)
    assert_array_equal(sess.run(wide), np.float32(5), strict=True)


@pytest.mark.parametrize("zero", ["zero", gs.UnconnectedGradients.ZERO])
def test_unconnected_gradients_can_be_zeros(sess, zero):
    x = gs.placeholder(gs.float32, [None])
    [grad] = gs.gradients(gs.constant(1.0), x, unconnected_gradients=zero)
    assert_array_equal(sess.run(grad, {x: [5, 6]}), np.zeros(2, np.float32), strict=True)


def test_an_unused_output_counts_as_zeros_and_static_shapes_survive(sess):
    x = gs.placeholder(gs.float64, [None, 4])
    y = gs.sin(gs.reshape(gs.split(x, 2, axis=1)[1], [-1]))
    grad = check_gradient(sess, y, x, {x: np.arange(8.0).reshape(2, 4)})
    assert grad.shape.as_list() == [None, 4]


def test_higher_orders_match_finite_differences(sess):
    x = gs.placeholder(gs.float64, [2, 2])
    y = gs.reduce_logsumexp(gs.tanh(x @ x) * x)
    for _ in range(3):
        y = gs.sin(check_gradient(sess, y, x, {x: [[0.3, -0.2], [0.5, 0.9]]}))


def test_a_long_chain_needs_no_recursion(sess):
    x = gs.placeholder(gs.float32, [])
    y = x * x
    for index in range(20_000):
        y = gs.identity(y) if index % 100 else -y
    assert sess.run(gs.gradients(y, x), {x: 3}) == [6]


@pytest.mark.parametrize(
    ("method", "widths"),
    [(None, [3]), (gs.AggregationMethod.EXPERIMENTAL_TREE, [2, 2])],
)
def test_the_aggregation_method_sets_how_terms_are_summed(sess, method, widths):
    x = gs.constant(1.0)
    assert sess.run(gs.gradients([x * 2, x * 3, x * 4], x, aggregation_method=method)) == [9]
    assert [len(n.inputs) for n in sess.graph.get_operations() if n.type == "AddN"] == widths


def test_gating_computes_all_gradients_of_a_node_before_any_is_used(sess):
    a, b = gs.placeholder(gs.float32, []), gs.placeholder(gs.float32, [])
    free, gated = (gs.gradients(a * b, [a, b], gate_gradients=gate)[0] for gate in (False, True))
    assert sess.run(free, {b: 3}) == sess.run(gated, {a: 2, b: 3}) == 3
    with pytest.raises(gs.errors.InvalidArgumentError, match="must feed"):
        sess.run(gated, {b: 3})


def test_colocation_follows_each_forward_node(sess):
    with gs.device(CPU0):
        x = gs.constant(2.0)
        inner = gs.square(x)
    with gs.device(CPU1):
        y = gs.square(inner)
    grads = gs.gradients(y, [x, inner], colocate_gradients_with_ops=True)
    assert ([grad.device for grad in grads], sess.run(grads)) == ([CPU0, CPU1], [32, 8])


def test_nodes_go_to_the_graph_of_the_tensors(sess):
    with gs.Graph().as_default() as other:
        x = gs.constant(1.0)
        y = gs.exp(x)
    [grad] = gs.gradients(y, x, name="slopes")
    assert (grad.graph, sess.graph.version) == (other, 0)
    assert grad.name.startswith("slopes/Exp_grad/")


def test_the_gradient_sees_an_update_that_the_forward_node_waited_for(sess):
    w, x = gs.Variable(1.0), gs.constant(2.0)
    with gs.device(CPU1):
        arrives_late = x + 3
    with gs.control_dependencies([w.assign(arrives_late)]):
        y = w * x
    w.initializer.run()
    assert sess.run([y, *gs.gradients(y, [x, w])]) == [10, 5, 2]


def test_the_gradient_does_not_see_an_update_that_followed_the_forward_node(sess):
    w, x = gs.Variable(3.0), gs.constant(2.0)
    y = w * x
    with gs.control_dependencies([y]):
        update = w.assign(100.0)
    with gs.control_dependencies([update]):
        loss = gs.square(y * 1)
    w.initializer.run()
    assert sess.run([loss, *gs.gradients(gs.square(loss), x)]) == [36, 2 * 36 * 2 * 6 * 3]


def test_an_update_has_no_gradient(sess):
    v, x = gs.Variable(1.0), gs.constant(2.0)
    assert gs.gradients(v.assign_add(x), [v, x]) == [None, None]


def test_an_op_without_a_gradient_is_named_with_its_line(sess):
    x = gs.constant([1.0, 2.0])
    with pytest.raises(LookupError, match=r"(?s)'mixed'.*test_gradients\.py:\d+.*stop_gradient"):
        gs.gradients(gs.random_shuffle(x, name="mixed"), x)


def test_a_loop_that_is_off_the_path_is_no_obstacle(sess):
    x = gs.constant(2.0)
    counted = gs.while_loop(lambda a: a < x * 2, lambda a: a + 1, [0.0])
    frozen = gs.while_loop(lambda a: a < 5, lambda a: a * x, [x], back_prop=False)
    assert sess.run(gs.gradients((counted + frozen) * x, x)) == [12]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"xs": [1.0]}, TypeError, "xs must be tensors"),
        ({"grad_ys": [None, None]}, ValueError, "2 grad_ys for 1 ys"),
        ({"grad_ys": np.ones(3, np.float32)}, ValueError, r"float32\[3\]"),
        ({"grad_ys": "text"}, TypeError, "string"),
        ({"unconnected_gradients": "skip"}, ValueError, "UnconnectedGradients"),
        ({"aggregation_method": 9}, ValueError, "AggregationMethod"),
    ],
)
def test_bad_arguments_are_rejected(sess, options, error, message):
    x = gs.constant([1.0, 2.0])
    with pytest.raises(error, match=message):
        gs.gradients(**{"ys": x * x, "xs": x, **options})
