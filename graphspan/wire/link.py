"""What masters, workers and sessions need from a transport."""

from collections.abc import Callable
from typing import Any, Protocol

from graphspan.wire.frames import Arrays, Message

Handler = Callable[[Message, list[Any]], None]


class Link(Protocol):
    """One end of a two-way connection that an event loop serves.

    Messages without large arrays arrive in order, and may overtake those with. Both callbacks run
    on the loop. An exception from `on_message` closes the link.
    """

    on_message: Handler
    on_close: Callable[[], None]

    @property
    def transport(self) -> str:
        """How timelines name it."""

    @property
    def shares_memory(self) -> bool:
        """Whether an array in shared memory crosses without a copy."""

    @property
    def lease_count(self) -> int:
        """How many arrays in shared memory the other end still holds."""

    def send(
        self, message: Message, arrays: Arrays = (), share: bool = True, more: bool = False
    ) -> None:
        """Queue a message, from any thread, without waiting. Does nothing once closed.

        The link refers to the arrays for as long as anyone may read them; until then they must not
        change. With `share` off they never use shared memory. With `more`, a message sent on the
        loop may wait until the loop is next idle, to share a write with those that follow.
        """

    def close(self) -> None:
        """Close both ends and drop what is queued. Only on the loop. Safe to call twice."""


class Channel(Protocol):
    """A client's end of a connection, for one thread and one request at a time."""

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


def ignore(*args: Any) -> None:
    """A callback that does nothing."""
