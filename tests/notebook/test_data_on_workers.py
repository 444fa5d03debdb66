"""Data that starts on the workers, and sums over all of them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.clusters import DEVICES, PS, WORKER0, WORKER1, partitions

import graphspan as gs

DATA = np.arange(70.0).reshape(10, 7)


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "data.npy", DATA)
    return tmp_path / "data.npy"


def test_each_task_reads_its_own_rows(cluster_session, path):
    shards = []
    for index, task in enumerate([PS, WORKER0, WORKER1]):
        with gs.device(task):
            rows = gs.load_npy(path, gs.float32, shard=(index, 3), shape=[None, 7])
            shards.append(gs.Variable(rows, validate_shape=False))
    placed = partitions(cluster_session, gs.global_variables_initializer())
    for nodes in placed.values():
        assert not [n for n in nodes if n.op == "_Send" and n.input and n.input[0][0] != "^"]
    assert_array_equal(np.concatenate(cluster_session.run(shards)), np.float32(DATA), strict=True)


def test_a_py_func_gives_a_variable_any_shape_each_time(cluster_session):
    with gs.device(WORKER1):
        count = gs.placeholder(gs.int32, [])
        value = gs.py_func(lambda n: np.ones((n, 2)), [count], gs.float64)
        variable = gs.Variable(value, validate_shape=False)
    for rows in (3, 5):
        cluster_session.run(variable.initializer, {count: rows})
        assert cluster_session.run(gs.shape(variable)).tolist() == [rows, 2]


@pytest.mark.parametrize("form", [np.asfortranarray, lambda x: x.astype(">f8"), np.int16])
@pytest.mark.parametrize("rows", [None, slice(2, 5), slice(-3, None), range(0, 10, 4), slice(4, 4)])
def test_rows_of_any_layout(fresh_graph, tmp_path, form, rows):
    np.save(tmp_path / "x.npy", form(DATA))
    loaded = gs.Session().run(gs.load_npy(tmp_path / "x.npy", gs.float64, rows))
    assert_array_equal(loaded, DATA if rows is None else DATA[rows], strict=True)


@pytest.mark.parametrize(
    ("spoil", "arguments", "error", "message"),
    [
        (lambda p: p.unlink(), {}, gs.errors.NotFoundError, "cannot open .*data.npy"),
        (lambda p: p.write_text("1,2\n"), {}, gs.errors.DataLossError, "not a whole .npy"),
        (lambda p: p.write_bytes(p.read_bytes()[:-8]), {}, gs.errors.DataLossError, "whole"),
        (lambda p: np.save(p, np.array([{}])), {}, gs.errors.DataLossError, "of numbers"),
        (id, {"dtype": gs.int32}, gs.errors.InvalidArgumentError, "holds float64"),
        (id, {"shape": [None, 3]}, gs.errors.InvalidArgumentError, r"shape \[10, 7\]"),
    ],
)
def test_a_bad_file_is_named(fresh_graph, path, spoil, arguments, error, message):
    spoil(path)
    with pytest.raises(error, match=message):
        gs.Session().run(gs.load_npy(path, **{"dtype": gs.float32, **arguments}))


@pytest.mark.parametrize("count", [1, 2, 3, 5])
@pytest.mark.parametrize("shape", [(), (2,), (101, 33)])
@pytest.mark.parametrize("known", [True, False])
def test_all_reduce_gives_every_device_the_same_sum(cluster, fresh_graph, count, shape, known):
    values = np.random.default_rng(0).normal(size=(count, *shape)).astype(np.float32)
    fed, parts = [], []
    for device in DEVICES[:count]:
        with gs.device(device):
            fed.append(gs.placeholder(gs.float32, shape if known else None))
            parts.append(-fed[-1])
    sums = gs.all_reduce(parts)
    config = gs.ConfigProto(graph_options=gs.GraphOptions(enable_bfloat16_sendrecv=True))
    with gs.Session(cluster.target, config=config) as session:
        results = session.run(sums, dict(zip(fed, values, strict=True)))
        placement = session.explain(sums).placement
    assert_allclose(results[0], -values.sum(0), atol=1e-5, strict=True)
    for result, part, total in zip(results, parts, sums, strict=True):
        assert_array_equal(result, results[0], strict=True)
        assert placement[total.op.name] == placement[part.op.name]


def test_all_reduce_sends_the_least_from_each_device(cluster_session):
    parts = []
    for device in DEVICES:
        with gs.device(device):
            parts.append(gs.random_uniform([100, 50]))
    sent = dict.fromkeys((device.name for device in cluster_session.list_devices()), 0)
    for transfer in cluster_session.explain(gs.all_reduce(parts)).transfers:
        sent[transfer.source] += transfer.wire_bytes
    assert set(sent.values()) == {2 * 4 * 20_000 // 5}


def test_all_reduce_refuses_tensors_that_differ(fresh_graph):
    with pytest.raises(ValueError, match="incompatible"):
        gs.all_reduce([gs.zeros([2]), gs.zeros([3])])
    with pytest.raises(TypeError):
        gs.all_reduce([gs.zeros([2]), gs.zeros([2], gs.int32)])
    with pytest.raises(ValueError, match="a tensor for each device"):
        gs.all_reduce([])
