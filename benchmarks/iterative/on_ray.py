"""Two Ray actors that keep their data. An iteration is one call of each, and nobody waits for it.

"chained": the client submits all calls at once, each with a reference to the other's last result.
"direct": each actor calls the other, and the client only hears of the end.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from threadpoolctl import threadpool_limits

from benchmarks import machine
from benchmarks.iterative import jobs
from benchmarks.systems.ray_cluster import private_ray


class Task:
    def __init__(self, job: str, index: int) -> None:
        threadpool_limits(max(1, machine.cores() // 2))
        self._half = jobs.HALVES[job](index)

    def message(self) -> bytes:
        return self._half.message()

    def step(self, message: bytes) -> bytes:
        return self._half.step(message)

    def result(self) -> jobs.Array:
        return self._half.result()

    def connect(self, partner: Any, finish: Any) -> None:
        self._partner, self._finish = partner, finish

    def begin(self, count: int, message: bytes | None = None) -> None:
        """The client calls one actor, which calls the other with its message."""
        if message is None:
            self._partner.begin.remote(count, self.message())
        else:
            self._partner.relay.remote(count, self.message())
            self.relay(count, message)

    def relay(self, count: int, message: bytes) -> None:
        message = self.step(message)
        if count > 1:
            self._partner.relay.remote(count - 1, message)
        else:
            self._finish.arrive.remote()


class Finish:
    def __init__(self) -> None:
        self._arrivals = asyncio.Semaphore(0)

    async def arrive(self) -> None:
        self._arrivals.release()

    async def wait(self) -> None:
        for _ in range(2):
            await self._arrivals.acquire()


@contextmanager
def start(job: str, variant: str, scratch: Path) -> Iterator[jobs.Program]:
    with private_ray(scratch):
        actor = ray.remote(num_cpus=1, enable_task_events=False)
        first, second = tasks = [actor(Task).remote(job, index) for index in range(2)]

        def chained(count: int) -> None:
            up, down = first.message.remote(), second.message.remote()
            for _ in range(count):
                up, down = first.step.remote(down), second.step.remote(up)
            ray.get([up, down])

        def direct(count: int) -> None:
            first.begin.remote(count)
            ray.get(finish.wait.remote())

        if variant == "direct":
            finish = actor(Finish).remote()
            ray.get([first.connect.remote(second, finish), second.connect.remote(first, finish)])
        yield jobs.Program(
            direct if variant == "direct" else chained,
            lambda: ray.get([task.result.remote() for task in tasks]),
        )
