"""A `Link` over a TCP or Unix socket."""

import functools
import logging
import socket
import threading
from collections.abc import Callable

from graphspan.wire.frames import Arrays, Message
from graphspan.wire.link import Handler, ignore
from graphspan.wire.pool import BufferPool
from graphspan.wire.reader import Reader
from graphspan.wire.socket_loop import WRITABLE, SocketLoop
from graphspan.wire.writer import Writer

logger = logging.getLogger(__name__)


class Connection:
    """Made on the loop, from a socket that has passed the handshake. See `Link`."""

    def __init__(
        self, loop: SocketLoop, sock: socket.socket, pool: BufferPool, *, relays: bool = False
    ) -> None:
        """One that `relays` delivers tensors in a form that is cheap to send on: see `unpacked`."""
        self.on_message: Handler = ignore
        self.on_close: Callable[[], None] = ignore
        self.shares_memory = sock.family == socket.AF_UNIX and pool.shares
        self.transport = "shared memory" if self.shares_memory else "tcp"
        self._loop = loop
        self._socket = sock
        self._lock = threading.Lock()
        self._closed = False
        self._waiting_to_write = False
        self._writer = Writer(sock, pool, self._flush_soon)
        allocate = functools.partial(pool.empty, shared=relays)
        self._reader = Reader(sock, self._writer, self, allocate, relays=relays)
        sock.setblocking(False)
        loop.watch(sock.fileno(), self._on_ready)

    @property
    def lease_count(self) -> int:
        return self._writer.lease_count

    def send(
        self, message: Message, arrays: Arrays = (), share: bool = True, more: bool = False
    ) -> None:
        later = more and threading.get_ident() == self._loop.thread_id
        with self._lock:
            if self._closed:
                return
            try:
                done = self._writer.write(message, arrays, share, not later)
            except (OSError, MemoryError):
                self._loop.call_soon(self.close)
                return
            if later:
                self._loop.unflushed[self._flush] = None
            elif done is self._waiting_to_write:
                self._watch_writes(not done)

    def _flush_soon(self) -> None:
        if threading.get_ident() == self._loop.thread_id:
            self._loop.unflushed[self._flush] = None
        else:
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        with self._lock:
            if self._closed:
                return
            try:
                more = not self._writer.flush()
            except (OSError, MemoryError):
                self._loop.call_soon(self.close)
                return
            if more != self._waiting_to_write:
                self._watch_writes(more)

    def _watch_writes(self, enabled: bool) -> None:
        self._waiting_to_write = enabled
        self._loop.watch_writes(self._socket.fileno(), enabled)

    def _on_ready(self, events: int) -> None:
        if events & WRITABLE:
            self._flush()
            if events == WRITABLE:
                return
        try:
            self._reader.read()
        except BlockingIOError:
            pass
        except ConnectionError:
            self.close()
        except Exception:
            logger.exception("dropping a connection")
            self.close()

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            self._loop.unwatch(self._socket.fileno())
            self._socket.close()
            self._writer.close()
        self._reader.close()
        on_close, self.on_close, self.on_message = self.on_close, ignore, ignore
        on_close()
