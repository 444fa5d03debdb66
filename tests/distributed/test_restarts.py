"""A lost process gives an error, not a hang, and the same session goes on afterwards."""

import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.clusters import PS, WORKER0, WORKER1, endless_loop, wait_until

import graphspan as gs


@pytest.fixture(scope="module")
def own_cluster():
    with gs.LocalCluster({"ps": 1, "worker": 2}) as cluster:
        yield cluster


def wait_for_restart(cluster, killed):
    def recovered():
        with contextlib.suppress(gs.errors.UnavailableError):
            tasks = cluster.tasks()
            pids = [cluster.master_pid, *(task.pid for task in tasks)]
            return killed not in pids and all(task.state == "alive" for task in tasks)

    wait_until(recovered)


def test_killed_worker_fails_only_the_steps_that_use_it(own_cluster, fresh_graph):
    loop, passes = endless_loop(PS, WORKER1)
    with gs.device(WORKER1):
        lost = gs.Variable(1, name="lost")
        relayed = passes + 0
    with gs.device(WORKER0):
        elsewhere = passes + 0
    pid = own_cluster.tasks()[2].pid
    with gs.Session(own_cluster.target) as session, ThreadPoolExecutor(1) as pool:
        session.run(gs.global_variables_initializer())
        running = pool.submit(session.run, loop)
        wait_until(lambda: session.run(relayed) > 0)
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(gs.errors.UnavailableError, match=WORKER1):
            running.result()
        count = session.run(elsewhere)
        wait_for_restart(own_cluster, pid)
        assert session.run(relayed) == count
        with pytest.raises(gs.errors.FailedPreconditionError, match="lost"):
            session.run(lost)


def test_killed_master_comes_back_and_shared_variables_survive(own_cluster, fresh_graph):
    loop, passes = endless_loop(PS, WORKER1)
    pid = own_cluster.master_pid
    with gs.Session(own_cluster.target) as session, ThreadPoolExecutor(1) as pool:
        session.run(passes.initializer)
        running = pool.submit(session.run, loop)
        wait_until(lambda: session.run(passes) > 0)
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(gs.errors.UnavailableError, match=own_cluster.target):
            running.result()
        wait_for_restart(own_cluster, pid)
        assert session.run(passes) == session.run(passes) > 0


def test_timeout_holds_while_a_worker_is_frozen(own_cluster, fresh_graph):
    x = gs.placeholder(gs.int32, [])
    with gs.device(WORKER1):
        y = x + 1
    pid = own_cluster.tasks()[2].pid
    with gs.Session(own_cluster.target) as session:
        assert session.run(y, {x: 1}) == 2
        os.kill(pid, signal.SIGSTOP)
        try:
            for fetch in (y, y + 1):  # Planned already, and not yet.
                with pytest.raises(gs.errors.DeadlineExceededError):
                    session.run(fetch, {x: 2}, gs.RunOptions(timeout_in_ms=200))
        finally:
            os.kill(pid, signal.SIGCONT)
        assert session.run(y, {x: 3}) == 4
