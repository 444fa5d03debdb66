"""A `Channel` over a TCP or Unix socket. The caller's own thread writes and reads."""

import contextlib
import functools
import select
import socket
import time
from typing import Any

from graphspan.wire.frames import Arrays, Message
from graphspan.wire.link import Handler
from graphspan.wire.pool import BufferPool
from graphspan.wire.reader import Reader
from graphspan.wire.spin import Spinner
from graphspan.wire.writer import Writer


class SocketChannel:
    """Made from a socket that has passed the handshake. See `Channel`."""

    def __init__(self, sock: socket.socket, pool: BufferPool) -> None:
        self._socket = sock
        self._pool = pool
        self._writer = Writer(sock, pool, self._note_notice)
        self._reader = Reader(sock, self._writer, self, pool.empty)
        self._reply: tuple[Message, list[Any]] | None = None
        self._has_notices = False
        readable = select.poll()
        readable.register(sock, select.POLLIN)
        self._spinner = Spinner(functools.partial(readable.poll, 0))
        self.on_message: Handler = self._take_reply
        sock.settimeout(None)

    def call(
        self, message: Message, arrays: Arrays = (), timeout_s: float | None = None
    ) -> tuple[Message, list[Any]]:
        deadline = None
        if timeout_s is not None:
            deadline = time.monotonic() + timeout_s
            self._limit_wait(deadline)
        if not self._writer.write(message, arrays, True, True):
            self._flush(deadline)
        self._spinner.spin()
        while self._reply is None:
            if deadline is not None:
                self._limit_wait(deadline)
            self._reader.read()
        reply, self._reply = self._reply, None
        if self._has_notices:
            # Ends the leases on what was copied out, so a variable can be updated in place again.
            self._has_notices = False
            self._flush(deadline)
        if deadline is not None:
            self._socket.settimeout(None)
        return reply

    def _note_notice(self) -> None:
        self._has_notices = True

    def _take_reply(self, message: Message, arrays: list[Any]) -> None:
        self._reply = message, [a if a.flags.writeable else self._pool.copy(a) for a in arrays]

    def _flush(self, deadline: float | None) -> None:
        while True:
            if deadline is not None:
                self._limit_wait(deadline)
            if self._writer.flush():
                return

    def _limit_wait(self, deadline: float) -> None:
        self._socket.settimeout(max(deadline - time.monotonic(), 1e-3))

    def interrupt(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()
        self._writer.close()
        self._reader.close()
