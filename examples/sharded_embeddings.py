"""Factorise a rating matrix: two clients train embeddings that are sharded over two ps tasks.

Run without arguments, it starts a cluster and a client process for each worker, and then scores the
model. With `--task_index`, it is one client of the cluster that GRAPHSPAN_TARGET names. The ratings
are synthetic: products of hidden vectors, plus noise.
"""

import argparse
import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import graphspan as gs

JOBS = {"ps": 2, "worker": 2}
USERS, ITEMS, HIDDEN_WIDTH, NOISE = 2000, 1000, 4, 0.1
WIDTH, BATCH_ROWS, STEPS = 8, 512, 400
REQUIRED_ERROR = 0.25


class Ratings:
    """Every process draws the same hidden vectors, and ratings of its own."""

    def __init__(self, seed: int) -> None:
        hidden = np.random.default_rng(0)
        self._users = hidden.normal(size=(USERS, HIDDEN_WIDTH))
        self._items = hidden.normal(size=(ITEMS, HIDDEN_WIDTH)) / np.sqrt(HIDDEN_WIDTH)
        self._rng = np.random.default_rng(seed)

    def draw(self, count: int) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
        users, items = self._rng.integers(USERS, size=count), self._rng.integers(ITEMS, size=count)
        exact = (self._users[users] * self._items[items]).sum(axis=1)
        return users, items, exact + self._rng.normal(0, NOISE, count)


class Model(NamedTuple):
    inputs: tuple[gs.Tensor, gs.Tensor, gs.Tensor]
    error: gs.Tensor
    train: gs.Operation


def build_model(task_index: int) -> Model:
    """Every process builds this graph. Its variables are shared by name."""
    worker = f"/job:worker/task:{task_index}"
    with gs.device(gs.train.replica_device_setter(cluster=JOBS, worker_device=worker)):
        with gs.variable_scope(
            "embeddings",
            initializer=gs.random_normal_initializer(stddev=0.1, seed=1),
            partitioner=gs.fixed_size_partitioner(JOBS["ps"]),
        ):
            user_table = gs.get_variable("users", [USERS, WIDTH])
            item_table = gs.get_variable("items", [ITEMS, WIDTH])
        users, items = gs.placeholder(gs.int64, [None]), gs.placeholder(gs.int64, [None])
        ratings = gs.placeholder(gs.float32, [None])
        user_rows = gs.nn.embedding_lookup(user_table, users, partition_strategy="div")
        item_rows = gs.nn.embedding_lookup(item_table, items, partition_strategy="div")
        squares = gs.square(gs.reduce_sum(user_rows * item_rows, axis=1) - ratings)
        step = gs.train.get_or_create_global_step()
        train = gs.train.AdagradOptimizer(0.3).minimize(gs.reduce_sum(squares), step)
        return Model((users, items, ratings), gs.sqrt(gs.reduce_mean(squares)), train)


def run_client(task_index: int) -> None:
    # Only the number of tasks matters: the running cluster knows their addresses.
    spec = {job: [f"{job}{index}:0" for index in range(count)] for job, count in JOBS.items()}
    server = gs.train.Server(spec, job_name="worker", task_index=task_index)
    model, ratings = build_model(task_index), Ratings(seed=1 + task_index)
    # The chief initialises the variables, and the other client waits for that.
    with gs.train.MonitoredTrainingSession(server.target, is_chief=task_index == 0) as session:
        for _ in range(STEPS):
            session.run(model.train, dict(zip(model.inputs, ratings.draw(BATCH_ROWS), strict=True)))
    print(f"Client {task_index} took {STEPS} steps", flush=True)


def run_all() -> int:
    with gs.LocalCluster(JOBS) as cluster:
        environment = {**os.environ, "GRAPHSPAN_TARGET": cluster.target}
        clients = [
            subprocess.Popen([sys.executable, __file__, f"--task_index={index}"], env=environment)
            for index in range(JOBS["worker"])
        ]
        try:
            if any(client.wait() for client in clients):
                print("FAILED: a client stopped with an error")
                return 1
        finally:
            for client in clients:
                client.kill()
        model = build_model(0)
        held_out = Ratings(seed=99).draw(10_000)
        with gs.Session(cluster.target) as session:
            fetches = model.error, gs.train.get_global_step()
            error, steps = session.run(fetches, dict(zip(model.inputs, held_out, strict=True)))
    for shard in gs.trainable_variables():
        print(f"{shard.op.name} {shard.shape} is on {shard.device}")
    print(f"After {steps} steps the error is {error:.3f}; guessing 0 gives {held_out[2].std():.3f}")
    if not error < REQUIRED_ERROR:
        print(f"FAILED: the error is above {REQUIRED_ERROR}")
        return 1
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task_index", type=int, help="be the client of this worker")
    task = parser.parse_args().task_index
    if task is None:
        sys.exit(run_all())
    run_client(task)
