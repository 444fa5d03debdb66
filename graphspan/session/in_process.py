"""The master and worker of a session that has no target."""

import threadpoolctl

from graphspan.master.master import Master
from graphspan.protocol.settings import device_name, task_name
from graphspan.wire.link import Channel
from graphspan.wire.loop import Loop
from graphspan.wire.memory import MemoryChannel, MemoryLink
from graphspan.wire.pool import BufferPool
from graphspan.worker.worker import Worker

LOCAL_TASK = task_name("localhost", 0)


class InProcessEndpoint:
    """A master and one worker on a thread of this process. See `Endpoint`."""

    def __init__(self, cpu_devices: int, blas_threads: int) -> None:
        """`blas_threads`, unless 0, limits the whole process until `close`."""
        self._blas_limit = threadpoolctl.threadpool_limits(blas_threads) if blas_threads else None
        devices = [device_name(LOCAL_TASK, "CPU", index) for index in range(cpu_devices)]
        self._loop = Loop("graphspan-session")
        self._pool = BufferPool(share=False)
        self._master = Master(self._loop, self._pool, {LOCAL_TASK: devices})
        self._worker = Worker(self._loop, self._pool, LOCAL_TASK, devices)
        link = MemoryLink(self._loop)
        self._loop.call_soon(self._master.accept, link.peer)
        self._loop.call_soon(self._worker.join, link)

    def open_channel(self, timeout_s: float | None) -> Channel:
        return MemoryChannel(self._loop, self._master.accept)

    def close(self) -> None:
        for stop in (self._worker.stop, self._master.stop, self._pool.close):
            self._loop.call_soon(stop)
        self._loop.stop()
        if self._blas_limit is not None:
            self._blas_limit.restore_original_limits()

    def __str__(self) -> str:
        return "this process"
