"""A TCP socket whose bytes pass through TLS. The watchdog uses it too.

Unlike `ssl.SSLSocket`, one thread may read it while another writes, it makes one system call for
many records, and it can begin a new session on the same connection.
"""

import contextlib
import socket
import ssl
import threading
from collections.abc import Iterable
from typing import Any

# The first byte that either side of a TLS connection sends.
HANDSHAKE_RECORD = b"\x16"

# So much stays in the cache between the cipher and the kernel.
_SEND_BYTES = 256 << 10
_LEAST_RECEIVE_BYTES, _MOST_RECEIVE_BYTES = 17 << 10, 120 << 10

_UNKNOWN = "its certificate is signed by an unknown CA"
# By OpenSSL's X509_V_ERR numbers.
_VERDICTS = {
    **dict.fromkeys((2, 7, 18, 19, 20, 21), _UNKNOWN),
    9: "its certificate is not valid yet, by this host's clock",
    10: "its certificate has expired, or its CA's has",
    26: "its certificate's extended key usage lacks serverAuth or clientAuth",
}
_MISMATCHES = 62, 64
# By how the name of OpenSSL's reason ends. An alert is the other side's verdict on this one.
_REASONS = {
    "ALERT_CERTIFICATE_EXPIRED": "it says that this side's certificate has expired",
    "ALERT_UNKNOWN_CA": "it says that this side's certificate is signed by an unknown CA",
    "ALERT_DECRYPT_ERROR": "it says that this side's certificate has an unknown signature",
    "ALERT_BAD_CERTIFICATE": "it says that this side's certificate is mismatched or not valid yet",
    "ALERT_UNSUPPORTED_CERTIFICATE": "it says that the extended key usage of this side's "
    "certificate lacks serverAuth or clientAuth",
    "PEER_DID_NOT_RETURN_A_CERTIFICATE": "it has shown no certificate",
    "UNSUPPORTED_PROTOCOL": "it does not speak TLS 1.3",
    "WRONG_VERSION_NUMBER": "it does not speak TLS",
    "BAD_RECORD_MAC": "its bytes were changed on the way",
}


class TlsError(ConnectionError):
    """Its text is the cause, in which "it" is the other end."""

    @classmethod
    def of(cls, error: ssl.SSLError, host: str | None) -> "TlsError":
        """`host` is the name that the other end was dialled by."""
        if isinstance(error, ssl.SSLCertVerificationError):
            if error.verify_code in _MISMATCHES:
                return cls(f"its certificate is mismatched: it is not issued for {host}")
            other = f"its certificate is refused: {error.verify_message}"
            return cls(_VERDICTS.get(error.verify_code, other))
        reason = getattr(error, "reason", None) or "an unknown error"
        known = (text for ending, text in _REASONS.items() if reason.endswith(ending))
        return cls(next(known, f"TLS has failed with {reason.lower().replace('_', ' ')}"))


class TlsSocket(socket.socket):
    """Nothing may be sent on its descriptor but by these methods, which raise TlsError.

    After BlockingIOError, the next send must begin with the same bytes.
    """

    # Whether a read may return something although the descriptor is not readable.
    has_unread = False

    def begin(self, context: ssl.SSLContext, host: str | None = None) -> None:
        """Start a session, as the client if there is a `host` to expect. Then `shake_hands`."""
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, host is None, host)
        self._lock = threading.Lock()
        # What has been encrypted and not sent, and how many of the caller's bytes went into it.
        self._unsent, self._owed = memoryview(b""), 0
        self.has_unread = False
        if host is not None:
            self._advance()

    def shake_hands(self) -> None:
        """After BlockingIOError, call it again once the socket is readable."""
        while not self._advance():
            if not self._fill(_LEAST_RECEIVE_BYTES):
                raise ConnectionResetError("the connection was closed during the TLS handshake")
        self.has_unread = bool(self._incoming.pending)

    def _advance(self) -> bool:
        try:
            self._session.do_handshake()
            is_done = True
        except ssl.SSLWantReadError:
            is_done = False
        except ssl.SSLError as error:
            with contextlib.suppress(OSError):  # The alert tells the other end why.
                super().sendall(self._outgoing.read())
            raise TlsError.of(error, self._session.server_hostname) from None
        if self._outgoing.pending:
            try:
                super().sendall(self._outgoing.read())
            except BlockingIOError:
                raise TlsError("it does not read the TLS handshake") from None
        return is_done

    def _fill(self, nbytes: int) -> bool:
        received = super().recv(nbytes)
        with self._lock:
            self._incoming.write(received)
        return bool(received)

    def recv_into(self, buffer: Any, nbytes: int = 0, flags: int = 0) -> int:
        """Reads the descriptor once at most. Part of a record gives BlockingIOError."""
        assert not nbytes and not flags
        size, filled, session = len(buffer), 0, self._session
        wanted = min(max(size, _LEAST_RECEIVE_BYTES), _MOST_RECEIVE_BYTES)
        if not self.has_unread and not self._fill(wanted):
            return 0
        with self._lock:
            self.has_unread = True
            try:
                while filled < size and self.has_unread:
                    count: Any = session.read(size - filled, buffer[filled:])
                    if not count:
                        return filled
                    filled += count
                    self.has_unread = bool(self._incoming.pending or session.pending())
            except ssl.SSLWantReadError:
                self.has_unread = False
            except ssl.SSLError as error:
                raise TlsError.of(error, None) from None
        if not filled:
            raise BlockingIOError
        return filled

    def recv(self, bufsize: int, flags: int = 0, /) -> bytes:
        buffer = memoryview(bytearray(bufsize))
        while True:
            try:
                return buffer[: self.recv_into(buffer, 0, flags)].tobytes()
            except BlockingIOError:
                if not self.getblocking():
                    raise

    def sendmsg(self, buffers: Iterable[Any], *others: Any) -> int:
        """Bytes count as sent once all that they were encrypted to is with the kernel."""
        assert not others
        if not self._unsent:
            self._encrypt(buffers)
        while self._unsent:
            self._unsent = self._unsent[super().send(self._unsent) :]
        return self._owed

    def _encrypt(self, buffers: Iterable[Any]) -> None:
        room = _SEND_BYTES
        with self._lock:
            try:
                for buffer in buffers:
                    part = buffer[:room]
                    room -= (count := self._session.write(part) if part else 0)
                    if count < len(buffer):
                        break
            except ssl.SSLError as error:
                raise TlsError.of(error, None) from None
            self._unsent, self._owed = memoryview(self._outgoing.read()), _SEND_BYTES - room

    def send(self, data: Any, flags: int = 0, /) -> int:
        return self.sendmsg((data,))

    def sendall(self, data: Any, flags: int = 0, /) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self.send(rest) :]
