"""The FIFOs that bring small tensors straight to the partition that waits for them.

One joins two tasks in one direction, for all their plans, and has a socket of its own. Whatever it
refuses goes as an ordinary message, so a receiver always looks in its step's inbox too.

The core writes to that socket itself, past TLS. So an encrypted link has no FIFO, and carries all.
"""

import contextlib
import ctypes
import functools
import math
import socket
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

import msgpack
import numpy as np

from graphspan import errors
from graphspan.native import library
from graphspan.native.library import MAX_RECORD_BYTES, RECORD, Fifo, Parcel
from graphspan.ops.base.waiting import Waiting
from graphspan.protocol.messages import TENSOR, OpenFifo, Tensor
from graphspan.wire.address import hang_up
from graphspan.wire.framing.frames import CODES, DTYPES
from graphspan.wire.framing.link import Handler, Link
from graphspan.wire.loop.event_loop import Coroutine, Loop
from graphspan.wire.memory.buffers import PrivateBuffer, Segment
from graphspan.wire.memory.pool import SMALL_BYTES

if TYPE_CHECKING:
    from graphspan.wire.loop.socket_loop import SocketLoop

# Opening one takes about as long as so many tensors save.
TENSORS_BEFORE_FIFO = 32
# Of one task, in each direction.
MAX_FIFOS = 16
# How long a Recv polls. The event loop has other work, and does its own polling after that.
_BRIEF_NS, _PATIENT_NS = 50_000, 500_000


def parcel_of(
    end: "_End", plan_id: int, key: Any, dtype: np.dtype[Any] | None, shape: tuple[int, ...]
) -> Parcel | None:
    """What both ends know of a transfer's tensors, or None if those are too large.

    In a loop, the key lacks the iteration. A control edge has no dtype.
    """
    nbytes = 0 if dtype is None else math.prod(shape) * dtype.itemsize
    if nbytes > SMALL_BYTES:
        return None
    return _parcel(end, plan_id, key, None if dtype is None else (CODES[dtype], shape), nbytes)


def notice_of(end: "_End", plan_id: int, key: Any) -> Parcel:
    """What takes the place of a tensor that is too large, so that its Recv stops polling."""
    return _parcel(end, plan_id, key, False, 0)


def _parcel(end: "_End", plan_id: int, key: Any, form: Any, nbytes: int) -> Parcel:
    label = msgpack.packb((plan_id, key, form))
    key_size = len(label) - len(msgpack.packb(form))
    return Parcel(ctypes.pointer(end.fifo), label, key_size, len(label), nbytes)


class _End:
    """It outlives its socket, so plans can point to it. Opened and closed only on the loop."""

    def __init__(self, core: ctypes.CDLL, loop: Loop) -> None:
        self.core, self.fifo, self.is_open = core, Fifo(), False
        self._pointer = ctypes.addressof(self.fifo)
        self._loop = cast("SocketLoop", loop)
        self._socket: socket.socket | None = None
        self._memory: Segment | PrivateBuffer | None = None
        # For the socket's place among those that the loop watches.
        self._lock = threading.Lock()

    def _begin(self, segment: Segment | None) -> None:
        assert self._socket is not None
        self._memory = segment or PrivateBuffer(self.core.gs_fifo_bytes())
        address = self._memory.address
        if segment is None:
            ctypes.memset(address, 0, self.core.gs_fifo_bytes())
        else:
            segment.close_descriptor()
        self.core.gs_fifo_connect(self._pointer, address, self._socket.fileno(), bool(segment))
        self.is_open = True

    def _watch(self, *, reads: bool = True, writes: bool = False) -> None:
        with self._lock:
            if self._socket is not None:
                self._loop.watch_for(self._socket.fileno(), reads, writes)

    def close(self) -> None:
        """Drop what it holds. Safe to call twice."""
        self.core.gs_fifo_connect(self._pointer, None, -1, False)
        with self._lock:
            sock, self._socket, self._memory, self.is_open = self._socket, None, None, False
        if sock is not None:
            self._loop.unwatch(sock.fileno())
            hang_up(sock)


class Sender(_End):
    """It goes with a link, and either closes the other."""

    def __init__(
        self,
        core: ctypes.CDLL,
        loop: Loop,
        link: Link,
        connect: Callable[[], Coroutine[Link]],
        request: OpenFifo,
    ) -> None:
        super().__init__(core, loop)
        # What loops have sent to the same task through rings. They add to it now and then.
        self.ring_bytes = 0
        self._is_wanted = False
        self._link: Link | None = link
        self._connect, self._request, self._missed = connect, request, 0

    def note_refusal(self) -> None:
        """A small tensor goes as an ordinary message, since this is full or not open."""
        self._missed += 1
        if self.is_open:
            self.flush()  # The tensors before it may have been waiting for it.
        elif self._missed >= TENSORS_BEFORE_FIFO and not self._is_wanted:
            self._is_wanted = True
            self._loop.call_soon(self._loop.spawn, self._open())

    def _open(self) -> Coroutine[None]:
        with contextlib.suppress(errors.OpError):  # The link will do.
            link = yield from self._connect()
            if self._link is None or self._socket is not None:
                link.close()
                return
            self._request.send(link)
            self._socket = link.detach()
            if self._socket is not None:
                self._loop.watch(self._socket.fileno(), self._on_ready)

    def _on_ready(self, events: int) -> None:
        assert self._socket is not None and self._link is not None
        if self.is_open:
            if self._loop.has_hung_up(events):
                self._link.close()  # Tensors may be lost, so the steps that use it must end.
            else:
                self._watch()
                self.flush()
            return
        try:
            is_local = self._socket.family == socket.AF_UNIX
            accepted, descriptors, _, _ = socket.recv_fds(self._socket, 1, 1)
            if not accepted or is_local != bool(descriptors):
                raise ConnectionRefusedError
            self._begin(Segment(descriptors[0], writable=True) if is_local else None)
        except BlockingIOError:
            pass
        except OSError:
            self.close()

    def flush(self) -> None:
        """Write what waits for the socket, now or when that has room. Safe on any thread."""
        if not self.core.gs_fifo_flush(self._pointer):
            self._watch(writes=True)

    def flush_when_idle(self) -> None:
        """Only on the loop."""
        self._loop.unflushed[self.flush] = None

    def close(self) -> None:
        self._link = None
        super().close()


class Receiver(_End):
    """While a partition sleeps until a tensor comes, the loop empties it into the inboxes."""

    def __init__(
        self, core: ctypes.CDLL, loop: Loop, steps: Mapping[Any, Any], deliver: Handler
    ) -> None:
        """`steps` are the task's open ones."""
        super().__init__(core, loop)
        self._steps, self._deliver = steps, deliver
        self._sleepers: list[None] = []
        self._watches_reads = True
        self._copy: Any = None

    def open(self, sock: socket.socket) -> None:
        """Answer an `OpenFifo`."""
        self.close()
        self._socket, self._watches_reads = sock, True
        self._loop.watch(sock.fileno(), self._on_ready)
        self._copy = ctypes.create_string_buffer(MAX_RECORD_BYTES)
        try:
            if sock.family == socket.AF_UNIX:
                segment = Segment.create(self.core.gs_fifo_bytes(), "fifo")
                socket.send_fds(sock, [b"\0"], [cast(int, segment.descriptor)])
                self._begin(segment)
            else:
                sock.send(b"\0")
                self._begin(None)
        except OSError:
            self.close()
        self._serve()

    def patience_ns(self, on_loop: bool) -> int:
        """How long a Recv may poll, if it begins now."""
        if not on_loop:
            return _PATIENT_NS if len(self._steps) == 1 else _BRIEF_NS
        if len(self._steps) > 1:
            return 0
        if self._loop.unflushed:
            self._loop.flush()
        return _BRIEF_NS

    def after_polling(self) -> None:
        """Reading the socket may have brought a sleeper's tensor, of which no event will tell."""
        if self._sleepers and not self.fifo.is_shared and not self.core.gs_fifo_arm(self._pointer):
            self._loop.call_soon(self._serve)

    def wait(self, inbox: dict[Any, Any], key: Any) -> Waiting[Any]:
        """Sleep until a tensor has come either way, and return it."""
        if key not in inbox:
            self._sleepers.append(None)
            try:
                if self.is_open:
                    if not self._watches_reads:
                        self._watches_reads = True
                        self._watch()
                    if not self.core.gs_fifo_arm(self._pointer):
                        self._loop.call_soon(self._serve)
                yield key
            finally:
                self._sleepers.pop()
        return inbox.pop(key)

    def _on_ready(self, events: int) -> None:
        assert self._socket is not None
        if self._loop.has_hung_up(events):
            self.close()
        elif self.fifo.is_shared:
            with contextlib.suppress(OSError):
                self._socket.recv(64)
            self._serve()
        elif self._sleepers:
            self._serve()
        else:
            # The socket is then a partition's to read. One may have just begun to sleep.
            self._watch(reads=False)
            self._watches_reads = False
            if self._sleepers:
                self._watches_reads = True
                self._watch()

    def _serve(self) -> None:
        while self._sleepers:
            if size := self.core.gs_fifo_pop(self._pointer, self._copy):
                self._pass_on(self._copy[:size])
            elif self.core.gs_fifo_arm(self._pointer):
                return

    def _pass_on(self, record: bytes) -> None:
        step_id, iteration, label_size, _ = RECORD.unpack_from(record)
        start = RECORD.size + label_size
        plan_id, key, form = msgpack.unpackb(record[RECORD.size : start], use_list=False)
        if form is not False:
            key = (*key, iteration) if type(key) is tuple else key
            message: Tensor = TENSOR, plan_id, step_id, key
            arrays = [np.ndarray(form[1], DTYPES[form[0]], record[start:])] if form else []
            self._deliver(message, arrays)


class Fifos:
    """A task's. Without the native core it has none."""

    def __init__(self, task: str, loop: Loop, steps: Mapping[Any, Any], deliver: Handler) -> None:
        """`steps` are the task's open ones, and `deliver` takes a tensor's message."""
        self._task, self._loop, self._steps, self._deliver = task, loop, steps, deliver
        self._senders: dict[Link, Sender] = {}
        # The links whose FIFOs have been dialled.
        self._dialled: set[Link] = set()
        self._receivers: dict[tuple[str, bool], Receiver] = {}

    @property
    def count(self) -> int:
        """How many are open."""
        return sum(end.is_open for end in [*self._senders.values(), *self._receivers.values()])

    def add(self, link: Link, connect: Callable[[], Coroutine[Link]], share: bool) -> None:
        """Give a new link to another task its FIFO. `connect` opens another such link."""
        if link.transport == "in process" or link.is_encrypted:
            return
        if (core := library.core()) is not None:
            limited = functools.partial(self._connect, link, connect)
            self._senders[link] = Sender(
                core, self._loop, link, limited, OpenFifo(self._task, share)
            )

    def _connect(self, link: Link, connect: Callable[[], Coroutine[Link]]) -> Coroutine[Link]:
        if len(self._dialled) >= MAX_FIFOS or link not in self._senders:
            raise errors.ResourceExhaustedError(message="the task has enough FIFOs")
        self._dialled.add(link)
        return (yield from connect())

    def remove(self, link: Link) -> None:
        """The link has closed."""
        self._dialled.discard(link)
        if (sender := self._senders.pop(link, None)) is not None:
            sender.close()

    def sender(self, link: Link) -> Sender | None:
        """The one that goes with a link. Safe on any thread."""
        return self._senders.get(link)

    def sent_bytes(self, link: Link) -> int:
        """What has gone to a link's other end by its FIFO and by rings, until it is `remove`d."""
        sender = self._senders.get(link)
        return 0 if sender is None else int(sender.fifo.sent_bytes) + sender.ring_bytes

    def receiver(self, task: str, share: bool) -> Receiver | None:
        """For the sessions that may use shared memory, or for the others. Safe on any thread."""
        if (task, share) not in self._receivers and (core := library.core()) is not None:
            made = Receiver(core, self._loop, self._steps, self._deliver)
            self._receivers.setdefault((task, share), made)
        return self._receivers.get((task, share))

    def accept(self, link: Link, request: OpenFifo) -> None:
        """Take over a link's socket, or hang up."""
        receiver = self.receiver(request.task, request.share)
        others = [own for own in list(self._receivers.values()) if own is not receiver]
        is_full = sum(own.is_open for own in others) >= MAX_FIFOS
        if receiver is None or is_full or link.is_encrypted:
            link.close()
        elif (sock := link.detach()) is not None:
            receiver.open(sock)
