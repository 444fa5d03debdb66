"""enable_bfloat16_sendrecv: what is rounded, how, and what stays exact."""

import contextlib
import os
import socket
import struct

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.clusters import PS, WORKER0, WORKER1, partitions

import graphspan as gs
from graphspan.wire.framing import bfloat16


def rounded(values):
    with np.errstate(all="ignore"):
        return np.asarray(values, np.float32).astype(ml_dtypes.bfloat16).astype(np.float32)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.fixture(params=["auto", "tcp"])
def session(request, cluster, fresh_graph):
    config = gs.ConfigProto(
        isolate_session_state=True,
        transport=request.param,
        graph_options=gs.GraphOptions(enable_bfloat16_sendrecv=True),
    )
    with gs.Session(cluster.target, config=config) as opened:
        yield opened


def moved(tensor, source=PS, target=WORKER1):
    with gs.device(source):
        tensor = -tensor
    with gs.device(target):
        return -tensor


def test_rounding_matches_ml_dtypes_for_every_exponent_and_tie():
    low = np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)
    values = (np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | low).view(np.float32)
    expected = rounded(values)
    overflowed = np.isinf(expected) & np.isfinite(values)
    assert overflowed.sum() == 6
    expected[overflowed] = np.copysign(ml_dtypes.finfo(ml_dtypes.bfloat16).max, values[overflowed])
    with np.errstate(all="ignore"):
        bits = bfloat16.narrow(values, np.empty(values.shape, np.uint16))
    actual = bfloat16.widen(bits, np.empty_like(values))
    nan = np.isnan(values)
    assert_array_equal(np.isnan(actual), nan)
    assert_array_equal(actual[~nan].view(np.uint32), expected[~nan].view(np.uint32))


def test_two_links_narrow_each_element_once(monkeypatch):
    sizes = []
    narrow = bfloat16.narrow
    monkeypatch.setattr(bfloat16, "narrow", lambda v, out: sizes.append(v.size) or narrow(v, out))
    values = noise(100)
    narrowing = bfloat16.Narrowing(values, np.empty(100, np.uint16))
    for nbytes in (80, 80, 200, 160, 200):
        narrowing.fill(nbytes)
    assert sum(sizes) == 100
    assert_array_equal(bfloat16.widen(narrowing.array, np.empty_like(values)), rounded(values))


@pytest.mark.parametrize("shape", [(), (0, 2), (7,), (300, 200), (1500, 1700)])
def test_float32_arrives_rounded_on_every_other_task(session, shape):
    x, value = gs.placeholder(gs.float32), noise(*shape)
    with gs.device(PS):
        source = gs.transpose(-x)
    fetches = [source]
    for task in (WORKER0, WORKER1):
        with gs.device(task):
            fetches.append(-source)
    exact, *coarse = session.run(fetches, {x: value})
    assert_array_equal(exact, -value.T, strict=True)
    for result in coarse:
        assert_array_equal(result, rounded(value.T), strict=True)


def test_special_values_survive(session):
    x = gs.placeholder(gs.float32)
    result = session.run(moved(x), {x: [np.nan, np.inf, -np.inf, -0.0, gs.float32.max]})
    assert_array_equal(
        result, [np.nan, np.inf, -np.inf, 0, ml_dtypes.finfo(ml_dtypes.bfloat16).max]
    )
    assert np.signbit(result[3])


def test_partition_graphs_show_it(session):
    x = gs.placeholder(gs.float32)
    nodes = [n for own in partitions(session, moved(x), {x: 1}).values() for n in own]
    assert {n.op for n in nodes if n.attr.get("bfloat16")} == {"_Send", "_Recv"}


def test_what_stays_exact(session):
    x, value = gs.placeholder(gs.float32, [50]), noise(50)
    with gs.device(PS), gs.exact_transfers():
        protected = -x
    with gs.device(WORKER1):
        fetches = {
            "feed": gs.maximum(x, -100.0),
            "exact_transfers": -protected,
            "one process": moved(x, f"{WORKER0}/cpu:0", f"{WORKER0}/cpu:1"),
            "float64": gs.cast(moved(gs.cast(x, gs.float64)), gs.float32),
        }
    for name, result in session.run(fetches, {x: value}).items():
        assert_array_equal(result, value, err_msg=name)


def test_initialisation_is_exact_but_assignment_is_not(session):
    value = noise(50)
    x = gs.placeholder(gs.float32, [50])
    relayed = moved(x, WORKER0, WORKER1)
    with gs.device(PS):
        first = gs.Variable(relayed)
    with gs.device(WORKER0):
        second = gs.Variable(first.initialized_value())
    session.run(gs.global_variables_initializer(), {x: value})
    assert_array_equal(session.run([first, second]), [value, value])
    assert_array_equal(session.run(first.assign(relayed), {x: value}), rounded(value))


def test_half_the_bytes_cross_the_socket(cluster, fresh_graph):
    def received():
        """Each TCP socket of this process, and the bytes that the kernel has counted into it."""
        rows = []
        for fd in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/self/fd/{fd}").startswith("socket:"):
                    with socket.fromfd(fd, socket.AF_INET, socket.SOCK_STREAM) as sock:
                        info = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 136)
                        [bytes_received] = struct.unpack_from("Q", info, 128)
                        rows.append((os.fstat(sock.fileno()).st_ino, bytes_received))
        return np.int64(rows)

    with gs.device(PS):
        v = gs.Variable(gs.ones([4 << 20]))
    with gs.device(WORKER1):
        top, counters = gs.reduce_max(v), gs.py_func(received, [], gs.int64)

    def socket_bytes(enabled):
        options = gs.GraphOptions(enable_bfloat16_sendrecv=enabled)
        config = gs.ConfigProto(transport="tcp", isolate_session_state=True, graph_options=options)
        with gs.Session(cluster.target, config=config) as session:
            session.run(v.initializer)
            before = dict(session.run(counters))
            assert session.run(top) == 1
            return sum(count - before.get(inode, 0) for inode, count in session.run(counters))

    assert socket_bytes(True) / socket_bytes(False) == pytest.approx(0.5, abs=0.02)
