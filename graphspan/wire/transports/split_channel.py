"""Requests that go to one process and are answered by another, while a third may break in."""

import contextlib
import select
from typing import Any

from graphspan.wire.framing.frames import Arrays, Message
from graphspan.wire.loop.spin import Spinner
from graphspan.wire.memory.mailbox import POSTED, TAKEN
from graphspan.wire.transports.socket_channel import SocketChannel


class SplitChannel:
    """For one thread and one request at a time. It does not own the three channels.

    It listens only for the heartbeats of `control`, whose process watches the other two.
    """

    def __init__(self, control: SocketChannel, entry: SocketChannel, exit: SocketChannel) -> None:
        """Requests go out on `entry`, and replies come on `exit`, which may be the same."""
        # The one of those two that has failed, and how.
        self.lost: tuple[SocketChannel, OSError] | None = None
        self._control, self._entry, self._exit = control, entry, exit
        self._channels = {own.socket.fileno(): own for own in (control, entry, exit)}
        self._readable, self._writable = select.poll(), select.poll()
        for descriptor in self._channels:
            self._readable.register(descriptor, select.POLLIN)
        self._writable.register(control.socket, select.POLLIN)
        self._writable.register(entry.socket, select.POLLOUT)
        reader, poll = exit.reader, self._readable.poll

        def has_input() -> object:
            box = reader.mailbox
            return (box is not None and box.counts[POSTED] > box.counts[TAKEN]) or poll(0)

        self._spinner = Spinner(has_input)
        if control.reader.shut_mailbox():
            control.reader.read()

    def is_intact(self) -> bool:
        """Whether nobody has hung up, and `control` has not broken in. Never waits."""
        try:
            while self._readable.poll(0) and self.lost is None:
                self._read_sockets()
        except OSError:
            return False
        return self.lost is None and self._control.reply is None

    def call(
        self, message: Message, arrays: Arrays, deadline: float | None
    ) -> tuple[Message, list[Any]] | None:
        """Return the reply, or None if a channel is `lost` or `control` has a message.

        Raises TimeoutError at the deadline, and another OSError if `control` is lost.
        """
        control, exit, reader = self._control, self._exit, self._exit.reader
        if not (reader.mailbox_open or reader.mailbox is None or self._spinner.waits_to_skip):
            reader.open_mailbox()
        try:
            is_written = self._entry.writer.write(message, arrays, False, True)
        except OSError as error:
            self.lost = self._entry, error.with_traceback(None)
            return None
        if not is_written:
            self._flush(deadline)
        found = self._spinner.spin()
        while self.lost is None and control.reply is None:
            if found is True or (reader.mailbox_open and reader.shut_mailbox()):
                self._read(exit)
            else:
                if not found:
                    control.wait(self._readable, deadline)
                self._read_sockets()
            if (reply := exit.reply) is not None:
                exit.reply = None
                if control.pulse is not None:
                    control.end_pulse()
                return reply
            found = None
        return None

    def _flush(self, deadline: float | None) -> None:
        while self.is_intact():
            try:
                if self._entry.writer.flush():
                    return
            except OSError as error:
                self.lost = self._entry, error.with_traceback(None)
                return
            self._control.wait(self._writable, deadline)

    def _read_sockets(self) -> None:
        for descriptor, _ in self._readable.poll(0):
            if (channel := self._channels[descriptor]) is self._control:
                with contextlib.suppress(BlockingIOError):
                    channel.reader.read()
            else:
                self._read(channel)

    def _read(self, channel: SocketChannel) -> None:
        try:
            channel.reader.read()
        except BlockingIOError:
            pass
        except OSError as error:
            self.lost = channel, error.with_traceback(None)
