"""A thread that makes a pipeline's items, and the bounded buffer between it and their takers."""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Generator
from typing import Generic, TypeVar

from graphspan.wire.loop.threads import WorkThread
from graphspan.worker.waiting import Scope, Stopped

_T = TypeVar("_T")

Waiter = Callable[[], None]


class Producer(Generic[_T]):
    """Makes an item for each waiter, and `scope.ahead` more. It starts with the first `poll`.

    An item stays here until a waiter takes it, so a waiter that gives up loses nothing.
    """

    def __init__(self, begin: Callable[[Scope], Generator[_T, None, None]], ahead: int) -> None:
        self._begin: Callable[[Scope], Generator[_T, None, None]] | None = begin
        self._scope = Scope(ahead)
        self._changed = threading.Condition()
        self._ready: collections.deque[_T] = collections.deque()
        self._waiters: dict[Waiter, None] = {}  # In the order of their turns.
        self._ended = False

    @property
    def closed(self) -> bool:
        """Whether `close` was called."""
        return not self._scope.alive

    def poll(self, waiter: Waiter) -> list[_T] | None:
        """Return a list of the next item, or an empty one at the end. Never blocks.

        Otherwise return None, and call `waiter` when it is worth asking again. It keeps its turn
        until it gets an answer, or until `leave`.
        """
        with self._changed:
            self._waiters.setdefault(waiter)
            self._changed.notify()
            if self._begin is not None:
                thread = WorkThread("graphspan-pipeline")
                thread.put(functools.partial(self._produce, self._begin))
                thread.stop()
                self._begin = None
            if self._next_served() != waiter:
                return None
            del self._waiters[waiter]
            taken = [self._ready.popleft()] if self._ready else []
        self._wake_next()
        return taken

    def leave(self, waiter: Waiter) -> None:
        """Give up a turn, if the waiter still has one."""
        with self._changed:
            if waiter not in self._waiters:
                return
            del self._waiters[waiter]
        self._wake_next()

    def items(self, scope: Scope) -> Generator[_T, None, None]:
        """Take all items, as the only taker, on a thread that may block. Then close."""
        with contextlib.closing(self):
            while taken := scope.wait_for(lambda: self.poll(scope.wake)):
                yield taken.pop()

    def close(self) -> None:
        """Drop the items, end the thread, and tell the waiters. Does not wait."""
        self._scope.close()
        with self._changed:
            self._begin, self._ended = None, True
            self._ready.clear()
            self._changed.notify()
        self._wake_next()

    def _next_served(self) -> Waiter | None:
        return next(iter(self._waiters), None) if self._ready or self._ended else None

    def _wake_next(self) -> None:
        # Outside the lock, because a waiter may take its own, under which it polls.
        with self._changed:
            waiter = self._next_served()
        if waiter is not None:
            waiter()

    def _has_room(self) -> bool:
        return self._ended or len(self._ready) < len(self._waiters) + self._scope.ahead

    def _produce(self, begin: Callable[[Scope], Generator[_T, None, None]]) -> None:
        try:
            with contextlib.suppress(Stopped), contextlib.closing(begin(self._scope)) as items:
                for item in items:
                    with self._changed:
                        if self._ended:
                            return
                        self._ready.append(item)
                    del item
                    self._wake_next()
                    with self._changed:
                        self._changed.wait_for(self._has_room)
                        if self._ended:
                            return
        finally:
            with self._changed:
                self._ended = True
            self._wake_next()
