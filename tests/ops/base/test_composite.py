"""A user's composite gets its shape rule, gradient, cost and execution from `decompose` alone."""

import numpy as np
import pytest

import graphspan as gs


@gs.register_op("TestRmsNorm")
class RmsNorm(gs.Composite):
    epsilon: float

    def decompose(self, x, scale):
        return x * gs.rsqrt(gs.reduce_mean(gs.square(x), -1, keepdims=True) + self.epsilon) * scale


@gs.register_op("TestPolar")
class Polar(gs.Composite):
    def decompose(self, length, angle):
        return [length * gs.cos(angle), length * gs.sin(angle)]


@gs.register_op("TestNested")
class Nested(gs.Composite):
    def decompose(self, x):
        return [*reversed(gs.apply_op(Polar(), x, x)), x]


@gs.register_op("TestDouble")
class Double(gs.Composite):
    def decompose(self, x):
        return x + x

    def kernel(self, xp, x):
        return x * 2


@gs.register_op("TestFaulty")
class Faulty(gs.Composite):
    fault: str

    def decompose(self, x):
        return {
            "random": lambda: x + gs.random_normal([]),
            "cond": lambda: gs.cond(x > 0, lambda: x, lambda: -x),
            "placeholder": lambda: x + gs.placeholder(x.dtype),
            "nothing": lambda: None,
        }[self.fault]()


X = np.float32([[1, 2, 3], [-4, 0, 2]])
SCALE = np.float32([1, 2, 3])
NORMED = X / np.sqrt((X**2).mean(-1, keepdims=True) + 0.5) * SCALE


def types_run(session, fetches, feeds):
    metadata = gs.RunMetadata()
    session.run(fetches, feeds, gs.RunOptions(output_partition_graphs=True), metadata)
    return {node.op for graph in metadata.partition_graphs for node in graph.node}


def test_it_is_one_node_with_the_shape_and_value_of_its_decomposition(fresh_graph):
    x, scale = gs.placeholder(gs.float32, [None, 3]), gs.constant(SCALE)
    y = gs.apply_op(RmsNorm(0.5), x, scale)
    assert (len(gs.get_default_graph().get_operations()), y.shape.as_list()) == (3, [None, 3])
    with gs.Session() as session:
        np.testing.assert_allclose(session.run(y, {x: X}), NORMED, 1e-6)


def test_its_kernel_runs_if_it_has_one(fresh_graph):
    x = gs.placeholder(gs.float32)
    y = gs.apply_op(RmsNorm(0.5), gs.apply_op(Double(), x), 1.0)
    with gs.Session() as session:
        types = types_run(session, y, {x: X})
    assert {"TestDouble", "Rsqrt"} <= types and "TestRmsNorm" not in types


def test_nested_composites_with_several_outputs_and_their_second_derivatives(fresh_graph):
    x = gs.placeholder(gs.float64, [])
    outputs = gs.apply_op(Nested(), x)
    [slope] = gs.gradients(outputs[0], x)
    [curvature] = gs.gradients(slope, x)
    sin, cos = np.sin(2), np.cos(2)
    with gs.Session() as session:
        results = session.run([*outputs, slope, curvature], {x: 2})
    np.testing.assert_allclose(results, [2 * sin, 2 * cos, 2, sin + 2 * cos, 2 * cos - 2 * sin])


def test_it_is_differentiated_inside_loops_and_branches(fresh_graph):
    def gradient(norm):
        def body(i, value):
            return i + 1, gs.cond(i > 0, lambda: norm(value, scale), lambda: value * 2)

        return gs.gradients(gs.while_loop(lambda i, _: i < 3, body, [0, x])[1], [x, scale])

    x, scale = gs.constant(X), gs.Variable(SCALE)
    ours = gradient(lambda *given: gs.apply_op(RmsNorm(0.5), *given))
    plain = gradient(RmsNorm(0.5).decompose)
    with gs.Session() as session:
        session.run(scale.initializer)
        for actual, expected in zip(*session.run([ours, plain]), strict=True):
            np.testing.assert_allclose(actual, expected, 1e-5)


def test_it_waits_for_its_control_inputs(fresh_graph):
    scale = gs.Variable(np.zeros(3, np.float32))
    with gs.control_dependencies([scale.assign(SCALE)]):
        y = gs.apply_op(RmsNorm(0.5), X, scale)
    with gs.Session() as session:
        session.run(scale.initializer)
        np.testing.assert_allclose(session.run(y), NORMED, 1e-6)


def test_it_runs_in_a_dataset_function(fresh_graph):
    rows = gs.data.Dataset.from_tensor_slices(X).map(lambda x: gs.apply_op(RmsNorm(0.5), x, SCALE))
    with gs.Session() as session:
        result = session.run(gs.data.make_one_shot_iterator(rows.batch(2)).get_next())
    np.testing.assert_allclose(result, NORMED, 1e-6)


def test_a_failing_part_blames_the_line_that_made_the_composite(fresh_graph):
    x = gs.placeholder(gs.float32)
    y = gs.apply_op(RmsNorm(0.5), x, SCALE, name="norm")
    with gs.Session() as session, pytest.raises(gs.errors.InvalidArgumentError) as caught:
        session.run(y, {x: np.ones((2, 4))})
    assert caught.value.op is y.op
    assert "'norm/mul" in str(caught.value) and "gs.apply_op(RmsNorm" in str(caught.value)


def test_its_cost_is_that_of_its_parts():
    spec = gs.Spec(gs.float32, (10,))
    assert Polar().cost([spec, spec], [spec, spec]) == (40, 4 * (2 * 20 + 2 * 30))


@pytest.mark.parametrize("fault", ["random", "cond", "placeholder", "nothing"])
def test_a_decomposition_that_cannot_be_repeated_is_refused(fresh_graph, fault):
    with pytest.raises(TypeError, match=r"TestFaulty .*decompose (made|must return)"):
        gs.apply_op(Faulty(fault), 1.0)
