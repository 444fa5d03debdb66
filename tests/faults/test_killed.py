"""A killed process gives an error, not a hang, and the same session goes on afterwards."""

import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
from support.clusters import PS, WORKER0, WORKER1, endless_loop, held, wait_until
from support.faults import Gate, pid_of, restart, unavailable, wait_until_whole, warm_up

import graphspan as gs


def test_killed_worker_fails_only_the_steps_that_use_it(breakable, background, tmp_path):
    gate = Gate(tmp_path, WORKER1)
    with gs.device(PS):
        begun = gs.Variable(0.0)
        bump = begun.assign_add(1.0)
    with gs.device(WORKER1):
        relayed = begun + 0
        step = bump + gate.zero
    with gs.device(WORKER0):
        elsewhere = begun + 0
    pid = pid_of(breakable, WORKER1)
    with gs.Session(breakable.target) as session:
        session.run(begun.initializer)
        warm_up(session, relayed)
        running = background(session.run, step)
        gate.wait_until_reached()
        wait_until(lambda: session.run(relayed) == 1)
        with unavailable(WORKER1, within_s=2):
            os.kill(pid, signal.SIGKILL)
            running.result()
        assert session.run(elsewhere) == 1
        wait_until_whole(breakable.target, without=pid)
        assert session.run(relayed) == 1, "the step must not have been tried again"
        gate.open()
        assert session.run(step) == 2


@pytest.mark.parametrize(("transport", "victim"), [("tcp", PS), ("tcp", WORKER1), ("auto", PS)])
def test_worker_killed_while_large_tensors_move(breakable, background, transport, victim):
    rounds = gs.placeholder(gs.int32, [])
    with gs.device(WORKER0):
        passes = gs.Variable(0)

    def body(count, value):
        for device in (WORKER1, PS):
            with gs.device(device):
                value = value + 1
        with gs.device(WORKER0):
            return passes.assign_add(gs.cast(value[0] > 0, gs.int32)), value

    with gs.device(PS):
        start = gs.fill([4 << 20], gs.cast(rounds * 0, gs.float32))
    _, value = gs.while_loop(lambda n, _: n < rounds, body, [0, start], parallel_iterations=2)
    pid = pid_of(breakable, victim)
    with gs.Session(breakable.target, config=gs.ConfigProto(transport=transport)) as session:
        session.run(passes.initializer)
        running = background(session.run, value, {rounds: 1 << 30})
        wait_until(lambda: session.run(passes) > 1)
        with unavailable(victim, within_s=2):
            os.kill(pid, signal.SIGKILL)
            running.result()
        wait_until_whole(breakable.target, without=pid)
        session.run(passes.initializer)
        assert (session.run(value, {rounds: 3}) == 6).all()
        wait_until(lambda: held(breakable, "steps") == held(breakable, "leases") == 0)


def test_state_of_a_restarted_task_is_never_silently_reset(breakable):
    with gs.device(WORKER1):
        weights = gs.Variable(1, name="weights")
        numbers = gs.data.Dataset.range(10)
        iterator = gs.data.make_initializable_iterator(numbers)
        element = iterator.get_next()
        one_shot = gs.data.make_one_shot_iterator(numbers).get_next()
        unused = gs.data.make_one_shot_iterator(numbers).get_next()
    private = gs.ConfigProto(isolate_session_state=True)
    with (
        gs.Session(breakable.target) as session,
        gs.Session(breakable.target, config=private) as isolated,
    ):
        session.run([weights.initializer, iterator.initializer])
        isolated.run(weights.initializer)
        assert session.run([element, one_shot]) == [0, 0]
        restart(breakable, WORKER1)
        with gs.Session(breakable.target) as later:
            uses = [(session, use) for use in (weights, weights.assign_add(1), element, one_shot)]
            for user, use in [*uses, (isolated, weights), (later, weights)] * 2:
                with pytest.raises(gs.errors.FailedPreconditionError) as caught:
                    user.run(use)
                for words in (WORKER1, "task restarted", "must be restored"):
                    assert words in caught.value.message
            assert later.run(one_shot) == 0
        session.run([weights.initializer, iterator.initializer])
        assert session.run([weights, element, unused]) == [1, 0, 0]


def test_killed_master_comes_back_and_shared_variables_survive(breakable, background):
    loop, passes = endless_loop(PS, WORKER1)
    with gs.device(WORKER0):
        one_shot = gs.data.make_one_shot_iterator(gs.data.Dataset.range(10)).get_next()
        large = gs.reduce_sum(gs.constant(np.ones(1 << 20, np.int64)) * passes)
    pid = pid_of(breakable, "master")
    private = gs.ConfigProto(isolate_session_state=True)
    with (
        gs.Session(breakable.target) as session,
        gs.Session(breakable.target, config=private) as isolated,
    ):
        for user in (session, isolated):
            user.run(passes.initializer)
        assert session.run([one_shot, large]) == [0, 0]
        warm_up(isolated, passes)
        running = background(session.run, loop)
        wait_until(lambda: session.run(passes) > 0)
        with unavailable(breakable.target, within_s=2):
            os.kill(pid, signal.SIGKILL)
            running.result()
        with unavailable(breakable.target, within_s=2):
            isolated.run(passes)
        wait_until_whole(breakable.target, without=pid)
        count = session.run(passes)
        assert count > 0
        assert session.run(large) == count << 20
        for user, use in ((session, one_shot), (isolated, passes)):
            with pytest.raises(gs.errors.FailedPreconditionError, match="master restarted"):
                user.run(use)
    wait_until(lambda: held(breakable, "sessions") == 0)


CLIENT = """
import sys
import graphspan as gs
with gs.device("/job:ps/task:0"):
    private = gs.Variable(gs.ones([1 << 22]))
    element = gs.data.make_one_shot_iterator(gs.data.Dataset.range(9).prefetch(2)).get_next()
with gs.device("/job:worker/task:1"):
    loop = gs.while_loop(lambda x: x > 0, lambda x: gs.reduce_max(private) * x, [1.0])
session = gs.Session(sys.argv[1], config=gs.ConfigProto(isolate_session_state=True))
session.run([private.initializer, element])
print(flush=True)
session.run(loop)
"""


def test_an_iterator_is_not_reset_when_its_task_and_the_master_are_killed_together(breakable):
    with gs.device(WORKER1):
        numbers = gs.data.Dataset.range(10)
        used, unused = (gs.data.make_one_shot_iterator(numbers).get_next() for _ in range(2))
    pids = [pid_of(breakable, name) for name in ("master", WORKER1)]
    with gs.Session(breakable.target) as session:
        assert session.run(used) == 0
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        for pid in pids:
            wait_until_whole(breakable.target, without=pid)
        with pytest.raises(gs.errors.UnavailableError):
            session.run(used)
        for _ in range(2):
            with pytest.raises(gs.errors.FailedPreconditionError, match=f"{WORKER1} is gone"):
                session.run(used)
        assert session.run(unused) == 0


def test_killed_client_leaves_nothing_and_others_notice_nothing(breakable, background, tmp_path):
    gate = Gate(tmp_path, WORKER1)
    with gs.device(PS):
        mine = gs.Variable(7.0)
        step = mine + gate.zero
    kinds = "steps", "sessions", "plans", "iterators", "leases", "variable_bytes"
    wait_until(lambda: not any(held(breakable, kind) for kind in kinds))
    with gs.Session(breakable.target) as session:
        session.run(mine.initializer)
        running = background(session.run, step)
        gate.wait_until_reached()
        before = {kind: held(breakable, kind) for kind in kinds}
        command = [sys.executable, "-c", CLIENT, breakable.target]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
            try:
                assert client.stdout.readline()
                wait_until(lambda: held(breakable, "steps") == before["steps"] + 3)
                assert held(breakable, "variable_bytes") > 1 << 24
            finally:
                client.kill()
        wait_until(lambda: {kind: held(breakable, kind) for kind in kinds} == before)
        gate.open()
        assert running.result() == 7


def test_killed_watchdog_is_replaced_and_nothing_is_lost(breakable):
    with gs.device(PS):
        kept = gs.Variable(5)
    worker = psutil.Process(pid_of(breakable, PS))
    with gs.Session(breakable.target, config=gs.ConfigProto(isolate_session_state=True)) as session:
        session.run(kept.initializer)
        [watchdog] = worker.children()
        watchdog.kill()
        wait_until(lambda: worker.children() not in ([], [watchdog]))
        wait_until_whole(breakable.target)
        assert session.run(kept) == 5


def test_worker_killed_inside_a_collective(breakable, background, tmp_path):
    mesh, gate = gs.Mesh({"rows": 3}, [WORKER0, WORKER1, PS]), Gate(tmp_path, WORKER0)
    rounds = gs.placeholder(gs.int32, [])

    def body(count, x):
        return count + 1, x / gs.shard(gs.reduce_sum(x, 0), mesh.split())

    start = gs.shard(gs.ones([3, 100_000]) + gate.zero, mesh.split("rows"))
    result = gs.reduce_sum(gs.while_loop(lambda count, _: count < rounds, body, (0, start))[1])
    pid = pid_of(breakable, WORKER1)
    with gs.Session(breakable.target) as session:
        gate.open()
        running = background(session.run, result, {rounds: 1 << 30})
        gate.wait_until_reached()
        with unavailable(WORKER1, within_s=2):
            os.kill(pid, signal.SIGKILL)
            running.result()
        wait_until_whole(breakable.target, without=pid)
        assert session.run(result, {rounds: 2}) == pytest.approx(100_000)


def test_a_sharded_variable_outlives_the_master(breakable):
    v = gs.Variable(np.arange(5), sharding=gs.Mesh({"rows": 2}).split("rows"), name="outliving")
    total = gs.reduce_sum(v.assign_add(np.ones(5, np.int64)))
    pid = pid_of(breakable, "master")
    with gs.Session(breakable.target) as session:
        session.run(v.initializer)
        assert session.run(total) == 15
        os.kill(pid, signal.SIGKILL)
        with unavailable(breakable.target, within_s=2):
            session.run(v)
        wait_until_whole(breakable.target, without=pid)
        assert session.run(total) == 20
