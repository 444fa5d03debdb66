"""Ray actors: the client submits all the calls of a step at once, chained by object references."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import ray

from benchmarks import perceptron
from benchmarks.perceptron import Array
from benchmarks.systems import ray_cluster
from benchmarks.workloads import WORKERS, Fetch, Move, Program, Relay, Train, Workload, batches


@contextmanager
def start(workload: Workload, scratch: Path) -> Iterator[Program]:
    with ray_cluster.actors(workload, scratch) as (ps, workers):
        read = workers[0].read
        match workload:
            case Relay():
                yield _relay(workers, workload.hops)
            case Move():
                yield Program(lambda: ray.get(workers[1].maximum.remote(read.remote())))
            case Fetch():
                # What Ray returns is a read-only view of its object store.
                yield Program(lambda: ray.get(read.remote()).copy())
            case Train():
                yield _train(ps, workers)
            case _:
                raise ValueError(f"this system does not run {workload}")


def _relay(workers: list[Any], hops: int) -> Program:
    route = [workers[hop % WORKERS].tanh for hop in range(hops)]

    def step(value: Array) -> Array:
        message: Any = value.tobytes()
        for method in route:
            message = method.remote(message)
        return np.frombuffer(ray.get(message), np.float32)

    return Program(step)


def _train(ps: Any, workers: list[Any]) -> Program:
    weights = ps.read.remote()

    def step(*feed: Array) -> None:
        nonlocal weights
        gradients = [
            worker.gradient.remote(weights, rows, labels)
            for worker, (rows, labels) in zip(workers, batches(feed), strict=True)
        ]
        # The update publishes the next step's weights, which saves a call.
        weights = ps.descend_and_read.remote(*gradients)
        ray.get(weights)

    return Program(step, lambda: perceptron.unpack(ray.get(ps.read.remote())))
