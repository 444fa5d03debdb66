"""Arrays on real workers: their memory, and what faults do to them."""

import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from support.arrays import assert_same, normal
from support.clusters import held, wait_until
from support.faults import pid_of, restart, wait_until_whole

import graphspan as gs
import graphspan.numpy as gnp

TASKS = [f"/job:worker/task:{index}" for index in range(2)]
LIMIT = 24 << 20


@pytest.fixture(scope="module")
def own_cluster():
    with gs.LocalCluster({"worker": gs.JobSpec(tasks=2, memory_limit=LIMIT)}) as started:
        yield started


@pytest.fixture
def session(own_cluster):
    with gs.Session(own_cluster.target, gs.Graph()) as opened:
        yield opened


def step(u):
    u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_a_stencil_gives_numpys_bits(own_cluster, transport):
    plate = normal(600, 512)
    with gs.Session(own_cluster.target, config=gs.ConfigProto(transport=transport)) as session:
        u = session.put(plate)
        for _ in range(60):
            step(u)
            step(plate)
        assert u.sharding == gs.Mesh({"rows": 2}).split("rows")
        assert np.array_equal(u, plate)


def test_memory_goes_with_the_last_reference(own_cluster, session):
    x = session.put(np.ones(1 << 20))
    view = x[:5]
    for _ in range(30):
        float((x * 2).block_until_ready()[0])
    del x
    wait_until(lambda: held(own_cluster, "array_bytes") == 8 << 20)
    assert_same(view, np.ones(5))
    del view
    wait_until(lambda: held(own_cluster, "array_bytes") == 0)


def test_memory_goes_with_a_client_that_is_killed(own_cluster):
    code = (
        "import sys, numpy, graphspan as gs\n"
        "x = gs.Session(sys.argv[1]).put(numpy.ones(1 << 20))\n"
        "print(flush=True); input()"
    )
    command = [sys.executable, "-c", code, own_cluster.target]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        client.stdout.readline()
        wait_until(lambda: held(own_cluster, "array_bytes") == 8 << 20)
        client.kill()
    wait_until(lambda: held(own_cluster, "array_bytes") == 0)


def test_an_array_near_the_limit_is_updated_in_place(session):
    x = gnp.zeros(4 << 20)  # Each worker has two thirds of its limit.
    for _ in range(3):
        x += 1
        x[7] = 0
        assert float(x.sum()) > 0
    for _ in range(9):
        x += 1
    assert (float(x.min()), float(x.max())) == (9, 12)


def test_running_out_of_memory_loses_nothing(session):
    x = session.put(np.ones(2 << 20))
    x += 1
    too_large = gnp.ones(8 << 20) * x[0]  # The culprit.
    with pytest.raises(gs.errors.ResourceExhaustedError, match="# The culprit"):
        too_large.block_until_ready()
    assert float(x.mean()) == 2


def test_a_batch_needs_no_more_memory_than_its_statements_one_by_one(session):
    x, total = session.put(np.ones(1 << 20)), 0
    for i in range(1, 12):
        y = x * i
        total = total + (y / y.sum()).sum()
    assert float(total) == pytest.approx(11)


def press_ctrl_c_once(condition):
    def press():
        wait_until(condition)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    thread = threading.Thread(target=press)
    thread.start()
    return thread


def test_ctrl_c_stops_an_endless_loop_and_leaves_the_session_usable(own_cluster, session):
    x = session.put(np.ones(1 << 18))
    endless = gs.while_loop(lambda y: y[0] > 0, lambda y: y * 1, [x])
    thread = press_ctrl_c_once(lambda: held(own_cluster, "steps") > 1)
    with pytest.raises(KeyboardInterrupt):
        endless.block_until_ready()
    thread.join()
    assert float((x + 1).mean()) == 2
    wait_until(lambda: held(own_cluster, "steps") == 0)


@pytest.mark.parametrize("fetches", [False, True])
def test_ctrl_c_in_a_loop_of_updates_loses_nothing(session, fetches):
    x = session.put(np.zeros(1 << 20))
    for _ in range(4):
        count = int(x[0])
        done = [count]
        thread = press_ctrl_c_once(lambda done=done, count=count: done[0] > count + 20)
        with pytest.raises(KeyboardInterrupt):
            while True:
                x += 1
                done[0] += 1
                assert not fetches or x[0] == done[0]
        thread.join()
        assert int(x.min()) == int(x.max()) in (done[0], done[0] + 1)


def test_an_array_whose_worker_died_says_so_and_others_live_on(own_cluster, session):
    first, second = (gs.Mesh({"one": 1}, [task]).split("one") for task in TASKS)
    lost, split = session.put(np.ones(3), first), session.put(np.ones(1 << 18))
    safe = session.put(np.ones(3), second)
    pending, spared = split + 1, safe + 1
    pid = pid_of(own_cluster, TASKS[0])
    os.kill(pid, signal.SIGKILL)
    assert float(spared.sum()) == 6
    with pytest.raises(gs.errors.OpError, match=TASKS[0]):
        np.asarray(pending)
    wait_until_whole(own_cluster.target, without=pid)
    for array in lost, split, pending, lost * 2:
        with pytest.raises(
            gs.errors.FailedPreconditionError, match=f"{TASKS[0]} is lost.*restarted"
        ):
            np.asarray(array)
    assert float(safe.sum() + gnp.ones(1 << 18).mean()) == 4


def test_arrays_are_lost_with_the_master_and_the_session_goes_on(own_cluster, session):
    x = session.put(np.ones(1 << 18))
    restart(own_cluster, "master")
    with pytest.raises(gs.errors.OpError):
        np.asarray(x)
    with pytest.raises(gs.errors.FailedPreconditionError, match=r"is lost.*master restarted"):
        np.asarray(x)
    assert float(gnp.ones(1 << 18).mean()) == 1
