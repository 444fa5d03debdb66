"""A master's or a worker's place on the network: its port, and the links that it dials."""

import functools
import logging
import select
import socket
import threading
import time
from collections.abc import Callable

from graphspan import errors
from graphspan.wire.address import Address
from graphspan.wire.auth import handshake
from graphspan.wire.auth.certificates import Tls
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
_MASTER_START_S, _REDIAL_S = 30.0, 0.1


class Endpoint:
    """Every link that it dials is closed once the other process is frozen or cut off."""

    def __init__(
        self,
        loop: SocketLoop,
        pool: BufferPool,
        token: str,
        heartbeat_timeout_s: float = heartbeat.DEFAULT_TIMEOUT_S,
        tls: Tls | None = None,
    ) -> None:
        """With `tls`, every TCP connection to it or from it is encrypted."""
        self._tls = tls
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

        return Listener(self._loop, address, self._token, wrap, self._timeout_s, self._tls).address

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
            lambda: dial(
                address,
                self._token,
                tls=self._tls,
                prefer_local=share,
                timeout_s=timeout_s,
                await_input=functools.partial(heartbeat.await_input, patience, None),
            )
        )
        thread.stop()
        link = Connection(self._loop, (yield dialled), self._pool)
        self._watch(link, address, patience)
        return link

    def _watch(self, link: Connection, address: Address, patience: int) -> None:
        # On a thread, because any timer would cost the loop a little for each message.
        pulse = heartbeat.Pulse(address, self._token, self._tls, self._timeout_s, patience)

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


def check_trust(task: str, master: Address, token: str, tls: Tls) -> None:
    """Raise UnauthenticatedError if a new task and its master refuse each other. Blocks.

    The master may still be starting. If it stays out of reach, that is left to the task's loop.
    """
    deadline = time.monotonic() + _MASTER_START_S
    while time.monotonic() < deadline:
        try:
            dial(master, token, tls=tls, prefer_local=False, for_beats=True).close()
            return
        except errors.UnauthenticatedError as error:
            raise errors.UnauthenticatedError(
                message=f"{task} cannot join the master: {error._problem}", remedy=error.remedy
            ) from None
        except errors.UnavailableError:
            time.sleep(_REDIAL_S)
