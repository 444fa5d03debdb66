"""Whole programs from one or two annotations: loops, branches and training."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import meshes
from support.op_checks import sample

import graphspan as gs

LINE, GRID = meshes.mesh_of(a=3), meshes.mesh_of(a=2, b=2)
OPTIMIZERS = [
    gs.train.GradientDescentOptimizer,
    lambda rate: gs.train.MomentumOptimizer(rate, 0.9),
    gs.train.AdamOptimizer,
    gs.train.AdagradOptimizer,
    gs.train.FtrlOptimizer,
]


def laplacian(u):
    p = gs.pad(u, [[1, 1], [1, 1]])
    return 4 * u - p[2:, 1:-1] - p[:-2, 1:-1] - p[1:-1, 2:] - p[1:-1, :-2]


def conjugate_gradients(b):
    def body(x, r, p, rs):
        q = laplacian(p)
        alpha = rs / gs.reduce_sum(p * q)
        x, r = x + alpha * p, r - alpha * q
        new = gs.reduce_sum(r * r)
        return x, r, r + new / rs * p, new

    start = gs.zeros(gs.shape(b), b.dtype), b, b, gs.reduce_sum(b * b)
    return gs.while_loop(lambda *state: state[-1] > 1e-20, body, start)[0]


@pytest.mark.parametrize("sharding", [LINE.split("a"), GRID.split("b", "a")], ids=str)
def test_a_solver_exchanges_only_halos_and_scalars(sharding):
    b, array = gs.placeholder(gs.float64, [None, None]), sample(20, 17)
    x = conjugate_gradients(gs.shard(b, sharding))
    with meshes.session() as session:
        plan = session.explain(x, {b: array})
        assert_allclose(session.run(laplacian(x), {b: array}), array, atol=1e-8)
        assert session.run(x, {b: array[:1, :2]}).shape == (1, 2)
    assert plan.shardings[x.op.name] == sharding
    assert sorted(c.kind for c in plan.collectives) == ["all-reduce"] * 3 + ["halo exchange"]
    assert max(transfer.wire_bytes for transfer in plan.transfers) <= 8 * 20


@pytest.mark.parametrize("sharding", [LINE.split("a"), GRID.split("a", "b")], ids=str)
@pytest.mark.parametrize("flag", [True, False])
def test_gradients_go_through_nested_loops_and_branches(sharding, flag):
    def build(x):
        def body(i, h):
            h = gs.cond(
                gs.equal(i, 1) | choice, lambda: gs.tanh(h @ w), lambda: h * gs.reduce_mean(h)
            )
            return i + 1, gs.while_loop(
                lambda j, _: j < 2, lambda j, g: (j + 1, gs.sin(g) + x), (0, h)
            )[1]

        loss = gs.reduce_sum(gs.while_loop(lambda i, _: i < 3, body, (0, gs.ones_like(x)))[1] ** 2)
        return [loss, *gs.gradients(loss, [x, w])]

    x, w, choice = gs.constant(sample(7, 4)), gs.constant(sample(4, 4)), gs.placeholder(gs.bool, [])
    sharded, plain = build(gs.shard(x, sharding)), build(x)
    with meshes.session() as session:
        for actual, expected in zip(*session.run([sharded, plain], {choice: flag}), strict=True):
            assert_allclose(actual, expected, 1e-9)
        if len(sharding.axes) == 1:
            assert meshes.kinds(session.explain(sharded, {choice: flag})) == {"all-reduce"}


def float_bytes_moved(session, fetches, feeds):
    metadata = gs.RunMetadata()
    session.run(fetches, feeds, gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE), metadata)
    transfers = gs.timeline.Timeline(metadata.step_stats).transfers
    return sum(own.wire_bytes for own in transfers if own.wire_dtype == "float64")


@pytest.mark.parametrize("nested", [False, True], ids=["flat", "nested"])
@pytest.mark.parametrize(
    ("batch", "weight"),
    [(LINE.split("a"), None), (LINE.split("a"), LINE.split()), (GRID.split("a"), GRID.split())],
    ids=["home", "copies", "grid"],
)
def test_a_loops_weight_gradients_are_all_reduced_once(batch, weight, nested):
    def repeated(layer, h, count):
        return gs.while_loop(lambda i, _: i < count, lambda i, h: (i + 1, layer(h)), (0, h))[1]

    def gradients(x):
        def layer(h):
            return gs.tanh(h @ w + b) @ w

        y = repeated((lambda h: repeated(layer, h, 2)) if nested else layer, x, count)
        return gs.gradients(gs.reduce_sum(y * y), [w, b])

    variables = [gs.Variable(sample(*shape) / 8, sharding=weight) for shape in ([16, 16], [16])]
    # A variable on one device would itself be read, and sent, in every iteration.
    w, b = variables if weight else map(gs.identity, variables)
    x, count = gs.constant(sample(7, 16)), gs.placeholder(gs.int32, [])
    sharded, plain = gradients(gs.shard(x, batch)), gradients(x)
    with meshes.session() as session:
        session.run(gs.global_variables_initializer())
        for n in (0, 1, 3):
            for actual, expected in zip(*session.run([sharded, plain], {count: n}), strict=True):
                assert_allclose(actual, expected, 1e-9, 1e-12)
        once, often = (float_bytes_moved(session, sharded, {count: n}) for n in (1, 5))
    assert 0 < once == often


@pytest.mark.parametrize("is_read", [False, True])
def test_a_sum_that_a_loop_adds_to_counts_its_first_value_once(is_read):
    x, count = meshes.split(sample(7, 4), GRID.split("a", "b")), gs.placeholder(gs.int32, [])

    def body(i, total, rows):
        return i + 1, total - gs.reduce_sum(rows, 0), rows + (total if is_read else 1)

    total = gs.while_loop(lambda i, *_: i < count, body, (0, gs.constant(sample(4)), x))[1]
    expected, rows = sample(4), sample(7, 4)
    with meshes.session() as session:
        for n in range(4):
            assert_allclose(session.run(total, {count: n}), expected)
            expected, rows = expected - rows.sum(0), rows + (expected if is_read else 1)
        once, often = (float_bytes_moved(session, total, {count: n}) for n in (2, 5))
    assert (often > once) == is_read


def test_a_loop_variable_may_grow():
    start = gs.shard(gs.constant(sample(4, 2)), LINE.split("a"))
    [rows] = gs.while_loop(
        lambda x: gs.shape(x)[0] < 16,
        lambda x: [gs.concat([x, x + 1], 0)],
        [start],
        [gs.TensorShape([None, 2])],
        return_same_structure=True,
    )
    with meshes.session() as session:
        assert_allclose(session.run(rows), np.concatenate([sample(4, 2) + n for n in (0, 1, 1, 2)]))


def trained(optimizer, batch=None, first=None, second=None, table=None):
    with gs.Graph().as_default():
        x, ids = gs.placeholder(gs.float64, [None, 5]), gs.placeholder(gs.int32, [None])
        w1 = gs.get_variable("w1", initializer=sample(5, 7), sharding=first)
        w2 = gs.Variable(sample(7, 3), sharding=second)
        rows = gs.Variable(sample(11, 3), sharding=table)
        hidden = gs.nn.relu((x if batch is None else gs.shard(x, batch)) @ w1)
        logits = hidden @ w2 + gs.nn.embedding_lookup(rows, ids)
        loss = gs.reduce_mean(
            gs.nn.sparse_softmax_cross_entropy_with_logits(labels=ids % 3, logits=logits)
        )
        own, averages = optimizer(0.1), gs.train.ExponentialMovingAverage(0.5)
        with gs.control_dependencies([own.minimize(loss, gs.train.get_or_create_global_step())]):
            step = averages.apply([w1])
        followers = [
            averages.average(w1),
            *(own.get_slot(w1, name) for name in own.get_slot_names()),
        ]
        assert {variable.sharding for variable in followers} == {first}
        with meshes.session() as session:
            session.run(gs.global_variables_initializer())
            for size in (8, 2, 8):
                session.run(step, {x: sample(size, 5), ids: np.arange(size) * 5 % 11})
            return session.run(gs.global_variables())


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize(
    "shardings",
    [
        [LINE.split("a")],
        [LINE.split("a"), *[LINE.split()] * 3],
        [LINE.split("a")] * 4,
        [None, LINE.split(None, "a"), LINE.split("a"), LINE.split(None, "a")],
        [GRID.split("a"), GRID.split(None, "b"), GRID.split("b"), GRID.split("b", "a")],
        [LINE.split("a"), GRID.split("a"), None, meshes.mesh_of(c=5).split("c")],
    ],
    ids=["batch", "copies", "batch-and-variables", "model", "grid", "three-meshes"],
)
def test_training_gives_the_unsharded_variables(optimizer, shardings):
    for actual, expected in zip(trained(optimizer, *shardings), trained(optimizer), strict=True):
        assert_allclose(actual, expected, 1e-9, 1e-12, strict=True)


def test_small_gradients_share_one_all_reduce_and_sparse_ones_stay_sparse():
    ids = gs.placeholder(gs.int32, [None])
    table = gs.Variable(gs.zeros([100_000, 8]), sharding=LINE.split())
    weights = [gs.Variable(gs.ones([8, 8]), sharding=LINE.split()) for _ in range(3)]
    y = gs.gather(table, gs.shard(ids, LINE.split("a")))
    for w in weights:
        y = gs.tanh(y @ w)
    step = gs.train.GradientDescentOptimizer(0.1).minimize(gs.reduce_sum(y))
    with meshes.session() as session:
        plan = session.explain(step, {ids: np.arange(32)})
    assert [c.kind for c in plan.collectives].count("all-reduce") == 1
    assert sum(transfer.wire_bytes for transfer in plan.transfers) < 10_000


def test_batches_of_a_dataset_are_split_though_their_lengths_are_not_known():
    x, y = (
        gs.data.Dataset.from_tensor_slices((sample(9, 4), sample(9, 1)))
        .batch(4)
        .make_one_shot_iterator()
        .get_next()
    )
    w = gs.constant(sample(4, 1))
    sharded, plain = (
        gs.gradients(gs.losses.mean_squared_error(y, rows @ w), w)[0]
        for rows in (gs.shard(x, LINE.split("a")), x)
    )
    with meshes.session() as session:
        assert "all-gather" not in meshes.kinds(session.explain(sharded))
        for _ in range(3):
            assert_allclose(*session.run([sharded, plain]), 1e-6)


def test_an_unsharded_table_stays_where_it_is():
    table, ids = gs.Variable(gs.zeros([10_000, 8])), gs.placeholder(gs.int32, [6])
    rows = gs.tanh(gs.gather(table, gs.shard(ids, LINE.split("a"))))
    with meshes.session() as session:
        transfers = session.explain(gs.shard(rows, LINE.split("a"))).transfers
    assert 0 < sum(transfer.wire_bytes for transfer in transfers) < 1000


def test_a_failed_check_on_one_device_stops_the_update_on_all():
    v, x = gs.Variable(np.zeros(3), sharding=LINE.split("a")), gs.placeholder(gs.float64, [3])
    update = v.assign_add(gs.check_numerics(x, "x"))
    with meshes.session() as session:
        session.run(v.initializer)
        with pytest.raises(gs.errors.InvalidArgumentError, match="NaN"):
            session.run(update, {x: [1, 1, np.nan]})
        assert_array_equal(session.run(v), 0)


@pytest.mark.parametrize("sharding", [LINE.split(None, "a"), GRID.split(None, "a", "b")], ids=str)
def test_a_scan_keeps_its_results_split(sharding):
    def build(steps):
        states = gs.scan(lambda h, row: gs.tanh(h * w + row), steps)
        return [states, *gs.gradients(gs.reduce_sum(states**2), [x, w])]

    x, w = gs.placeholder(gs.float64, [None, None, 4]), gs.constant(sample(4))
    sharded, plain, feeds = build(gs.shard(x, sharding)), build(x), {x: sample(5, 7, 4)}
    with meshes.session() as session:
        assert meshes.kinds(session.explain(sharded, feeds)) == {"all-reduce"}
        for actual, expected in zip(*session.run([sharded, plain], feeds), strict=True):
            assert_allclose(actual, expected, 1e-9)
