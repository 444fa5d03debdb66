"""The client's handles on values that the workers store, and freeing those that it drops."""

import contextlib
import itertools
import queue
import threading
import time
from collections.abc import Sequence

from graphspan import errors
from graphspan.protocol import messages
from graphspan.protocol.parts import Place
from graphspan.session.steps.remote import RemoteSession

# Values that are dropped within this time are freed by one message.
_GATHER_S = 0.05
# A step does not wait for less than this to be freed.
_URGENT_BYTES = 1 << 20


class Stored:
    """A value on the workers, which they hold for as long as this object lives."""

    __slots__ = ("key", "nbytes", "owner", "place")

    place: Place

    def __init__(self, owner: "StoredValues", key: int, nbytes: int) -> None:
        self.owner, self.key, self.nbytes = owner, key, nbytes

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError):  # Ctrl-C may have left it half made.
            self.owner.drop(self.key, self.nbytes)


class StoredValues:
    """One session's. A thread frees what is dropped, since a finaliser must never wait."""

    def __init__(self, remote: RemoteSession) -> None:
        self._remote = remote
        self._next_key = 0
        self._dropped: list[int] = []  # An abandoned key is inverted.
        self._dropped_bytes = 0
        self._steps = itertools.count()
        # False ends the thread. Unlike an event, it may be used in a finaliser.
        self._wakes: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def reserve(self, sizes: Sequence[int]) -> list[Stored]:
        """Handles with consecutive keys, for the results of a step. One thread at a time."""
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="graphspan-free", daemon=True)
            self._thread.start()
        next(self._steps)
        if self._dropped_bytes >= _URGENT_BYTES:
            self._free_dropped(trims=False)
        first = self._next_key
        self._next_key += len(sizes)
        return [Stored(self, key, nbytes) for key, nbytes in enumerate(sizes, first)]

    def drop(self, key: int, nbytes: int) -> None:
        """Have a value freed soon. Never waits."""
        self._dropped.append(key)
        self._dropped_bytes += nbytes
        if self._wakes.empty():
            self._wakes.put(True)

    def abandon(self, results: Sequence[Stored]) -> None:
        """Have the workers refuse the results of a step that may still be running."""
        self._dropped += [~own.key for own in results]

    def _run(self) -> None:
        while self._wakes.get():
            before = next(self._steps)
            time.sleep(_GATHER_S)
            # While steps go on, the next one will want the same buffers again.
            self._free_dropped(trims=next(self._steps) == before + 1)

    def _free_dropped(self, trims: bool) -> None:
        keys: list[int] = []
        trims &= self._dropped_bytes >= _URGENT_BYTES
        self._dropped_bytes = 0
        with contextlib.suppress(IndexError):
            while True:
                keys.append(self._dropped.pop())
        freed, abandoned = [k for k in keys if k >= 0], [~k for k in keys if k < 0]
        if keys:
            with contextlib.suppress(errors.OpError):  # The values went with the session.
                self._remote.ask(lambda id: messages.FreeArrays(id, freed, abandoned, trims))

    def close(self) -> None:
        """End the thread. Never waits."""
        self._wakes.put(False)
