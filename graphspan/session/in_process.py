"""The master and worker of a session that has no target."""

import contextlib
import weakref
from collections.abc import Sequence

import threadpoolctl

from graphspan.config.runtime import runtime
from graphspan.master.master import Master
from graphspan.protocol.settings import device_name, task_name
from graphspan.session.options.config import ConfigProto
from graphspan.wire.framing.link import Channel
from graphspan.wire.loop.event_loop import Loop
from graphspan.wire.memory.pool import BufferPool
from graphspan.wire.transports.in_memory import MemoryChannel, MemoryLink
from graphspan.worker.gpu.driver.spec import GpuSpec
from graphspan.worker.worker import Worker

LOCAL_TASK = task_name("localhost", 0)

# The loops of closed sessions, which free their variables on a GPU as the last thing they do.
_closing: list[weakref.ref[Loop]] = []


def _await_closed_sessions() -> None:
    """Sessions share a GPU's limit, and closing cannot wait, since a finaliser may do it."""
    with contextlib.suppress(IndexError):
        while True:
            if (loop := _closing.pop()()) is not None:
                loop.join()


def session_gpus(config: ConfigProto) -> list[GpuSpec]:
    """The process's logical GPUs, as `gpu_options` and `device_count` narrow them."""
    options, gpus = config.gpu_options, runtime.gpus()
    if options.visible_device_list and gpus:
        cards = [str(ordinal) for ordinal in dict.fromkeys(gpu.ordinal for gpu in gpus)]
        wanted = [entry.strip() for entry in options.visible_device_list.split(",")]
        if not set(cards).issuperset(wanted) or len(set(wanted)) < len(wanted):
            raise ValueError(
                f"gpu_options.visible_device_list must name different GPUs among "
                f"{', '.join(cards)}; got {options.visible_device_list!r}"
            )
        gpus = [gpu for card in wanted for gpu in gpus if gpu.ordinal == int(card)]
    fraction = options.per_process_gpu_memory_fraction or 1.0
    if fraction > 1:
        raise ValueError(f"per_process_gpu_memory_fraction must be at most 1; got {fraction}")
    gpus = [gpu if gpu.memory_limit else gpu._replace(memory_fraction=fraction) for gpu in gpus]
    return runtime.usable(gpus[: config.device_count.get("GPU")])


class InProcessConnector:
    """A master and one worker on a thread of this process. See `Connector`."""

    def __init__(self, cpu_devices: int, blas_threads: int, gpus: Sequence[GpuSpec] = ()) -> None:
        """`blas_threads`, unless 0, limits the whole process until `close`."""
        devices = [device_name(LOCAL_TASK, "CPU", index) for index in range(cpu_devices)]
        devices += [device_name(LOCAL_TASK, "GPU", index) for index in range(len(gpus))]
        self._has_gpus = bool(gpus)
        if gpus:
            _await_closed_sessions()
        self._loop = Loop("graphspan-session")
        self._pool = BufferPool(share=False)
        try:
            self._worker = Worker(self._loop, self._pool, LOCAL_TASK, devices, gpus=gpus)
        except BaseException:
            self._loop.stop()
            raise
        self._master = Master(self._loop, self._pool, {LOCAL_TASK: devices})
        self._blas_limit = threadpoolctl.threadpool_limits(blas_threads) if blas_threads else None
        link = MemoryLink(self._loop)
        self._loop.call_soon(self._master.accept, link.peer)
        self._loop.call_soon(self._worker.join, link)

    def open_channel(self, timeout_s: float | None) -> Channel:
        return MemoryChannel(self._loop, self._master.accept)

    def close(self) -> None:
        for stop in (self._worker.stop, self._master.stop, self._pool.close):
            self._loop.call_soon(stop)
        self._loop.stop()
        if self._has_gpus:
            _closing.append(weakref.ref(self._loop))
        if self._blas_limit is not None:
            self._blas_limit.restore_original_limits()

    def __str__(self) -> str:
        return "this process"
