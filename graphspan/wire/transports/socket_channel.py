"""A `Channel` over a TCP or Unix socket. The caller's own thread writes and reads."""

import contextlib
import select
import socket
import time
from collections.abc import Callable
from typing import Any

from graphspan.wire.framing.frames import Arrays, Message
from graphspan.wire.framing.link import Handler, Offer, accept_offer, ignore
from graphspan.wire.framing.reader import reader_type
from graphspan.wire.framing.writer import Writer
from graphspan.wire.loop.spin import Spinner
from graphspan.wire.memory.mailbox import POSTED, TAKEN
from graphspan.wire.memory.pool import BufferPool
from graphspan.wire.transports import heartbeat
from graphspan.wire.transports.dial import DialledSocket


class SocketChannel:
    """See `Channel`. A call that has to wait for long listens for the master's heartbeats."""

    def __init__(self, sock: DialledSocket, pool: BufferPool) -> None:
        self.socket = sock
        self._pool = pool
        self.writer = Writer(sock, pool, self._note_notice)
        self.reader = reader_type(sock)(sock, self.writer, self, pool)
        self.reply: tuple[Message, list[Any]] | None = None
        self._has_notices = False
        self.pulse: heartbeat.Pulse | None = None
        self._slice_s = sock.heartbeat_timeout_s / heartbeat.SLICES
        self._readable, self._writable = select.poll(), select.poll()
        self._readable.register(sock, select.POLLIN)
        self._writable.register(sock, select.POLLOUT)
        self._spinner = Spinner(self._has_input)
        self.on_message: Handler = self._take_reply
        self.on_offer: Callable[[Offer], None] = accept_offer
        self.on_sent: Callable[[], None] | None = None
        self.on_notice: Callable[[Message], None] = ignore
        sock.setblocking(False)

    def call(
        self, message: Message, arrays: Arrays = (), timeout_s: float | None = None
    ) -> tuple[Message, list[Any]]:
        deadline = None if timeout_s is None else time.monotonic() + max(timeout_s, 1e-3)
        reader = self.reader
        if not (reader.mailbox_open or reader.mailbox is None or self._spinner.waits_to_skip):
            reader.open_mailbox()
        self.send(message, arrays, deadline)
        if self.on_sent is not None:
            self.on_sent()
        if not self._spinner.spin():
            self._wait_for_input(deadline)
        return self._read_reply(deadline)

    def send(self, message: Message, arrays: Arrays, deadline: float | None) -> None:
        """Write a message. Raises what `call` does."""
        if not self.writer.write(message, arrays, True, True):
            self._flush(deadline)

    def receive(self, deadline: float | None) -> tuple[Message, list[Any]]:
        """Return the `reply` that has come, or else wait for one. Raises what `call` does."""
        reply, self.reply = self.reply, None
        return reply or self._read_reply(deadline)

    def _read_reply(self, deadline: float | None) -> tuple[Message, list[Any]]:
        while True:
            try:  # noqa: SIM105 - `suppress` takes as long as the read.
                self.reader.read()
            except BlockingIOError:
                pass
            if (reply := self.reply) is not None:
                break
            self._wait_for_input(deadline)
        self.reply = None
        if self._has_notices:
            # Ends the leases on what was copied out, so a variable can be updated in place again.
            self._has_notices = False
            self._flush(deadline)
        if self.pulse is not None:
            self.end_pulse()
        return reply

    def _has_input(self) -> object:
        box = self.reader.mailbox
        has_mail = box is not None and box.counts[POSTED] > box.counts[TAKEN]
        return has_mail or self._readable.poll(0)

    def _wait_for_input(self, deadline: float | None) -> None:
        if not (self.reader.mailbox_open and self.reader.shut_mailbox()):
            self.wait(self._readable, deadline)

    def note_progress(self) -> None:
        """See `Receiver`. Heartbeats tell whether the rest will come."""

    def _note_notice(self) -> None:
        self._has_notices = True

    def _take_reply(self, message: Message, arrays: list[Any]) -> None:
        if message[0] < 0:
            self.on_notice(message)
            return
        for index, array in enumerate(arrays):
            if type(array.base) is bytes:  # It came inside its message.
                arrays[index] = array.copy()
            elif not array.flags.writeable:
                arrays[index] = self._pool.copy(array)
        self.reply = message, arrays

    def _flush(self, deadline: float | None) -> None:
        while not self.writer.flush():
            self.wait(self._writable, deadline)

    def wait(self, ready: "select.poll", deadline: float | None) -> None:
        """Until `ready` has an event. Raises what `call` does."""
        if deadline is None:
            if ready.poll(1000 * self._slice_s):
                return
        elif ready.poll(1000 * min(self._slice_s, heartbeat.time_left_s(deadline))):
            return
        if self.pulse is None:
            self.pulse = heartbeat.Pulse.beside(self.socket, heartbeat.BY_CLIENT)
        while not self.pulse.wait(ready, heartbeat.time_left_s(deadline)):
            pass

    def end_pulse(self) -> None:
        """Stop listening for the heartbeats that a long `wait` has asked for."""
        pulse, self.pulse = self.pulse, None
        if pulse is not None:
            pulse.close()

    def interrupt(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.socket.close()
        self.end_pulse()
        self.writer.close()
        self.reader.close()
        # Both refer to us, and a cycle would keep the buffers.
        self.on_message, self._spinner = ignore, Spinner(ignore)
