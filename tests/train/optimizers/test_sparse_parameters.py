"""Only the touched rows move or change, no update is lost, and bad input changes nothing."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.memory import traced_memory
from support.training import CPU0, CPU1

import graphspan as gs
from graphspan.ops.indexing.gathering import Gather
from graphspan.wire.memory.pool import BufferPool

PS, WORKER0, WORKER1 = "/job:ps/task:0", "/job:worker/task:0", "/job:worker/task:1"
ROWS, WIDTH = 20_000, 16
TABLE_BYTES = ROWS * WIDTH * 4
IDS = [7, ROWS - 1, 7, 12]

OPTIMIZERS = {
    "sgd": lambda: gs.train.GradientDescentOptimizer(0.1),
    "momentum": lambda: gs.train.MomentumOptimizer(0.1, 0.9),
    "adagrad": lambda: gs.train.AdagradOptimizer(0.1),
    "rmsprop": lambda: gs.train.RMSPropOptimizer(0.1, centered=True),
    "adadelta": lambda: gs.train.AdadeltaOptimizer(1.0),
    "ftrl": lambda: gs.train.FtrlOptimizer(0.1),
    "adam": lambda: gs.train.AdamOptimizer(0.1),
}


@pytest.fixture
def table_sized_buffers(monkeypatch):
    """The shapes of the buffers with a table's rows that this process's pools hand out."""
    shapes, empty = [], BufferPool.empty

    def recording(pool, shape, dtype, **options):
        shapes.extend([shape] * (ROWS in shape))
        return empty(pool, shape, dtype, **options)

    monkeypatch.setattr(BufferPool, "empty", recording)
    return shapes


def sharded_model(devices, worker, optimizer, **options):
    """Two lookups, one of them in a branch, and clipped gradients."""
    turns = iter(devices)
    with gs.device(lambda op: next(turns) if op.type == "VariableV2" else op.device):
        table = gs.get_variable(
            "table",
            initializer=np.random.default_rng(0).standard_normal((ROWS, WIDTH), np.float32),
            partitioner=gs.fixed_size_partitioner(len(devices)),
        )
    with gs.device(worker):
        ids = gs.placeholder(gs.int32, [None])
        rows = gs.nn.embedding_lookup(table, ids, "div")
        extra = gs.cond(
            ids[0] > 5, lambda: gs.nn.embedding_lookup(table, ids + 0, "div"), lambda: rows
        )
        pairs = optimizer.compute_gradients(gs.reduce_sum(rows * extra), [table], **options)
        clipped, _ = gs.clip_by_global_norm([gradient for gradient, _ in pairs], 5.0)
        return table, ids, optimizer.apply_gradients(zip(clipped, table, strict=True))


def test_only_rows_cross_between_tasks_and_sharding_changes_no_result(cluster_session):
    with gs.Graph().as_default(), gs.Session() as local:
        table, ids, train = sharded_model([""], "", gs.train.AdagradOptimizer(0.1))
        local.run(gs.global_variables_initializer())
        start = local.run(table)
        for batch in (IDS, [3]):
            local.run(train, {ids: batch})
        expected = local.run(table)
    assert_array_equal(np.flatnonzero((expected != start).any(axis=1)), [3, 7, 12, ROWS - 1])

    optimizer = gs.train.AdagradOptimizer(0.1)
    table, ids, train = sharded_model(
        [PS, WORKER1, PS], WORKER0, optimizer, gate_gradients=optimizer.GATE_GRAPH
    )
    cluster_session.run(gs.global_variables_initializer())
    metadata = gs.RunMetadata()
    options = gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE)
    cluster_session.run(train, {ids: IDS}, options, metadata)
    cluster_session.run(train, {ids: [3]})
    assert_allclose(cluster_session.run(table), expected, rtol=1e-5)
    sizes = [
        output.tensor_description.allocation_description.requested_bytes
        for device in metadata.step_stats.dev_stats
        for node in device.node_stats
        for output in node.output
    ]
    assert len(IDS) * WIDTH * 4 <= max(sizes) <= 2 * len(IDS) * WIDTH * 4


def test_a_gather_runs_beside_its_variable_whatever_the_device_scope(sess):
    with gs.device(CPU1):
        table = gs.Variable(gs.ones([ROWS, WIDTH]))
    with gs.device(CPU0):
        total = gs.reduce_sum(gs.gather(table, IDS)) + gs.gather_nd(table, [3, 1])
    assert max(sent.wire_bytes for sent in sess.explain(total).transfers) == 4 * WIDTH * 4


@pytest.mark.parametrize("name", [*OPTIMIZERS, "scatter"])
def test_an_update_never_copies_the_table(sess, table_sized_buffers, name):
    table = gs.Variable(gs.ones([ROWS, WIDTH]))
    rows = gs.nn.embedding_lookup(table, IDS)
    if name == "scatter":
        step = gs.scatter_mul(table, IDS, rows + 1).op
    else:
        step = OPTIMIZERS[name]().minimize(gs.nn.l2_loss(rows))
    gs.global_variables_initializer().run()
    before = rows.eval()
    step.run()
    table_sized_buffers.clear()
    with traced_memory() as traced:
        step.run()
    assert not table_sized_buffers and traced.peak < TABLE_BYTES / 2
    assert (rows.eval() != before).all()


def test_an_update_waits_for_a_gather_in_another_step_and_does_not_copy(
    sess, table_sized_buffers, monkeypatch
):
    table = gs.Variable(gs.ones([ROWS, WIDTH]))
    many = gs.gather(table, np.arange(5000))  # Large enough to leave the event loop.
    update, other = gs.scatter_add(table, [0], 1.0).op, gs.constant(1.0) + 1
    table.initializer.run()
    update.run()
    inside, release, kernel = threading.Event(), threading.Event(), Gather.kernel

    def held_open(*arguments):
        inside.set()
        assert release.wait(30)
        return kernel(*arguments)

    monkeypatch.setattr(Gather, "kernel", held_open)
    table_sized_buffers.clear()
    with ThreadPoolExecutor(2) as pool:
        reading = pool.submit(sess.run, many)
        assert inside.wait(30)
        updating = pool.submit(sess.run, update)
        assert sess.run(other) == 2  # The event loop is not waiting for the lock.
        release.set()
        assert reading.result()[0, 0] == 2
        updating.result()
    assert not table_sized_buffers


def test_whoever_holds_the_whole_table_does_not_see_a_later_sparse_update(sess):
    table = gs.Variable(gs.ones([ROWS, WIDTH]))
    held = table.read_value()
    with gs.control_dependencies([held]):
        train = gs.train.AdagradOptimizer(0.1).minimize(gs.gather(table, [1]))
    with gs.control_dependencies([train]):
        scattered = gs.scatter_update(table, [2], 5.0)
    with gs.control_dependencies([scattered]):
        change = table - held
    gs.global_variables_initializer().run()
    assert_allclose(change.eval()[:4, 0], [0, -0.1 / np.sqrt(1.1), 4, 0], rtol=1e-5)


def test_a_lookup_whose_ids_come_late_is_still_before_an_update_made_after_it(sess):
    with gs.device(CPU0):
        table, fed = gs.Variable([1.0, 2.0]), gs.placeholder(gs.int32, [1])
    with gs.device(CPU1):
        late = fed - 1
    with gs.device(CPU0):
        row, update = gs.gather(table, late), table.assign([5.0, 6.0])
    table.initializer.run()
    assert sess.run([row, update.op], {fed: [1]})[0] == 1


def test_concurrent_clients_lose_no_update(cluster, fresh_graph):
    clients, steps = 3, 40
    with gs.device(PS), gs.container("no-update-is-lost"):
        table, dense = gs.Variable(gs.zeros([ROWS, WIDTH])), gs.Variable(gs.zeros([ROWS, 4]))
        counts, step = gs.Variable(gs.zeros([3], gs.int64)), gs.train.create_global_step()
    optimizer = gs.train.GradientDescentOptimizer(1.0, use_locking=True)
    updates = []
    for index in range(clients):
        with gs.device(f"/job:worker/task:{index % 2}"):
            # One client's updates are large, and so run on another thread than the others'.
            ids = IDS if index else np.arange(ROWS // 4)
            loss = -gs.reduce_sum(gs.gather(table, ids)) - gs.reduce_sum(dense)
            count = gs.scatter_add(counts, [1, 1], 1, use_locking=True)
            updates.append([optimizer.minimize(loss, step), count.op])

    def client(update):
        with gs.Session(cluster.target, fresh_graph) as own:
            for _ in range(steps):
                own.run(update)

    with gs.Session(cluster.target) as session, ThreadPoolExecutor(clients) as pool:
        session.run(gs.global_variables_initializer())
        list(pool.map(client, updates))
        results = session.run([table, dense, counts, step])
    gs.Session.reset(cluster.target, ["no-update-is-lost"])
    assert_array_equal(results[0][[0, 7, 12, -1, -2], 0], np.array([1, 5, 3, 2, 0]) * steps)
    assert (results[1] == clients * steps).all()
    assert (results[2].tolist(), results[3]) == ([0, 2 * clients * steps, 0], clients * steps)


@pytest.mark.parametrize("name", ["momentum", "adam", "scatter"])
@pytest.mark.parametrize(
    ("indices", "shape", "message"),
    [([0, 3], (2, 2), "3 is not in"), ([0, -1], (2, 2), "-1 is not in"), ([0], (1, 1), "shape")],
)
def test_a_bad_update_fails_the_step_and_changes_nothing(sess, name, indices, shape, message):
    table = gs.Variable(gs.ones([3, 2]))
    delta = gs.IndexedSlices(gs.placeholder(gs.float32), gs.placeholder(gs.int32))
    scatter = name == "scatter"
    step = (
        table.scatter_add(delta)
        if scatter
        else OPTIMIZERS[name]().apply_gradients([(delta, table)])
    )
    gs.global_variables_initializer().run()
    before = sess.run(gs.global_variables())
    with pytest.raises(gs.errors.InvalidArgumentError, match=message):
        sess.run(step, {delta.values: np.ones(shape), delta.indices: indices})
    for old, new in zip(before, sess.run(gs.global_variables()), strict=True):
        assert_array_equal(new, old)


def test_a_subclass_gets_each_row_once_or_else_a_dense_gradient(sess):
    class Dense(gs.train.Optimizer):
        def _apply_dense(self, grad, var):
            return var.assign_sub(grad * grad)

    class Sparse(gs.train.Optimizer):
        def _apply_sparse(self, grad, var):
            return gs.scatter_sub(var, grad.indices, grad.values * grad.values)

    for kind in (Dense, Sparse):
        table = gs.Variable([0.0, 0.0, 0.0])
        table.initializer.run()
        kind(False, "own").minimize(gs.gather(table, [2, 0, 2]), var_list=[table]).run()
        assert_array_equal(table.eval(), [-1, 0, -4])


@pytest.mark.parametrize("strategy", ["mod", "div"])
@pytest.mark.parametrize(("total", "count"), [(2, 5), (12, 4), (13, 4)])
def test_shards_of_unknown_shape_hold_every_id_and_no_other(sess, strategy, total, count):
    table = np.arange(total)
    parts = [table[i::count] for i in range(count)]
    parts = parts if strategy == "mod" else np.array_split(table, count)
    shards, ids = [gs.placeholder(gs.int64) for _ in parts], gs.placeholder(gs.int32)
    rows, feeds = (
        gs.nn.embedding_lookup(shards, ids, strategy),
        dict(zip(shards, parts, strict=True)),
    )
    assert_array_equal(rows.eval({**feeds, ids: [table[::-1]]}), [table[::-1]])
    for bad in (-1, total):
        with pytest.raises(gs.errors.InvalidArgumentError, match=f"id {bad} is not in"):
            rows.eval({**feeds, ids: [0, bad]})


def test_shards_are_initialised_as_parts_of_the_whole(sess):
    whole = np.arange(12.0).reshape(3, 4)
    with gs.variable_scope("", partitioner=gs.fixed_size_partitioner(3, axis=1)):
        listed = gs.get_variable("listed", [3, 4], initializer=gs.constant_initializer(whole))
        built = gs.get_variable("built", [3, 4], initializer=lambda: whole.astype(np.float32))
        drawn = gs.get_variable("drawn", [2, 3000], regularizer=gs.nn.l2_loss)
    gs.global_variables_initializer().run()
    assert_array_equal(sess.run([listed, built]), [whole, whole])
    assert np.abs(sess.run(drawn)).max() == pytest.approx(np.sqrt(6 / 3002), rel=0.01)
    assert len(gs.get_collection(gs.GraphKeys.REGULARIZATION_LOSSES)) == 3


def test_the_averages_of_shards_restore_into_another_number_of_shards(tmp_path):
    def build(shards):
        partitioner = gs.fixed_size_partitioner(shards)
        table = gs.get_variable("t", initializer=np.arange(6.0), partitioner=partitioner)
        return table, gs.train.ExponentialMovingAverage(0.5)

    with gs.Graph().as_default(), gs.Session() as session:
        table, average = build(2)
        update = average.apply([table])
        session.run(gs.global_variables_initializer())
        session.run(table.assign_add(np.full(6, 4.0)))
        session.run(update)
        path = gs.train.Saver().save(session, str(tmp_path / "model"))
    with gs.Graph().as_default(), gs.Session() as session:
        table, average = build(3)
        gs.train.Saver(average.variables_to_restore()).restore(session, path)
        assert_array_equal(session.run(table), np.arange(6.0) + 2)


def test_a_gather_can_start_a_variable_or_run_in_a_dataset_function(cluster_session):
    with gs.device(PS):
        table = gs.Variable([10, 20, 30])
    with gs.device(WORKER1):
        picked = gs.Variable(gs.gather(table, [2]))
        dataset = gs.data.Dataset.range(3).map(lambda i: gs.gather(table, i)).batch(3)
        iterator = gs.data.make_initializable_iterator(dataset)
    cluster_session.run(gs.global_variables_initializer())
    cluster_session.run(iterator.initializer)
    assert cluster_session.run(picked) == [30]
    assert_array_equal(cluster_session.run(iterator.get_next()), [10, 20, 30])


def constrained():
    table = gs.Variable([1.0], constraint=gs.abs)
    return OPTIMIZERS["sgd"]().minimize(gs.gather(table, 0))


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: gs.nn.embedding_lookup([[1.0], [2.0, 3.0]], 0), ValueError, r"have \[2, 1\] rows"),
        (lambda: gs.nn.embedding_lookup([[1.0]], 0, "hash"), ValueError, "'mod' or 'div'"),
        (lambda: gs.nn.embedding_lookup([], 0), ValueError, "at least one"),
        (lambda: gs.nn.embedding_lookup(gs.ones([2]), 0.5), TypeError, "signed integers"),
        (lambda: gs.scatter_add(gs.ones([2]), [0], 1.0), TypeError, "expected a variable"),
        (lambda: gs.scatter_add(gs.Variable([1]), [0], [1, 2]), ValueError, r"shape \[1\]"),
        (lambda: gs.IndexedSlices([1.0], [0]) * 2, ValueError, "no dense_shape"),
        (lambda: gs.fixed_size_partitioner(0), ValueError, "at least 1"),
        (lambda: gs.get_variable("v", [4, 4], partitioner=lambda **_: [2, 2]), ValueError, "one"),
        (lambda: gs.train.AdagradOptimizer(0.1, 0.0), ValueError, "must be positive"),
        (lambda: gs.train.cosine_decay(0.1, 1, 0), ValueError, "positive number"),
        (lambda: gs.global_norm(gs.ones([2])), TypeError, "list or tuple"),
        (constrained, RuntimeError, "gradient is sparse"),
    ],
)
def test_bad_arguments_are_refused_when_the_graph_is_built(sess, build, error, message):
    with pytest.raises(error, match=message):
        build()
