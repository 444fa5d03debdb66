"""`cluster.resize`, on a private Ray."""

import contextlib
import ctypes
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from support.clusters import WORKER0, WORKER1, endless_loop, held, wait_until
from support.rays import is_gone

import graphspan as gs
import graphspan.numpy as gnp
from graphspan.cluster import admin, status
from graphspan.numpy.deferred.steps import Steps
from graphspan.protocol.settings import task_of
from graphspan.wire.address import Address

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


def tasks_of_new_array():
    return (gnp.ones((2000, 1000)) + 1).sharding.mesh.size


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
        assert tasks_of_new_array() == 2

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
            assert gnp.zeros(values.shape).sharding.mesh.size == tasks_of_new_array() == 3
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
            assert session.put(values).sharding.mesh.size == tasks_of_new_array() == 2
            assert ticker.is_alive()
        finally:
            stop.set()
            ticker.join()
    assert ticks == list(range(1, len(ticks) + 1))


def test_a_batch_that_a_resize_overtakes_runs_on_the_new_mesh(cluster, monkeypatch):
    run = Steps.run

    def overtaken(*arguments):
        monkeypatch.undo()
        cluster.resize({"worker": 1})
        return run(*arguments)

    with gs.Session(cluster.target):
        monkeypatch.setattr(Steps, "run", overtaken)
        assert float((gnp.ones((2000, 1000)) + 1).sum()) == 4e6
    assert names(cluster) == [WORKER0]


def test_a_forced_removal_fails_only_the_steps_that_need_the_task(cluster):
    loop, _ = endless_loop(WORKER1, WORKER0)
    with gs.device(WORKER0):
        kept = gs.Variable(5, name="kept")
    with gs.device(WORKER1):
        lost = gs.Variable(6, name="lost")
        element = gs.data.make_one_shot_iterator(gs.data.Dataset.range(9)).get_next()
        full, empty = (gs.FIFOQueue(9, gs.int32, name=name) for name in ("full", "empty"))
    auto = gs.ConfigProto(auto_placement=gs.AutoPlacement())
    with gs.Session(cluster.target) as session, gs.Session(cluster.target, config=auto) as placing:
        session.run(gs.global_variables_initializer())
        assert placing.run(kept + lost) == 11
        assert session.run([element, empty.size(), full.enqueue(1)])[:2] == [0, 0]
        running = session.submit(loop)
        wait_until(lambda: held(cluster, "steps"))
        with pytest.raises(gs.errors.FailedPreconditionError, match="'lost'") as caught:
            cluster.resize({"worker": 1})
        assert "holds the queue 'full'" in str(caught.value) and "empty" not in str(caught.value)
        assert not running.done()
        cluster.resize({"worker": 1}, force=True)
        with pytest.raises(gs.errors.UnavailableError, match=f"{WORKER1} was removed .* by .*@"):
            running.result()
        for each in session, placing:
            assert each.run(kept * 2) == 10
            with pytest.raises(gs.errors.InvalidArgumentError, match=WORKER1):
                each.run(lost)
        lines = admin.read_log(Address.from_target(cluster.target), "master", follow=False)
        assert list(lines)[-1].text.endswith("could not start: InvalidArgumentError")

        cluster.resize({"worker": 2})
        with pytest.raises(gs.errors.FailedPreconditionError, match="not initialised"):
            session.run(lost)
        with pytest.raises(gs.errors.FailedPreconditionError, match="iterator"):
            session.run(element)  # It must not quietly begin again.
        session.run(lost.initializer)
        assert placing.run(kept + lost) == 11

        # The task is the master's own creation, and must outlast it. A half-started one must not.
        assert tasks_of_new_array() == 2
        tasks, master = cluster.tasks(), cluster.master_pid
        raylet = psutil.Process(master).parent()
        before = set(raylet.children())
        with ThreadPoolExecutor() as pool:
            growing = pool.submit(cluster.resize, {"worker": 3})
            wait_until(lambda: set(raylet.children()) - before)
            os.kill(master, signal.SIGKILL)
            assert isinstance(growing.exception(), gs.errors.UnavailableError)

        def is_back():
            try:
                return cluster.master_pid != master and cluster.tasks() == tasks
            except gs.errors.UnavailableError:
                return False

        wait_until(is_back)
        with gs.Session(cluster.target) as other:
            assert other.run(lost) == 6

        # The new master does not know the first session yet, and so cannot tell it of this.
        cluster.resize({"worker": 1}, force=True)

        def has_reopened():
            with contextlib.suppress(gs.errors.UnavailableError):
                return session.list_devices()

        wait_until(has_reopened)
        assert tasks_of_new_array() == 1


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
        (
            {"worker": gs.JobSpec(10**30, memory_limit="1GB")},
            gs.errors.InvalidArgumentError,
            "1 to",
        ),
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


def test_a_reshard_frees_only_what_it_has_moved_or_made(cluster):
    first, last = (gs.Mesh({"rows": 1}, [task]) for task in (WORKER0, WORKER1))
    two = gs.Mesh({"rows": 2})

    def parts():
        return sorted((own.container, own.task, own.shape) for own in cluster.variables())

    def declare(mesh, rows=4, container=""):
        with gs.container(container):
            return gs.Variable(gs.range(float(rows)), sharding=mesh.split("rows"), name="w")

    for other in (last, 9), (two, 4, "theirs"):
        with gs.Graph().as_default(), gs.Session(cluster.target) as theirs:
            theirs.run(declare(*other).initializer)
    others, weight = parts(), declare(two)
    with gs.Session(cluster.target) as session:
        session.run(weight.initializer)
        before = parts()
        assert session.reshard(two, weight) == ["w"] and parts() == before
        assert session.reshard(first) == ["w"]
        assert parts() == sorted([*others, ("", WORKER0, (4,))])
        [shown] = admin.list_sessions(Address.from_target(cluster.target))
        assert shown.memory_bytes == {WORKER0: 16}
        assert session.reshard(first) == []
        with pytest.raises(gs.errors.FailedPreconditionError, match=r"'w' .* has moved before"):
            session.reshard(last)

    with gs.Graph().as_default(), gs.Session(cluster.target) as session:
        weight, before = declare(first), parts()
        blank = gs.Variable([1, 2], sharding=first.split("rows"), name="blank")
        with pytest.raises(gs.errors.FailedPreconditionError, match=r"blank.* not initialised"):
            session.reshard(two, [weight, blank])
        assert parts() == before and session.run(weight).tolist() == [0, 1, 2, 3]


def test_a_task_that_is_stuck_in_a_kernel_holds_up_no_operator(cluster, tmp_path):
    master, gate, entered = Address.from_target(cluster.target), tmp_path / "gate", tmp_path / "in"
    os.mkfifo(gate)

    def keep_the_gil():
        entered.touch()
        os.close(ctypes.PyDLL(None).open(bytes(gate), os.O_RDONLY))

    with gs.device(WORKER1):
        stuck = gs.py_func(keep_the_gil, [], [])
    with gs.Session(cluster.target) as session:
        running = session.submit(stuck)
        wait_until(entered.exists)
        try:
            wait_until(lambda: WORKER1 in admin.list_sessions(master)[0].silent_tasks)
            assert [own.sessions for own in status.fetch_status(master)] == [1, 0, None]
            with pytest.raises(gs.errors.FailedPreconditionError, match="1 does not answer"):
                cluster.resize({"worker": 1})
            [shown] = admin.list_sessions(master)
            assert admin.cancel_steps(master, str(shown.steps[0].id)) == 1
            with pytest.raises(gs.errors.CancelledError, match="has not stopped yet"):
                running.result()
        finally:
            gate.write_text("")
        wait_until(lambda: not admin.list_sessions(master)[0].silent_tasks)
