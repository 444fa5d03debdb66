"""A task refuses to hold more tensors than its `memory_limit`."""

import functools
import os
import threading

import numpy as np
import pytest

import graphspan as gs
from graphspan.session import in_process
from graphspan.worker.runtime.run import TaskStep

MB = 10**6
LIMITED, FREE = "/job:worker/task:0", "/job:free/task:0"


@pytest.fixture
def session(limited, fresh_graph):
    with gs.Session(limited.target, config=gs.ConfigProto(isolate_session_state=True)) as opened:
        yield opened


def megabytes(count):
    return gs.random_uniform(gs.placeholder_with_default([count * MB // 4], [1]))


def refused(session, fetches, feeds=None):
    with pytest.raises(gs.errors.ResourceExhaustedError, match="over its memory_limit") as caught:
        session.run(fetches, feeds)
    assert LIMITED in caught.value.message
    assert session.run(gs.reduce_max(megabytes(40))) > 0.9


def test_a_terabyte_is_refused_before_it_is_taken(session):
    refused(session, gs.reduce_sum(megabytes(8000)))
    x = gs.placeholder(gs.float32, [None])
    refused(session, gs.reduce_sum(gs.tanh(x[:, None] * x + 1) @ x[:, None]), {x: np.ones(500_000)})


def test_live_tensors_add_up_and_dropped_ones_do_not(session):
    total = 0.0
    for _ in range(5):
        with gs.control_dependencies([gs.identity(total)]):
            total += gs.reduce_max(megabytes(30))
    assert session.run(total) > 4.5
    refused(session, gs.reduce_max(gs.concat([megabytes(20), megabytes(20)], 0)))


def test_a_refused_step_holds_nothing_once_its_client_knows(fresh_graph, monkeypatch):
    fail, go_on = TaskStep.fail, threading.Event()
    monkeypatch.setattr(TaskStep, "fail", lambda *args: (fail(*args), go_on.wait(60)))
    limited = functools.partial(in_process.Worker, memory_limit=5 * MB)
    monkeypatch.setattr(in_process, "Worker", limited)
    with gs.device("/cpu:1"):  # Its thread stalls just after it has reported.
        too_much = gs.reduce_max(gs.concat([megabytes(2), megabytes(2)], 0))
    with gs.Session(config=gs.ConfigProto(device_count={"CPU": 2})) as session:
        try:
            with pytest.raises(gs.errors.ResourceExhaustedError):
                session.run(too_much)
            assert session.run(gs.reduce_max(megabytes(4))) > 0.9
        finally:
            go_on.set()


def test_variables_count_until_they_are_freed(session):
    first, second = (gs.Variable(megabytes(30), validate_shape=False) for _ in range(2))
    session.run(first.initializer)
    with pytest.raises(gs.errors.ResourceExhaustedError, match="10,000,000 over"):
        session.run(second.initializer)
    assert [info.name for info in session.free_variables()] == [first.op.name]
    session.run(second.initializer)


def test_constants_feeds_and_received_tensors_count(session):
    large = np.ones(15 * MB, np.float32)
    fed = gs.placeholder(gs.float32, [None])
    with gs.device(FREE):
        remote = megabytes(60)
    refused(session, gs.reduce_sum(large))
    refused(session, gs.reduce_sum(fed), {fed: large})
    refused(session, gs.reduce_sum(remote))


def test_steps_that_queue_do_not_fail_the_one_that_runs(session):
    fed = gs.placeholder(gs.float32, [None])
    feeds = ({fed: np.full(4 * MB, index, np.float32)} for index in range(12))
    assert list(session.map(gs.reduce_max(gs.sqrt(fed * fed)), feeds)) == list(range(12))


@pytest.mark.parametrize("automatic", [None, gs.AutoPlacement("throughput")])
@pytest.mark.parametrize("comes_back", [False, True])
def test_steps_that_fit_one_by_one_are_held_back_and_not_refused(
    limited, fresh_graph, automatic, comes_back
):
    x = gs.placeholder(gs.float32, [None])
    with gs.device(LIMITED):
        large = x[:, None] * gs.ones([2000])
        sent = gs.reduce_max(large) if comes_back else large
    with gs.device(FREE):
        slow = gs.while_loop(lambda n: n < 20_000, lambda n: n + 1, [0])
        with gs.control_dependencies([slow]):
            result = gs.reduce_max(sent)
    if comes_back:
        with gs.device(LIMITED):
            result = gs.reduce_min(gs.maximum(large, result))
    feeds = ({x: np.full(2000, index)} for index in range(8))
    with gs.Session(limited.target, config=gs.ConfigProto(auto_placement=automatic)) as session:
        assert list(session.map(result, feeds)) == list(range(8))


def strings(count_mb):
    return [os.urandom(MB // 10) for _ in range(10 * count_mb)]


def test_strings_count_by_their_bytes(session):
    value = gs.placeholder(gs.string, [None])
    first, second = (gs.Variable(value, validate_shape=False) for _ in range(2))
    session.run(first.initializer, {value: strings(30)})
    with pytest.raises(gs.errors.ResourceExhaustedError):
        session.run(second.initializer, {value: strings(30)})
    assert [info.name for info in session.free_variables()] == [first.op.name]
    refused(session, gs.strings.length(value), {value: strings(60)})
    refused(session, gs.strings.length(gs.strings.join([value] * 3)), {value: strings(15)})
    refused(session, gs.strings.length(gs.constant(strings(60))))


def test_strings_that_are_written_in_place_count_until_they_are_overwritten(session):
    table, row = gs.Variable(gs.zeros([1000], gs.string)), gs.placeholder(gs.int32, [])
    text = gs.placeholder(gs.string, [])
    write = gs.scatter_update(table, row, text).op
    session.run(table.initializer)
    for _ in range(12):
        session.run(write, {row: 0, text: bytes(5 * MB)})
    with pytest.raises(gs.errors.ResourceExhaustedError):
        for index in range(12):
            session.run(write, {row: index, text: bytes(5 * MB)})
    assert index == 8  # The fed string counts too.
    session.free_variables()

    def body(i, array):
        return i + 1, array.write(i, gs.strings.join([text, gs.as_string(i)]))

    _, full = gs.while_loop(lambda i, _: i < 60, body, [0, gs.TensorArray(gs.string, 60)])
    refused(session, full.size(), {text: bytes(MB)})
