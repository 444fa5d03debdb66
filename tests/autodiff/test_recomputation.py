"""`gs.recomputed`: the same gradients, from fewer live values."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import meshes

import graphspan as gs

pytestmark = pytest.mark.usefixtures("fresh_graph")

RNG = np.random.default_rng(0)


def _weights(count, width, sharding=None):
    shapes = [(width, 4 * width), (4 * width, width)] * count
    values = [(RNG.normal(size=shape) / shape[0] ** 0.5).astype(np.float32) for shape in shapes]
    return [gs.Variable(value, sharding=sharding) for value in values]


def _gradients(x, weights, region):
    for up, down in zip(weights[::2], weights[1::2], strict=True):
        with region():
            x += gs.tanh(gs.nn.softmax(x) @ up) @ down
    return gs.gradients(gs.reduce_mean(gs.square(x)), weights)


def _ran(session, fetches, feed):
    """The type of each node that the step runs, by its name."""
    metadata = gs.RunMetadata()
    session.run(fetches, feed, gs.RunOptions(output_partition_graphs=True), metadata)
    return {node.name: node.op for part in metadata.partition_graphs for node in part.node}


def _assert_same(session, got, expected, feed=None):
    for actual, desired in zip(*session.run([got, expected], feed), strict=True):
        assert_allclose(actual, desired, rtol=1e-4, atol=1e-6, strict=True)


@pytest.mark.parametrize("layout", ["whole", "batch", "batch and weights"])
def test_the_peak_falls_and_the_gradients_stay(layout):
    mesh = meshes.mesh_of(data=3)
    x = gs.placeholder(gs.float32, [1000, 16])
    shardings = {"batch": mesh.split(), "batch and weights": mesh.split("data")}
    weights = _weights(8, 16, shardings.get(layout))
    batch = x if layout == "whole" else gs.shard(x, mesh.split("data"))
    kept, again = (_gradients(batch, weights, r) for r in (contextlib.nullcontext, gs.recomputed))
    with meshes.session() as session:
        session.run(gs.global_variables_initializer())
        peaks = [max(session.explain(g).predicted_peak_bytes.values()) for g in (kept, again)]
        assert peaks[1] < 0.6 * peaks[0]
        _assert_same(session, again, kept, {x: RNG.normal(size=x.shape)})


def test_gathered_weights_are_not_kept_between_the_passes():
    mesh = meshes.mesh_of(data=2)
    x = gs.shard(gs.placeholder(gs.float32, [2048, 8]), mesh.split("data"))
    grads = _gradients(x, _weights(2, 8, mesh.split("data")), gs.recomputed)
    with meshes.session() as session:
        gathered = [c.name for c in session.explain(grads).collectives if c.kind == "all-gather"]
    assert len(gathered) == 8
    assert sum("read_again" in name for name in gathered) == 4


def test_only_what_a_gradient_needs_runs_twice():
    x = gs.placeholder(gs.float32, [5, 4])
    with gs.recomputed():
        y = gs.erf(gs.tanh(x))
    with gs.Session() as session:
        ran = [*_ran(session, [y, gs.gradients(y, x)], {x: np.ones((5, 4))}).values()]
    assert (ran.count("Tanh"), ran.count("Erf")) == (2, 1)


def test_a_region_can_be_entered_again_and_takes_in_those_inside_it():
    x, block = gs.placeholder(gs.float32, [3]), gs.recomputed()
    with block:
        y = gs.erf(x)
    with block, gs.recomputed(), block:
        y = gs.tanh(y)
    y = gs.sigmoid(y)
    weight = gs.placeholder(gs.float32, [3])
    with gs.Session() as session:
        feed = {x: np.ones(3), weight: np.ones(3)}
        ran = [*_ran(session, gs.gradients(y, x, weight), feed).values()]
    assert [ran.count(op) for op in ("Erf", "Tanh", "Sigmoid")] == [2, 2, 1]


def test_stateful_nodes_run_once():
    x, count = gs.placeholder(gs.float32, [200]), gs.Variable(1.0)
    with gs.recomputed():
        y = gs.nn.dropout(gs.exp(x), rate=0.5) * count.assign_add(1.0)
    with gs.Session() as session:
        session.run(count.initializer)
        value, [gradient] = session.run([y, gs.gradients(y, x)], {x: np.zeros(200)})
        assert session.run(count) == 2
    assert set(value) == {0, 4}
    assert_allclose(gradient, value)


def test_a_copy_sees_the_value_that_its_original_saw():
    x, scale = gs.placeholder(gs.float32, [2]), gs.Variable([2.0, 3.0])
    with gs.recomputed():
        y = gs.square(x * scale)
        with gs.control_dependencies([y]):
            update = scale.assign([5.0, 7.0])
        with gs.control_dependencies([update]):
            y = gs.square(y * scale)
    with gs.Session() as session:
        session.run(scale.initializer)
        [gradient] = session.run(gs.gradients(y, x), {x: [1, 1]})
    assert_allclose(gradient, [4 * 20**2, 4 * 63**2])


def test_an_optimizer_takes_the_same_steps_with_a_sparse_gradient():
    ends = []
    for region in (contextlib.nullcontext, gs.recomputed):
        table, w = gs.Variable(np.arange(12.0).reshape(4, 3) / 9), gs.Variable(np.eye(3))
        with region():
            y = gs.tanh(gs.gather(table, [1, 3, 1]) @ w) @ w
        optimizer = gs.train.MomentumOptimizer(0.1, 0.9)
        pairs = optimizer.compute_gradients(gs.reduce_sum(gs.square(y)), [table, w])
        assert isinstance(pairs[0][0], gs.IndexedSlices)
        ends.append((optimizer.apply_gradients(pairs), [table, w]))
    with gs.Session() as session:
        session.run(gs.global_variables_initializer())
        for _ in range(3):
            session.run([step for step, _ in ends])
        _assert_same(session, ends[1][1], ends[0][1])


def _in_a_loop(x, w, region):
    def body(i, y):
        with region():
            return i + 1, gs.tanh(gs.sin(y) * w)

    return gs.while_loop(lambda i, y: i < 3, body, [0, x])[1]


def _in_a_branch(x, w, region):
    def taken():
        with region():
            return gs.tanh(gs.sin(x) * w)

    return gs.cond(x[0] > 0, taken, lambda: x * w)


def _around_both(x, w, region):
    with region():
        y = _in_a_branch(gs.exp(x), w, contextlib.nullcontext)
        return gs.sin(_in_a_loop(gs.sin(y), w, contextlib.nullcontext))


def _differentiated(x, w, region):
    with region():
        return gs.gradients(gs.nn.rms_norm(gs.sin(x), w, 1e-6), x)[0]


@pytest.mark.parametrize("build", [_in_a_loop, _in_a_branch, _around_both, _differentiated])
def test_control_flow_and_second_derivatives(build):
    x, w = gs.placeholder(gs.float32, [3]), gs.Variable([0.5, 1.5, -1.0])
    kept, again = (
        gs.gradients(build(x, w, region), [x, w])
        for region in (contextlib.nullcontext, gs.recomputed)
    )
    with gs.Session() as session:
        session.run(w.initializer)
        for first in (1, -1):
            _assert_same(session, again, kept, {x: [first, 2, 3]})


def test_a_fed_default_counts():
    x = gs.placeholder(gs.float32, [2])
    with gs.recomputed():
        scale = gs.placeholder_with_default([1.0, 1.0], [2])
        y = gs.square(x * scale)
    with gs.Session() as session:
        assert_allclose(session.run(gs.gradients(y, x)[0], {x: [1, 1], scale: [2, 3]}), [8, 18])
