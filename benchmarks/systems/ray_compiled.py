"""Ray Compiled Graph: the same actors, joined once by channels in shared memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray.dag import InputNode

from benchmarks import perceptron
from benchmarks.perceptron import Array
from benchmarks.systems import ray_cluster
from benchmarks.workloads import WORKERS, Fetch, Move, Program, Relay, Train, Workload


@contextmanager
def start(workload: Workload, scratch: Path) -> Iterator[Program]:
    with ray_cluster.actors(workload, scratch) as (ps, workers):
        match workload:
            case Relay():
                yield _relay(workers, workload.hops)
            case Move():
                yield _move(workers)
            case Fetch():
                yield _fetch(workers)
            case Train():
                yield _train(ps, workers)
            case _:
                raise ValueError(f"this system does not run {workload}")


def _compile(output: Any) -> Any:
    # One step runs at a time, so a ring of buffers would only add memory to pass through.
    return output.experimental_compile(_max_inflight_executions=1)


def _relay(workers: list[Any], hops: int) -> Program:
    with InputNode() as node:
        for hop in range(hops):
            node = workers[hop % WORKERS].tanh.bind(node)
    graph = _compile(node)
    return Program(lambda value: np.frombuffer(graph.execute(value.tobytes()).get(), np.float32))


def _move(workers: list[Any]) -> Program:
    with InputNode() as trigger:
        graph = _compile(workers[1].maximum.bind(workers[0].read.bind(trigger)))
    return Program(lambda: graph.execute(b"").get())


def _fetch(workers: list[Any]) -> Program:
    with InputNode() as trigger:
        graph = _compile(workers[0].read.bind(trigger))
    # What Ray returns is a read-only view of the channel, which the next step overwrites.
    return Program(lambda: graph.execute(b"").get().copy())


def _train(ps: Any, workers: list[Any]) -> Program:
    with InputNode() as feed:
        weights = ps.read.bind(feed[1])
        gradients = [
            worker.gradient.bind(weights, feed[2 * index], feed[2 * index + 1])
            for index, worker in enumerate(workers)
        ]
        graph = _compile(ps.descend.bind(*gradients))

    def step(*arrays: Array) -> None:
        graph.execute(*arrays).get()

    return Program(step, lambda: perceptron.unpack(ray.get(ps.read.remote())))
