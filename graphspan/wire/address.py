"""TCP addresses, and the options of a socket to one."""

import socket
import urllib.parse
from typing import NamedTuple

SCHEME = "graphspan"

# A host that vanishes is noticed after about ten seconds.
_KEEPALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 5}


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


def tune(sock: socket.socket) -> None:
    """Make a TCP socket send small messages at once, and notice a dead peer."""
    if sock.family == socket.AF_UNIX:
        return
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
