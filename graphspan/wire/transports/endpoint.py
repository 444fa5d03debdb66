"""A master's or a worker's place on the network: its port, and the links that it dials."""

import logging
import select
import socket
import threading
from collections.abc import Callable

from graphspan.wire.address import Address
from graphspan.wire.auth import handshake
from graphspan.wire.framing.link import Link, ignore
from graphspan.wire.loop.event_loop import Coroutine
from graphspan.wire.loop.socket_loop import SocketLoop
from graphspan.wire.loop.threads import WorkThread
from graphspan.wire.memory.pool import BufferPool
from graphspan.wire.transports import heartbeat
from graphspan.wire.transports.connection import Connection
from graphspan.wire.transports.dial import dial
from graphspan.wire.transports.listener import Listener

logger = logging.getLogger(__name__)

# How many heartbeat timeouts a client may pause in the middle of a message. It sends no
# heartbeats, and may only be waiting for its own GIL.
_CLIENT_PATIENCE = 3


class Endpoint:
    """Every link that it dials is closed once the other process is frozen or cut off."""

    def __init__(
        self,
        loop: SocketLoop,
        pool: BufferPool,
        token: str,
        heartbeat_timeout_s: float = heartbeat.DEFAULT_TIMEOUT_S,
    ) -> None:
        self._loop = loop
        self._pool = pool
        self._token = token
        self._timeout_s = heartbeat_timeout_s

    def listen(
        self, address: Address, accept: Callable[[Link], None], *, relays: bool = False
    ) -> Address:
        """Start listening, and return where. `accept` gets each new link, on the loop."""

        def wrap(sock: socket.socket) -> None:
            link = Connection(self._loop, sock, self._pool, relays=relays)
            link.patience_s = _CLIENT_PATIENCE * self._timeout_s
            accept(link)

        return Listener(self._loop, address, self._token, wrap, self._timeout_s).address

    def connect(self, address: Address, share: bool) -> Coroutine[Link]:
        """Open a link to another task. Raises what `dial` does."""
        return self._connect(address, share, heartbeat.OF_PEER)

    def connect_to_master(self, address: Address) -> Coroutine[Link]:
        """Open a link to the master. Raises what `dial` does."""
        return self._connect(address, True, heartbeat.OF_MASTER)

    def watch(self, link: Link, address: Address) -> None:
        """Close a link that the worker at `address` dialled, once that is frozen or cut off."""
        assert isinstance(link, Connection)
        self._watch(link, address, heartbeat.BY_MASTER)

    def _connect(self, address: Address, share: bool, patience: int) -> Coroutine[Link]:
        timeout_s = min(self._timeout_s * patience / heartbeat.SLICES, handshake.TIMEOUT_S)
        # A thread for each attempt, so that a peer that does not answer delays no other.
        thread = WorkThread("graphspan-dialler")
        dialled = thread.submit(
            lambda: dial(address, self._token, prefer_local=share, timeout_s=timeout_s)
        )
        thread.stop()
        link = Connection(self._loop, (yield dialled), self._pool)
        self._watch(link, address, patience)
        return link

    def _watch(self, link: Connection, address: Address, patience: int) -> None:
        # On a thread, because any timer would cost the loop a little for each message.
        pulse = heartbeat.Pulse(address, self._token, self._timeout_s, patience)

        def give_up(cause: str) -> None:
            pulse.close()
            if link.stop_watching is not ignore:
                logger.warning("dropping the link to %s: %s", address, cause)
                link.fail(cause)

        def observe() -> None:
            nothing_else = select.poll()
            try:
                while True:
                    pulse.wait(nothing_else)
            except OSError as error:
                self._loop.call_soon(give_up, str(error))

        link.stop_watching = pulse.interrupt
        threading.Thread(target=observe, name="graphspan-pulse", daemon=True).start()
