"""A frozen process is given up, and a busy one is not."""

import ctypes
import time

import numpy as np
import pytest
from support.clusters import PS, WORKER0, WORKER1, endless_loop, held, wait_until
from support.faults import (
    HEARTBEAT_TIMEOUT_S,
    frozen,
    pid_of,
    unavailable,
    wait_until_whole,
    warm_up,
)

import graphspan as gs


@pytest.fixture(scope="module")
def default_cluster():
    with gs.LocalCluster({"ps": 1, "worker": 2}) as cluster:
        yield cluster


@pytest.fixture(params=["short", pytest.param("default", marks=pytest.mark.slow)])
def timed(request, fresh_graph, route):
    """A cluster and its heartbeat timeout."""
    if request.param == "short":
        return request.getfixturevalue("breakable"), HEARTBEAT_TIMEOUT_S
    cluster = request.getfixturevalue("default_cluster")
    wait_until_whole(cluster.target)
    return cluster, 10


def test_frozen_worker_is_given_up_and_its_late_work_changes_nothing(timed, background):
    cluster, timeout_s = timed
    x = gs.placeholder(gs.float32, [])
    with gs.device(WORKER0):
        remote, one_more = gs.Variable(0.0), x + 1
    with gs.device(PS):
        total = gs.Variable(0.0)
        element = gs.data.make_one_shot_iterator(gs.data.Dataset.range(9)).get_next()
        # Started by the master, started by a tensor, and sending to a live task.
        updates = [total.assign_add(x), total.assign_add(one_more), remote.assign_add(-x)]
    with gs.Session(cluster.target, config=gs.ConfigProto(isolate_session_state=True)) as session:
        session.run(gs.global_variables_initializer())
        warm_up(session, updates, {x: 0})
        session.run(total.initializer)
        for update in updates:
            session.run(update, {x: 1})
        assert session.run([total, remote, element]) == [3, -1, 0]
        with frozen(pid_of(cluster, PS)):
            steps = [background(session.run, update, {x: 100}) for update in updates]
            steps.append(background(session.run, total * 2))  # Not planned yet.
            with unavailable(PS, within_s=timeout_s):
                assert session.run(one_more, {x: 1}) == 2
                steps[0].result()
            for step in steps:
                with unavailable(PS, within_s=1):
                    step.result()
            assert session.run(one_more * 2, {x: 1}) == 4
            assert [task.state for task in cluster.tasks()] == ["down", "alive", "alive"]
        wait_until_whole(cluster.target)
        assert session.run([total, remote, element]) == [3, -1, 1]
        assert session.run(updates[1], {x: 1}) == 5
        wait_until(lambda: held(cluster, "steps") == 0)


def test_pipeline_that_reads_from_a_frozen_task_fails(breakable):
    with gs.device(PS):
        source = gs.data.Dataset.range(1000)
    copied = source.apply(gs.data.experimental.copy_to_device(WORKER1, source_device=PS))
    with gs.device(WORKER1):
        iterator = gs.data.make_initializable_iterator(copied)
        element = iterator.get_next()
    with gs.Session(breakable.target) as session:
        session.run(iterator.initializer)
        assert session.run(element) == 0
        with frozen(pid_of(breakable, PS)), unavailable(PS, within_s=HEARTBEAT_TIMEOUT_S):
            for _ in range(10):
                session.run(element)
        wait_until_whole(breakable.target)
        session.run(iterator.initializer)
        assert session.run(element) == 0


def test_frozen_master_is_given_up_by_its_clients(timed, background):
    cluster, timeout_s = timed
    loop, passes = endless_loop(PS, WORKER1)
    x = gs.placeholder(gs.uint8)
    size = gs.size(x)
    config = gs.ConfigProto(isolate_session_state=True, transport="tcp")
    with gs.Session(cluster.target, config=config) as session:
        session.run(passes.initializer)
        assert session.run(size, {x: 1}) == 1
        steps = [background(session.run, loop)]
        wait_until(lambda: session.run(passes) > 0)
        with frozen(pid_of(cluster, "master")):
            # More than the sockets hold, so this one is still writing.
            steps.append(background(session.run, size, {x: np.zeros(64 << 20, np.uint8)}))
            steps.append(background(cluster.tasks))
            with unavailable(cluster.target, within_s=timeout_s):
                steps[0].result()
            for step in steps:
                with unavailable(cluster.target, within_s=timeout_s / 2):
                    step.result()
        wait_until_whole(cluster.target)
        wait_until(lambda: held(cluster, "steps") == 0)
        assert session.run(passes) == session.run(passes) > 0


def test_timeout_holds_while_a_worker_is_frozen(cluster, fresh_graph, route):
    x = gs.placeholder(gs.int32, [])
    with gs.device(WORKER1):
        y = x + 1
    with gs.Session(cluster.target) as session:
        assert session.run(y, {x: 1}) == 2
        with frozen(pid_of(cluster, WORKER1)):
            for fetch, words in ((y, f"{WORKER1} has not stopped"), (y + 1, "timeout")):
                with pytest.raises(gs.errors.DeadlineExceededError, match=words):
                    session.run(fetch, {x: 2}, gs.RunOptions(timeout_in_ms=200))
        assert session.run(y, {x: 3}) == 4


def test_kernels_that_are_slow_or_hold_the_gil_finish(timed, background, tmp_path):
    cluster, timeout_s = timed
    slow_s, gil_s = (60, 20) if timeout_s == 10 else (6, 6)

    def sleep():
        time.sleep(slow_s)
        return 1.0

    def hold_the_gil():
        (tmp_path / "holding").touch()
        ctypes.PyDLL(None).sleep(gil_s)
        return 2.0

    with gs.device(WORKER0):
        slow = gs.py_func(sleep, [], gs.float64)
        large = gs.random_uniform([1 << 22], 1, 2)
    with gs.device(WORKER1):
        holding = gs.py_func(hold_the_gil, [], gs.float64)
        meanwhile = gs.reduce_min(large)
    with gs.device(PS):
        results = [slow + 0, holding + 0]
    with gs.Session(cluster.target, config=gs.ConfigProto(transport="tcp")) as session:
        steps = [background(session.run, result) for result in results]
        wait_until((tmp_path / "holding").exists)
        # Its plan is new, and so may be the link to the busy task.
        assert session.run(meanwhile) >= 1
        assert [step.result() for step in steps] == [1, 2]
