"""The receiving half of a connection."""

import array as stdlib_array
import collections
import contextlib
import errno
import functools
import math
import os
import socket
from collections.abc import Callable
from typing import Any, Protocol

import msgpack
import numpy as np
from numpy.typing import NDArray

from graphspan.wire.auth.tls_socket import TlsSocket
from graphspan.wire.framing.frames import (
    CHUNK,
    DECLINE,
    DTYPES,
    FORGET,
    FULL,
    MAILBOX,
    MESSAGE,
    OFFER,
    PREFIX,
    RECEIPT,
    RELEASE,
    RETIRE,
    SEGMENT,
    STRINGS,
    WANT,
    Message,
    ProtocolError,
)
from graphspan.wire.framing.link import Handler, Offer, ignore
from graphspan.wire.framing.writer import Writer
from graphspan.wire.limits import MAX_HEADER_BYTES, PeerOutOfDescriptors
from graphspan.wire.memory.buffers import Segment, leased_array
from graphspan.wire.memory.mailbox import POSTED, TAKEN, Mailbox
from graphspan.wire.memory.pool import BufferPool

_BUFFER_BYTES = 64 * 1024
_PREFIX_BYTES = PREFIX.size
_ANCILLARY_BYTES = socket.CMSG_SPACE(16)
_MAX_WAITING_DESCRIPTORS = 16
# Shared memory is taken at once, and private memory only as bytes arrive. So this is the most that
# a message can take by merely claiming to be large.
_MAX_SHARED_AHEAD_BYTES = 64 << 20
_MEMORY_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
# Plain integers: arithmetic on the enum members takes a microsecond.
_RECEIVE_FLAGS = int(getattr(socket, "MSG_CMSG_CLOEXEC", 0))
_DESCRIPTORS_LOST = int(socket.MSG_CTRUNC)

_unpack_prefix, _unpack, _ndarray = PREFIX.unpack_from, msgpack.unpackb, np.ndarray


class Receiver(Protocol):
    """Whoever takes the messages. One read can hold several, and may see the handler change."""

    on_message: Handler
    on_offer: Callable[[Offer], None]

    def note_progress(self) -> None:
        """Part of a message has come."""


class _Nobody:
    """The receiver once the connection is closed."""

    def __init__(self) -> None:
        self.on_message: Handler = ignore
        self.on_offer: Callable[[Offer], None] = ignore

    def note_progress(self) -> None:
        """See `Receiver`."""


class Reader:
    """Turns a socket's bytes into messages.

    Arrays that came in chunks are the receiver's own and writable. All others are read-only.
    """

    def __init__(
        self,
        sock: socket.socket,
        writer: Writer,
        receiver: Receiver,
        pool: BufferPool,
        *,
        relays: bool = False,
    ) -> None:
        """A reader that `relays` keeps segments' descriptors, and leaves small tensors packed."""
        self._socket = sock
        self._writer = writer
        self._receiver = receiver
        self._pool = pool
        self._relays = relays
        self._local = sock.family == socket.AF_UNIX
        self._buffer = self._usual_buffer = memoryview(bytearray(_BUFFER_BYTES))
        self._filled = 0
        # None stands for one that this process had no room for.
        self._descriptors: collections.deque[int | None] = collections.deque()
        self._segments: dict[int, Segment] = {}
        self._incomplete: tuple[Message, list[Any], tuple[Any, ...]] | None = None
        self._unfilled: collections.deque[memoryview] = collections.deque()
        self._chunk_left = 0
        self._taken = 0
        self.mailbox: Mailbox | None = None
        # If so, the caller must poll the mailbox too, and shut it before sleeping.
        self.mailbox_open = False

    @property
    def mid_message(self) -> bool:
        """Whether a message has begun to arrive, and is not complete."""
        return bool(self._filled or self._unfilled)

    def open_mailbox(self) -> None:
        """Let the writer post, from now on. There must be a mailbox."""
        assert self.mailbox is not None
        self.mailbox_open = True
        if not self.mid_message:
            self.mailbox.counts[TAKEN] = self._taken

    def shut_mailbox(self) -> bool:
        """Return whether there is still mail to `read`."""
        self.mailbox_open = False
        return self.mailbox is not None and self.mailbox.shut(self._taken)

    def read(self) -> None:
        """Receive once, and deliver each message that this completes.

        Raises OSError when the connection ends, and other errors for what is not the protocol.
        """
        box = self.mailbox
        if box is not None and box.counts[POSTED] > self._taken:
            self._take_mail(box, 0)
            return
        into = buffer = self._buffer
        if self._chunk_left:
            into = self._unfilled[0][: self._chunk_left]
        elif self._filled:
            into = buffer[self._filled :]
        if self._local:
            count, ancillary, flags, _ = self._socket.recvmsg_into(
                (into,), _ANCILLARY_BYTES, _RECEIVE_FLAGS
            )
            if ancillary or flags != _RECEIVE_FLAGS:
                self._take_descriptors(ancillary, flags)
        else:
            count = self._socket.recv_into(into)
        if not count:
            raise ConnectionResetError("the connection was closed")
        if box is not None and box.counts[POSTED] > self._taken:
            self._take_mail(box, count)
        else:
            self._taken += count
        if self._chunk_left:
            self._chunk_advanced(count)
        else:
            end = self._filled + count
            start, needed = self._take_frames(buffer, end)
            self._filled = end - start
            if start != end or buffer is not self._usual_buffer:
                self._keep_rest(buffer[start:end], needed)
        if self.mailbox_open:
            self.open_mailbox()

    def _take_mail(self, box: Mailbox, later_bytes: int) -> None:
        """`later_bytes` have come from the socket since."""
        posted = box.counts[POSTED]
        length = posted - self._taken
        mail = box.slot[:length].tobytes()
        if self.mailbox_open:
            box.counts[TAKEN] = posted  # Before a handler answers, and that is answered.
        self._taken = posted + later_bytes
        if self._filled or self._unfilled or self._take_frames(mail, len(mail))[0] != length:
            raise ProtocolError("a mailbox holds part of a message")

    def _take_frames(self, buffer: bytes | memoryview, end: int) -> tuple[int, int]:
        """Return where the first incomplete frame starts, and its length if that is known."""
        start = 0
        while end - start >= _PREFIX_BYTES:
            kind, length = _unpack_prefix(buffer, start)
            body = start + _PREFIX_BYTES
            if kind == CHUNK:
                start = body + self._start_chunk(length, buffer[body:end])
            elif body + length > end:
                if length > MAX_HEADER_BYTES or kind > FULL:
                    raise ProtocolError(f"a frame of kind {kind} and {length} bytes")
                return start, _PREFIX_BYTES + length
            elif kind != MESSAGE:
                start = body + length
                self._take_other_frame(kind, _unpack(buffer[body:start], use_list=False))
            else:
                start = body + length
                message, tensors = _unpack(buffer[body:start], use_list=False)
                arrays = []
                for tensor in tensors:
                    code, shape, data = tensor
                    if type(data) is not bytes or code == STRINGS:
                        self._take_large_message(message, tensors)
                        break
                    # A relay makes the array too: a bad one must not cost the next link.
                    array = _ndarray(shape, DTYPES[code], data)
                    arrays.append(tensor if self._relays else array)
                else:
                    self._receiver.on_message(message, arrays)
        return start, 0

    def _keep_rest(self, rest: memoryview, needed: int) -> None:
        self._receiver.note_progress()
        if _BUFFER_BYTES < len(rest) < len(self._buffer) <= needed:
            return  # A long frame is still filling a buffer that was made for it.
        # The buffer grows with the bytes that have come, not with the length that they claim.
        size = min(needed, 4 * len(rest))
        self._buffer = memoryview(bytearray(size)) if size > _BUFFER_BYTES else self._usual_buffer
        self._buffer[: len(rest)] = rest

    def _take_large_message(self, message: Message, tensors: tuple[Any, ...]) -> None:
        unfilled: list[memoryview] = []
        if (nbytes := sum(map(_bytes_to_come, tensors))) > _MEMORY_BYTES:
            raise ProtocolError("a message is larger than this host's memory")
        shared = self._relays and nbytes <= _MAX_SHARED_AHEAD_BYTES
        arrays = [self._array(t[2] if t[0] == STRINGS else t, shared, unfilled) for t in tensors]
        if not unfilled:
            self._receiver.on_message(message, _with_strings(arrays, tensors))
        elif self._incomplete is not None:
            raise ProtocolError("two messages are waiting for chunks")
        else:
            self._incomplete = message, arrays, tensors
            self._unfilled += unfilled
            self._receiver.note_progress()

    def _array(
        self, tensor: tuple[Any, ...], shared: bool, unfilled: list[memoryview]
    ) -> NDArray[Any]:
        code, shape, payload = tensor
        dtype = DTYPES[code]
        if type(payload) is bytes:
            return np.ndarray(shape, dtype, payload)
        if payload is None:
            array = self._pool.empty(shape, dtype, shared=shared)
            if array.size:
                unfilled.append(array.reshape(-1).view(np.uint8).data)
            return array
        segment_id, offset, lease = payload
        segment = self._segments[segment_id]
        if not 0 <= offset <= segment.size - math.prod(shape) * dtype.itemsize:
            raise ProtocolError("a tensor lies outside its segment")
        return leased_array(
            segment,
            offset,
            shape,
            dtype,
            writable=False,
            end=self._writer.release,
            ticket=(lease, segment),
        )

    def _start_chunk(self, length: int, received: bytes | memoryview) -> int:
        """Take what of the chunk is already in our buffer; the rest goes straight to its array."""
        if not self._unfilled or length > len(self._unfilled[0]):
            raise ProtocolError("a chunk belongs to no tensor")
        count = min(length, len(received))
        self._unfilled[0][:count] = received[:count]
        self._chunk_left = length
        self._chunk_advanced(count)
        return count

    def _chunk_advanced(self, count: int) -> None:
        self._chunk_left -= count
        self._receiver.note_progress()
        unfilled = self._unfilled
        unfilled[0] = unfilled[0][count:]
        if len(unfilled[0]):
            return
        unfilled.popleft()
        if not unfilled and self._incomplete is not None:
            message, arrays, tensors = self._incomplete
            self._incomplete = None
            self._receiver.on_message(message, _with_strings(arrays, tensors))

    def _take_descriptors(self, ancillary: list[tuple[int, int, bytes]], flags: int) -> None:
        for level, kind, data in ancillary:
            if (level, kind) == (socket.SOL_SOCKET, socket.SCM_RIGHTS):
                self._descriptors += stdlib_array.array("i", data)
        if flags & _DESCRIPTORS_LOST:
            self._descriptors.append(None)
        if len(self._descriptors) > _MAX_WAITING_DESCRIPTORS:
            raise ProtocolError("descriptors came without their frames")

    def _next_segment(self, writable: bool) -> Segment:
        if (descriptor := self._descriptors.popleft()) is None:
            raise OSError(errno.EMFILE, "too many open files to receive shared memory")
        return Segment(descriptor, writable=writable)

    def _take_other_frame(self, kind: int, content: Any) -> None:
        if kind == OFFER:
            number, nbytes, message = content
            answers = (functools.partial(self._writer.notice, k, number) for k in (WANT, DECLINE))
            self._receiver.on_offer(Offer(message, int(nbytes), *answers))
        elif kind == MAILBOX and self._descriptors and self.mailbox is None:
            with contextlib.suppress(OSError):  # Nothing is posted to one that is never opened.
                segment = self._next_segment(writable=True)
                segment.close_descriptor()
                self.mailbox = Mailbox(segment)
        else:
            self._take_notice(kind, content)

    def _take_notice(self, kind: int, numbers: tuple[int, ...]) -> None:
        for number in numbers:
            if kind in (RELEASE, RETIRE):
                self._writer.end_lease(number, retire=kind == RETIRE)
            elif kind in (WANT, DECLINE):
                self._writer.end_offer(number, wanted=kind == WANT)
            elif kind == RECEIPT:
                self._writer.notice(RELEASE, number)
            elif kind == FULL:
                raise PeerOutOfDescriptors
            elif kind == FORGET:
                self._segments.pop(number, None)
            elif kind == SEGMENT and self._descriptors:
                segment = self._next_segment(writable=False)
                if not self._relays:
                    segment.close_descriptor()
                self._segments[number] = segment
            else:
                raise ProtocolError(f"an unexpected frame of kind {kind}")

    def close(self) -> None:
        """Drop the peer's segments, any half-received message, and the receiver."""
        self._receiver = _Nobody()  # It refers to us, and a cycle would keep the buffers.
        while self._descriptors:
            if (descriptor := self._descriptors.pop()) is not None:
                os.close(descriptor)
        self._segments.clear()
        self._unfilled.clear()
        self._incomplete = self.mailbox = None
        self.mailbox_open = False


class _TlsReader(Reader):
    """It leaves nothing in the socket's own buffer, since no event would tell of that."""

    _socket: TlsSocket

    def read(self) -> None:
        super().read()
        while self._socket.has_unread and type(self._receiver) is not _Nobody:
            super().read()


def reader_type(sock: socket.socket) -> type[Reader]:
    """The kind of reader that a socket needs."""
    return _TlsReader if isinstance(sock, TlsSocket) else Reader


def _bytes_to_come(tensor: tuple[Any, ...]) -> int:
    code, shape, payload = tensor[2] if tensor[0] == STRINGS else tensor
    if not all(type(dim) is int and dim >= 0 for dim in shape) or DTYPES[code].hasobject:
        raise ProtocolError("a tensor has an impossible dtype or shape")
    return math.prod(shape) * DTYPES[code].itemsize if payload is None else 0


def _with_strings(arrays: list[Any], tensors: tuple[Any, ...]) -> list[Any]:
    for index, (code, shape, _) in enumerate(tensors):
        if code == STRINGS:
            items = msgpack.unpackb(arrays[index].data)
            if not all(type(item) is bytes for item in items):
                raise ProtocolError("a string tensor holds something else")
            arrays[index] = np.array(items, dtype=object).reshape(shape)
    return arrays
