"""AdamW, warm-up, clipping and gradient accumulation, on one device and on a mesh."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import meshes

import graphspan as gs

pytestmark = pytest.mark.usefixtures("fresh_graph")

RNG = np.random.default_rng(0)
START = {
    "table": RNG.normal(size=(11, 4)),
    "kernel": RNG.normal(size=(4, 5)),
    "out/bias": RNG.normal(size=5),
}
# Each has some rows twice, and none has the last row.
BATCHES = RNG.integers(0, 10, size=(20, 14))
LAYOUTS = ["whole", "batch", "batch and weights"]


def _model(layout, dtype=np.float64):
    mesh = meshes.mesh_of(data=3)
    sharding = {"batch": mesh.split(), "batch and weights": mesh.split("data")}.get(layout)
    table, kernel, bias = variables = [
        gs.Variable(value.astype(dtype), name=name, sharding=sharding)
        for name, value in START.items()
    ]
    ids = gs.placeholder(gs.int32, [None])
    rows = gs.gather(table, ids if layout == "whole" else gs.shard(ids, mesh.split("data")))
    return ids, gs.reduce_mean(gs.square(rows @ kernel + bias)), variables


def _dense_gradients(ids, table, kernel, bias):
    dy = 2 * (table[ids] @ kernel + bias) / (len(ids) * len(bias))
    of_table = np.zeros_like(table)
    np.add.at(of_table, ids, dy @ kernel.T)
    return [of_table, table[ids].T @ dy, dy.sum(0)]


def _cosine_with_warmup(step, warmup, total):
    if step < warmup:
        return step / warmup
    return 0.5 * (1 + math.cos(math.pi * (step - warmup) / (total - warmup)))


def _reference(batches, rates, decays, epsilon, clip):
    """The algorithm in the documentation of `torch.optim.AdamW`, on dense gradients."""
    weights = [value.copy() for value in START.values()]
    means, squares = ([np.zeros_like(w) for w in weights] for _ in range(2))
    for t, (ids, rate) in enumerate(zip(batches, rates, strict=True), 1):
        grads = _dense_gradients(ids, *weights)
        scale = min(1, clip / math.sqrt(sum((g**2).sum() for g in grads)))
        for w, m, v, g, decay in zip(weights, means, squares, grads, decays, strict=True):
            w -= rate * decay * w
            m[...] = 0.9 * m + 0.1 * scale * g
            v[...] = 0.999 * v + 0.001 * (scale * g) ** 2
            w -= rate * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + epsilon)
    return weights


def _trained(session, step, ids, batches, variables):
    for batch in batches:
        session.run(step, {ids: batch})
    return session.run(variables)


def _assert_close(got, expected, tolerance=1e-10):
    for actual, desired in zip(got, expected, strict=True):
        assert_allclose(actual, desired, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("layout", "dtype"), [*((layout, np.float64) for layout in LAYOUTS), ("whole", np.float32)]
)
def test_twenty_clipped_steps_follow_pytorchs_rule(layout, dtype):
    ids, loss, variables = _model(layout, dtype)
    count = gs.train.get_or_create_global_step()
    rate = gs.train.linear_warmup(lambda n: gs.train.cosine_decay(dtype(0.1), n, 16), count, 4)
    optimizer = gs.train.AdamWOptimizer(
        rate, epsilon=0.01, weight_decay=0.3, exclude_from_weight_decay=["bias$"]
    )
    grads = gs.gradients(loss, variables)
    clipped, _ = gs.clip_by_global_norm(grads, 2.0, sum_duplicates=True)
    assert isinstance(clipped[0], gs.IndexedSlices)
    step = optimizer.apply_gradients(zip(clipped, variables, strict=True), count)
    assert optimizer.get_slot(variables[0], "v").sharding == variables[0].sharding
    with meshes.session() as session:
        session.run(gs.global_variables_initializer())
        got = _trained(session, step, ids, BATCHES, variables)
    rates = [0.1 * _cosine_with_warmup(n, 4, 20) for n in range(20)]
    expected = _reference(BATCHES, rates, [0.3, 0.3, 0], 0.01, 2.0)
    _assert_close(got, expected, 1e-10 if dtype is np.float64 else 2e-5)


@pytest.mark.parametrize(
    ("excluded", "decays"),
    [
        ((), [0.01, 0.01, 0.01]),
        ("bias", [0.01, 0.01, 0]),
        (["^t", "^k"], [0, 0, 0.01]),
        (lambda variable: variable.shape.rank > 1, [0, 0, 0.01]),
    ],
)
def test_variables_are_excluded_from_the_decay(excluded, decays):
    ids, loss, variables = _model("whole")
    step = gs.train.AdamWOptimizer(exclude_from_weight_decay=excluded).minimize(loss)
    with gs.Session() as session:
        session.run(gs.global_variables_initializer())
        got = _trained(session, step, ids, BATCHES[:2], variables)
    _assert_close(got, _reference(BATCHES[:2], [0.001] * 2, decays, 1e-8, math.inf))


@pytest.mark.parametrize(("steps", "expected"), [(0, [2] * 6), (4, [0, 0.5, 1, 1.5, 2, 2])])
def test_a_warmup_ends_at_a_constant_rate(steps, expected):
    count = gs.placeholder(gs.int64, [])
    rate = gs.train.linear_warmup(2, count, steps, name="rate")
    assert (rate.name, rate.dtype) == ("rate:0", gs.float32)
    with gs.Session() as session:
        assert [session.run(rate, {count: n}) for n in range(6)] == expected


def test_the_norm_counts_equal_rows_apart_unless_asked():
    slices = gs.IndexedSlices(gs.constant([[3.0], [4.0]]), gs.constant([1, 1]))
    with gs.Session() as session:
        norms = [gs.global_norm([slices, None], sum_duplicates=flag) for flag in (False, True)]
        assert session.run(norms) == [5, 7]


def test_clipping_keeps_the_gradients_of_split_variables_split():
    mesh = meshes.mesh_of(data=3)
    rows = mesh.split("data")
    table = gs.Variable(gs.ones([100_000, 64]), sharding=rows)
    kernel = gs.Variable(gs.ones([64, 512]), sharding=rows)
    ids = gs.shard(gs.placeholder(gs.int32, [3000]), rows)
    y = gs.shard(gs.shard(gs.gather(table, ids), rows) @ kernel, rows)
    grads = gs.gradients(gs.reduce_mean(gs.tanh(y)), [table, kernel])
    clipped, _ = gs.clip_by_global_norm(grads, 1.0)
    step = gs.train.AdamWOptimizer().apply_gradients(zip(clipped, [table, kernel], strict=True))
    with meshes.session() as session:
        collectives = session.explain(step).collectives
    assert max(c.wire_bytes for c in collectives if c.kind == "all-reduce") < 100
    assert max(c.wire_bytes for c in collectives) < 100_000 * 64 * 4 / 10


def _accumulating(layout):
    ids, loss, variables = _model(layout)
    count = gs.train.get_or_create_global_step()
    optimizer = gs.train.GradientAccumulationOptimizer(
        gs.train.AdamWOptimizer(0.1), 3, lambda means: gs.clip_by_global_norm(means, 2.0)[0]
    )
    step = optimizer.minimize(loss, count)
    assert gs.get_collection(gs.GraphKeys.TRAIN_OP) == [step]
    assert optimizer.get_slot_names() == ["accumulated", "m", "v"]
    assert optimizer.get_slot(variables[1], "accumulated").sharding == variables[1].sharding
    assert optimizer.get_slot(variables[1], "m") in optimizer.variables()
    assert {*optimizer.variables(), *variables, count} == {*gs.global_variables()}
    return step, ids, variables, count


@pytest.mark.parametrize(("before", "after"), [*itertools.pairwise([*LAYOUTS, "whole"])])
def test_accumulated_steps_are_a_larger_batch_across_a_checkpoint(before, after, tmp_path):
    step, ids, variables, count = _accumulating(before)
    with meshes.session() as session:
        session.run(gs.global_variables_initializer())
        assert_array_equal(_trained(session, step, ids, BATCHES[:2], variables)[0], START["table"])
        assert _trained(session, step, ids, BATCHES[2:4], count) == 1
        path = gs.train.Saver().save(session, str(tmp_path / "model"))
    with gs.Graph().as_default(), meshes.session() as session:
        step, ids, variables, count = _accumulating(after)
        gs.train.Saver().restore(session, path)
        got = _trained(session, step, ids, BATCHES[4:9], variables)
        assert session.run(count) == 3
    _assert_close(got, _reference(BATCHES[:9].reshape(3, -1), [0.1] * 3, [0.01] * 3, 1e-8, 2.0))


def test_narrow_gradients_are_accumulated_in_float32():
    w, g = gs.Variable(gs.zeros([1], gs.float16)), gs.placeholder(gs.float16, [1])
    optimizer = gs.train.GradientAccumulationOptimizer(gs.train.GradientDescentOptimizer(1), 4)
    step = optimizer.apply_gradients([(g, w)])
    with gs.Session() as session:
        session.run(gs.global_variables_initializer())
        assert _trained(session, step, g, [[4096], [1], [1], [-4096]], w) == -0.5


def _accumulator(*arguments):
    return gs.train.GradientAccumulationOptimizer(gs.train.AdamWOptimizer(), *arguments)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: gs.train.AdamWOptimizer(beta2=1), ValueError, "beta2 must be in"),
        (lambda: gs.train.AdamWOptimizer(weight_decay=-1), ValueError, "weight_decay must be"),
        (lambda: gs.train.AdamWOptimizer(exclude_from_weight_decay="*"), ValueError, "regular"),
        (lambda: gs.train.AdamWOptimizer(exclude_from_weight_decay=[1]), TypeError, "regular"),
        (lambda: gs.train.linear_warmup(0.1, None, 5), ValueError, "global_step is required"),
        (lambda: gs.train.linear_warmup(0.1, 1, -5), ValueError, "cannot be negative"),
        (lambda: gs.train.GradientAccumulationOptimizer(None, 2), TypeError, "opt must be"),
        (lambda: _accumulator(0), ValueError, "must be positive"),
        (lambda: _accumulator(2, 1.0), TypeError, "must be a function"),
        (
            lambda: _accumulator(2, lambda _: []).minimize(_model("whole")[1]),
            ValueError,
            "return 3",
        ),
    ],
)
def test_bad_arguments_are_refused(build, error, message):
    with pytest.raises(error, match=message):
        build()
