"""Two Dask actors that keep their data. An iteration is one round trip between them."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from benchmarks import machine
from benchmarks.iterative import jobs
from benchmarks.systems.dask import private_dask


class Task:
    """Coroutines run on the worker's event loop, which saves a handover to another thread."""

    def __init__(self, job: str, index: int) -> None:
        threadpool_limits(max(1, machine.cores() // 2))
        self._half = jobs.HALVES[job](index)
        self._waiting: list[bytes] = []

    async def lead(self, partner: Any, count: int) -> None:
        for _ in range(count):
            self._half.step(await partner.swap(self._half.message()))
        await partner.wait()

    async def swap(self, message: bytes) -> bytes:
        self._catch_up()
        self._waiting.append(message)
        # After the reply has gone, so that both halves work at once.
        asyncio.get_running_loop().call_soon(self._catch_up)
        return self._half.message()

    def _catch_up(self) -> None:
        # A request that has already arrived is served without a turn of the event loop.
        while self._waiting:
            self._half.step(self._waiting.pop())

    async def wait(self) -> None:
        """Returns once the iteration that `swap` began is done."""
        self._catch_up()

    async def result(self) -> jobs.Array:
        return self._half.result()


@contextmanager
def start(job: str, variant: str, scratch: Path) -> Iterator[jobs.Program]:
    with private_dask(scratch, 2) as client:
        first, second = tasks = [
            client.submit(Task, job, index, actor=True, workers=[address]).result()
            for index, address in enumerate(client.nthreads())
        ]
        yield jobs.Program(
            lambda count: first.lead(second, count).result(),
            lambda: [task.result().result() for task in tasks],
        )
