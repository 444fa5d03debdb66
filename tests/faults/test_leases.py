"""Steps that a client starts on the tasks itself keep every promise of the others."""

import os
import signal
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
from support.clusters import PS, WORKER0, WORKER1, held, wait_until
from support.faults import (
    HEARTBEAT_TIMEOUT_S,
    frozen,
    pid_of,
    restart,
    unavailable,
    use_route,
    wait_until_whole,
    warm_up,
)

import graphspan as gs
from graphspan.protocol import messages
from graphspan.protocol.client import ClusterConnector, MasterClient
from graphspan.protocol.relays import MAX_RELAYED_BYTES
from graphspan.session.steps import leases


@pytest.fixture
def route(monkeypatch):
    """In place of the package's: leases are taken when a user's would be, however busy the host."""
    monkeypatch.setattr(leases, "PATIENCE_S", 30)


@pytest.fixture
def session(breakable):
    wait_until(lambda: held(breakable, "leased_plans") == 0)
    with gs.Session(breakable.target) as opened:
        yield opened


@pytest.fixture
def through_master(monkeypatch):
    """Has an item for each step that is sent to the master."""
    runs, call = [], MasterClient.call

    def counted(self, message, *args, **kwargs):
        if message[0] == messages.RUN:
            runs.append(message)
        return call(self, message, *args, **kwargs)

    monkeypatch.setattr(MasterClient, "call", counted)
    return runs


class Rounds:
    """A leased loop over all tasks, which counts its passes on WORKER1. PS is no entry or exit."""

    def __init__(self, cluster, session):
        self._session, self._limit = session, gs.placeholder(gs.int64, [])
        with gs.device(WORKER1):
            self._passes = gs.Variable(0, dtype=gs.int64)

        def body(count):
            with gs.device(PS):
                count = count + 1
            with gs.device(WORKER1):
                return count + self._passes.assign_add(count * 0 + 1) * 0

        with gs.device(WORKER0):
            self._loop = gs.while_loop(lambda n: n < self._limit, body, [gs.constant(0, gs.int64)])
        session.run(self._passes.initializer)
        warm_up(session, self._loop, {self._limit: 0})
        assert held(cluster, "leased_plans") == 1

    def run(self, limit=1 << 60, options=None):
        return self._session.run(self._loop, {self._limit: limit}, options)

    def passes(self):
        return self._session.submit(self._passes).result()


def relay():
    with gs.device(WORKER0):
        x = gs.placeholder(gs.float32, [None])
        y = x + 1
    with gs.device(WORKER1):
        return x, y * 2


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_a_repeated_step_runs_without_the_master(breakable, transport, through_master):
    x, z = relay()
    with gs.device(PS):
        name = gs.placeholder(gs.string, [])
        fetches = [gs.identity(name), z, gs.size(x)]
    with gs.Session(breakable.target, config=gs.ConfigProto(transport=transport)) as session:
        for value in range(200):
            fed = np.full(value * 80, value, np.float32)
            echo, doubled, size = session.run(fetches, {name: str(value), x: fed})
            assert (echo, size) == (str(value).encode(), fed.size)
            np.testing.assert_array_equal(doubled, 2 * fed + 2)
            assert doubled.flags.writeable
        assert len(through_master) == leases.STEPS_BEFORE_LEASE
        with frozen(pid_of(breakable, "master")):
            assert session.run(fetches, {name: "", x: [1]})[1] == 4
    wait_until(lambda: held(breakable, "leased_plans") == held(breakable, "steps") == 0)


def test_a_client_that_reaches_only_the_master_goes_through_it(
    breakable, session, through_master, monkeypatch
):
    attempts = []

    def refuse(self, address, timeout_s):
        attempts.append(address)
        raise gs.errors.UnavailableError(message="no route")

    monkeypatch.setattr(ClusterConnector, "open_task_channel", refuse)
    x, z = relay()
    assert [session.run(z, {x: [n]}) for n in range(150)] == list(range(2, 302, 2))
    assert (len(through_master), len(attempts)) == (150, 1)
    wait_until(lambda: held(breakable, "leased_plans") == 0)


def test_large_feeds_and_fetches_go_through_the_master(session, through_master):
    with gs.device(WORKER0):
        x, count = gs.placeholder(gs.uint8, [None]), gs.placeholder(gs.int32, [1])
    with gs.device(WORKER1):
        y = gs.tile(x[:1], count)
    warm_up(session, y, {x: [1], count: [1]})
    through_master.clear()
    assert session.run(y, {x: np.ones(MAX_RELAYED_BYTES + 1, np.uint8), count: [1]}) == 1
    assert len(through_master) == 1
    for _ in range(50):
        assert session.run(y, {x: [1], count: [1 << 20]}).sum() == 1 << 20
    assert len(through_master) == 50, "only the first of those was leased"


def test_a_traced_step_runs_beside_a_lease(breakable, session):
    x, z = relay()
    warm_up(session, z, {x: [1]})
    metadata, options = gs.RunMetadata(), gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE)
    assert session.run(z, {x: [2]}, options, metadata) == 6
    assert len(metadata.step_stats.dev_stats) >= 2
    assert session.run(z, {x: [3]}) == 8 and held(breakable, "leased_plans") == 1


def test_an_error_names_its_node_and_ends_the_lease(breakable, session, through_master):
    x, z = relay()
    with gs.device(PS):
        pair = gs.reshape(z, [2], name="pair")
    warm_up(session, pair, {x: [1, 2]})
    through_master.clear()
    with pytest.raises(gs.errors.InvalidArgumentError, match="job:ps") as caught:
        session.run(pair, {x: [1, 2, 3]})
    assert caught.value.op is pair.op and not through_master
    assert held(breakable, "leased_plans") == held(breakable, "steps") == 0
    warm_up(session, pair, {x: [1, 2]})
    assert held(breakable, "leased_plans") == 1


def test_a_timeout_stops_the_step_on_every_task(breakable, session):
    rounds = Rounds(breakable, session)
    with pytest.raises(gs.errors.DeadlineExceededError, match=f"stopped on .*{WORKER1}"):
        rounds.run(options=gs.RunOptions(timeout_in_ms=300))
    assert held(breakable, "steps") == held(breakable, "leased_plans") == 0
    assert rounds.run(3) == 3


def test_ctrl_c_stops_the_step_on_every_task(breakable, session, background):
    rounds = Rounds(breakable, session)

    def press():
        wait_until(rounds.passes)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        background(press)
        rounds.run()
    wait_until(lambda: held(breakable, "steps") == held(breakable, "leased_plans") == 0)
    assert rounds.run(3) == 3


def test_closing_the_session_cancels_the_step(breakable, session, background):
    rounds = Rounds(breakable, session)
    running = background(rounds.run)
    wait_until(rounds.passes)
    session.close()
    with pytest.raises(gs.errors.CancelledError):
        running.result()
    wait_until(lambda: held(breakable, "steps") == 0)


def test_the_master_can_tell_whether_a_leased_step_is_running(breakable, session, background):
    rounds = Rounds(breakable, session)
    assert not session._remote.ask(messages.OpenSteps)
    background(rounds.run)
    wait_until(rounds.passes)
    assert len(session._remote.ask(messages.OpenSteps)) == 1


@pytest.mark.parametrize(
    "victim", [PS, WORKER0, pytest.param(WORKER1, marks=pytest.mark.slow), "master"]
)
def test_a_killed_process_is_named(breakable, session, background, victim):
    rounds, pid = Rounds(breakable, session), pid_of(breakable, victim)
    running = background(rounds.run)
    wait_until(rounds.passes)
    with unavailable(breakable.target if victim == "master" else victim, within_s=2):
        os.kill(pid, signal.SIGKILL)
        running.result()
    wait_until_whole(breakable.target, without=pid)
    wait_until(lambda: held(breakable, "steps") == held(breakable, "leased_plans") == 0)


@pytest.mark.parametrize("victim", [WORKER0, "master"])
def test_a_frozen_process_is_named_and_starts_nothing_late(breakable, session, victim):
    rounds = Rounds(breakable, session)
    name = breakable.target if victim == "master" else victim
    with frozen(pid_of(breakable, victim)), unavailable(name, within_s=HEARTBEAT_TIMEOUT_S):
        rounds.run()
    wait_until_whole(breakable.target)
    wait_until(lambda: held(breakable, "steps") == 0)
    assert (rounds.passes() > 0) == (victim == "master")


def test_a_task_that_restarts_between_two_steps_fails_neither(breakable, session):
    x, z = relay()
    with gs.device(PS):
        z = z + 1
    warm_up(session, z, {x: [1]})
    restart(breakable, WORKER1)
    assert session.run(z, {x: [2]}) == 7


def test_arrays_run_under_a_lease_and_are_freed(breakable, session, through_master):
    array = session.put(np.zeros((4, 3)), gs.Mesh({"rows": 2}).split("rows"))
    for count in range(1, 100):
        array = array + 1
        assert float(array.sum()) == 12 * count
    assert len(through_master) < 50
    del array
    wait_until(lambda: held(breakable, "array_bytes") == 0)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["master", "leased"])
def test_a_task_that_dies_inside_a_tree_is_named(fresh_graph, monkeypatch, background, way):
    use_route(monkeypatch, way)
    tasks, x = [f"/job:worker/task:{n}" for n in range(12)], gs.placeholder(gs.int32, [None])
    fetches = []
    for n, task in enumerate(tasks):
        with gs.device(task):
            fetches.append(x + n)
    with (
        gs.LocalCluster({"worker": len(tasks)}) as cluster,
        gs.Session(cluster.target) as session,
    ):

        def check():
            for length in (1, 10_000, 100_000, 1):
                results = session.run(fetches, {x: np.ones(length, np.int32)})
                assert [own.sum() / length for own in results] == list(range(1, 13))

        def repeat():
            while True:
                check()

        for victim in tasks[1:3]:
            check()
            pid = pid_of(cluster, victim)
            running = background(repeat)
            with unavailable(victim, within_s=2):
                os.kill(pid, signal.SIGKILL)
                running.result()
            wait_until_whole(cluster.target, without=pid)
        check()
        assert held(cluster, "steps") == 0


CLIENT = """
import sys
import graphspan as gs
from graphspan.session.steps import leases
leases.PATIENCE_S = 30
start = gs.placeholder(gs.float32, [])
with gs.device("/job:worker/task:1"):
    loop = gs.while_loop(lambda x: x > 0, lambda x: x * start, [start])
session = gs.Session(sys.argv[1])
for _ in range(50):
    session.run(loop, {start: 0})
print(flush=True)
session.run(loop, {start: 1})
"""


def test_the_step_of_a_killed_client_stops(breakable, session):
    command = [sys.executable, "-c", CLIENT, breakable.target]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
        try:
            assert client.stdout.readline()
            wait_until(lambda: held(breakable, "steps") and held(breakable, "leased_plans"))
        finally:
            client.kill()
    wait_until(lambda: held(breakable, "steps") == held(breakable, "leased_plans") == 0)


def test_threads_share_a_plan_and_each_gets_its_own_results(session, background):
    x, z = relay()

    def run(first):
        return [session.run(z, {x: [n]}) for n in range(first, first + 200)]

    for first, results in [(first, background(run, first)) for first in range(0, 4000, 1000)]:
        assert results.result() == [2 * n + 2 for n in range(first, first + 200)]


def test_leases_are_few_and_give_their_descriptors_back(breakable, session):
    x, z = relay()
    warm_up(session, z, {x: [1]})  # The tasks keep the links between them.
    pids = os.getpid(), *(pid_of(breakable, name) for name in ("master", WORKER0, WORKER1))

    def descriptors():
        return np.array([psutil.Process(pid).num_fds() for pid in pids])

    before = descriptors()
    with gs.Session(breakable.target) as other:
        for n in range(leases.MAX_LEASES + 3):
            with gs.device(WORKER1):
                warm_up(other, z + n, {x: [1]})
        wait_until(lambda: held(breakable, "leased_plans") == leases.MAX_LEASES + 1)
    wait_until(lambda: (descriptors() <= before).all())
