"""The event loop of a process that serves sockets. Linux only; clients need none."""

import os
import select
from collections.abc import Callable

from graphspan.wire.framing.link import ignore
from graphspan.wire.framing.reader import Reader
from graphspan.wire.loop.event_loop import Loop
from graphspan.wire.loop.spin import Spinner
from graphspan.wire.memory.mailbox import POSTED, TAKEN

READABLE = select.POLLIN
WRITABLE = select.POLLOUT
HUNG_UP = select.POLLHUP | select.POLLERR | select.POLLRDHUP
_INPUT = READABLE | HUNG_UP
_EVENTS_AT_ONCE = 16
_MAX_OPEN_MAILBOXES = 16


class SocketLoop(Loop):
    """Also calls a handler for each socket that is ready."""

    def __init__(self, name: str) -> None:
        self._epoll = select.epoll()
        self._spinner = Spinner(self._look)
        # By descriptor, the readers that have had input since the loop last slept.
        self._polled: dict[int, Reader] = {}
        self._counts: list[tuple[memoryview, tuple[int, int]]] = []
        self._wakeup = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._handlers: dict[int, Callable[[int], object]] = {}
        # What was sent while handling one event is written after it, so that messages for one peer
        # share a write. This is an ordered set of the functions that do so.
        self.unflushed: dict[Callable[[], None], None] = {}
        self.watch(self._wakeup, lambda events: os.eventfd_read(self._wakeup))
        super().__init__(name)

    def watch(self, descriptor: int, handler: Callable[[int], object]) -> None:
        """Call `handler(events)` whenever the descriptor can be read."""
        self._handlers[descriptor] = handler
        self._epoll.register(descriptor, _INPUT)

    def watch_for(self, descriptor: int, reads: bool, writes: bool) -> None:
        """Say what its handler is called for, besides a hang-up. Safe on any thread."""
        self._epoll.modify(descriptor, HUNG_UP | READABLE * reads | WRITABLE * writes)

    @staticmethod
    def has_hung_up(events: int) -> bool:
        """Whether a handler's events say that its connection has ended."""
        return bool(events & HUNG_UP)

    def unwatch(self, descriptor: int) -> None:
        """Stop calling its handler."""
        del self._handlers[descriptor]
        if self._polled.pop(descriptor, None) is not None:
            self._counts = [entry for entry in self._counts if entry[1][0] != descriptor]
        self._epoll.unregister(descriptor)

    def poll_mailbox(self, descriptor: int, reader: Reader) -> None:
        """Until the loop next sleeps, treat mail for `reader` as input on the descriptor."""
        if not self._spinner.waits_to_skip and len(self._polled) < _MAX_OPEN_MAILBOXES:
            self._add_mailbox(descriptor, reader)

    def _add_mailbox(self, descriptor: int, reader: Reader) -> None:
        assert reader.mailbox is not None
        self._polled[descriptor] = reader
        self._counts.append((reader.mailbox.counts, (descriptor, READABLE)))
        reader.open_mailbox()

    def _look(self) -> list[tuple[int, int]]:
        """What is ready now. The sockets are asked last, so no mail goes before a hang-up."""
        mail = []
        for counts, event in self._counts:
            if counts[POSTED] > counts[TAKEN]:
                mail.append(event)
        return self._epoll.poll(0, _EVENTS_AT_ONCE) + mail

    def _sleep(self, timeout_s: float | None) -> list[tuple[int, int]]:
        if self._polled:
            polled, self._polled, self._counts = self._polled, {}, []
            for descriptor, reader in polled.items():
                if reader.shut_mailbox():
                    self._add_mailbox(descriptor, reader)
            if self._polled:
                return self._look()
        return self._epoll.poll(timeout_s, _EVENTS_AT_ONCE)

    def _wake(self) -> None:
        os.eventfd_write(self._wakeup, 1)

    def _wait(self, timeout_s: float | None) -> None:
        spin, handler_of = self._spinner.spin, self._handlers.get
        if self.unflushed:
            self.flush()
        while not self._callbacks or timeout_s == 0:
            ready = self._look() if timeout_s == 0 else spin() or self._sleep(timeout_s)
            if len(ready) > 1:
                ready = self._hang_ups_first(ready)
            for descriptor, events in ready:
                handler_of(descriptor, ignore)(events)
                if self.unflushed:
                    self.flush()
            if timeout_s is not None or self._deadlines:
                return

    def _hang_ups_first(self, ready: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """A worker that was frozen must learn that it has lost the master before it runs a step."""
        if len(ready) >= _EVENTS_AT_ONCE:
            every = dict(self._epoll.poll(0, len(self._handlers)))
            every.update((fd, events | every.get(fd, 0)) for fd, events in ready)
            ready = list(every.items())
        for _, events in ready:
            if events & HUNG_UP:
                return sorted(ready, key=lambda entry: not entry[1] & HUNG_UP)
        return ready

    def flush(self) -> None:
        """Write what is `unflushed`. Only on the loop."""
        while self.unflushed:
            flushes, self.unflushed = self.unflushed, {}
            for flush in flushes:
                flush()
