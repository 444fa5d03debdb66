"""Chains of copies become one, and a large gradient is applied from its factors."""

import collections

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import meshes
from support.op_checks import sample

import graphspan as gs

ROWS = meshes.mesh_of(a=3).split("a")


def run(session, fetches, feeds=None):
    """The results, and how many nodes of each type ran."""
    metadata = gs.RunMetadata()
    results = session.run(fetches, feeds, gs.RunOptions(output_partition_graphs=True), metadata)
    nodes = (node for graph in metadata.partition_graphs for node in graph.node)
    return results, collections.Counter(node.op for node in nodes)


def stencil(x, mode):
    u = gs.pad(x, [[1, 1], [1, 1]], mode, constant_values=3)
    return u[:-2, 1:-1] + u[2:, 1:-1] - u[1:-1, :-2] * u[1:-1, 2:]


@pytest.mark.parametrize("mode", ["CONSTANT", "EDGE"])
def test_a_stencil_copies_each_part_once_and_sends_unpadded_rows(mode):
    array = sample(30, 20)
    y = stencil(meshes.split(array, ROWS), mode)
    with meshes.session() as session:
        actual = session.run(gs.shard(y, ROWS))
        assert_array_equal(actual, session.run(stencil(gs.constant(array), mode)))
        x = gs.Variable(array, sharding=ROWS)
        session.run(x.initializer)
        update = x.assign(stencil(x, mode)).op
        _, types = run(session, update)
        plan = session.explain(update)
    assert types["gs.Assemble"] == 3
    assert not {"Pad", "ConcatV2", "gs.HaloExchange"} & types.keys()
    assert [(c.kind, c.wire_bytes) for c in plan.collectives] == [("halo exchange", 4 * 20 * 8)]


def chain(x, rng):
    for _ in range(4):
        axis, kind = int(rng.integers(2)), rng.integers(4)
        if kind == 0:
            mode = str(rng.choice(["CONSTANT", "EDGE", "WRAP", "SYMMETRIC"]))
            x = gs.pad(x, rng.integers(3, size=(2, 2)).tolist(), mode, constant_values=7)
        elif kind == 1:
            x = gs.roll(x, int(rng.integers(-3, 4)), axis)
        else:
            cut = [slice(1, None), slice(-1), slice(None, None, -1), slice(2)][rng.integers(4)]
            part = x[(*[slice(None)] * axis, cut)]
            x = gs.concat([part, x] if kind == 2 else [x, part], axis)
    return x[1:] - x[:-1]


@pytest.mark.parametrize("seed", range(40))
def test_any_chain_of_copies_gives_the_unsharded_result(seed):
    array, scatter = sample(7, 5), meshes.Scatterer(seed)
    x = gs.placeholder(array.dtype, array.shape)
    fetches = [chain(own, np.random.default_rng(seed)) for own in (scatter(x, array.shape), x)]
    with meshes.session() as session:
        assert_array_equal(*session.run(fetches, {x: array}), strict=True)


@pytest.mark.parametrize(
    ("optimizer", "transposed"),
    [
        (lambda: gs.train.GradientDescentOptimizer(0.1), False),
        (lambda: gs.train.MomentumOptimizer(0.1, 0.5, use_nesterov=True), True),
    ],
)
def test_a_large_gradient_is_never_made_whole(optimizer, transposed):
    x, halves = gs.placeholder(gs.float64, [2, 2100]), meshes.mesh_of(a=2).split("a")
    weights = [gs.Variable(gs.ones([2100, 2100], gs.float64), sharding=s) for s in (halves, None)]
    losses = [gs.reduce_mean(gs.matmul(x, w, transpose_b=transposed) ** 2) for w in weights]
    steps = [optimizer().minimize(loss) for loss in losses]
    with meshes.session() as session:
        session.run(gs.global_variables_initializer())
        for _ in range(2):
            _, types = run(session, steps[0], {x: sample(2, 2100)})
            session.run(steps[1], {x: sample(2, 2100)})
        actual, expected = session.run(weights)
    assert (types["gs.ApplyProduct"], types["MatMul"]) == (2, 2)
    assert_allclose(actual - 1, expected - 1, atol=1e-13)


def test_gradients_of_unsharded_variables_travel_once_and_together():
    batch = gs.shard(sample(6, 4), meshes.mesh_of(a=2).split("a"))
    w, b = gs.Variable(sample(4, 3)), gs.Variable(sample(3))
    step = gs.train.GradientDescentOptimizer(0.1).minimize(gs.reduce_sum((batch @ w + b) ** 2))
    with meshes.session() as session:
        sizes = [t.wire_bytes for t in session.explain(step).transfers if t.source.endswith("1")]
    assert sizes == [(12 + 3) * 8]
