"""TCP addresses, and the options of a socket to one."""

import contextlib
import math
import socket
import urllib.parse
from typing import NamedTuple

SCHEME = "graphspan"
# What stands for the host of a peer that is not reached by TCP.
LOCALHOST = "localhost"

_KEEPALIVE_PROBES = 5
_LONGEST_KEEPALIVE_S = 32767


class Address(NamedTuple):
    """Where a master or worker listens."""

    host: str
    port: int

    @classmethod
    def from_target(cls, target: str) -> "Address":
        """Parse `graphspan://host:port`. Raises ValueError."""
        try:
            url = urllib.parse.urlsplit(target)
            if url.scheme == SCHEME and url.hostname and url.port and url.path in ("", "/"):
                return cls(url.hostname, url.port)
        except ValueError:
            pass
        raise ValueError(
            f"{target!r} is not a target: use a cluster's `target`, which looks like "
            f"'{SCHEME}://host:port', or none to run in this process"
        )

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{SCHEME}://{host}:{self.port}"


def tune(sock: socket.socket, timeout_s: float) -> None:
    """Make a TCP socket send small messages at once, and notice a host that has vanished.

    That takes at least `timeout_s`, and at least ten seconds.
    """
    if sock.family == socket.AF_UNIX:
        return
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    interval_s = math.ceil(timeout_s / (2 * _KEEPALIVE_PROBES))
    for name, value in (
        ("TCP_KEEPIDLE", _KEEPALIVE_PROBES * interval_s),
        ("TCP_KEEPINTVL", interval_s),
        ("TCP_KEEPCNT", _KEEPALIVE_PROBES),
    ):
        if hasattr(socket, name):
            option = getattr(socket, name)
            sock.setsockopt(socket.IPPROTO_TCP, option, min(value, _LONGEST_KEEPALIVE_S))


def limit_silence(sock: socket.socket, timeout_s: float) -> None:
    """Make a TCP socket fail once what it has sent stays unacknowledged for this long.

    Keepalive does not cover that. Only for a socket that never fills its peer's buffer.
    """
    if sock.family != socket.AF_UNIX and hasattr(socket, "TCP_USER_TIMEOUT"):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, math.ceil(1000 * timeout_s))


def peer_of(sock: socket.socket) -> tuple[str, int] | None:
    """The other end's host and port. None for a Unix socket, and for one that has been reset."""
    if sock.family != socket.AF_UNIX:
        with contextlib.suppress(OSError):
            host, port = sock.getpeername()[:2]
            return host, port
    return None


def hang_up(sock: socket.socket) -> None:
    """End a connection, even if a fork has its descriptor too."""
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
    sock.close()
