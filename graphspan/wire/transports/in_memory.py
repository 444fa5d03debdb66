"""Links and channels within one process, for a session without a cluster."""

import logging
import queue
from collections.abc import Callable
from typing import Any

import numpy as np

from graphspan.wire.address import LOCALHOST
from graphspan.wire.framing.frames import Arrays, Message
from graphspan.wire.framing.link import Handler, Link, Offer, accept_offer, ignore
from graphspan.wire.loop.event_loop import Loop

logger = logging.getLogger(__name__)


class MemoryLink:
    """Passes read-only views, never copies. See `Link`."""

    transport = "in process"
    shares_memory = is_encrypted = False
    lease_count = 0
    patience_s: float | None = None
    failure: str | None = None
    origin: tuple[str, int] | None = None
    peer_host = LOCALHOST
    sent_bytes = 0

    def __init__(self, loop: Loop, peer: "MemoryLink | None" = None) -> None:
        """Make one end, and the other as `peer`."""
        self.on_message: Handler = ignore
        self.on_close: Callable[[], None] = ignore
        self.on_offer: Callable[[Offer], None] = accept_offer
        self._loop = loop
        self.peer: MemoryLink = peer or MemoryLink(loop, self)

    def send(
        self, message: Message, arrays: Arrays = (), share: bool = True, more: bool = False
    ) -> None:
        views = []
        for array in arrays:
            views.append(np.asarray(array).view())
            views[-1].setflags(write=False)
            self.sent_bytes += views[-1].nbytes
        self._loop.call_soon(self.peer._deliver, message, views)

    def ask_first(self) -> None:
        """No message takes any memory of the receiver's."""

    def detach(self) -> None:
        """It has no socket."""

    def _deliver(self, message: Message, arrays: list[Any]) -> None:
        try:
            self.on_message(message, arrays)
        except Exception:
            logger.exception("dropping a link")
            self.close()

    def close(self) -> None:
        for end in (self, self.peer):
            on_close, end.on_close, end.on_message = end.on_close, ignore, ignore
            on_close()


class MemoryChannel:
    """The caller only waits, so that Ctrl-C never lands in master or worker code. See `Channel`."""

    def __init__(self, loop: Loop, accept: Callable[[Link], None]) -> None:
        self.on_sent: Callable[[], None] | None = None
        self.on_notice: Callable[[Message], None] = ignore  # There are none within a process.
        self._loop = loop
        replies: queue.SimpleQueue[tuple[Message, list[Any]] | None] = queue.SimpleQueue()
        self._replies = replies
        self._link = MemoryLink(loop)
        self._link.on_message = lambda message, arrays: replies.put((message, arrays))
        self._link.on_close = lambda: replies.put(None)
        loop.call_soon(accept, self._link.peer)

    def call(
        self, message: Message, arrays: Arrays = (), timeout_s: float | None = None
    ) -> tuple[Message, list[Any]]:
        self._link.send(message, arrays)
        if self.on_sent is not None:
            self.on_sent()
        try:
            reply = self._replies.get(timeout=timeout_s and max(timeout_s, 0))
        except queue.Empty:
            raise TimeoutError from None
        if reply is None:
            raise ConnectionResetError("the connection was closed")
        return reply[0], [array.copy() for array in reply[1]]

    def interrupt(self) -> None:
        self._replies.put(None)

    def close(self) -> None:
        self._loop.call_soon(self._link.close)
