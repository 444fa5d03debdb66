"""Synchronous replicas: exact means, backups, and what happens when one goes."""

import contextlib
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.clusters import WORKER1, held, wait_until

import graphspan as gs
from graphspan.ops.distributed.replica_barrier import Barrier, Rules
from graphspan.train.replicas import sync_replicas


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(sync_replicas, "_LOST_WAIT_S", 0.1)


class Replica:
    """Subtracts the mean of what the replicas feed from one variable."""

    def __init__(self, target, container, index, aggregate=2, total=2, tokens=0, rate=lambda: 1.0):
        setter = gs.train.replica_device_setter(1, worker_device=f"/job:worker/task:{index % 2}")
        with gs.Graph().as_default(), gs.container(container), gs.device(setter):
            self.step = gs.train.get_or_create_global_step()
            self.v, self.x = gs.Variable(0.0, name="v"), gs.placeholder(gs.float32, [])
            descent = gs.train.GradientDescentOptimizer(rate())
            optimizer = gs.train.SyncReplicasOptimizer(descent, aggregate, total)
            with gs.name_scope(f"replica{index}"):  # Two of them may share a task.
                self.train_op = optimizer.minimize(self.v * self.x, self.step)
            hooks = [optimizer.make_session_run_hook(index == 0, tokens)]
            self.session = gs.train.MonitoredTrainingSession(target, index == 0, hooks=hooks)

    def train(self, value):
        return self.session.run(self.train_op, {self.x: value})

    def read(self):
        return self.session.run([self.step, self.v])

    def vanish(self):
        self.session.__exit__(KeyError, KeyError(), None)


@pytest.fixture
def start(cluster):
    """Starts a replica of this test's model."""
    with contextlib.ExitStack() as stack:

        def start(index, **options):
            replica = Replica(cluster.target, start.container, index, **options)
            stack.callback(replica.vanish)
            return replica

        start.container = uuid.uuid4().hex
        start.sessions = lambda: held(cluster, "sessions")
        yield start


def together(replicas, values):
    with ThreadPoolExecutor(len(replicas)) as pool:
        return list(pool.map(Replica.train, replicas, values))


def test_replicas_in_lockstep_equal_one_client_with_all_their_rows(cluster):
    rng, container = np.random.default_rng(0), uuid.uuid4().hex
    table, ids = rng.normal(size=(6, 3)), np.array([[0, 5, 5], [5, 0, 0]])

    def model(rows):
        parts = gs.fixed_size_partitioner(2)
        embeddings = gs.get_variable("table", initializer=table, partitioner=parts)
        scale = gs.Variable(np.ones(3), name="scale")
        loss = gs.reduce_mean(gs.tanh(gs.nn.embedding_lookup(embeddings, rows) * scale))
        return loss, gs.train.get_or_create_global_step(), gs.train.ExponentialMovingAverage(0.5)

    def replica(index):
        with gs.Graph().as_default(), gs.container(container):
            with gs.device(gs.train.replica_device_setter(1)):
                loss, step, averages = model(ids[index])
                trained = gs.trainable_variables()
                optimizer = gs.train.SyncReplicasOptimizer(
                    gs.train.AdagradOptimizer(0.5), 2, 2, averages, trained
                )
                train = optimizer.minimize(loss, step)
            final = gs.train.FinalOpsHook({v.name: v for v in gs.global_variables()})
            hooks = [optimizer.make_session_run_hook(index == 0, 0), final]
            target = f"{cluster.target}/job:worker/task:{index}"
            with gs.train.MonitoredTrainingSession(target, index == 0, hooks=hooks) as session:
                assert [session.run(train) for _ in range(20)] == list(range(1, 21))
            return final.final_ops_values

    with ThreadPoolExecutor(2) as pool:
        actual, _ = pool.map(replica, (0, 1))
    with gs.Graph().as_default(), gs.Session() as session:
        loss, step, averages = model(ids.reshape(-1))
        with gs.control_dependencies([gs.train.AdagradOptimizer(0.5).minimize(loss, step)]):
            train = averages.apply(gs.trainable_variables())
        session.run(gs.global_variables_initializer())
        for _ in range(20):
            session.run(train)
        expected = session.run({v.name: v for v in gs.global_variables()})
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_allclose(actual[name], expected[name], 1e-10, err_msg=name)


def test_a_backups_late_gradient_is_dropped_and_its_loss_is_outlasted(start):
    chief, quick, slow = (start(index, total=3) for index in range(3))
    assert together([chief, quick], [1, 3]) == [1, 1]
    assert slow.train(1000) == 1
    assert together([chief, slow], [2, 4]) == [2, 2]
    assert chief.read() == [2, -5]
    quick.vanish()
    together([chief, slow], [1, 1])
    wait_until(lambda: chief.read() == [3, -6])


def test_one_replica_can_supply_several_gradients(start):
    alone = start(0, aggregate=3, total=1, tokens=2)
    assert [alone.train(value) for value in (1, 2, 6, 1, 1, 1)] == [0, 0, 1, 1, 1, 2]
    assert alone.read() == [2, -4]


@pytest.mark.parametrize(("lost", "name"), [(0, "chief"), (1, "replica")])
def test_a_lost_replica_is_an_error_for_the_one_that_waits(start, lost, name):
    replicas = [start(0), start(1)]
    assert together(replicas, [1, 1]) == [1, 1]
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(replicas[1 - lost].train, 1)
        replicas[lost].vanish()
        with pytest.raises(gs.errors.UnavailableError, match=f"{name} on .*task:{lost} is lost"):
            waiting.result()


def test_a_killed_client_is_an_error_until_another_takes_its_place(cluster, start):
    chief = start(0, tokens=2)
    code = f"""if True:
        import os, runpy
        kind = runpy.run_path({__file__!r})["Replica"]
        replica = kind({cluster.target!r}, {start.container!r}, 1)
        os.kill(os.getpid(), 9)"""
    sessions = held(cluster, "sessions")
    paths = f"import sys; sys.path[:] = {sys.path!r}\n"
    assert subprocess.run([sys.executable, "-c", paths + code]).returncode == -9
    wait_until(lambda: held(cluster, "sessions") <= sessions)
    with pytest.raises(gs.errors.UnavailableError, match=f"{WORKER1} is lost"):
        chief.train(1)
    other = start(1)
    assert chief.train(1000) == 0  # The round has begun again, so this one is stale.
    together([chief, other], [1, 3])
    wait_until(lambda: chief.read() == [1, -2])


def test_a_replica_that_comes_back_counts_once_in_an_update(start):
    chief, first = start(0), start(1)
    with pytest.raises(gs.errors.DeadlineExceededError):  # After its gradient was added.
        first.session.run(first.train_op, {first.x: 1000}, gs.RunOptions(timeout_in_ms=500))
    sessions = start.sessions()
    first.vanish()
    wait_until(lambda: start.sessions() < sessions)
    second = start(1)

    def until_updated(replica, value):
        while replica.train(value) == 0:
            pass

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(until_updated, [chief, second], [1, 3]))
    assert chief.read() == [1, -2]


def test_a_wait_that_was_cut_short_does_not_break_the_lockstep():
    barrier, rules = Barrier(), Rules(2, 2, 10, 600)
    for name in ("chief", "other"):
        barrier.join(name, name, name)
    barrier.open("chief", 0)
    barrier.add_tokens(0)
    assert barrier.arrive(barrier.round, rules) and barrier.arrive(barrier.round, rules)
    barrier.stop_waiting(barrier.round)
    barrier.end_update(1, rules)
    assert barrier.arrive(barrier.round, rules)
    assert not barrier.may_go_on("chief", barrier.round, rules, 0)


def test_a_chief_without_a_hook_may_leave_first_at_the_last_step(cluster):
    container = uuid.uuid4().hex

    def replica(index):
        with gs.Graph().as_default(), gs.container(container):
            with gs.device(gs.train.replica_device_setter(1)):
                step, v = gs.train.get_or_create_global_step(), gs.Variable(0.0)
                optimizer = gs.train.SyncReplicasOptimizer(gs.train.GradientDescentOptimizer(1), 2)
                train = optimizer.minimize(v, step)
            tokens = optimizer.get_init_tokens_op()
            local = optimizer.local_step_init_op if index else optimizer.chief_init_op
            supervisor = gs.train.Supervisor(is_chief=index == 0, local_init_op=local)
            target = f"{cluster.target}/job:worker/task:{index}"
            return supervisor.prepare_or_wait_for_session(target), train, tokens

    (chief, chiefs_step, tokens), (other, train, _) = replica(0), replica(1)
    with other:
        with chief:
            chief.run(tokens)
            chief.run(chiefs_step)
            chief.run(chiefs_step)
        assert other.run(train) == 0
        with pytest.raises(gs.errors.UnavailableError, match=r"chief .* is lost"):
            other.run(train)


def test_a_replica_that_never_starts_is_an_error(start, monkeypatch):
    monkeypatch.setattr(sync_replicas, "_ABSENT_WAIT_S", 0.1)
    with pytest.raises(gs.errors.UnavailableError, match="not all replicas have started"):
        start(0).train(1)


@pytest.mark.parametrize("finished", [0, 1])
def test_a_replica_that_finishes_ends_the_training_of_the_others(start, finished):
    replicas = [start(0), start(1)]
    replicas[finished].session.close()
    with pytest.raises(gs.errors.OutOfRangeError, match="has finished"):
        replicas[1 - finished].train(1)


def test_a_failure_of_the_chiefs_update_reaches_its_step(start):
    chief = start(0, aggregate=1, total=1, rate=lambda: gs.placeholder(gs.float32, [], "rate"))
    with pytest.raises(gs.errors.InvalidArgumentError, match=r"feed a value for .*'rate'"):
        chief.train(1)


def test_supervisors_drive_it_with_a_queue_runner(cluster):
    container = uuid.uuid4().hex

    def replica(index):
        with gs.Graph().as_default(), gs.container(container):
            with gs.device(gs.train.replica_device_setter(1)):
                step, v = gs.train.get_or_create_global_step(), gs.Variable(0.0)
                optimizer = gs.train.SyncReplicasOptimizer(gs.train.GradientDescentOptimizer(1), 2)
                train = optimizer.minimize(v, step)
            tokens = optimizer.get_init_tokens_op(0)
            supervisor = gs.train.Supervisor(
                is_chief=index == 0,
                local_init_op=optimizer.local_step_init_op if index else optimizer.chief_init_op,
                ready_for_local_init_op=optimizer.ready_for_local_init_op,
            )
            with supervisor.managed_session(f"{cluster.target}/job:worker/task:{index}") as session:
                if index == 0:
                    session.run(tokens)
                    supervisor.start_queue_runners(session, [optimizer.get_chief_queue_runner()])
                while session.run(train) < 5:
                    pass
                return session.run([step, v])

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(replica, (0, 1))) == [[5, -5], [5, -5]]
