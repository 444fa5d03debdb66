"""A `Link` over a TCP or Unix socket."""

import contextlib
import errno
import logging
import os
import socket
import threading
import time
from collections.abc import Callable

from graphspan.wire.address import LOCALHOST, hang_up, peer_of
from graphspan.wire.auth.tls_socket import TlsError, TlsSocket
from graphspan.wire.framing.frames import CHUNK_BYTES, FULL, Arrays, Message
from graphspan.wire.framing.link import Handler, Offer, accept_offer, ignore
from graphspan.wire.framing.reader import reader_type
from graphspan.wire.framing.writer import Writer
from graphspan.wire.limits import PeerOutOfDescriptors
from graphspan.wire.loop.socket_loop import HUNG_UP, READABLE, WRITABLE, SocketLoop
from graphspan.wire.memory.pool import BufferPool

logger = logging.getLogger(__name__)

_STALL_CHECK_S = 0.25


class Connection:
    """Made on the loop, from a socket that has passed the handshake. See `Link`."""

    def __init__(
        self, loop: SocketLoop, sock: socket.socket, pool: BufferPool, *, relays: bool = False
    ) -> None:
        """One that `relays` delivers tensors in a form that is cheap to send on: see `unpacked`."""
        self.on_message: Handler = ignore
        self.on_close: Callable[[], None] = ignore
        self.on_offer: Callable[[Offer], None] = accept_offer
        self.patience_s: float | None = None
        self.failure: str | None = None
        self.origin = peer_of(sock)
        self.peer_host = self.origin[0] if self.origin else LOCALHOST
        # Ends the watch on the other end's heartbeats.
        self.stop_watching: Callable[[], None] = ignore
        self._progress_at = 0.0
        self._stall_timer: int | None = None
        self.shares_memory = sock.family == socket.AF_UNIX and pool.shares
        self.transport = "shared memory" if self.shares_memory else "tcp"
        self.is_encrypted = isinstance(sock, TlsSocket)
        self._loop = loop
        self._socket = sock
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._closed = False
        self._waiting_to_write = False
        self._writer = Writer(sock, pool, self._flush_soon)
        self._reader = reader_type(sock)(sock, self._writer, self, pool, relays=relays)
        sock.setblocking(False)
        loop.watch(sock.fileno(), self._on_ready)
        if isinstance(sock, TlsSocket) and sock.has_unread:
            loop.call_soon(self._read_early_input)

    def _read_early_input(self) -> None:
        """It came with the end of the handshake, so no event will tell of it."""
        if not self._closed:
            self._on_ready(READABLE)

    @property
    def sent_bytes(self) -> int:
        return self._writer.payload_bytes

    @property
    def lease_count(self) -> int:
        return self._writer.lease_count

    def send(
        self, message: Message, arrays: Arrays = (), share: bool = True, more: bool = False
    ) -> None:
        later = more and threading.get_ident() == self._loop.thread_id
        with self._lock:
            if self._closed:
                return
            try:
                done = self._writer.write(message, arrays, share, not later)
            except (OSError, MemoryError):
                self._loop.call_soon(self.close)
                return
            if later:
                self._loop.unflushed[self._flush] = None
            elif done is self._waiting_to_write:
                self._watch_writes(not done)

    def ask_first(self) -> None:
        self._writer.asks_first = True

    def _flush_soon(self) -> None:
        if threading.get_ident() == self._loop.thread_id:
            self._loop.unflushed[self._flush] = None
        elif os.getpid() != self._pid:
            pass  # A fork has dropped its copy of a tensor, which its parent may still be using.
        elif self._lock.acquire(blocking=False):  # A finaliser may have interrupted the holder.
            try:
                self._flush_locked()  # Waking the loop would take longer.
            finally:
                self._lock.release()
        else:
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        with self._lock:
            self._flush_locked()

    def _flush_locked(self) -> None:
        if self._closed:
            return
        try:
            more = not self._writer.flush()
        except (OSError, MemoryError):
            self._loop.call_soon(self.close)
            return
        if more != self._waiting_to_write:
            self._watch_writes(more)

    def _watch_writes(self, enabled: bool) -> None:
        self._waiting_to_write = enabled
        self._loop.watch_for(self._socket.fileno(), True, enabled)

    def _on_ready(self, events: int) -> None:
        if events != READABLE:
            if events & HUNG_UP:
                # What it sent before is void: we may have been frozen, and given up for lost.
                self.close()
                return
            self._flush()
            if events == WRITABLE:
                return
        reader = self._reader
        try:
            if not reader.mailbox_open and reader.mailbox is not None:
                self._loop.poll_mailbox(self._socket.fileno(), reader)
            reader.read()
        except BlockingIOError:
            pass
        except TlsError as error:
            logger.warning("dropping the connection with %s: %s", self.peer_host, error)
            self.fail(str(error))
        except ConnectionError:
            self.close()
        except PeerOutOfDescriptors as error:
            self.fail(str(error.strerror))
        except Exception as error:
            if isinstance(error, OSError) and error.errno == errno.EMFILE:
                self._report_shortage()
            else:
                logger.exception("dropping a connection")
                self.close()

    def _report_shortage(self) -> None:
        """Have the other end hang up. If this end did, that one would never read why."""
        self.failure = "this end of the connection has too many open files"
        logger.warning("dropping a connection: too many open files to receive shared memory")
        with self._lock:
            self._loop.unwatch(self._socket.fileno())
            self._loop.watch(self._socket.fileno(), self._await_hang_up)
            self._waiting_to_write = False
        self._reader.close()
        self._writer.notice(FULL, 0)

    def _await_hang_up(self, events: int) -> None:
        if events & HUNG_UP:
            self.close()
            return
        self._flush()
        with contextlib.suppress(OSError):
            self._socket.recv(CHUNK_BYTES)

    def note_progress(self) -> None:
        """See `Receiver`."""
        if self.patience_s is not None and not self._closed:
            self._progress_at = time.monotonic()
            if self._stall_timer is None:
                self._stall_timer = self._loop.call_later(_STALL_CHECK_S, self._check_stall)

    def _check_stall(self) -> None:
        self._stall_timer = None
        if self.patience_s is None or self._closed or not self._reader.mid_message:
            return
        if time.monotonic() - self._progress_at > self.patience_s:
            self._on_ready(READABLE)  # It may be this process that has stalled.
        if time.monotonic() - self._progress_at > self.patience_s and self._reader.mid_message:
            self.fail("it stopped in the middle of a message")
        elif self._stall_timer is None:
            self._stall_timer = self._loop.call_later(_STALL_CHECK_S, self._check_stall)

    def fail(self, cause: str) -> None:
        """Give up on the other end, and close."""
        self.failure = cause
        self.close()

    def detach(self) -> socket.socket | None:
        with self._lock:
            if self._closed:
                return None
            self._closed = True
            self._loop.unwatch(self._socket.fileno())
            self._writer.close()
        self._reader.close()
        self.stop_watching()
        self.stop_watching = self.on_offer = self.on_close = self.on_message = ignore
        return self._socket

    def close(self) -> None:
        on_close = self.on_close
        if (sock := self.detach()) is not None:
            hang_up(sock)
            on_close()
