"""The event loop of a process that serves sockets. Linux only; clients need none."""

import os
import select
from collections.abc import Callable

from graphspan.wire.loop import Loop

READABLE = select.POLLIN
WRITABLE = select.POLLOUT


class SocketLoop(Loop):
    """Also calls a handler for each socket that is ready."""

    def __init__(self, name: str) -> None:
        self._epoll = select.epoll()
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
        self._epoll.register(descriptor, READABLE)

    def watch_writes(self, descriptor: int, enabled: bool) -> None:
        """Also call its handler whenever it can be written, or stop that. Safe on any thread."""
        self._epoll.modify(descriptor, READABLE | WRITABLE if enabled else READABLE)

    def unwatch(self, descriptor: int) -> None:
        """Stop calling its handler."""
        del self._handlers[descriptor]
        self._epoll.unregister(descriptor)

    def _wake(self) -> None:
        os.eventfd_write(self._wakeup, 1)

    def _wait(self, timeout_s: float | None) -> None:
        if self.unflushed:
            self._flush()
            if self._callbacks:
                timeout_s = 0
        for descriptor, events in self._epoll.poll(timeout_s, 64):
            handler = self._handlers.get(descriptor)
            if handler is not None:
                handler(events)
            if self.unflushed:
                self._flush()

    def _flush(self) -> None:
        while self.unflushed:
            flushes, self.unflushed = self.unflushed, {}
            for flush in flushes:
                flush()
