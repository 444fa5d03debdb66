"""A step that waits for an element or for Python holds nothing up, and leaves nothing behind."""

import gc
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.clusters import PS, WORKER0, WORKER1, held, wait_until
from support.datasets import drain, helper_threads, one_shot

import graphspan as gs

Dataset = gs.data.Dataset
copy_to_device = gs.data.experimental.copy_to_device


def blocked_element(gate):
    return one_shot(Dataset.range(3).map(gate.stage()).apply(copy_to_device(WORKER1, PS)))


def blocked_python(gate):
    with gs.device(WORKER1):
        return gs.py_func(gate.function(), [np.int64(0)], gs.int64)


def time_out(session, fetch, gate):
    with pytest.raises(gs.errors.DeadlineExceededError):
        session.run(fetch, options=gs.RunOptions(timeout_in_ms=200))


def interrupt(session, fetch, gate):
    def press_control_c():
        gate.wait_for(0)
        os.kill(os.getpid(), signal.SIGINT)

    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
        pool.submit(press_control_c)
        session.run(fetch)


def fail_elsewhere(session, fetch, gate):
    reached = gate.folder / "reached-0"

    def fail():
        while not reached.exists():
            threading.Event().wait(0.005)
        raise KeyError

    with gs.device(WORKER0), pytest.raises(gs.errors.UnknownError):
        session.run([fetch, gs.py_func(fail, [], [])])


@pytest.mark.parametrize("blocked", [blocked_element, blocked_python])
def test_other_steps_go_on_while_one_waits(cluster_session, gate, blocked):
    waits = blocked(gate)
    with gs.device(WORKER1):
        size = gs.placeholder(gs.int32, [])
        on_device_thread = gs.reduce_sum(gs.ones([size]))
        python = gs.py_func(lambda: 1, [], gs.int64)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(cluster_session.run, waits)
        try:
            gate.wait_for(0)
            assert cluster_session.run([on_device_thread, python], {size: 10**6}) == [10**6, 1]
        finally:
            gate.open()
        assert waiting.result() == 0


@pytest.mark.parametrize("cancel", [time_out, interrupt, fail_elsewhere])
def test_a_cancelled_get_next_loses_no_element(cluster, cluster_session, gate, cancel):
    element = blocked_element(gate)
    cancel(cluster_session, element, gate)
    wait_until(lambda: held(cluster, "steps") == 0)
    gate.open()
    assert drain(cluster_session, element) == [0, 1, 2]


@pytest.mark.parametrize("cancel", [time_out, interrupt, fail_elsewhere])
def test_a_cancelled_step_does_not_go_on_after_its_py_func(cluster, cluster_session, gate, cancel):
    with gs.device(WORKER1):
        passed = gs.Variable(np.int64(0))
    update = passed.assign_add(blocked_python(gate) + 1)
    cluster_session.run(passed.initializer)
    cancel(cluster_session, update, gate)
    wait_until(lambda: held(cluster, "steps") == 0)
    gate.open()
    assert cluster_session.run(update) == 1


def test_initialising_again_ends_the_step_that_waits(cluster_session, gate):
    iterator = Dataset.range(2).map(gate.stage()).make_initializable_iterator()
    element = iterator.get_next()
    cluster_session.run(iterator.initializer)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(cluster_session.run, element)
        gate.wait_for(0)
        cluster_session.run(iterator.initializer)
        with pytest.raises(gs.errors.CancelledError, match="initialised again"):
            waiting.result()
    gate.open()
    assert drain(cluster_session, element) == [0, 1]


def test_parallel_calls_run_at_once(cluster_session, gate):
    element = one_shot(Dataset.range(5).map(gate.stage(), num_parallel_calls=3))
    with ThreadPoolExecutor(1) as pool:
        draining = pool.submit(drain, cluster_session, element)
        try:
            wait_until(lambda: gate.reached() == [0, 1, 2])
        finally:
            gate.open()
        assert draining.result() == [0, 1, 2, 3, 4]


def busy_pipeline(source, target):
    """It has a thread or a buffer of every kind, and elements in shared memory."""
    with gs.device(source):
        rows = Dataset.from_tensor_slices(np.ones((8, 50_000), "f4")).repeat()
        rows = rows.map(lambda row: row * 2, 2).prefetch(2)
    return rows.apply(copy_to_device(target)).prefetch(2).batch(2).prefetch(1)


def test_initialising_again_and_closing_free_everything(cluster, fresh_graph):
    iterator = busy_pipeline(PS, WORKER1).make_initializable_iterator()
    element = iterator.get_next()
    with gs.Session(cluster.target) as observer:
        with gs.Session(cluster.target) as session:
            for _ in range(5):
                session.run(iterator.initializer)
                session.run(element)
            wait_until(lambda: held(cluster, "streams") == 1)
            wait_until(lambda: helper_threads(observer, WORKER1) == 2)
            wait_until(lambda: held(cluster, "iterators") == held(cluster, "constants") == 1)
        for what in ("iterators", "streams", "leases", "constants"):
            wait_until(lambda what=what: held(cluster, what) == 0)
        for task in (PS, WORKER1):
            wait_until(lambda task=task: helper_threads(observer, task) == 0)


@pytest.mark.parametrize(
    "endless",
    [
        lambda: Dataset.range(1).repeat().filter(lambda x: x < 0),
        lambda: Dataset.range(0).repeat(2**62),
        lambda: Dataset.range(1).map(lambda x: gs.while_loop(lambda i: i < 1, gs.identity, [x])),
    ],
)
def test_closing_stops_a_pipeline_that_never_yields(fresh_graph, endless):
    before = set(threading.enumerate())
    with gs.Session() as session:
        time_out(session, one_shot(endless().prefetch(1).batch(1)), None)
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_a_session_that_is_dropped_ends_its_pipelines(fresh_graph):
    before = set(threading.enumerate())
    session = gs.Session(config=gs.ConfigProto(device_count={"CPU": 2}))
    session.run(one_shot(busy_pipeline("/cpu:0", "/cpu:1")))
    del session
    gc.collect()
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_closing_runs_a_generators_clean_up(cluster, fresh_graph, tmp_path):
    def numbers():
        try:
            yield from range(9)
        finally:
            (tmp_path / "closed").touch()

    with gs.Session(cluster.target) as session:
        assert session.run(one_shot(Dataset.from_generator(numbers, gs.int32))) == 0
        assert not (tmp_path / "closed").exists()
    wait_until((tmp_path / "closed").exists)
