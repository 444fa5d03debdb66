"""Automatic placement shards what fits no device, and what is clearly faster in parts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.described import Described, dense, used, worker, workers
from support.onnx_models import normal

import graphspan as gs

MB = 10**6
LIMIT = 6 * MB


@pytest.fixture(scope="module")
def small():
    with gs.LocalCluster({"worker": gs.JobSpec(3, memory_limit=LIMIT)}) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def _graph(fresh_graph):
    pass


def session_on(cluster, isolate=True, **options):
    config = gs.ConfigProto(
        auto_placement=gs.AutoPlacement(**options), isolate_session_state=isolate
    )
    return gs.Session(cluster.target, config=config)


def fits(plan):
    return all(load.peak_bytes <= load.memory_limit for load in plan.devices)


@pytest.mark.parametrize("shape", [(1000, 2501), (2501, 1000)])
def test_a_constant_that_fits_no_worker_is_split_for_feeds_of_any_length(small, shape):
    weight = normal(*shape) / 50
    x = gs.placeholder(gs.float32, [None, shape[0]])
    y = gs.tanh(x @ gs.constant(weight, name="w"))
    with session_on(small) as session:
        for rows in (3, 1, 2, 5, 7, 4):
            batch = normal(rows, shape[0])
            assert_allclose(session.run(y, {x: batch}), np.tanh(batch @ weight), atol=1e-4)
        assert len(session.explain(y, {x: batch}).shardings["w"].axes) == np.argmax(shape) + 1


def test_a_result_that_fits_no_worker_is_split(small):
    x, column = gs.placeholder(gs.float32, [None, 1]), normal(1600, 1)
    largest = gs.reduce_max(gs.matmul(x, x, transpose_b=True), 1)
    with session_on(small) as session:
        assert_allclose(session.run(largest, {x: column}), (column @ column.T).max(1), 1e-6)


def test_a_large_variable_is_initialised_saved_and_restored_in_parts(small, tmp_path):
    w = gs.Variable(gs.random_normal([2000, 1600], seed=1), name="w")
    b = gs.Variable(normal(1600), name="b")
    ids = gs.placeholder(gs.int32, [4])
    loss = gs.reduce_sum(gs.square(gs.gather(w, ids) + b))
    step, saver = gs.train.GradientDescentOptimizer(0.1).minimize(loss), gs.train.Saver()

    def trained(session):
        session.run(gs.global_variables_initializer())
        session.run(step, {ids: [0, 700, 700, 1999]})
        return session.run([w, b])

    with gs.Session() as plain, session_on(small) as session:
        expected, values = trained(plain), trained(session)
        assert [*session.explain([w, b]).shardings] == ["w"]
        assert session.explain(w.op).shardings["w"].axes == ("workers",)
        path = saver.save(session, tmp_path / "model")
    for ours, theirs in zip(values, expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-5)
    for opened in (lambda: session_on(small), gs.Session):
        with opened() as session:
            saver.restore(session, path)
            assert_array_equal(session.run(w), values[0])


def test_slots_follow_a_variable_that_fits_only_without_them(small):
    x = gs.placeholder(gs.float32, [2, 500])
    step = gs.train.AdamOptimizer(0.1).minimize(loss := gs.reduce_sum(dense(x, 900, "l") ** 2))

    def losses(session):
        session.run(gs.global_variables_initializer())
        return [session.run([loss, step], {x: normal(2, 500)})[0] for _ in range(3)]

    with gs.Session() as plain, session_on(small) as session:
        assert_allclose(losses(session), losses(plain), 1e-3)
        assert {"l/w", "l/w/Adam", "l/w/Adam_1"} <= {*session.explain(step).shardings}


def test_variables_that_fit_only_one_by_one_are_sharded_until_all_do(small):
    sizes = {"a": 850, "b": 950, "c": 900, "d": 800}
    variables = [gs.Variable(gs.ones([rows, 1000]), name=name) for name, rows in sizes.items()]
    total = gs.add_n([gs.reduce_sum(variable) for variable in variables])
    with session_on(small) as session:
        session.run(gs.global_variables_initializer())
        assert session.run(total) == 1000 * sum(sizes.values())
        plan = session.explain(total)
    assert plan.shardings.keys() & sizes.keys() == {"b"}
    assert fits(plan)


@pytest.mark.parametrize(
    ("rows", "sharded"),
    [
        ([700, 700, 450, 450, 450], set()),
        ([950, 850, 800], {"v0"}),
        ([900, 880, 860, 100], {"v0"}),
    ],
    ids=str,
)
def test_no_more_variables_are_sharded_than_it_takes(rows, sharded):
    variables = [gs.Variable(gs.zeros([n, 1000]), name=f"v{i}") for i, n in enumerate(rows)]
    session = Described(workers(2, memory_limit=6_100_000))
    plan = session.explain([gs.reduce_sum(variable) for variable in variables])
    assert plan.shardings.keys() & {variable.op.name for variable in variables} == sharded
    assert fits(plan)


def test_room_is_made_beside_a_pinned_variable_and_one_that_the_user_has_split():
    with gs.device(worker(0)):
        pinned = gs.Variable(gs.zeros([300, 1000]), name="pinned")
    split = gs.Variable(gs.zeros([1000, 1000]), sharding=gs.Mesh({"m": 2}).split("m"), name="split")
    large, other = (gs.Variable(gs.zeros([n, 1000]), name=f"v{n}") for n in (1100, 300))
    plan = Described(workers(2, memory_limit=LIMIT)).explain(
        [gs.reduce_sum(variable) for variable in (pinned, split, large, other)]
    )
    assert plan.shardings.keys() & {"pinned", "split", "v1100", "v300"} == {"split", "v1100"}
    assert fits(plan)


def test_another_session_finds_the_parts_though_its_own_graph_would_fit(small):
    def variable():
        return gs.Variable(gs.zeros([900, 1000]), name="shared")

    w = variable()
    step = gs.train.MomentumOptimizer(1.0, 0.9).minimize(-gs.reduce_sum(w))
    with session_on(small, isolate=False) as session:
        session.run(gs.global_variables_initializer())
        session.run(step)
    with gs.Graph().as_default(), session_on(small, isolate=False) as session:
        assert session.run(gs.reduce_sum(variable())) == 900_000
    gs.Session.reset(small.target)


def test_the_users_shardings_count_by_their_parts(small):
    mesh, last = gs.Mesh({"m": 2}), normal(1000, 1000) / 30
    w = gs.Variable(gs.ones([2000, 1000]), sharding=mesh.split("m"))
    with gs.device("/job:worker/task:2"):
        y = gs.py_func(np.negative, [gs.reduce_mean(w, 0, keepdims=True)], gs.float32)
    y.set_shape([1, 1000])
    y = y @ last
    with session_on(small, shard=False) as session:
        session.run(w.initializer)
        assert_allclose(session.run(y)[0], -last.sum(0), atol=1e-4)
        assert fits(session.explain(y))


def test_a_loop_over_a_large_weight_and_its_gradient_run_in_parts(small):
    weight, x = normal(1400, 1400) / 40, gs.placeholder(gs.float32, [2, 1400])
    w = gs.constant(weight, name="w")
    _, y = gs.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, gs.tanh(h @ w)), [0, x])
    fetches, feeds = [y, *gs.gradients(gs.reduce_sum(y), x)], {x: normal(2, 1400)}
    with gs.Session() as plain, session_on(small) as session:
        assert_allclose(session.run(fetches, feeds), plain.run(fetches, feeds), atol=1e-4)


def test_a_workers_refusal_of_a_large_variable_points_to_sharding(small):
    w = gs.Variable(gs.random_normal([2000, 1000]))
    refused = pytest.raises(gs.errors.ResourceExhaustedError, match=r"Variable\(sharding=")
    with gs.Session(small.target) as session, refused:
        session.run(w.initializer)


def test_a_request_limits_the_mesh_and_a_pin_forbids_one():
    with gs.device(worker(1)):
        pinned = gs.Variable(gs.zeros([2000, 1000]), name="pinned")
    free = gs.Variable(gs.zeros([2000, 1000]), name="free")
    config = gs.ConfigProto(device_filters=[worker(1)])
    session = Described(workers(4, memory_limit=LIMIT), config=config)
    assert session.explain(free.initializer).shardings["free"].mesh.devices == (
        worker(0),
        worker(1),
    )
    with pytest.raises(gs.errors.ResourceExhaustedError, match="'pinned' fits no device"):
        session.explain(pinned.initializer)


def test_the_error_says_what_sharding_would_still_lack():
    y = gs.placeholder(gs.float32, [1, 4000]) @ np.ones((4000, 1000), np.float32)
    with pytest.raises(gs.errors.ResourceExhaustedError, match=r"sharded: +still 4"):
        Described(workers(2, memory_limit=LIMIT)).explain(y)


def chain(width, layers):
    x = y = gs.placeholder(gs.float32, [None, width], name="x")
    for layer in range(layers):
        y = gs.tanh(y @ gs.constant(normal(width, width, seed=layer) / width**0.5, name="w"))
    return x, y


@pytest.mark.parametrize(
    ("width", "layers", "rows", "split"), [(256, 4, 8192, "x"), (4096, 3, 1, "w")]
)
def test_a_slow_step_is_split_by_its_batch_or_its_weights(width, layers, rows, split):
    x, y = chain(width, layers)
    plan, whole = (
        Described(workers(4), shard=shard).explain(y, {x: (rows, width)}) for shard in (True, False)
    )
    assert split in plan.shardings and not whole.shardings
    assert plan.predicted_step_s < 0.6 * whole.predicted_step_s


def test_quick_steps_pipelines_pinned_nodes_and_random_draws_stay_whole():
    x, y = chain(256, 4)
    with gs.device(worker(0)):
        pinned = gs.tanh(y)
    noisy, large = gs.nn.dropout(y, rate=0.5, seed=1), {x: (8192, 256)}
    assert len(used(Described(workers(4)).explain(y, {x: (64, 256)}))) == 1
    assert not Described(workers(4)).explain(y, {x: (64, 256)}).shardings
    assert not Described(workers(4), "throughput").explain(y, large).shardings
    assert not Described(workers(4)).explain(pinned, large).shardings
    assert not Described(workers(4)).explain(noisy, large).shardings


def test_feeds_of_ever_new_shapes_end_up_with_one_plan():
    x, y = chain(256, 4)
    session = Described(workers(2))
    counts = [len(session.plan(y, {x: (16384 + extra, 256)})) for extra in range(6)]
    assert counts == [2, 2, 2, 2, 1, 1]


def test_a_step_that_is_split_for_speed_gives_the_same_values(cluster):
    (x, y), batch = chain(256, 4), normal(16384, 256)
    with gs.Session() as plain, session_on(cluster) as session:
        assert_allclose(session.run(y, {x: batch}), plain.run(y, {x: batch}), atol=1e-5)
        assert "x" in session.explain(y, {x: batch}).shardings
