"""Accepting connections from holders of the token."""

import contextlib
import json
import logging
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from graphspan.wire.address import Address
from graphspan.wire.auth import handshake
from graphspan.wire.auth.certificates import Tls, context_for
from graphspan.wire.auth.tls_socket import TlsSocket
from graphspan.wire.loop.socket_loop import SocketLoop
from graphspan.wire.transports import watchdog
from graphspan.wire.transports.heartbeat import DEFAULT_TIMEOUT_S
from graphspan.wire.transports.tls_arrival import TlsArrival

logger = logging.getLogger("graphspan.wire")

_BACKLOG = 1024
_RESTART_S, _RETRY_S = 0.1, 1.0
# An empty stand-in for the package keeps NumPy and all else out of the watchdog.
_START_WATCHDOG = """\
import sys, types
sys.modules["graphspan"] = package = types.ModuleType("graphspan")
package.__path__ = [sys.argv[1]]
from graphspan.wire.transports.watchdog import main
main(int(sys.argv[2]))
"""


class Listener:
    """Listens on a TCP port and on a Unix socket, through a `watchdog` process."""

    def __init__(
        self,
        loop: SocketLoop,
        address: Address,
        token: str,
        accept: Callable[[socket.socket], None],
        heartbeat_timeout_s: float = DEFAULT_TIMEOUT_S,
        tls: Tls | None = None,
    ) -> None:
        """`accept` gets each socket that passes the handshake, on the loop.

        With `tls`, the port takes nothing else. Raises OSError.
        """
        self._tls = tls
        if tls is not None:
            context_for(tls, server=True)  # Once this has worked, it always does.
        self._loop = loop
        self._accept = accept
        self._closed = False
        name = os.urandom(16)
        self._settings = watchdog.Settings(
            os.getpid(), token, name.hex(), heartbeat_timeout_s, handshake.TIMEOUT_S, tls
        )
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        remote = socket.create_server(address, family=family, backlog=_BACKLOG)
        local = socket.socket(socket.AF_UNIX)
        local.bind(handshake.local_address(name))
        local.listen(_BACKLOG)
        self._servers = remote, local
        self.address = Address(address.host, remote.getsockname()[1])
        self._start_watchdog()

    def _start_watchdog(self) -> None:
        control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs, contextlib.ExitStack() as failed:
            failed.enter_context(control)
            servers = [server.fileno() for server in self._servers]
            # Not as an argument, where other users could read the token.
            socket.send_fds(control, [json.dumps(self._settings).encode()], servers)
            arguments = str(Path(__file__).parents[2]), str(theirs.fileno())
            self._watchdog = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _START_WATCHDOG, *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
            failed.pop_all()
        self._control = control
        control.setblocking(False)
        self._loop.watch(self._control.fileno(), self._on_caller)

    def _on_caller(self, events: int) -> None:
        try:
            report, descriptors, _, _ = socket.recv_fds(self._control, watchdog.MAX_REPORT_BYTES, 1)
        except BlockingIOError:
            return
        except OSError:
            report, descriptors = b"", []
        if descriptors:
            os.set_inheritable(descriptors[0], False)
            self._admit(socket.socket(fileno=descriptors[0]), report[1:])
        elif report.startswith(watchdog.REFUSED):
            _log_refusal(*json.loads(report[1:]))
        elif report:
            logger.warning("cannot accept a connection: too many open files")
        else:
            logger.warning("the watchdog process has ended; starting another")
            self._stop_watchdog()
            self._loop.call_later(_RESTART_S, self._restart_watchdog)

    def _admit(self, sock: socket.socket, nonces: bytes) -> None:
        if self._tls is None or sock.family == socket.AF_UNIX:
            self._accept(sock)
            return
        context = context_for(self._tls, server=True)
        half = len(nonces) // 2
        proofs = handshake.second_proofs(self._settings.token, nonces[:half], nonces[half:])
        sock = TlsSocket(fileno=sock.detach())
        TlsArrival(self._loop, sock, context, proofs, self._accept, _log_refusal)

    def _restart_watchdog(self) -> None:
        try:
            if not self._closed:
                self._start_watchdog()
        except OSError as error:
            logger.warning("cannot start a watchdog process (%s); trying again", error)
            self._loop.call_later(_RETRY_S, self._restart_watchdog)

    def _stop_watchdog(self) -> None:
        if self._control.fileno() >= 0:
            self._loop.unwatch(self._control.fileno())
            self._control.close()
            self._watchdog.kill()
            self._watchdog.wait()

    def close(self) -> None:
        """Stop listening and beating. Only on the loop."""
        self._closed = True
        self._stop_watchdog()
        for server in self._servers:
            server.close()


def _log_refusal(host: str, cause: str) -> None:
    logger.warning("refused a connection from %s: %s", host, cause)
