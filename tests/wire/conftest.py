import queue
import socket
from concurrent.futures import Future

import pytest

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

    def __init__(self):
        self.loop = SocketLoop("test")
        self.pool = BufferPool(share=True)
        self.accepted = queue.SimpleQueue()
        self.received = queue.SimpleQueue()
        self.listener = Listener(self.loop, Address("127.0.0.1", 0), self.token, self.accepted.put)
        self.address = self.listener.address

    def on_loop(self, function, *args):
        outcome = Future()
        self.loop.call_soon(lambda: outcome.set_result(function(*args)))
        return outcome.result(30)

    def sockets(self, kind):
        near = dial(self.address, self.token, prefer_local=kind == "unix")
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


@pytest.fixture
def bench():
    made = Bench()
    yield made
    made.on_loop(made.listener.close)
    made.loop.stop()
