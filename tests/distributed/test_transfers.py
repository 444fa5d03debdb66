"""Tensors of every kind cross tasks unchanged."""

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal
from support.clusters import PS, WORKER0, WORKER1, partitions

import graphspan as gs
from graphspan.graph.types import dtypes


def relay(tensor):
    for task in (PS, WORKER1, WORKER0):
        with gs.device(task):
            tensor = gs.identity(tensor)
    return tensor


@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (700, 900)])
def test_every_dtype_keeps_its_bits(cluster_session, shape):
    rng = np.random.default_rng(0)
    values = {}
    for dtype in dtypes.ALL:
        if dtype is gs.string:
            value = np.full(shape, b"\x00\xff text \x00", object)
        else:
            raw = rng.integers(
                2 if dtype is gs.bool else 256, size=(*shape, dtype.size), dtype="u1"
            )
            value = raw.view(dtype.numpy).reshape(shape)
        values[gs.placeholder(dtype)] = value
    for got, sent in zip(
        cluster_session.run([relay(x) for x in values], values), values.values(), strict=True
    ):
        if sent.dtype == object:
            assert_array_equal(np.array(got, object), sent, strict=True)
        else:
            assert (got.dtype, got.shape, got.tobytes()) == (sent.dtype, shape, sent.tobytes())


def test_feeds_of_any_layout_arrive_right(cluster_session):
    x = gs.placeholder(gs.float32)
    base = np.arange(400 * 300, dtype=np.float32).reshape(400, 300)
    for value in [
        base.T,
        base[::2, ::-3],
        base.astype(">f4"),
        np.broadcast_to(base[0], (400, 300)),
    ]:
        assert_array_equal(cluster_session.run(relay(x), {x: value}), value)


def test_hundreds_of_tensors_move_in_one_step(cluster_session):
    sizes = [8_000, 9_000] * 200  # Just below and just above what travels inside a message.
    feeds = {gs.placeholder(gs.int32): np.full(size, i, "i4") for i, size in enumerate(sizes)}
    for got, sent in zip(
        cluster_session.run([relay(x) for x in feeds], feeds), feeds.values(), strict=True
    ):
        assert_array_equal(got, sent, strict=True)


def test_large_constants_reach_their_tasks(cluster_session):
    numbers = np.arange(50_000.0)
    words = np.array([b"%d" % n for n in range(50_000)], object)
    with gs.device(WORKER1):
        # The same bytes under another shape or dtype are another constant.
        values = [numbers, numbers.reshape(100, 500), numbers.view(np.int64), words]
        fetches = [relay(gs.constant(value)) for value in values]
    for got, value in zip(cluster_session.run(fetches), values, strict=True):
        assert_array_equal(got, value, strict=True)


def test_a_tensor_is_sent_once_to_each_device(cluster_session):
    x = gs.placeholder(gs.float32, [])
    with gs.device(PS):
        source = x + 1
    with gs.device(WORKER1):
        total = gs.sin(source) + gs.cos(source) + source
    nodes = [node for own in partitions(cluster_session, total, {x: 0}).values() for node in own]
    assert sorted(node.op for node in nodes if node.op in ("_Send", "_Recv")) == ["_Recv", "_Send"]


@pytest.mark.parametrize(("transport", "shares"), [("auto", True), ("tcp", False)])
def test_transport_decides_whether_memory_is_shared(fresh_graph, transport, shares):
    with gs.device(PS):
        v = gs.Variable(gs.ones([1 << 20]))
    with gs.device(WORKER0):
        top = gs.reduce_max(v)
    with (
        gs.LocalCluster({"ps": 1, "worker": 1}) as cluster,
        gs.Session(cluster.target, config=gs.ConfigProto(transport=transport)) as session,
    ):
        session.run(v.initializer)
        assert session.run(top) == 1
        assert session.run(v).sum() == 1 << 20
        for pid in (cluster.tasks()[1].pid, cluster.master_pid):
            maps = psutil.Process(pid).memory_maps(grouped=False)
            borrowed = [m for m in maps if "graphspan" in m.path and m.perms == "r--s"]
            assert bool(borrowed) == shares
