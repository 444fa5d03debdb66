"""Every op's gradient, and the gradient of that, against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.op_checks import assert_same, evaluate, fed, ints, sample
from support.op_gradient_cases import CASES, derivatives, with_weights

import graphspan as gs
from graphspan.graph.op import OPS, Op

STEP = 1e-6

# These have gradients, but are checked in tests/autodiff/.
CHECKED_WITH_AUTODIFF = ("control_flow", "dropout", "distributions", "variable_ops", "updates")
# Finite differences cannot confirm these. They have tests of their own below.
NOT_A_DERIVATIVE = {"StopGradient", "PyFunc", "PyFuncStateless", "IteratorGetNext"}


def finite_differences(session, functions, x, feeds):
    """For each function, its slope along each element of `x`."""
    slopes = np.zeros((len(functions), *feeds[x].shape))
    for index in np.ndindex(feeds[x].shape):
        step = np.zeros(feeds[x].shape)
        step[index] = STEP
        above, below = (session.run(functions, {**feeds, x: feeds[x] + s}) for s in (step, -step))
        slopes[:, *index] = np.subtract(above, below) / (2 * STEP)
    return slopes


@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives_match_finite_differences(name):
    example, expected = CASES[name], None
    arrays = with_weights(example)
    for knowledge in example.knowledge:
        with fed(arrays, knowledge) as (inputs, feeds), gs.Session() as session:
            floats, functions, gradients = derivatives(example, inputs, feeds)
            expected = expected or [
                finite_differences(session, functions, x, feeds) for x in floats
            ]
            for order, values in enumerate(session.run(gradients, feeds)):
                for index, (actual, slopes) in enumerate(zip(values, expected, strict=True)):
                    where = f"order {order + 1}, input {index}, knowing {knowledge}"
                    assert_allclose(actual, slopes[order], 1e-5, 1e-6, err_msg=where, strict=True)


def test_every_gradient_has_a_case(monkeypatch):
    differentiable = {
        name: op
        for name, op in OPS.items()
        if op.gradient is not Op.gradient
        and op.__module__.rpartition(".")[2] not in CHECKED_WITH_AUTODIFF
    }
    exercised = set()

    def recording(gradient):
        def record(op, *arguments):
            exercised.add(op.type)
            return gradient(op, *arguments)

        return record

    for op in differentiable.values():
        monkeypatch.setattr(op, "gradient", recording(op.gradient))
    for example in CASES.values():
        arrays = with_weights(example)
        for knowledge in (example.knowledge[0], example.knowledge[-1]):
            with fed(arrays, knowledge) as (inputs, feeds):
                derivatives(example, inputs, feeds)
    # A cast between floats rounds too coarsely for the shared step.
    test_a_cast_between_floats_passes_the_gradient_on()
    assert set(differentiable) - exercised - NOT_A_DERIVATIVE == set()


def gradients_of(build, *arrays):
    return evaluate(lambda *inputs: gs.gradients(build(*inputs), inputs), *arrays)


def test_a_cast_between_floats_passes_the_gradient_on():
    x, step = np.array([0.5, -3.0]), 2.0**-6  # Exact in float32, as are the squares.

    def build(x):
        return gs.square(gs.cast(x, gs.float32))

    slopes = (evaluate(build, x + step) - evaluate(build, x - step)) / (2 * step)
    assert_same(gradients_of(build, x)[0], slopes.astype(np.float64))


def test_stop_gradient_and_the_first_cross_entropy_hold_an_input_constant():
    with fed([sample(2, 3)] * 2) as ((labels, logits), _):
        loss = gs.nn.softmax_cross_entropy_with_logits(labels=labels, logits=logits)
        assert [dx is None for dx in gs.gradients(loss, [labels, logits])] == [True, False]
        assert gs.gradients(gs.stop_gradient(logits), logits) == [None]


def test_no_gradient_flows_through_python_code_or_an_iterator():
    with fed([sample(2)]) as ([x], _):
        iterator = gs.data.make_initializable_iterator(gs.data.Dataset.from_tensors(x))
        results = [gs.py_func(np.sin, [x], x.dtype, stateful) for stateful in (True, False)]
        for y in (*results, iterator.get_next()):
            assert gs.gradients(y, x) == [None]


@pytest.mark.parametrize(
    ("build", "x", "expected"),
    [
        (gs.reduce_max, [3, 1, 3], [0.5, 0, 0.5]),
        (gs.nn.relu, [-1, 0, 1], [0, 0, 1]),
        (gs.nn.relu6, [0, 3, 6], [0, 1, 0]),
        (gs.abs, [-1, 0, 1], [-1, 0, 1]),
        (lambda x: gs.maximum(x, 1), [0, 1, 2], [0, 1, 1]),
        (lambda x: gs.minimum(1.0, x), [0, 1, 2], [1, 0, 0]),
        (lambda x: gs.clip_by_value(x, 0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
        (lambda x: x**2, [-3, 0], [-6, 0]),
        (lambda x: gs.pow([-2.0, 0.0], x), [2, 2], [0, 0]),
        (gs.sigmoid, [-1000, 1000], [0, 0]),
        (gs.nn.softplus, [-1000, 0, 1000], [0, 0.5, 1]),
        (gs.reduce_logsumexp, [1000, 1000], [0.5, 0.5]),
        (gs.reduce_mean, [], []),
        (gs.sqrt, [0, 4], [np.inf, 0.25]),
        (lambda x: gs.where(x > 0, gs.sqrt(x), x), [-1, 0, 4], [1, 1, 0.25]),
        (lambda x: gs.where(x > 0, gs.rsqrt(x), x), [-1, 0, 1], [1, 1, -0.5]),
        (lambda x: gs.where(x > 0, gs.reciprocal(x), x), [0, 2], [1, -0.25]),
        (lambda x: gs.div_no_nan(3.0, x), [0, 2], [0, -0.75]),
        (lambda x: gs.div_no_nan(x, [0.0, 2.0]), [np.inf, 1], [0, 0.5]),
        (gs.nn.selu, [-1, 0], [0.6467686, 1.050701]),
    ],
)
def test_ties_kinks_and_extremes_follow_tensorflow(build, x, expected):
    assert_same(gradients_of(build, np.float32(x))[0], np.float32(expected))


def test_the_slope_of_softsign_keeps_its_digits_far_from_zero():
    assert_allclose(gradients_of(gs.nn.softsign, np.float32([1e6]))[0], [1e-12], rtol=1e-5)


def test_a_float16_mean_spreads_over_more_elements_than_float16_can_count():
    [dx] = gradients_of(gs.reduce_mean, np.ones(2**17, np.float16))
    np.testing.assert_array_equal(dx, np.full(2**17, 2.0**-17, np.float16), strict=True)


def test_a_dense_network_needs_few_nodes_and_no_shapes_for_its_gradient():
    with fed([sample(4, 3), sample(3, 5), sample(5), sample(5, 2), ints([0] * 4)]) as (inputs, _):
        _, w1, b1, w2, _ = inputs
        x, labels = gs.placeholder(gs.float64, [None, 3]), gs.placeholder(gs.int32, [None])
        logits = gs.nn.relu(x @ w1 + b1) @ w2
        losses = gs.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
        loss = gs.reduce_mean(losses)
        forward = set(x.graph.get_operations())
        needed, waiting = set(), gs.gradients(loss, [w1, b1, w2])
        while waiting:
            if (node := waiting.pop().op) not in forward | needed:
                needed.add(node)
                waiting += node.inputs
    assert sorted(node.type for node in needed) == sorted(
        ["Const", "_Spread", "ExpandDims", "Mul", "ReluGrad", "_Unbroadcast", *["MatMul"] * 3]
    )
