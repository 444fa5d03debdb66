"""The small process that answers the door, and sends heartbeats, for a master or a worker.

It has a GIL of its own, so a kernel that holds its parent's delays neither. It shakes hands with
each caller and passes on those that have the token, so no byte from anyone else reaches its parent.
It beats for as long as its parent is alive and not stopped.

It imports only the standard library and the modules below, and ends with its parent.
"""

import collections
import contextlib
import hmac
import itertools
import json
import os
import resource
import select
import signal
import socket
import time
from collections.abc import Sequence
from typing import NamedTuple

from graphspan.wire.address import LOCALHOST, tune
from graphspan.wire.auth import handshake
from graphspan.wire.auth.certificates import Tls, context_for
from graphspan.wire.auth.tls_socket import HANDSHAKE_RECORD, TlsSocket

BEATS_PER_TIMEOUT = 10
# Beyond this many callers that have yet to prove themselves, the earliest is dropped.
MAX_STRANGERS = 512

_MAX_ADMITTED = 4096
# What the parent keeps for those whom it already serves.
_SPARE_DESCRIPTORS = 8
_LONGEST_SLEEP_S = 0.5
_RETRY_S = 0.01
# A TLS client speaks first. One that is silent for this long is told that it has to.
_PLAIN_SILENCE_S = 0.2
_MAX_SETTINGS_BYTES = 1 << 17

# The first byte of a message to the parent. The one is followed by a caller's two nonces, and its
# socket comes with it. The other is followed by JSON: a caller's address, and why it was refused.
ADMITTED, REFUSED = b".", b"!"
MAX_REPORT_BYTES = 1 << 14
_HUNG_UP = (
    "it hung up before it answered, as a port check does, or a client that has no token or an "
    "earlier version of graphspan"
)


class Settings(NamedTuple):
    """The first message from the parent. The listening sockets come with it."""

    parent: int
    token: str
    local_name: str
    heartbeat_timeout_s: float
    handshake_timeout_s: float
    # The fields of a `Tls`, for the TCP port.
    tls: Sequence[str] | None = None


class _Stranger(NamedTuple):
    socket: socket.socket
    host: str
    deadline: float
    nonce: bytes
    answer: bytearray


class _Refusal(ConnectionError):
    """Why a caller is not let in."""


class _Watchdog:
    def __init__(self, control: socket.socket, servers: list[int], settings: Settings) -> None:
        self._control = control
        self._settings = settings
        self._servers = {descriptor: socket.socket(fileno=descriptor) for descriptor in servers}
        self._strangers: dict[int, _Stranger] = {}  # Earliest first.
        self._admitted: collections.deque[tuple[socket.socket, bytes]] = collections.deque()
        self._tls = Tls(*settings.tls) if settings.tls else None
        if self._tls is not None:
            with contextlib.suppress(OSError):  # Each caller is then refused, with the cause.
                context_for(self._tls, server=True)
        # The strangers whose TLS handshake is not over, and whether it has begun.
        self._unverified: dict[int, bool] = {}
        # When each of those that have sent nothing is told to use TLS. Earliest first.
        self._silent: dict[int, float] = {}
        self._observers: dict[int, socket.socket] = {}
        self._epoll = select.epoll()
        for sock in (control, *self._servers.values()):
            sock.setblocking(False)
            self._epoll.register(sock, select.EPOLLIN)

    def run(self) -> None:
        next_beat = 0.0
        # A fork of the parent can keep the control socket open, so watch the parent as well.
        while os.getppid() == self._settings.parent:
            longest_s = _RETRY_S if self._admitted or self._silent else _LONGEST_SLEEP_S
            sleep_s = min(max(next_beat - time.monotonic(), 0), longest_s)
            for descriptor, _ in self._epoll.poll(sleep_s):
                if descriptor == self._control.fileno():
                    return
                if descriptor in self._servers:
                    self._greet(self._servers[descriptor])
                elif descriptor in self._strangers:
                    self._hear(self._strangers[descriptor])
                elif descriptor in self._observers:
                    self._observers.pop(descriptor).close()  # All that they ever do is hang up.
            self._hand_over()
            now = time.monotonic()
            self._tell_the_silent(now)
            self._drop_strangers(now)
            if now >= next_beat:
                next_beat = now + self._beat()

    def _greet(self, server: socket.socket) -> None:
        try:
            sock, origin = server.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:
            time.sleep(_RETRY_S)  # Out of descriptors. The caller stays queued.
            return
        deadline = time.monotonic() + self._settings.handshake_timeout_s
        host = LOCALHOST if sock.family == socket.AF_UNIX else origin[0]
        if self._tls is not None and sock.family != socket.AF_UNIX:
            sock = TlsSocket(fileno=sock.detach())
            self._unverified[sock.fileno()] = False
            self._silent[sock.fileno()] = time.monotonic() + _PLAIN_SILENCE_S
        stranger = _Stranger(sock, host, deadline, handshake.new_nonce(), bytearray())
        self._strangers[sock.fileno()] = stranger
        self._epoll.register(sock, select.EPOLLIN)
        try:
            sock.setblocking(False)
            tune(sock, self._settings.heartbeat_timeout_s)
            if not isinstance(sock, TlsSocket):
                _send_greeting(stranger)
        except OSError as error:
            self._refuse(stranger, error.strerror or str(error))

    def _tell_the_silent(self, now: float) -> None:
        for descriptor, _ in [*itertools.takewhile(lambda e: e[1] <= now, self._silent.items())]:
            del self._silent[descriptor]
            with contextlib.suppress(OSError):
                os.write(descriptor, handshake.tls_only_greeting())

    def _verify(self, stranger: _Stranger) -> None:
        """Go on with the TLS handshake, and greet at its end. Raises OSError."""
        sock = stranger.socket
        assert isinstance(sock, TlsSocket) and self._tls is not None
        if not self._unverified[sock.fileno()]:
            self._silent.pop(sock.fileno(), None)
            if not (first := socket.socket.recv(sock, 1, socket.MSG_PEEK)):
                raise _Refusal(_HUNG_UP)
            if first != HANDSHAKE_RECORD:
                raise _Refusal("it speaks plain text, and this port takes only TLS")
            sock.begin(context_for(self._tls, server=True))
            self._unverified[sock.fileno()] = True
        sock.shake_hands()
        del self._unverified[sock.fileno()]
        _send_greeting(stranger)

    def _hear(self, stranger: _Stranger) -> None:
        try:
            if stranger.socket.fileno() in self._unverified:
                self._verify(stranger)
            _read_answer(stranger)
            if len(stranger.answer) < handshake.ANSWER.size:
                return
            for_beats = self._judge(stranger)
        except BlockingIOError:
            return
        except OSError as error:
            self._refuse(stranger, error.strerror or str(error))
            return
        sock = self._release(stranger)
        if for_beats:
            self._observers[sock.fileno()] = sock
            self._epoll.register(sock, select.EPOLLIN)
        else:
            self._admitted.append(
                (sock, stranger.nonce + handshake.ANSWER.unpack(stranger.answer)[2])
            )

    def _judge(self, stranger: _Stranger) -> bool:
        """Send the verdict, and return whether the caller is there for beats. Raises OSError."""
        _, _, theirs, their_proof, for_beats = handshake.ANSWER.unpack(stranger.answer)
        settings, waiting = self._settings, len(self._admitted)
        expected = handshake.proof(settings.token, b"dialler", stranger.nonce, theirs)
        if not hmac.compare_digest(their_proof, expected):
            stranger.socket.send(handshake.WELCOME.pack(handshake.REFUSED, b"", b"", 0))
            raise _Refusal("it has another token")
        proof = handshake.proof(settings.token, b"listener", stranger.nonce, theirs)
        name = bytes.fromhex(settings.local_name)
        fits = for_beats or (waiting < _MAX_ADMITTED and _has_room(settings.parent, waiting + 1))
        verdict = handshake.ACCEPTED if fits else handshake.FULL
        welcome = handshake.WELCOME.pack(verdict, proof, name, settings.heartbeat_timeout_s)
        stranger.socket.send(welcome)
        if not fits:
            raise _Refusal("this process has too many open files")
        return bool(for_beats)

    def _refuse(self, stranger: _Stranger, cause: str) -> None:
        with contextlib.suppress(OSError):  # The parent is busy, and its queue is full.
            self._control.send(REFUSED + json.dumps([stranger.host, cause]).encode())
        self._release(stranger).close()

    def _release(self, stranger: _Stranger) -> socket.socket:
        for callers in (self._strangers, self._unverified, self._silent):
            callers.pop(stranger.socket.fileno(), None)
        self._epoll.unregister(stranger.socket)
        return stranger.socket

    def _drop_strangers(self, now: float) -> None:
        while self._strangers:
            earliest = next(iter(self._strangers.values()))
            if earliest.deadline > now and len(self._strangers) <= MAX_STRANGERS:
                return
            if earliest.deadline > now:
                self._refuse(earliest, "too many callers were waiting, and it was the slowest")
            else:
                self._refuse(earliest, "it did not finish the handshake in time")

    def _hand_over(self) -> None:
        with contextlib.suppress(OSError):  # The parent is busy, and its queue is full.
            while self._admitted:
                sock, nonces = self._admitted[0]
                socket.send_fds(self._control, [ADMITTED + nonces], [sock.fileno()])
                self._admitted.popleft()
                sock.close()

    def _beat(self) -> float:
        """Return how long it is until the next one."""
        if self._observers and _is_stopped(self._settings.parent):
            # Once it goes on it soon has new steps, which a peer that gave up later would fail.
            return _RETRY_S
        for sock in self._observers.values():
            with contextlib.suppress(OSError):
                sock.send(b".")
        return self._settings.heartbeat_timeout_s / BEATS_PER_TIMEOUT


def _send_greeting(stranger: _Stranger) -> None:
    greeting = handshake.GREETING.pack(handshake.MAGIC, handshake.VERSION, stranger.nonce)
    stranger.socket.send(greeting)


def _read_answer(stranger: _Stranger) -> None:
    """Take what has come of it. Raises OSError unless that may yet become a good one."""
    answer = stranger.answer
    if not (more := stranger.socket.recv(handshake.ANSWER.size - len(answer))):
        raise _Refusal(_HUNG_UP)
    answer += more
    if answer.startswith(HANDSHAKE_RECORD):
        raise _Refusal("it speaks TLS, which this port does not")
    if not handshake.MAGIC.startswith(answer[: len(handshake.MAGIC)]):
        raise _Refusal("it does not speak graphspan's protocol")
    if len(answer) >= handshake.OPENING.size:
        version = handshake.OPENING.unpack_from(answer)[1]
        if version != handshake.VERSION:
            raise _Refusal(f"it speaks protocol version {version}, not {handshake.VERSION}")


def _has_room(pid: int, descriptors: int) -> bool:
    """A process with no descriptor for a caller's socket would drop it, and could not say why."""
    # The lowest numbers are given out first, so this seldom looks far.
    numbers = reversed(range(resource.prlimit(pid, resource.RLIMIT_NOFILE)[0]))
    free = (number for number in numbers if not os.path.lexists(f"/proc/{pid}/fd/{number}"))
    wanted = descriptors + _SPARE_DESCRIPTORS
    return len(list(itertools.islice(free, wanted))) == wanted


def _is_stopped(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()[0] in (b"T", b"t")
    except OSError:
        return False


def main(control_descriptor: int) -> None:
    """Serve until the parent closes its end of the control socket, or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    control = socket.socket(fileno=control_descriptor)
    settings, servers, _, _ = socket.recv_fds(control, _MAX_SETTINGS_BYTES, 2)
    _Watchdog(control, servers, Settings(*json.loads(settings))).run()
