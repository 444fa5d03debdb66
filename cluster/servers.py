"""A master or a worker on real sockets, in a process of its own."""

import contextlib
import ctypes
import errno
import gc
import os
import resource
import socket
import sys
from collections.abc import Sequence

import threadpoolctl

from graphspan import errors
from graphspan.cluster.jobs import TaskSpec
from graphspan.master.master import Master
from graphspan.wire.address import Address
from graphspan.wire.connection import Connection
from graphspan.wire.dial import dial
from graphspan.wire.link import Link
from graphspan.wire.listener import Listener
from graphspan.wire.loop import Task
from graphspan.wire.pool import BufferPool
from graphspan.wire.socket_loop import SocketLoop
from graphspan.wire.threads import WorkThread
from graphspan.worker.worker import Worker

_REDIAL_S = 0.1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def serve_master(address: Address, token: str, tasks: Sequence[TaskSpec]) -> None:
    """Start the master's threads, and return."""
    _tune_process()
    loop, pool = SocketLoop("graphspan-master"), BufferPool(share=True)
    master = Master(loop, pool, {task.name: task.devices for task in tasks})

    def accept(sock: socket.socket) -> None:
        master.accept(Connection(loop, sock, pool, relays=True))

    try:
        Listener(loop, address, token, accept)
    except OSError as error:
        raise listening_error(address, error) from None


def listening_error(address: Address, error: OSError) -> errors.OpError:
    """The error for a master that cannot have its address."""
    cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
    fix = "port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "bind address"
    return errors.FailedPreconditionError(
        message=f"the master cannot listen on {address.host}:{address.port}: {cause}. "
        f"Choose another {fix}."
    )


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
    ) -> None:
        _tune_process()
        threadpoolctl.threadpool_limits(task.threads)
        self._master_address = master
        self._token = token
        self._loop = SocketLoop("graphspan-worker")
        self._pool = BufferPool(share=True)
        self._worker = Worker(
            self._loop,
            self._pool,
            task.name,
            task.devices,
            self._connect,
            allow_py_func=allow_py_func,
        )
        self._address = self._listen(task.name, host, ports)
        self._loop.call_soon(self._rejoin)

    def _listen(self, task: str, host: str, ports: Sequence[int]) -> Address:
        problem = "the master has the only one"
        for port in ports:
            try:
                return Listener(self._loop, Address(host, port), self._token, self._accept).address
            except OSError as error:
                problem = str(error)
        raise errors.FailedPreconditionError(
            message=f"{task} finds no port to listen on at {host}: {problem}.\n"
            "  fix:        let worker_ports hold a free port for every task of a node."
        )

    def _accept(self, sock: socket.socket) -> None:
        self._worker.accept_peer(Connection(self._loop, sock, self._pool))

    def _connect(self, address: Address, share: bool) -> Task[Link]:
        # A thread for each attempt, so that a peer that does not answer delays no other.
        thread = WorkThread("graphspan-dialler")
        dialled = thread.submit(lambda: dial(address, self._token, prefer_local=share))
        thread.stop()
        return Connection(self._loop, (yield dialled), self._pool)

    def _rejoin(self) -> None:
        self._worker.leave()
        self._loop.spawn(self._join())

    def _join(self) -> Task[None]:
        try:
            link = yield from self._connect(self._master_address, True)
        except errors.OpError:
            self._loop.call_later(_REDIAL_S, self._rejoin)
        else:
            link.on_close = self._rejoin
            self._worker.join(link, self._address)


def _tune_process() -> None:
    """Settings for the whole process, which a session must not make in its user's."""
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
