"""What stays as it is on the Python path: errors, timeouts, ownership and the choice of a path."""

import functools
import logging
import time

import numpy as np
import pytest
from support import meshes
from support.clusters import wait_until
from support.loops import relay

import graphspan as gs
from graphspan.native import library
from graphspan.worker.executor import peers, running


def counted(count, body, *start):
    return gs.while_loop(lambda i, *_: i < count, lambda i, *x: (i + 1, *body(i, *x)), (0, *start))


def busy(x):
    """Enough native work to make up for a call into Python."""
    for _ in range(10):
        x = x * 1.5 - x * 0.5
    return x


def test_an_error_in_a_kernel_names_its_node(ran):
    table = gs.constant(np.arange(4.0))
    results = counted(9, lambda i, x: [busy(x) + gs.gather(table, i, name="lookup")], np.zeros(3))
    with gs.Session() as session, pytest.raises(gs.errors.InvalidArgumentError) as caught:
        session.run(results)
    assert caught.value.op.name.endswith("lookup")
    assert "test_behaviour.py" in str(caught.value)
    assert ran


def test_random_draws_are_those_of_the_python_path(ran):
    results = counted(5, lambda i, x: [busy(x) + gs.random_normal([3], seed=1)], gs.zeros([3]))
    with gs.Session() as native, gs.Session() as traced:
        options = gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE)
        np.testing.assert_equal(native.run(results), traced.run(results, None, options))
    assert len(ran) == 1


@pytest.mark.parametrize("devices", [["/cpu:0"], ["/cpu:0", "/cpu:1"]])
def test_an_endless_loop_times_out_and_lets_other_steps_run(devices, ran):
    count, result = relay(devices)
    with meshes.session() as session:
        endless = session.submit(result, {count: 2**62})
        wait_until(lambda: len(ran) == len(devices))
        assert session.run(result, {count: 1000})[0] == 1000 * len(devices)
        with pytest.raises(gs.errors.DeadlineExceededError):
            session.run(result, {count: 2**62}, gs.RunOptions(timeout_in_ms=30))
        assert endless.cancel()


def test_a_device_that_has_to_wait_sleeps_and_is_woken(ran, monkeypatch):
    told, tell, call = [], peers.Peer.tell, running.LoopRun._call
    monkeypatch.setattr(peers.Peer, "tell", lambda *a: (told.append(a[3]), tell(*a)))
    monkeypatch.setattr(running.LoopRun, "_call", lambda *a: (time.sleep(0.02), call(*a)))

    def body(i, x):
        with gs.device("/cpu:0"):
            x = gs.cumsum(busy(x))
        with gs.device("/cpu:1"):
            return [x + 1]

    results = counted(4, body, np.zeros(2))
    with meshes.session() as session:
        assert session.run(results[1]).tolist() == [4, 10]
    assert peers.WAKE_UP in told


def test_large_tensors_that_go_round_a_circle_have_rings(ran, monkeypatch):
    sent = []
    monkeypatch.setattr(running.LoopRun, "_send", lambda *arguments: sent.append(arguments))
    count, result = relay([f"/cpu:{index}" for index in range(4)], size=1 << 13)
    with meshes.session() as session:
        assert set(session.run(result, {count: 25}, gs.RunOptions(timeout_in_ms=20_000))) == {100}
    assert len(ran) == 4
    assert not sent


def test_a_device_in_python_and_a_native_one_share_a_loop(ran):
    seen = []

    def body(i, x):
        with gs.device("/cpu:1"):
            x = gs.ensure_shape(gs.py_func(lambda x: seen.append(x[0]) or x, [x], x.dtype), [2])
        with gs.device("/cpu:0"):
            return [x + 1]

    results = counted(25, body, np.zeros(2))
    with meshes.session() as session:
        assert session.run(results[1]).tolist() == [25, 25]
    assert seen == list(range(25))
    assert len(ran) == 1


def test_an_inner_loop_is_native_in_each_iteration_of_an_outer_one(ran):
    def across(i, x):
        with gs.device("/cpu:0"):
            x = x + 1
        with gs.device("/cpu:1"):
            return [x + 2]

    results = counted(3, lambda i, x: counted(15, across, x)[1:], np.zeros(2))
    with meshes.session() as session:
        assert session.run(results[1]).tolist() == [135, 135]
    assert len(ran) == 6


@pytest.mark.parametrize("size", [3, 1 << 18])
def test_feeds_are_not_changed_and_results_are_the_callers(size, ran):
    x, fed = gs.placeholder(gs.float64, [size]), np.ones(size)
    results = counted(3, lambda i, a, b, c: [a + b, b * 2, c], x, x, x * 5)[1:]
    with gs.Session() as session:
        first, second = session.run(results, {x: fed}), session.run(results, {x: fed * 0})
    assert [set(own) for own in (fed, *first, *second)] == [{1}, {8}, {8}, {5}, {0}, {0}, {0}]
    assert ran


def test_an_input_with_a_wrong_static_shape_takes_the_python_path(ran):
    x = gs.placeholder(gs.float32)
    declared = x + 0.5
    declared.set_shape([3])
    results = counted(2, lambda i, a: [a * 2], declared)
    with gs.Session() as session:
        assert session.run(results[1], {x: np.zeros(5)}).tolist() == [2] * 5
        assert not ran
        assert session.run(results[1], {x: np.zeros(3)}).tolist() == [2] * 3
        assert ran


def test_a_kernel_may_break_its_static_shape(ran):
    def body(i, x):
        found = gs.range(i + 2)
        found.set_shape([2])
        return [busy(x) * 0 + x + gs.cast(gs.reduce_sum(found), gs.float32)]

    with gs.Session() as session:
        assert session.run(counted(3, body, 0.0)[1]) == 1 + 3 + 6


@pytest.mark.parametrize("cause", ["input", "kernel", "loop variable", "variable", None])
def test_a_tensor_that_is_sent_may_break_its_static_shape(cause, ran):
    with gs.device("/cpu:0"):
        fed, variable = gs.placeholder(gs.float32), gs.Variable([1.0, 1.0])
        claimed = fed + 1
        claimed.set_shape([2])
    if cause == "variable":
        grow = gs.assign(variable, gs.ones([5]), validate_shape=False)

    def body(i, carried, total):
        with gs.device("/cpu:0"):
            made = gs.ones([i * 0 + 5])
            made.set_shape([2])
            sources = {"input": claimed, "kernel": made, "loop variable": carried}
            sent = sources.get(cause, variable) + gs.cast(i * 0, gs.float32)
        with gs.device("/cpu:1"):
            return made, total + gs.reduce_sum(busy(sent))

    total = counted(3, body, gs.ones([2]), 0.0)[2]
    with meshes.session() as session:
        session.run(grow if cause == "variable" else variable.initializer)
        assert session.run(total, {fed: np.zeros(5)}) == {"loop variable": 12, None: 6}.get(
            cause, 15
        )
    assert ran or cause


def test_a_lent_tensor_stays_as_it_is_until_its_link_drops_it(ran, monkeypatch):
    sent, send = [], running.LoopRun._send

    def keeping(self, action, op, outlet):
        def keep(step_id, key, arrays, more):
            sent.extend(array[:] for array in arrays if array.size > 1)
            outlet.send(step_id, key, arrays, more)

        send(self, action, op, outlet._replace(remote=True, send=keep))

    monkeypatch.setattr(running.LoopRun, "_send", keeping)
    monkeypatch.setattr(peers, "peers_of", lambda block, outlet: [])
    count, result = relay(["/cpu:0", "/cpu:1"], size=1 << 16)
    with meshes.session() as session:
        assert set(session.run(result, {count: 6})) == {12}
    assert {own for array in sent for own in set(array)} >= set(range(1, 12))
    assert not any(array.base.base is None or len(set(array)) > 1 for array in sent)


def test_without_the_core_it_warns_once_and_gives_the_same(ran, monkeypatch, caplog):
    def refuse(path):
        raise OSError("no such file")

    monkeypatch.setattr(library, "load", refuse)
    monkeypatch.setattr(library, "core", functools.cache(library.core.__wrapped__))
    count, result = relay(["/cpu:0", "/cpu:1"])
    with meshes.session() as session, caplog.at_level(logging.WARNING):
        assert session.run(result, {count: 30})[0] == 60
    assert ["C compiler" in record.message for record in caplog.records] == [True]
    assert not ran
