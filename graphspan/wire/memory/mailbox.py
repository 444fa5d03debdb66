"""A slot in shared memory for the next few frames of a connection, while its reader is polling.

Writing to a socket and reading from it take as long as the rest of a small step's hop. A mailbox
is only a short cut for the same stream of bytes, which both ends count:

- The reader opens it by publishing how many bytes it has taken.
- The writer posts only if that is all that it has sent, so mail overtakes nothing. It publishes
  its own new count, and whatever it sends before the reader has caught up goes by the socket.
- The reader looks for mail after each read of the socket too, so nothing overtakes mail.
- The reader shuts it before sleeping. Each end looks at the other's count after changing its own,
  so either the reader finds the mail, or the writer finds it shut and wakes the reader.
"""

import ctypes
import platform
import threading

from graphspan.wire.memory.buffers import CAN_SHARE, Segment

# Python has no barrier for stores, so this takes a processor that never reorders them.
SUPPORTED = CAN_SHARE and platform.machine() == "x86_64"

# The positions in `Mailbox.counts`.
POSTED, TAKEN = range(2)
SHUT = 2**63 - 1

_SIZE = 16 << 10
_START = 16
CAPACITY = _SIZE - _START


class Mailbox:
    """One direction of one connection. The writer makes it, and passes its segment on."""

    __slots__ = ("_fence", "counts", "segment", "slot")

    def __init__(self, segment: Segment) -> None:
        """Raises ValueError if the segment is no mailbox."""
        if segment.size != _SIZE:
            raise ValueError(f"a mailbox of {segment.size} bytes")
        self.segment = segment
        memory = (ctypes.c_char * _SIZE).from_address(segment.address)
        memory.segment = segment  # type: ignore[attr-defined]  # Mapped while any view lives.
        whole = memoryview(memory).cast("B")
        # There is mail to take when POSTED is above TAKEN.
        self.counts = whole[:_START].cast("q")
        self.slot = whole[_START:]
        # Taking a lock keeps a later load from passing an earlier store.
        self._fence = threading.Lock()

    @classmethod
    def create(cls) -> "Mailbox":
        """Raises OSError if there is no shared memory."""
        mailbox = cls(Segment.create(_SIZE, "mailbox"))
        mailbox.counts[TAKEN] = SHUT
        return mailbox

    def post(self, data: bytes, sent: int) -> bool:
        """Post whole frames, which bring the writer's count to `sent`.

        Return False if the reader has to be woken.
        """
        self.slot[: len(data)] = data
        counts = self.counts
        counts[POSTED] = sent
        with self._fence:
            return counts[TAKEN] != SHUT

    def shut(self, taken: int) -> bool:
        """Tell the writer to use the socket. Return whether there is still mail to take."""
        counts = self.counts
        counts[TAKEN] = SHUT
        with self._fence:
            return counts[POSTED] > taken
