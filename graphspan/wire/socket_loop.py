"""The event loop of a process that serves sockets. Linux only; clients need none."""

import functools
import os
import select
from collections.abc import Callable

from graphspan.wire.link import ignore
from graphspan.wire.loop import Loop
from graphspan.wire.spin import Spinner

READABLE = select.POLLIN
WRITABLE = select.POLLOUT
HUNG_UP = select.POLLHUP | select.POLLERR | select.POLLRDHUP
_INPUT = READABLE | HUNG_UP
_EVENTS_AT_ONCE = 16


class SocketLoop(Loop):
    """Also calls a handler for each socket that is ready."""

    def __init__(self, name: str) -> None:
        self._epoll = select.epoll()
        self._spinner = Spinner(functools.partial(self._epoll.poll, 0, _EVENTS_AT_ONCE))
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

    def watch_writes(self, descriptor: int, enabled: bool) -> None:
        """Also call its handler whenever it can be written, or stop that. Safe on any thread."""
        self._epoll.modify(descriptor, _INPUT | WRITABLE if enabled else _INPUT)

    def unwatch(self, descriptor: int) -> None:
        """Stop calling its handler."""
        del self._handlers[descriptor]
        self._epoll.unregister(descriptor)

    def _wake(self) -> None:
        os.eventfd_write(self._wakeup, 1)

    def _wait(self, timeout_s: float | None) -> None:
        poll, spin, handler_of = self._epoll.poll, self._spinner.spin, self._handlers.get
        if self.unflushed:
            self._flush()
        while not self._callbacks or timeout_s == 0:
            ready = (timeout_s != 0 and spin()) or poll(timeout_s, _EVENTS_AT_ONCE)
            if len(ready) > 1:
                ready = self._hang_ups_first(ready)
            for descriptor, events in ready:
                handler_of(descriptor, ignore)(events)
                if self.unflushed:
                    self._flush()
            if timeout_s is not None or self._deadlines:
                return

    def _hang_ups_first(self, ready: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """A worker that was frozen must learn that it has lost the master before it runs a step."""
        if len(ready) == _EVENTS_AT_ONCE:
            ready = self._epoll.poll(0, len(self._handlers))
        for _, events in ready:
            if events & HUNG_UP:
                return sorted(ready, key=lambda entry: not entry[1] & HUNG_UP)
        return ready

    def _flush(self) -> None:
        while self.unflushed:
            flushes, self.unflushed = self.unflushed, {}
            for flush in flushes:
                flush()
