"""A master or a worker on real sockets, in a process of its own."""

import contextlib
import ctypes
import errno
import gc
import os
import resource
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING

import threadpoolctl

from graphspan import errors
from graphspan.cluster.logs import ProcessLog
from graphspan.cluster.ports import listening_error
from graphspan.cluster.spec.jobs import TaskSpec
from graphspan.ops.catalogue import load_common_ops
from graphspan.protocol.events import Reading, log
from graphspan.wire.address import Address
from graphspan.wire.auth.certificates import Tls
from graphspan.wire.loop.event_loop import Coroutine, Loop
from graphspan.wire.loop.server_pool import ServerPool
from graphspan.wire.loop.socket_loop import SocketLoop
from graphspan.wire.memory.pool import MAX_IDLE_BYTES
from graphspan.wire.transports.endpoint import Endpoint, check_trust
from graphspan.wire.transports.heartbeat import DEFAULT_TIMEOUT_S

if TYPE_CHECKING:
    from graphspan.master.admin.resizing import Provider

# Gives a process's numbers for the metrics.
Readings = Callable[[], list[Reading]]

_REDIAL_S = 0.1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def serve_master(
    address: Address,
    token: str,
    tasks: Sequence[TaskSpec],
    *,
    heartbeat_timeout_s: float = DEFAULT_TIMEOUT_S,
    restarted: bool = False,
    tls: Tls | None = None,
    isolate: bool = False,
    provider: "Provider | None" = None,
) -> Readings:
    """Start the master's threads, and return. For the last two arguments, see `Master`."""
    from graphspan.master.master import Master  # Here, so that a task does not pay for it.

    _tune_process()
    loop = SocketLoop("graphspan-master")
    pool = ServerPool(loop)
    endpoint = Endpoint(loop, pool, token, heartbeat_timeout_s, tls)
    devices = {task.name: task.devices for task in tasks}
    master = Master(
        loop, pool, devices, endpoint.watch, heartbeat_timeout_s, isolate=isolate, provider=provider
    )
    ProcessLog("master", token, loop, master.logbook.add).install()
    log.info("%s at %s, with pid %d", "restarted" if restarted else "started", address, os.getpid())
    restarts = [Reading("master_restarts", restarted)]
    while True:
        try:
            endpoint.listen(address, master.accept, relays=True)
            return lambda: _on_loop(loop, master.readings) + restarts
        except OSError as error:
            # The last master's watchdog may still have the port, and Ray would not try again.
            if not (restarted and error.errno == errno.EADDRINUSE):
                raise listening_error(address, error) from None
        time.sleep(_REDIAL_S)


class WorkerServer:
    """Starts a worker's threads. It keeps dialling the master whenever it has no link to it."""

    def __init__(
        self,
        task: TaskSpec,
        host: str,
        master: Address,
        token: str,
        *,
        ports: Sequence[int] = (0,),
        allow_py_func: bool = False,
        heartbeat_timeout_s: float = DEFAULT_TIMEOUT_S,
        restarted: bool = False,
        tls: Tls | None = None,
        session_memory_limit: int | None = None,
    ) -> None:
        # Here, so that the master does not pay for them.
        from graphspan.worker.gpu.driver.spec import task_gpus
        from graphspan.worker.worker import Worker

        if tls is not None and not restarted:
            check_trust(task.name, master, token, tls)
        _tune_process()
        threadpoolctl.threadpool_limits(task.threads)
        self._master_address = master
        self._loop = SocketLoop("graphspan-worker")
        idle = min(MAX_IDLE_BYTES, task.memory_limit // 8) if task.memory_limit else MAX_IDLE_BYTES
        pool = ServerPool(self._loop, idle)
        self._endpoint = Endpoint(self._loop, pool, token, heartbeat_timeout_s, tls)
        self._worker = Worker(
            self._loop,
            pool,
            task.name,
            task.devices,
            self._endpoint.connect,
            allow_py_func=allow_py_func,
            gpus=task_gpus(task.gpus, tuple(task.gpu_memory_limits)),
            restarted=restarted,
            threads=task.threads,
            memory_limit=task.memory_limit,
            session_memory_limit=session_memory_limit,
        )
        ProcessLog(task.name, token, self._loop, self._worker.add_log_line).install()
        self._address = self._listen(task.name, host, ports)
        self._loop.call_soon(self._rejoin)

    def readings(self) -> list[Reading]:
        """For the metrics, from any other thread than the loop's."""
        return _on_loop(self._loop, self._worker.readings)

    def _listen(self, task: str, host: str, ports: Sequence[int]) -> Address:
        problem = "the master has the only one"
        for port in ports:
            try:
                return self._endpoint.listen(Address(host, port), self._worker.accept_peer)
            except OSError as error:
                problem = str(error)
        raise errors.FailedPreconditionError(
            message=f"{task} finds no port to listen on at {host}: {problem}.",
            remedy="let worker_ports hold a free port for every task of a node.",
        )

    def _rejoin(self) -> None:
        self._worker.leave()
        self._loop.spawn(self._join())

    def _join(self) -> Coroutine[None]:
        try:
            link = yield from self._endpoint.connect_to_master(self._master_address)
        except errors.OpError:
            self._loop.call_later(_REDIAL_S, self._rejoin)
        else:
            link.on_close = self._rejoin
            self._worker.join(link, self._address)


def _on_loop(loop: Loop, read: Readings) -> list[Reading]:
    result: Future[list[Reading]] = Future()
    loop.call_soon(lambda: result.set_result(read()))
    return result.result()


def _tune_process() -> None:
    """Settings for the whole process, which a session must not make in its user's."""
    load_common_ops()
    # Every shared buffer and every connection holds a descriptor.
    with contextlib.suppress(ValueError, OSError):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    # Otherwise glibc returns each kernel's temporaries to the system, and faults them in again.
    if (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)) is not None:
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
    # The event loop waits this long for the GIL while a device's thread runs small kernels.
    sys.setswitchinterval(0.001)
    # Full collections would walk all that Ray has imported, in the middle of a step.
    gc.freeze()
