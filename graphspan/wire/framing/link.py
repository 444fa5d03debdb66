"""What masters, workers and sessions need from a transport."""

import socket
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from graphspan.wire.framing.frames import Arrays, Message

Handler = Callable[[Message, list[Any]], None]


class Offer(NamedTuple):
    """A large message that is still with its sender. Call `accept` or `decline`, on any thread."""

    message: Message
    nbytes: int
    accept: Callable[[], None]
    decline: Callable[[], None]


class Link(Protocol):
    """One end of a two-way connection that an event loop serves.

    Messages without large arrays arrive in order, and may overtake those with. The callbacks run
    on the loop. An exception from `on_message` closes the link.
    """

    on_message: Handler
    on_close: Callable[[], None]
    # See `ask_first`. By default, every offer is accepted.
    on_offer: Callable[[Offer], None]
    # If set, the link closes when the other end pauses for this long in the middle of a message.
    patience_s: float | None
    # Why it closed, if this end gave up on the other.
    failure: str | None
    # The other end's host and port, if it is a TCP link.
    origin: tuple[str, int] | None
    # The other end's address, or "localhost" if it is not a TCP link.
    peer_host: str

    @property
    def transport(self) -> str:
        """How timelines name it."""

    @property
    def shares_memory(self) -> bool:
        """Whether an array in shared memory crosses without a copy."""

    @property
    def sent_bytes(self) -> int:
        """Of the messages and tensors that `send` has been given, whichever way those cross."""

    @property
    def is_encrypted(self) -> bool:
        """If so, nothing may be written straight to its socket's descriptor."""

    @property
    def lease_count(self) -> int:
        """How many arrays in shared memory the other end still holds, or has been offered."""

    def send(
        self, message: Message, arrays: Arrays = (), share: bool = True, more: bool = False
    ) -> None:
        """Queue a message, from any thread, without waiting. Does nothing once closed.

        The link refers to the arrays for as long as anyone may read them; until then they must not
        change. With `share` off they never use shared memory. With `more`, a message sent on the
        loop may wait until the loop is next idle, to share a write with those that follow.
        """

    def ask_first(self) -> None:
        """From now on, only offer a message that would take much of the receiver's memory."""

    def detach(self) -> socket.socket | None:
        """Stop serving its socket, and return that, unless it has none or is closed.

        Only on the loop, and with nothing queued or unread. `on_close` is not called.
        """

    def close(self) -> None:
        """Close both ends, and drop what is queued or unread. Only on the loop. Safe twice."""


class Channel(Protocol):
    """A client's end of a connection, for one thread and one request at a time."""

    # Called by `call` once the request is written.
    on_sent: Callable[[], None] | None
    # Called by `call` with each message of a negative kind, which is no reply.
    on_notice: Callable[[Message], None]

    def call(
        self, message: Message, arrays: Arrays = (), timeout_s: float | None = None
    ) -> tuple[Message, list[Any]]:
        """Send a request and wait for its reply, whose arrays are writable and the caller's own.

        Raises TimeoutError, or another OSError if the connection is lost. After any exception,
        Ctrl-C included, the channel must be closed.
        """

    def interrupt(self) -> None:
        """Make a `call` on another thread raise OSError."""

    def close(self) -> None:
        """Close both ends. Safe to call twice."""


def accept_offer(offer: Offer) -> None:
    """The `on_offer` of a receiver that has room for everything."""
    offer.accept()


def ignore(*args: Any) -> None:
    """A callback that does nothing."""
