"""`cluster.resize`, on a private Ray."""

import os
import signal
import threading

import numpy as np
import psutil
import pytest
from support.clusters import WORKER0, WORKER1, endless_loop, held, wait_until
from support.rays import is_gone

import graphspan as gs
import graphspan.numpy as gnp
from graphspan.protocol.settings import task_of

WORKER2 = "/job:worker/task:2"


@pytest.fixture(scope="module")
def _cluster():
    with gs.LocalCluster({"worker": gs.JobSpec(tasks=2, memory_limit="1GB")}) as cluster:
        yield cluster


@pytest.fixture
def cluster(_cluster, fresh_graph):
    _cluster.resize({"worker": 2}, force=True)
    _cluster.free_variables()
    return _cluster


def names(cluster):
    return [task.name for task in cluster.tasks()]


def model(mesh):
    """A sharded weight, and a step of Adam on it."""
    start = gs.reshape(gs.range(70.0), [7, 10])
    weight = gs.Variable(start, sharding=mesh.split("rows"), name="weight")
    return weight, gs.train.AdamOptimizer(0.5).minimize(gs.reduce_sum(weight * weight))


def test_open_sessions_go_on_and_their_data_follows_the_mesh(cluster):
    two, three = gs.Mesh({"rows": 2}), gs.Mesh({"rows": 3})
    with (
        gs.Graph().as_default(),
        gs.Session(config=gs.ConfigProto(device_count={"CPU": 1})) as alone,
    ):
        expected, update = model(gs.Mesh({"rows": 1}, ["/cpu:0"]))
        alone.run(gs.global_variables_initializer())
        for _ in range(3):
            alone.run(update)
        expected = alone.run(expected)

    weight, update = model(two)
    with gs.device(WORKER0):
        count = gs.Variable(0, name="count")
        tick = count.assign_add(1)
    ticks, stop = [], threading.Event()
    values = np.arange(600_000.0).reshape(600, 1000)
    with gs.Session(cluster.target) as session:
        session.run(gs.global_variables_initializer())
        session.run(update)
        array = session.put(values)

        def keep_ticking():
            while not stop.wait(0.002):
                ticks.append(session.run(tick))

        ticker = threading.Thread(target=keep_ticking)
        ticker.start()
        try:
            before = cluster.tasks()
            cluster.resize({"worker": 3})
            assert cluster.tasks()[:2] == before and "3 worker" in repr(cluster)
            assert [task_of(d.name) for d in session.list_devices()] == [WORKER0, WORKER1, WORKER2]
            assert gnp.zeros(values.shape).sharding.mesh.size == 3
            array = session.put(array, three.split("rows"))
            assert {"weight", "weight/Adam", "beta1_power"} < set(session.reshard(three))
            parts = [v.shape for v in cluster.variables() if v.name == "weight"]
            assert sorted(parts) == [(2, 10), (2, 10), (3, 10)]
            with gs.Graph().as_default(), gs.Session(cluster.target) as wider:
                _, wider_update = model(three)
                wider.run(wider_update)

                process = psutil.Process(cluster.tasks()[2].pid)
                with pytest.raises(gs.errors.FailedPreconditionError) as caught:
                    cluster.resize({"worker": 2})
                assert f"{WORKER2} holds the shared variable 'weight/Adam'" in str(caught.value)
                assert f"{WORKER2} holds Arrays of session" in str(caught.value)
                assert names(cluster) == [WORKER0, WORKER1, WORKER2]
                wider.reshard(two)
            array = session.put(array, two.split("rows"))
            cluster.resize({"worker": 2})
            assert float(array.sum()) == values.sum()
            wait_until(lambda: is_gone(process))
            session.run(update)
            np.testing.assert_allclose(session.run(weight), expected, rtol=1e-6)
            assert session.put(values).sharding.mesh.size == 2
            assert ticker.is_alive()
        finally:
            stop.set()
            ticker.join()
    assert ticks == list(range(1, len(ticks) + 1))


def test_a_forced_removal_fails_only_the_steps_that_need_the_task(cluster):
    loop, _ = endless_loop(WORKER1, WORKER0)
    with gs.device(WORKER0):
        kept = gs.Variable(5, name="kept")
    with gs.device(WORKER1):
        lost = gs.Variable(6, name="lost")
    auto = gs.ConfigProto(auto_placement=gs.AutoPlacement())
    with gs.Session(cluster.target) as session, gs.Session(cluster.target, config=auto) as placing:
        session.run(gs.global_variables_initializer())
        assert placing.run(kept + lost) == 11
        running = session.submit(loop)
        wait_until(lambda: held(cluster, "steps"))
        with pytest.raises(gs.errors.FailedPreconditionError, match="'lost'"):
            cluster.resize({"worker": 1})
        assert not running.done()
        cluster.resize({"worker": 1}, force=True)
        with pytest.raises(gs.errors.UnavailableError, match=f"{WORKER1} was removed .* by .*@"):
            running.result()
        for each in session, placing:
            assert each.run(kept * 2) == 10
            with pytest.raises(gs.errors.InvalidArgumentError, match=WORKER1):
                each.run(lost)

        cluster.resize({"worker": 2})
        with pytest.raises(gs.errors.FailedPreconditionError, match="not initialised"):
            session.run(lost)
        session.run(lost.initializer)
        assert placing.run(kept + lost) == 11

        # The task is the master's own creation, and must outlast it.
        tasks, master = cluster.tasks(), cluster.master_pid
        os.kill(master, signal.SIGKILL)

        def is_back():
            try:
                return cluster.master_pid != master and cluster.tasks() == tasks
            except gs.errors.UnavailableError:
                return False

        wait_until(is_back)
    with gs.Session(cluster.target) as session:
        assert session.run(lost) == 6


@pytest.mark.parametrize(
    ("jobs", "kind", "words"),
    [
        ({"ps": 1}, gs.errors.InvalidArgumentError, "no job 'ps'; it has 'worker'"),
        (
            {"worker": gs.JobSpec(tasks=3, memory_limit="1GB", cpus=2)},
            gs.errors.InvalidArgumentError,
            "cpus of the job 'worker' is not set, and would be 2$",
        ),
        ({"worker": 0}, ValueError, "at least 1"),
        ({"worker": 10**9}, gs.errors.InvalidArgumentError, "1 to 10,000"),
        ({"worker": "3"}, TypeError, "whole number"),
        (3, TypeError, "name at least one job"),
    ],
)
def test_any_other_change_is_refused(cluster, jobs, kind, words):
    with pytest.raises(kind, match=words):
        cluster.resize(jobs)
    assert names(cluster) == [WORKER0, WORKER1]


def test_variables_that_only_one_session_has_cannot_move_by_name(cluster):
    whole = gs.Variable(1, name="whole")
    mesh = gs.Mesh({"rows": 1})
    with gs.Session(cluster.target) as session, pytest.raises(ValueError, match="'whole' is not"):
        session.reshard(mesh, [whole])
    config = gs.ConfigProto(isolate_session_state=True)
    with gs.Session(cluster.target, config=config) as own, pytest.raises(ValueError, match="old"):
        own.reshard(mesh)
