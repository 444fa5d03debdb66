"""A monitored session outlasts the loss of any process, and ends with exactly the same weights."""

import os
import random
import signal
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.clusters import PS, WORKER0, WORKER1, wait_until
from support.speed import only_first

import graphspan as gs
from graphspan.train.replicas import sync_replicas

PS1 = "/job:ps/task:1"
BATCHES = np.random.default_rng(0).normal(size=(16, 8, 6)).astype(np.float32)


@pytest.fixture(scope="module")
def own_cluster():
    with gs.LocalCluster({"ps": 2, "worker": 2}) as cluster:
        yield cluster


def kill(cluster, name, wait=False):
    """Kill a task or the master once it is up; with `wait`, return when it is up again."""

    def pid():
        try:
            up = {task.name: task.pid for task in cluster.tasks() if task.state == "alive"}
            return {**up, "master": cluster.master_pid}.get(name)
        except gs.errors.UnavailableError:
            return None

    wait_until(pid)
    os.kill(victim := pid(), signal.SIGKILL)
    if wait:
        wait_until(lambda: pid() not in (None, victim))


def model():
    """Its batch is chosen by the global step, and each worker computes a layer."""
    gs.set_random_seed(1)
    with gs.container(uuid.uuid4().hex), gs.device(gs.train.replica_device_setter(2)):
        step = gs.train.get_or_create_global_step()
        layer = batch = gs.gather(BATCHES, step % len(BATCHES))
        for task in (WORKER0, WORKER1):
            weights = gs.get_variable(f"weights{task[-1]}", [6, 6])
            with gs.device(task):
                layer = gs.tanh(layer @ weights)
        loss = gs.reduce_mean((layer - batch) ** 2)
        return gs.train.AdamOptimizer(0.01).minimize(loss, step, colocate_gradients_with_ops=True)


def train(cluster, folder, steps, *hooks):
    """Return every variable, as the last checkpoint has it."""
    with gs.Graph().as_default():
        train_op = model()
        with gs.train.MonitoredTrainingSession(
            cluster.target,
            checkpoint_dir=folder,
            hooks=[gs.train.StopAtStepHook(steps), *hooks],
            save_checkpoint_steps=7,
            save_summaries_steps=None,
        ) as session:
            while not session.should_stop():
                session.run(train_op)
    return {n: gs.train.load_variable(folder, n) for n, _ in gs.train.list_variables(folder)}


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_array_equal(actual[name], expected[name], name, strict=True)


class Killer(gs.train.SessionRunHook):
    """Kills each victim a moment after some step begins: within a step, a save or a recovery."""

    def __init__(self, cluster, rng, victims, steps):
        moments = sorted(rng.sample(range(steps - 1), len(victims)))
        self.plan = [(at, rng.uniform(0, 0.004), victims.pop()) for at in moments]
        self.cluster, self.timers, self.runs, self.sessions = cluster, [], 0, 0
        self.last = steps - 1

    def after_create_session(self, session, coord):
        self.sessions += 1

    def before_run(self, run_context):
        if self.plan and self.plan[0][0] == self.runs:
            _, delay_s, victim = self.plan.pop(0)
            self.timers.append(threading.Timer(delay_s, kill, (self.cluster, victim)))
            self.timers[-1].start()
        if self.runs == self.last:  # Every kill lands before training ends.
            for timer in self.timers:
                timer.join()
        self.runs += 1


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", only_first(1, range(9)))
def test_seeded_kills_change_no_bit_of_the_weights(own_cluster, tmp_path, seed):
    rng = random.Random(seed)
    victims = [PS, PS1, WORKER0, WORKER1, *["master"] * (seed % 2)]
    rng.shuffle(victims)
    expected = train(own_cluster, tmp_path / "calm", 60)
    killer = Killer(own_cluster, rng, victims, 60)
    assert_same(train(own_cluster, tmp_path / "disturbed", 60, killer), expected)
    assert expected["global_step"] == 60
    assert killer.plan == [] and killer.sessions > 1


class KillAt(gs.train.SessionRunHook):
    """Kills a parameter server, and lets it restart, at the `count`th call of one method."""

    def __init__(self, cluster, method, count):
        self.calls = 0

        def call(*arguments):
            self.calls += 1
            if self.calls == count:
                kill(cluster, PS1, wait=True)
            if method == "end":
                arguments[0].run(gs.global_variables())

        setattr(self, method, call)


@pytest.mark.timeout(600)
def test_a_restart_between_steps_or_after_the_last_loses_nothing(own_cluster, tmp_path):
    expected = train(own_cluster, tmp_path / "calm", 10)
    moments = ("before_run", 9), ("after_run", 11), ("end", 1)
    hooks = [KillAt(own_cluster, *moment) for moment in moments]
    assert_same(train(own_cluster, tmp_path / "disturbed", 10, *hooks), expected)
    # Both of the first two losses go back to the checkpoint of step 7.
    assert [hook.calls for hook in hooks] == [15, 14, 2]


def replica(target, folder, index, *hooks, steps=12, saver=gs.train.Saver):
    """One of two clients in lockstep."""
    setter = gs.train.replica_device_setter(2, worker_device=f"/job:worker/task:{index}")
    container = uuid.uuid5(uuid.NAMESPACE_URL, str(folder)).hex
    with gs.Graph().as_default(), gs.container(container), gs.device(setter):
        step = gs.train.get_or_create_global_step()
        weights = gs.Variable(np.ones(6, np.float32), name="weights")
        batch = gs.gather(BATCHES[:, index], step % len(BATCHES))
        optimizer = gs.train.SyncReplicasOptimizer(gs.train.AdamOptimizer(0.1), 2)
        train_op = optimizer.minimize(gs.reduce_sum((weights - batch) ** 2), step)
        sync = optimizer.make_session_run_hook(index == 0, num_tokens=0)
        with gs.train.MonitoredTrainingSession(
            target,
            index == 0,
            folder,
            gs.train.Scaffold(saver=saver()),
            hooks=[sync, gs.train.StopAtStepHook(last_step=steps), *hooks],
            save_checkpoint_steps=5,
            save_summaries_steps=None,
        ) as session:
            while not session.should_stop():
                session.run(train_op)


def weights_after(cluster, folder, *hooks, **options):
    """The hooks are the second replica's."""
    with ThreadPoolExecutor(2) as pool:
        chief = pool.submit(replica, cluster.target, folder, 0, **options)
        pool.submit(replica, cluster.target, folder, 1, *hooks, **options).result()
        chief.result()
    assert gs.train.load_variable(folder, "global_step") == options.get("steps", 12)
    return gs.train.load_variable(folder, "weights")


@pytest.fixture(scope="module")
def calm_weights(own_cluster, tmp_path_factory):
    return weights_after(own_cluster, tmp_path_factory.mktemp("calm"))


@pytest.mark.timeout(600)
def test_synchronous_replicas_recover_together(own_cluster, tmp_path, calm_weights):
    killer = KillAt(own_cluster, "before_run", 8)
    assert_array_equal(weights_after(own_cluster, tmp_path, killer), calm_weights)
    assert killer.calls > 12


@pytest.mark.timeout(600)
def test_a_chief_that_restores_slowly_after_a_master_restart_is_waited_for(
    own_cluster, tmp_path, calm_weights, monkeypatch
):
    monkeypatch.setattr(sync_replicas, "_LOST_WAIT_S", 0.1)
    # No notice gets through while the master is down.
    monkeypatch.setattr(sync_replicas._SyncReplicasHook, "_before_recovery", lambda *_: None)
    stepping = threading.Event()

    class SlowSaver(gs.train.Saver):
        def restore(self, *arguments):
            assert stepping.wait(120)
            threading.Event().wait(1.2)  # Longer than a replica waits for one that is lost.
            super().restore(*arguments)

    class Watch(gs.train.SessionRunHook):
        runs = sessions = 0

        def after_create_session(self, session, coord):
            self.sessions += 1

        def before_run(self, run_context):
            self.runs += 1
            if self.sessions > 1:
                stepping.set()
            if self.runs == 8:
                kill(own_cluster, "master")

    actual = weights_after(own_cluster, tmp_path, Watch(), saver=SlowSaver)
    assert stepping.is_set()
    assert_array_equal(actual, calm_weights)


CLIENT = """
import os, runpy, sys, threading

import graphspan as gs
from graphspan.train.replicas import sync_replicas

file, target, folder, index, fatal_run, delay_s = sys.argv[1:]
sync_replicas._LOST_WAIT_S = 120  # A busy machine starts a process slowly.

class Die(gs.train.SessionRunHook):
    runs = 0

    def before_run(self, run_context):
        self.runs += 1
        if self.runs == int(fatal_run):
            threading.Timer(float(delay_s), os.kill, (os.getpid(), 9)).start()
        elif self.runs == int(fatal_run) + 2 > 2:
            threading.Event().wait()

runpy.run_path(file)["replica"](target, folder, int(index), Die())
"""


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", only_first(1, range(9)))
def test_seeded_kills_of_the_client_processes_change_no_bit_of_the_weights(
    own_cluster, tmp_path, calm_weights, seed
):
    def client(index):
        """Start it again after each death, as a job scheduler does."""
        rng = random.Random(2 * seed + index)
        moments = [(rng.randint(2, 8), rng.uniform(0, 0.004)), (0, 0)]
        command = [sys.executable, "-c", CLIENT, __file__, own_cluster.target, tmp_path, str(index)]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        return [
            subprocess.run([*command, *map(str, moment)], env=environment, timeout=280).returncode
            for moment in moments
        ]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(client, (0, 1))) == [[-9, 0]] * 2
    assert_array_equal(gs.train.load_variable(tmp_path, "weights"), calm_weights)
