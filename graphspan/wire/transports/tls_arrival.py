"""The listener's side of a link's second TLS session: see `handshake`."""

import hmac
import ssl
from collections.abc import Callable

from graphspan.wire.address import LOCALHOST, hang_up, peer_of
from graphspan.wire.auth.tls_socket import TlsError, TlsSocket
from graphspan.wire.loop.socket_loop import SocketLoop


class TlsArrival:
    """A caller that the watchdog has admitted. Like any link of theirs, it may take its time."""

    def __init__(
        self,
        loop: SocketLoop,
        sock: TlsSocket,
        context: ssl.SSLContext,
        proofs: tuple[bytes, bytes],
        accept: Callable[[TlsSocket], None],
        refuse: Callable[[str, str], None],
    ) -> None:
        """`proofs` are the caller's and ours. `refuse` is told the caller's host, and the cause."""
        self._loop, self._socket, self._accept, self._refuse = loop, sock, accept, refuse
        self._expected, self._proof = proofs
        self._host = (peer_of(sock) or (LOCALHOST,))[0]
        self._heard: bytes | None = None
        sock.setblocking(False)
        sock.begin(context)
        loop.watch(sock.fileno(), self._on_ready)

    def _on_ready(self, events: int) -> None:
        sock = self._socket
        try:
            self._hear()
        except BlockingIOError:
            return
        except OSError as error:
            # One that has found the Unix socket simply hangs up.
            if isinstance(error, TlsError):
                self._refuse(self._host, str(error))
            self._loop.unwatch(sock.fileno())
            hang_up(sock)
        else:
            self._loop.unwatch(sock.fileno())
            self._accept(sock)

    def _hear(self) -> None:
        if self._heard is None:
            self._socket.shake_hands()
            self._heard = b""
        while missing := len(self._expected) - len(self._heard):
            if not (more := self._socket.recv(missing)):
                raise ConnectionResetError
            self._heard += more
        if not hmac.compare_digest(self._heard, self._expected):
            raise TlsError("a process without the token has taken over the connection")
        self._socket.sendall(self._proof)
