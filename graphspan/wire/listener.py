"""Accepting connections from holders of the token."""

import functools
import hmac
import logging
import os
import socket
from collections.abc import Callable

from graphspan.wire import handshake
from graphspan.wire.address import Address, tune
from graphspan.wire.socket_loop import SocketLoop

logger = logging.getLogger(__name__)

_BACKLOG = 1024
_ACCEPT_RETRY_S = 0.1


class Listener:
    """Listens on a TCP port and on a Unix socket, for as long as the process lives."""

    def __init__(
        self,
        loop: SocketLoop,
        address: Address,
        token: str,
        accept: Callable[[socket.socket], None],
    ) -> None:
        """`accept` gets each socket that passes the handshake, on the loop."""
        self.loop = loop
        self.token = token
        self.accept = accept
        self.local_name = os.urandom(16)
        remote = socket.create_server(address, backlog=_BACKLOG)
        local = socket.socket(socket.AF_UNIX)
        local.bind(handshake.local_address(self.local_name))
        local.listen(_BACKLOG)
        self.address = Address(address.host, remote.getsockname()[1])
        for server in (remote, local):
            server.setblocking(False)
            loop.call_soon(self._watch, server)

    def _watch(self, server: socket.socket) -> None:
        self.loop.watch(server.fileno(), lambda events: self._on_caller(server))

    def _on_caller(self, server: socket.socket) -> None:
        try:
            sock, _ = server.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError as error:
            # Out of descriptors. The caller stays queued, so retrying at once would spin.
            logger.warning("cannot accept a connection: %s", error)
            self.loop.unwatch(server.fileno())
            self.loop.call_later(_ACCEPT_RETRY_S, functools.partial(self._watch, server))
            return
        _Caller(self, sock)


class _Caller:
    """A connection that has yet to prove itself."""

    def __init__(self, listener: Listener, sock: socket.socket) -> None:
        self._listener = listener
        self._socket = sock
        self._nonce = os.urandom(handshake.NONCE_BYTES)
        self._answer = b""
        self._timer = listener.loop.call_later(handshake.TIMEOUT_S, self._drop)
        listener.loop.watch(sock.fileno(), self._on_readable)
        try:
            sock.setblocking(False)
            tune(sock)
            sock.sendall(handshake.GREETING.pack(handshake.MAGIC, handshake.VERSION, self._nonce))
        except OSError:
            self._drop()

    def _on_readable(self, events: int) -> None:
        try:
            more = self._socket.recv(handshake.ANSWER.size - len(self._answer))
            self._answer += more
            plausible = more and handshake.MAGIC.startswith(self._answer[: len(handshake.MAGIC)])
            if plausible and len(self._answer) < handshake.ANSWER.size:
                return
            admitted = plausible and self._judge()
        except BlockingIOError:
            return
        except OSError:
            admitted = False
        if admitted:
            self._stop_waiting()
            self._listener.accept(self._socket)
        else:
            self._drop()

    def _judge(self) -> bool:
        _, version, theirs, their_proof = handshake.ANSWER.unpack(self._answer)
        token = self._listener.token
        expected = handshake.proof(token, b"dialler", self._nonce, theirs)
        if version != handshake.VERSION or not hmac.compare_digest(their_proof, expected):
            self._socket.sendall(handshake.WELCOME.pack(False, b"", b""))
            return False
        our_proof = handshake.proof(token, b"listener", self._nonce, theirs)
        self._socket.sendall(handshake.WELCOME.pack(True, our_proof, self._listener.local_name))
        return True

    def _stop_waiting(self) -> None:
        self._listener.loop.cancel(self._timer)
        self._listener.loop.unwatch(self._socket.fileno())

    def _drop(self) -> None:
        self._stop_waiting()
        self._socket.close()
