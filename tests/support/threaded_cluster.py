"""A master and workers in this process, each with its own loop, and real sockets between them."""

import socket
import types

from support.clusters import wait_until

from graphspan.master.master import Master
from graphspan.protocol.settings import device_name, task_name
from graphspan.wire.address import Address
from graphspan.wire.framing.link import ignore
from graphspan.wire.loop.socket_loop import SocketLoop
from graphspan.wire.memory.pool import BufferPool
from graphspan.wire.transports.connection import Connection
from graphspan.wire.transports.in_memory import MemoryChannel
from graphspan.worker.worker import Worker


def _tcp_pair():
    with socket.create_server(("127.0.0.1", 0)) as server:
        pair = socket.create_connection(server.getsockname()), server.accept()[0]
    for sock in pair:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return pair


class ThreadedCluster:
    """A test can look into its workers, and the sanitizers see them."""

    def __init__(self, count):
        self.tasks = [task_name("worker", index) for index in range(count)]
        self.loops = {name: SocketLoop(name) for name in ("master", *self.tasks)}
        self._pool, self._links, self._sockets = BufferPool(share=True), [], []
        devices = {task: [device_name(task, "CPU", 0)] for task in self.tasks}
        self._master = Master(self.loops["master"], self._pool, devices)
        self.workers = {
            task: Worker(self.loops[task], self._pool, task, devices[task], self._dialler(task))
            for task in self.tasks
        }
        for task in self.tasks:
            self.loops[task].call_soon(self._join, task)
        wait_until(lambda: all(own.link for own in self._master._tasks.values()))

    def _join(self, task):
        link = self._link(task, "master", self._master.accept, True)
        self.workers[task].join(link, Address(task, 0))

    def _dialler(self, task):
        def connect(address, share):
            yield from ()
            return self._link(task, address.host, self.workers[address.host].accept_peer, share)

        return connect

    def _link(self, name, peer, accept, share):
        near, far = socket.socketpair() if share else _tcp_pair()
        self._sockets += near, far
        self.loops[peer].call_soon(lambda: accept(self._connection(peer, far)))
        return self._connection(name, near)

    def _connection(self, name, sock):
        link = Connection(self.loops[name], sock, self._pool)
        self._links.append((self.loops[name], link))
        return link

    def connector(self):
        def open_channel(timeout_s):
            return MemoryChannel(self.loops["master"], self._master.accept)

        return types.SimpleNamespace(open_channel=open_channel, close=ignore)

    def fifos(self, task):
        return self.workers[task]._task.fifos

    def stop(self):
        self.loops["master"].call_soon(self._master.stop)
        for task, worker in self.workers.items():
            self.loops[task].call_soon(worker.stop)
        for loop, link in self._links:
            loop.call_soon(link.close)
        for loop in self.loops.values():
            loop.stop()
        for loop in self.loops.values():
            loop.join()
        for sock in self._sockets:  # A FIFO takes its socket over from the link.
            sock.close()
        self._pool.close()
