"""A generator's state, which a trace captures and updates as it does an Array."""

import contextlib
import copy
import threading
from collections.abc import Iterator

from graphspan.numpy.deferred.recording import fetch, untraced
from graphspan.numpy.deferred.traces import Buffer, Mark, context, current, leave_replays
from graphspan.numpy.deferred.values import Value, on_client
from graphspan.ops.random.generators import BIT_GENERATORS, Source, kind_of, restore, state_of


class State(Buffer):
    """Between calls it is in one of NumPy's generators, and so outlives sessions and workers."""

    __slots__ = ("_traced", "lock", "source")

    def __init__(self, source: Source) -> None:
        self.source, self.lock = source, threading.RLock()
        self.strides, self.mark = None, context.mark
        # Only for a generator that was made within a trace.
        self._traced: Value | None = None

    @property
    def value(self) -> Value:
        """Setting it waits for the work that gives it."""
        return self._traced or on_client(state_of(self.source))

    @value.setter
    def value(self, value: Value) -> None:
        self._traced = value if type(value.data) is Mark else None
        if self._traced is None:
            restore(self.source, fetch(value, keeps=False))

    @property
    def is_known(self) -> bool:
        """Whether `source` has the state that the next draw begins with."""
        return self._traced is None and self.mark is context.mark

    @property
    def can_travel(self) -> bool:
        """Whether the workers have its bit generator."""
        return kind_of(self.source)[0] in BIT_GENERATORS

    @contextlib.contextmanager
    def on_client(self) -> Iterator[Source]:
        """A generator to draw from here. A jitted function that needs one runs untraced."""
        with self.lock:
            if self.is_known:
                yield self.source
            elif self.can_travel:
                state, twin = fetch(untraced(current(self).value)), copy.deepcopy(self.source)
                restore(twin, state)
                yield twin
                current(self).value = on_client(state_of(twin))
            else:
                leave_replays()
                yield self.source
