"""The sending half of a connection."""

import collections
import contextlib
import itertools
import socket
import weakref
from collections.abc import Callable
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from graphspan.wire.auth.tls_socket import TlsSocket
from graphspan.wire.framing.bfloat16 import Narrowing
from graphspan.wire.framing.chunks import Pages, Stream, Streamed, stream
from graphspan.wire.framing.frames import (
    CODES,
    FORGET,
    MAILBOX,
    MAX_INLINE_BYTES,
    MESSAGE,
    OFFER,
    OFFERED_BYTES,
    PREFIX,
    RECEIPT,
    RELEASE,
    RETIRE,
    SEGMENT,
    STRINGS,
    Arrays,
    Message,
    unpacked,
)
from graphspan.wire.framing.link import ignore
from graphspan.wire.limits import MAX_HEADER_BYTES, refusal
from graphspan.wire.memory import mailbox
from graphspan.wire.memory.buffers import Segment, shareable_segment
from graphspan.wire.memory.mailbox import CAPACITY, TAKEN, Mailbox
from graphspan.wire.memory.pool import SMALL_BYTES, BufferPool

_MAX_PIECES_IN_ONE_WRITE = 512
# A connection that is used for a few requests never repays the making of a mailbox.
_WRITES_BEFORE_MAILBOX = 32
# A frame that says nothing, to wake a reader.
_DOORBELL = PREFIX.pack(RELEASE, 1) + msgpack.packb(())
_pack_prefix = PREFIX.pack


class Writer:
    """Queues frames and writes them. The caller serialises all calls that say nothing else."""

    asks_first = False

    def __init__(self, sock: socket.socket, pool: BufferPool, notify: Callable[[], None]) -> None:
        """`notify` is called, from any thread, when a notice needs a `flush` to go out."""
        self._socket = sock
        self._pool = pool
        self._notify = notify
        self._local = sock.family == socket.AF_UNIX
        self._pack: Callable[[Any], bytes] = msgpack.Packer().pack
        self._ready: list[Any] = []  # In wire order; nothing can be put between these.
        self._streams: collections.deque[Stream] = collections.deque()
        # SEGMENT frames among those, each with the segment whose descriptor goes with it.
        self._unannounced: collections.deque[tuple[bytes, Segment]] = collections.deque()
        self._announced: dict[int, weakref.ref[Segment]] = {}
        self._leases: dict[int, NDArray[Any]] = {}
        self._lease_ids = itertools.count()
        self._offered: dict[int, Stream] = {}
        self._offer_ids = itertools.count()
        self._wanted: collections.deque[Stream] = collections.deque()
        self._notices: collections.deque[tuple[int, int]] = collections.deque()
        self._sent = 0
        # Of all the messages and tensors that `write` has been given.
        self.payload_bytes = 0
        self._mailbox: Mailbox | None = None
        wanted = self._local and pool.shares and mailbox.SUPPORTED
        self._writes_to_mailbox = _WRITES_BEFORE_MAILBOX if wanted else 0

    @property
    def lease_count(self) -> int:
        """How many of our tensors the peer holds in shared memory, or has yet to ask for."""
        return len(self._leases) + len(self._offered)

    def write(self, message: Message, arrays: Arrays, share: bool, now: bool) -> bool:
        """Queue a message, and if `now`, `flush`. Return whether nothing is left to write.

        Large arrays are not copied, and must not change until they are dropped.
        """
        tensors: list[Any] = []
        streamed: list[Streamed] = []
        inline_room = MAX_INLINE_BYTES
        for array in arrays:
            if type(array) is tuple:
                if inline_room > 0:
                    inline_room -= len(array[2])
                    tensors.append(array)
                    continue
                array = unpacked(array)
            code = CODES[array.dtype]
            if code != STRINGS and (nbytes := array.nbytes) <= SMALL_BYTES and inline_room > 0:
                inline_room -= nbytes
                tensors.append((code, array.shape, array.tobytes()))
            elif type(array) is Narrowing:
                streamed.append(array)
                self.payload_bytes += array.nbytes
                tensors.append((code, array.array.shape, None))
            else:
                tensors.append(self._describe(np.asarray(array), share, streamed, inline_room))
                inline_room -= SMALL_BYTES * (code == STRINGS)
        body = self._pack((message, tensors))
        if (length := len(body)) > MAX_HEADER_BYTES:
            fix = "use fewer feeds, fetches or targets in one step"
            raise refusal("bytes in the header of one message", MAX_HEADER_BYTES, fix)
        self.payload_bytes += length
        frame = _pack_prefix(MESSAGE, length) + body
        if streamed:
            self._queue_stream(message, frame, streamed)
        elif not now or self._ready or self._streams or self._notices:
            self._ready.append(frame)
        elif self._write_now(frame):
            return True
        return now and self.flush()

    def _write_now(self, frames: bytes) -> bool:
        """With nothing queued, write whole frames or queue their rest. Return whether that is all.

        The whole of a small step's cost is paths like this one.
        """
        box, length = self._mailbox, len(frames)
        if box is not None and box.counts[TAKEN] == self._sent and length <= CAPACITY:
            self._sent += length
            if box.post(frames, self._sent):
                return True
            frames, length = _DOORBELL, len(_DOORBELL)
        try:
            sent = self._socket.send(frames)
        except BlockingIOError:
            sent = 0
        self._sent += sent
        if sent < length:
            self._ready.append(frames[sent:])
        if self._writes_to_mailbox:
            self._writes_to_mailbox -= 1
            if not self._writes_to_mailbox:
                self._add_mailbox()
        return not self._ready

    def _add_mailbox(self) -> None:
        with contextlib.suppress(OSError):  # The socket will do.
            self._mailbox = Mailbox.create()
            self._add_frame(MAILBOX, ())
            self._unannounced.append((self._ready[-1], self._mailbox.segment))

    def _queue_stream(self, message: Message, frame: bytes, arrays: list[Streamed]) -> None:
        # A client would leave the receipt unread until its next step, and pages would bypass TLS.
        lends = self.asks_first and not isinstance(self._socket, TlsSocket)
        chunks = stream(frame, arrays, self._lend_pages if lends else None)
        if self.asks_first and (nbytes := sum(array.nbytes for array in arrays)) >= OFFERED_BYTES:
            offer = next(self._offer_ids)
            self._offered[offer] = chunks
            self._add_frame(OFFER, (offer, nbytes, message))
        else:
            self._streams.append(chunks)

    def end_offer(self, offer: int, wanted: bool) -> None:
        """The peer has answered. Takes no lock."""
        chunks = self._offered.pop(offer, None)
        if wanted and chunks is not None:
            self._wanted.append(chunks)
            self._notify()

    def _describe(
        self, array: NDArray[Any], share: bool, streamed: list[Streamed], inline_room: int
    ) -> tuple[Any, ...]:
        code = CODES[array.dtype]
        if code == STRINGS:
            packed = np.frombuffer(msgpack.packb(array.reshape(-1).tolist()), np.uint8)
            return code, array.shape, self._describe(packed, share, streamed, inline_room)
        if array.nbytes <= (SMALL_BYTES if inline_room > 0 else 0):
            return code, array.shape, array.tobytes()
        self.payload_bytes += array.nbytes
        if share and self._local:
            array = self._pool.shared(array)
            if (segment := shareable_segment(array)) is not None:
                return code, array.shape, self._lend(array, segment)
        streamed.append(array)
        return code, array.shape, None

    def _lend(self, array: NDArray[Any], segment: Segment) -> tuple[int, int, int]:
        segment_id = segment.id
        if segment_id not in self._announced:
            self._announced[segment_id] = weakref.ref(segment, lambda _: self._forget(segment_id))
            self._add_frame(SEGMENT, [segment_id])
            self._unannounced.append((self._ready[-1], segment))
        lease = next(self._lease_ids)
        self._leases[lease] = array
        return segment_id, array.__array_interface__["data"][0] - segment.address, lease

    def _lend_pages(self, array: NDArray[Any]) -> bytes:
        lease = next(self._lease_ids)
        self._leases[lease] = array
        return self._frame(RECEIPT, [lease])

    def _frame(self, kind: int, content: Any) -> bytes:
        body = self._pack(content)
        return PREFIX.pack(kind, len(body)) + body

    def _add_frame(self, kind: int, content: Any) -> None:
        self._ready.append(self._frame(kind, content))

    def _forget(self, segment_id: int) -> None:
        self._announced.pop(segment_id, None)
        self.notice(FORGET, segment_id)

    def notice(self, kind: int, number: int) -> None:
        """Queue a number for a frame of this kind. Takes no lock."""
        self._notices.append((kind, number))
        self._notify()

    def release(self, ticket: tuple[int, Segment]) -> None:
        """Tell the peer that we are done with its lease on a segment. Takes no lock."""
        lease, segment = ticket
        self.notice(RETIRE if segment.retired else RELEASE, lease)

    def end_lease(self, lease: int, retire: bool) -> None:
        """The peer is done with our tensor, or if `retire`, is not sure of that. Takes no lock."""
        array = self._leases.pop(lease, None)
        if retire and array is not None and (segment := shareable_segment(array)) is not None:
            segment.retired = True

    def flush(self) -> bool:
        """Write what is queued, but at most one chunk. Return whether nothing is left."""
        ready = self._ready
        if self._notices:
            self._add_notices()
        while self._wanted:
            self._streams.append(self._wanted.popleft())
        if self._streams:
            self._add_chunk()
        elif ready and not self._unannounced and sum(map(len, ready)) <= CAPACITY:
            frames = b"".join(ready)
            ready.clear()
            if self._write_now(frames):
                return True
        try:
            while ready:
                if type(ready[0]) is Pages:
                    sent = ready[0].send(self._socket)
                elif self._unannounced:
                    sent = self._send_up_to_descriptor()
                else:
                    pieces = itertools.takewhile(_is_bytes, ready[:_MAX_PIECES_IN_ONE_WRITE])
                    sent = self._socket.sendmsg(pieces)
                self._advance(sent)
        except BlockingIOError:
            return False
        if self._streams:
            self._add_chunk()
        return not ready

    def _add_notices(self) -> None:
        numbers: dict[int, list[int]] = {}
        while self._notices:
            kind, number = self._notices.popleft()
            numbers.setdefault(kind, []).append(number)
        for kind, group in numbers.items():
            self._add_frame(kind, group)

    def _add_chunk(self) -> None:
        while self._streams and not self._ready:
            pieces = next(self._streams[0], None)
            if pieces is None:
                self._streams.popleft()
            else:
                self._ready += pieces

    def _send_up_to_descriptor(self) -> int:
        # A descriptor that came ahead of its frame would have to stay open, and a client has few.
        frame, segment = self._unannounced[0]
        if self._ready[0] is not frame:
            return self._socket.send(self._ready[0])
        assert segment.descriptor is not None
        sent = socket.send_fds(self._socket, [frame], [segment.descriptor])
        self._unannounced.popleft()
        if self._mailbox is not None and segment is self._mailbox.segment:
            segment.close_descriptor()
        return sent

    def _advance(self, sent: int) -> None:
        self._sent += sent
        ready = self._ready
        done = 0
        while done < len(ready) and sent >= len(ready[done]):
            sent -= len(ready[done])
            done += 1
        del ready[:done]
        if sent:
            ready[0] = (memoryview(ready[0]) if _is_bytes(ready[0]) else ready[0])[sent:]

    def close(self) -> None:
        """Drop what is queued, and end the peer's leases."""
        self._notify = ignore  # Its owner refers to us, and a cycle would keep the buffers.
        for lease in list(self._leases):
            self.end_lease(lease, retire=True)
        for held in (self._announced, self._ready, self._streams, self._unannounced):
            held.clear()
        self._offered.clear()
        self._wanted.clear()
        self._mailbox = None


def _is_bytes(piece: object) -> bool:
    return type(piece) is not Pages
