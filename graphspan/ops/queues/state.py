"""A queue on its task: its elements, and the steps that wait to add or take some.

An element stays in the queue until a step can take all that it asked for. So a step that is
cancelled while it waits has taken nothing.
"""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graphspan import errors
from graphspan.graph.op import Array
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import Shape
from graphspan.ops.random.streams import Seed
from graphspan.wire.memory.buffers import bytes_held

Element = tuple[Array, ...]


class Layout(NamedTuple):
    """What all users of one queue agree on."""

    # Negative for no limit.
    capacity: int
    dtypes: tuple[DType, ...]
    shapes: tuple[Shape, ...]
    # None for first in, first out.
    min_after_dequeue: int | None


class Turn:
    """One step's place in a line. A dequeue wants `count` elements."""

    def __init__(self, wake: Callable[[], None], count: int = 0) -> None:
        self.wake = wake
        self.count = count
        self.cancelled = False


class Queue:
    """Safe on any thread. No method blocks: a step tries again when its turn is woken."""

    def __init__(self, name: str, layout: Layout, seed: Seed) -> None:
        self.name = name
        self.layout = layout
        self.closed = False
        self.nbytes = 0
        self.added = 0
        self.taken = 0
        self.has_runner = False
        # Whether the user has been told that a step waits for it.
        self.reported = False
        self.enqueues: collections.deque[Turn] = collections.deque()
        self.dequeues: collections.deque[Turn] = collections.deque()
        self._lock = threading.RLock()  # The collector may end a waiting step on any thread.
        self._elements: collections.deque[Element] = collections.deque()
        self._random = None if layout.min_after_dequeue is None else np.random.default_rng(seed)

    def __len__(self) -> int:
        return len(self._elements)

    @contextlib.contextmanager
    def in_line(self, line: collections.deque[Turn], turn: Turn) -> Iterator[None]:
        """Keep a place in `enqueues` or `dequeues`."""
        with self._lock:
            turn.cancelled = self.closed and line is self.enqueues
            if not turn.cancelled:
                line.append(turn)
                self._wake(but=turn)
        try:
            yield
        finally:
            with self._lock:
                if turn in line:
                    line.remove(turn)
                self._wake()

    def _wake(self, but: Turn | None = None) -> None:
        """Wake the first of each line, if it can go on."""
        if self.enqueues and self.enqueues[0] is not but and self._room() > 0:
            self.enqueues[0].wake()
        if self.dequeues and self.dequeues[0] is not but and self._can_serve(self.dequeues[0]):
            self.dequeues[0].wake()

    def _room(self) -> float:
        if self.layout.capacity < 0:
            return np.inf
        # A dequeue may want more than fits.
        wanted = self._needed_by(self.dequeues[0]) if self.dequeues else 0
        return max(self.layout.capacity, wanted) - len(self)

    def _needed_by(self, turn: Turn) -> int:
        kept = 0 if self.closed else self.layout.min_after_dequeue or 0
        return turn.count + kept

    def _can_serve(self, turn: Turn) -> bool:
        return len(self) >= self._needed_by(turn) or (self.closed and not self.enqueues)

    def add(self, turn: Turn, elements: collections.deque[Element]) -> bool:
        """Move in as many as fit, and return whether that was all. Raises CancelledError."""
        with self._lock:
            if turn.cancelled:
                raise errors.CancelledError(message=f"the queue {self.name!r} is closed.")
            if self.enqueues[0] is not turn:
                return False
            for _ in range(int(min(self._room(), len(elements)))):
                self._elements.append(elements.popleft())
                self.nbytes += size_of(self._elements[-1])
                self.added += 1
            self._wake()
            return not elements

    def take(self, turn: Turn, or_fewer: bool) -> list[Element] | None:
        """The elements, or None if they have yet to come. Raises OutOfRangeError."""
        with self._lock:
            if self.dequeues[0] is not turn or not self._can_serve(turn):
                return None
            if len(self) < (1 if or_fewer else turn.count):
                raise errors.OutOfRangeError(
                    message=f"the queue {self.name!r} is closed and has insufficient elements "
                    f"(requested {turn.count}, current size {len(self)})."
                )
            return [self._take_one() for _ in range(min(turn.count, len(self)))]

    def _take_one(self) -> Element:
        elements = self._elements
        if self._random is not None:
            index = int(self._random.integers(len(elements)))
            elements[0], elements[index] = elements[index], elements[0]
        self.nbytes -= size_of(elements[0])
        self.taken += 1
        return elements.popleft()

    def put_back(self, elements: Sequence[Element]) -> None:
        """Undo `take`."""
        with self._lock:
            self._elements.extendleft(reversed(elements))
            self.nbytes += sum(map(size_of, elements))
            self._wake()

    def close(self, cancel_pending_enqueues: bool) -> None:
        """Refuse later enqueues."""
        with self._lock:
            self.closed = True
            while cancel_pending_enqueues and self.enqueues:
                turn = self.enqueues.pop()
                turn.cancelled = True
                turn.wake()
            self._wake()


def size_of(element: Sequence[Array]) -> int:
    """Its bytes."""
    return sum(map(bytes_held, element))
