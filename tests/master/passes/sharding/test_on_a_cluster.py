"""Sharded steps across real processes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import meshes
from support.op_checks import sample

import graphspan as gs

PAIR = gs.Mesh({"rows": 2})
TRIO = gs.Mesh({"rows": 3}, ["/job:worker/task:0", "/job:worker/task:1", "/job:ps/task:0"])


def session_on(cluster, **graph_options):
    config = gs.ConfigProto(
        isolate_session_state=True, graph_options=gs.GraphOptions(**graph_options)
    )
    return gs.Session(cluster.target, config=config)


def each_copy(copies):
    """What every device of the trio holds of a tensor of which each has all."""
    return gs.shard(gs.stack([copies] * 3), TRIO.split("rows"))


def test_feeds_and_fetches_are_whole_arrays_of_any_length(cluster_session):
    x = gs.placeholder(gs.float32, [None, 300])
    y = gs.shard(x, PAIR.split(None, "rows"))
    fetches = y * 2, gs.cumsum(gs.shard(y + 1, TRIO.split("rows"))), y
    for length in (0, 1, 101, 1):
        array = sample(length, 300, dtype=np.float32)
        doubled, sums, same = cluster_session.run(fetches, {x: array})
        assert_array_equal([doubled, same], [2 * array, array])
        assert_allclose(sums, (array + 1).cumsum(0), atol=1e-3)
        assert doubled.flags.writeable


@pytest.mark.parametrize("options", [{}, {"enable_recv_scheduling": True}], ids=str)
def test_collectives_of_steps_that_run_at_once_do_not_meet(cluster, fresh_graph, options):
    x = gs.placeholder(gs.float64, [3, 400_000])
    rows = gs.shard(x, TRIO.split("rows")) + 1
    total = gs.shard(gs.reduce_sum(rows, 0), TRIO.split())
    columns = gs.shard(rows, TRIO.split(None, "rows"))
    fetches = [gs.reduce_max(each_copy(total)), gs.reduce_min(columns - total)]
    with session_on(cluster, **options) as session:
        assert meshes.kinds(session.explain(fetches)) >= {"all-reduce", "all-to-all"}
        steps = [session.submit(fetches[i % 2], {x: np.full(x.shape, i)}) for i in range(8)]
        assert [step.result() for step in steps] == [
            (i + 1) * (-2 if i % 2 else 3) for i in range(8)
        ]


@pytest.mark.parametrize("size", [5, 5000])
def test_with_bfloat16_half_the_bytes_travel_and_copies_stay_equal(cluster, fresh_graph, size):
    array = sample(3, size, dtype=np.float32)
    w = gs.Variable(gs.random_normal([size]) * 0 + array[0], sharding=TRIO.split())
    step = w.assign_add(gs.reduce_sum(gs.shard(array, TRIO.split("rows")), 0)).op
    with session_on(cluster) as exact, session_on(cluster, enable_bfloat16_sendrecv=True) as narrow:
        [whole], [half] = (session.explain(step).collectives for session in (exact, narrow))
        narrow.run(w.initializer)
        assert_array_equal(narrow.run(each_copy(w)), [array[0]] * 3)
        narrow.run(step)
        first, *others = narrow.run(each_copy(w))
    assert half.wire_bytes * 2 == whole.wire_bytes
    assert_array_equal(others, [first] * 2)
    assert_allclose(first, array[0] + array.sum(0), atol=0.05)


def test_collectives_are_on_the_timeline_and_in_the_cost_model(cluster, fresh_graph):
    x = gs.placeholder(gs.float32, [None, 4])
    y = gs.nn.softmax(gs.shard(x, PAIR.split("rows")), 0)
    metadata = gs.RunMetadata()
    with session_on(cluster, build_cost_model=1) as session:
        options = gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE)
        assert_allclose(session.run(y, {x: np.ones((4, 4))}, options, metadata), 0.25)
    sums = [node for node in metadata.cost_graph.node if node.op == "gs.AllReduce"]
    assert len({node.device for node in sums}) == 2
    assert (
        "gs.AllReduce" in gs.timeline.Timeline(metadata.step_stats).generate_chrome_trace_format()
    )


def test_each_worker_holds_only_its_part_of_what_it_loads_and_saves(cluster, fresh_graph, tmp_path):
    array = sample(301, 200)
    np.save(tmp_path / "table.npy", array)
    loaded = gs.load_npy(tmp_path / "table.npy", gs.float64, shape=array.shape)
    variables = [
        gs.Variable(loaded, sharding=PAIR.split(None, "rows"), name="loaded"),
        gs.Variable(array, sharding=PAIR.split("rows"), name="given"),
    ]
    unknown = gs.load_npy(tmp_path / "table.npy", gs.float64, shape=[None, 200])
    total, saver = gs.reduce_sum(gs.shard(unknown, PAIR.split("rows"))), gs.train.Saver()
    with session_on(cluster) as session:
        plan = session.explain([gs.global_variables_initializer(), total])
        assert sum(transfer.wire_bytes for transfer in plan.transfers) <= 16
        session.run(gs.global_variables_initializer())
        assert session.run(total) == pytest.approx(array.sum())
        path = saver.save(session, tmp_path / "model")
    assert (
        len([file for file in tmp_path.glob("model*") if file.stat().st_size > array.nbytes]) == 1
    )
    with session_on(cluster) as session:
        saver.restore(session, path)
        assert_array_equal(session.run(variables), [array] * 2)


def test_parts_are_listed_and_freed_under_their_variables_name(cluster, fresh_graph):
    v = gs.Variable(np.ones(5), sharding=PAIR.split("rows"), name="in_parts")
    with gs.Session(cluster.target) as session:
        session.run(v.initializer)
        freed = cluster.free_variables(["in_parts"])
        assert not session.run(gs.is_variable_initialized(v))
    assert sorted((own.name, own.shape) for own in freed) == [
        ("in_parts", (2,)),
        ("in_parts", (3,)),
    ]


def test_halos_of_an_unknown_length_cross_between_processes(cluster_session):
    array, count = sample(400, 300), gs.placeholder(gs.int32, [])
    x = gs.shard(gs.boolean_mask(array, gs.range(400) < count), TRIO.split("rows"))
    y = gs.roll(x, count // 2, 0) - gs.pad(x, [[1, 0], [0, 0]])[:-1] * x[-1:]
    for length in (399, 2):
        own = array[:length]
        expected = np.roll(own, length // 2, 0) - np.pad(own, [[1, 0], [0, 0]])[:-1] * own[-1:]
        assert_allclose(cluster_session.run(y, {count: length}), expected)
