"""Several clients on one master, and what a session costs it."""

import gc
import signal
import subprocess
import sys
import textwrap
import threading

import numpy as np
import psutil
import pytest
from support.clusters import PS, WORKER0, WORKER1, endless_loop, held, wait_until

import graphspan as gs
from graphspan.master.registry import MAX_PLANS_PER_SESSION


def client(cluster, code):
    """Start another process with a session on the cluster."""
    preamble = f"import graphspan as gs\nsession = gs.Session({cluster.target!r})\n"
    return subprocess.Popen([sys.executable, "-c", preamble + textwrap.dedent(code)])


def test_clients_in_other_processes_share_variables_and_lose_no_update(cluster, fresh_graph):
    with gs.device(PS):
        hits = gs.Variable(0, name="hits")
    code = f"""
        import sys
        with gs.device({PS!r}):
            bump = gs.Variable(0, name="hits").assign_add(1)
        for _ in range(300):
            session.run(bump)
        assert "ray" not in sys.modules
    """
    with gs.Session(cluster.target) as session:
        session.run(hits.initializer)
        assert [process.wait() for process in [client(cluster, code) for _ in range(3)]] == [0] * 3
        assert session.run(hits) == 900


def test_a_killed_client_has_its_step_cancelled_and_its_session_freed(cluster):
    with client(
        cluster, "session.run(gs.while_loop(lambda i: i < 1, lambda i: i, [0]))"
    ) as process:
        try:
            wait_until(lambda: held(cluster, "steps") == 2)
        finally:
            process.kill()
    wait_until(lambda: held(cluster, "steps") == held(cluster, "sessions") == 0)


@pytest.mark.parametrize("in_process", [False, True])
def test_ctrl_c_cancels_only_the_step(cluster, fresh_graph, in_process):
    loop, passes = endless_loop(*([""] if in_process else [PS, WORKER1]))
    config = gs.ConfigProto(isolate_session_state=True)
    with gs.Session("" if in_process else cluster.target, config=config) as session:
        session.run(passes.initializer)

        def interrupt():
            wait_until(lambda: session.run(passes) > 10)
            # Python would not act on a signal that came just before the caller's wait began.
            main = threading.main_thread()
            wait_until(lambda: psutil.Process(main.native_id).status() == psutil.STATUS_SLEEPING)
            signal.pthread_kill(main.ident, signal.SIGINT)

        interrupter = threading.Thread(target=interrupt)
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        interrupter.start()
        with pytest.raises(KeyboardInterrupt):
            session.run(loop)
        signal.signal(signal.SIGINT, previous)
        interrupter.join()
        wait_until(lambda: len({session.run(passes) for _ in range(50)}) == 1)
        assert session.run(passes) > 10


def test_a_dropped_session_is_closed(cluster, fresh_graph):
    assert gs.Session(cluster.target).run(gs.constant(1) + 1) == 2
    wait_until(lambda: held(cluster, "sessions") == 0)


def test_old_plans_are_dropped_and_come_back_with_their_random_streams(cluster, fresh_graph):
    with gs.device(WORKER1):
        noise = gs.random_uniform([], seed=1)
    others = [gs.constant(n) for n in range(MAX_PLANS_PER_SESSION + 10)]
    with gs.Session(cluster.target) as session:
        expected = [session.run(noise) for _ in range(2)]
    with gs.Session(cluster.target) as session:
        first = session.run(noise)
        assert [session.run(other) for other in others] == list(range(len(others)))
        assert held(cluster, "plans") == 2 * MAX_PLANS_PER_SESSION  # The master's, and a task's.
        assert [first, session.run(noise)] == expected


def test_seeded_random_values_do_not_depend_on_the_task(cluster):
    draws = []
    for task in (PS, WORKER1):
        with gs.Graph().as_default(), gs.device(task), gs.Session(cluster.target) as session:
            draws.append(session.run(gs.random_normal([5], seed=3)).tolist())
    assert draws[0] == draws[1]


def test_session_timeout_applies_to_every_step(cluster, fresh_graph):
    config = gs.ConfigProto(operation_timeout_in_ms=300)
    session = gs.Session(cluster.target, config=config)
    with session, pytest.raises(gs.errors.DeadlineExceededError):
        session.run(gs.while_loop(lambda i: i < 1, lambda i: i, [0]))


@pytest.mark.parametrize("in_process", [False, True])
def test_a_timeout_may_pass_before_a_request_is_sent(cluster, fresh_graph, in_process):
    with gs.Session("" if in_process else cluster.target) as session:
        assert session.run(gs.constant(1)) == 1
        numbers = [gs.constant(n) for n in range(2000)]  # Encoding these takes the time.
        loop = gs.while_loop(lambda i: i < 1, lambda i: i, [0])
        with pytest.raises(gs.errors.DeadlineExceededError):
            session.run(loop, options=gs.RunOptions(timeout_in_ms=1))
        assert session.run(numbers[-1]) == 1999


def test_a_deep_graph_plans_without_recursion(cluster_session):
    x = y = gs.placeholder(gs.int32, [])
    one = gs.constant(1)
    for step in range(20_000):
        with gs.device([WORKER0, WORKER1][step // 100 % 2]):
            y = y + one
    assert cluster_session.run(y, {x: 5}) == 20_005


@pytest.mark.parametrize("in_process", [False, True])
def test_threads_and_descriptors_stay_flat_over_sessions(cluster, fresh_graph, in_process):
    x = gs.placeholder(gs.float32)
    with gs.device("" if in_process else PS):
        y = x + 1
    with gs.device("" if in_process else WORKER1):
        z = y * 2
    pids = [None] if in_process else [None, cluster.master_pid, *(t.pid for t in cluster.tasks())]

    def usage_after(sessions):
        for _ in range(sessions):
            with gs.Session("" if in_process else cluster.target) as session:
                assert session.run(z, {x: np.ones(200_000)}).min() == 4
        gc.collect()
        return sum(psutil.Process(pid).num_fds() for pid in pids) + threading.active_count()

    baseline = usage_after(2)
    usage_after(30)
    wait_until(lambda: usage_after(0) <= baseline + 5, timeout_s=10)


def test_a_fork_cannot_use_or_harm_its_parents_session(cluster):
    code = """
        import os, numpy as np
        x = gs.placeholder(gs.float64)
        y, big = x + 1, np.ones(100_000)
        session.run(y, {x: big})
        if not os.fork():
            try:
                session.run(y, {x: big})
            except gs.errors.FailedPreconditionError:
                session.close()
                os._exit(0 if gs.Session(session.sess_str).run(y, {x: 1}) == 2 else 1)
            os._exit(2)
        assert os.wait()[1] == 0
        assert session.run(y, {x: big}).min() == 2
    """
    assert client(cluster, code).wait() == 0


def test_a_client_with_few_descriptors_fetches_many_large_tensors(cluster):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        x = gs.placeholder(gs.int32, [])
        results = session.run([gs.fill([10_000], x + n) for n in range(300)], {x: 0})
        assert [result[-1] for result in results] == list(range(300))
    """
    assert client(cluster, code).wait() == 0


def test_the_longest_timeout_means_none(cluster_session):
    options = gs.RunOptions(timeout_in_ms=2**63 - 1)
    assert cluster_session.run(gs.constant(1), options=options) == 1
