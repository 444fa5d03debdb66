"""Dask distributed, through its actors, which keep the scheduler off a step's path."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
import numpy as np
from distributed import Client, LocalCluster

from benchmarks import perceptron
from benchmarks.perceptron import Array
from benchmarks.systems.numpy_task import NumpyTask
from benchmarks.workloads import WORKERS, Fetch, Move, Program, Relay, Train, Workload, batches

SETTINGS = {
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.active-memory-manager.start": False,
    # Dask would otherwise have malloc give freed memory back at once.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}


class DaskTask:
    """A call's result goes to its caller, so tasks call each other to keep data off the client.

    Coroutines run on the worker's event loop, which saves a handover to another thread.
    """

    def __init__(self) -> None:
        self._task = NumpyTask()
        self._gradients: list[Array] = []

    async def connect(self, partner: Any) -> None:
        self._partner = partner

    async def hold_large_value(self) -> None:
        self._task.hold_large_value()

    async def hold_weights(self, workload: Train) -> None:
        self._task.hold_weights(workload)

    async def read(self) -> Array:
        return self._task.read()

    async def relay(self, value: bytes, hops: int) -> Any:
        value = self._task.tanh(value)
        return value if hops == 1 else await self._partner.relay(value, hops - 1)

    async def maximum(self) -> np.float32:
        return self._task.maximum(await self._partner.read())

    async def train(self, rows: Array, labels: Array) -> None:
        gradient = self._task.gradient(await self._partner.read(), rows, labels)
        await self._partner.accumulate(gradient)

    async def accumulate(self, gradient: Array) -> None:
        self._gradients.append(gradient)
        if len(self._gradients) == WORKERS:
            self._task.descend(*self._gradients)
            self._gradients.clear()


@contextmanager
def start(workload: Workload, scratch: Path) -> Iterator[Program]:
    with _actors(scratch) as (ps, workers):
        match workload:
            case Relay():
                yield _relay(workers, workload.hops)
            case Move():
                workers[0].hold_large_value().result()
                workers[1].connect(workers[0]).result()
                yield Program(lambda: workers[1].maximum().result())
            case Fetch():
                workers[0].hold_large_value().result()
                yield Program(lambda: workers[0].read().result())
            case Train():
                yield _train(ps, workers, workload)
            case _:
                raise ValueError(f"this system does not run {workload}")


@contextmanager
def private_dask(scratch: Path, workers: int) -> Iterator[Client]:
    """Yield a client of that many worker processes, on loopback."""
    with (
        dask.config.set(SETTINGS | {"temporary-directory": str(scratch)}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=None,
            host="127.0.0.1",
            # The scheduler serves HTTP even without a dashboard.
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster, direct_to_workers=True) as client,
    ):
        yield client


@contextmanager
def _actors(scratch: Path) -> Iterator[tuple[Any, list[Any]]]:
    with private_dask(scratch, 1 + WORKERS) as client:
        ps, *workers = [
            client.submit(DaskTask, actor=True, workers=[address], pure=False).result()
            for address in client.nthreads()
        ]
        yield ps, workers


def _relay(workers: list[Any], hops: int) -> Program:
    first, second = workers
    first.connect(second).result()
    second.connect(first).result()
    return Program(
        lambda value: np.frombuffer(first.relay(value.tobytes(), hops).result(), np.float32)
    )


def _train(ps: Any, workers: list[Any], workload: Train) -> Program:
    ps.hold_weights(workload).result()
    for worker in workers:
        worker.connect(ps).result()

    def step(*feed: Array) -> None:
        calls = [worker.train(*batch) for worker, batch in zip(workers, batches(feed), strict=True)]
        for call in calls:
            call.result()

    return Program(step, lambda: perceptron.unpack(ps.read().result()))
