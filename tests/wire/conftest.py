import queue
import socket
from concurrent.futures import Future

import pytest
from support.certificates import Authority

from graphspan.wire.address import Address
from graphspan.wire.loop.socket_loop import SocketLoop
from graphspan.wire.memory.pool import BufferPool
from graphspan.wire.transports.connection import Connection
from graphspan.wire.transports.dial import dial
from graphspan.wire.transports.in_memory import MemoryLink
from graphspan.wire.transports.listener import Listener


class Bench:
    """A loop with a listener, and links whose far ends put what they get in a queue."""

    token = "a test token"

    def __init__(self, authority):
        self.authority = authority
        self.loop = SocketLoop("test")
        self.pool = BufferPool(share=True)
        self.accepted = queue.SimpleQueue()
        self.received = queue.SimpleQueue()
        self.listeners = []
        self.address = self.listen(None)

    def listen(self, tls, heartbeat_timeout_s=10):
        address, accept = Address("127.0.0.1", 0), self.accepted.put
        self.listeners.append(
            Listener(self.loop, address, self.token, accept, heartbeat_timeout_s, tls)
        )
        return self.listeners[-1].address

    def on_loop(self, function, *args):
        outcome = Future()
        self.loop.call_soon(lambda: outcome.set_result(function(*args)))
        return outcome.result(30)

    def sockets(self, kind):
        tls = self.authority.issue() if kind == "tls" else None
        address = self.listen(tls) if tls else self.address
        near = dial(address, self.token, tls=tls, prefer_local=kind == "unix")
        while (far := self.accepted.get(timeout=30)).family != near.family:
            far.close()
        assert (near.family == socket.AF_UNIX) == (kind == "unix")
        return near, far

    def serve(self, link):
        link.on_message = lambda message, arrays: self.received.put((message, arrays))
        link.on_close = lambda: self.received.put("closed")
        return link

    def connection(self, sock):
        return self.on_loop(Connection, self.loop, sock, self.pool)

    def links(self, kind):
        if kind == "memory":
            near = MemoryLink(self.loop)
            return near, self.serve(near.peer)
        near, far = map(self.connection, self.sockets(kind))
        return near, self.serve(far)

    def next(self):
        return self.received.get(timeout=30)


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def bench(authority):
    made = Bench(authority)
    yield made
    for listener in made.listeners:
        made.on_loop(listener.close)
    made.loop.stop()
