"""The parts of a session's Arrays that one task holds."""

import collections
import threading
from collections.abc import Iterable, Sequence

import numpy as np

from graphspan import errors
from graphspan.graph.op import Array
from graphspan.ops.distributed.stored import ALWAYS, UNLESS_LIMITED
from graphspan.wire.memory.buffers import MAX_PADDED, owner_of
from graphspan.wire.memory.pool import SMALL_BYTES, BufferPool
from graphspan.worker.memory.budget import Budget

_MAX_ABANDONED = 4096


class ArrayStore:
    """See `Store`. Safe on any thread."""

    def __init__(self, task: str, pool: BufferPool, budget: Budget | None) -> None:
        # Why what it held is gone.
        self.loss = "the session lost its connection to the master"
        self._task, self._pool, self._budget = task, pool, budget
        self._lock = threading.Lock()
        self._parts: dict[int, dict[int, Array]] = {}
        # The keys of a cancelled step, which may not have stopped yet.
        self._abandoned: collections.deque[int] = collections.deque(maxlen=_MAX_ABANDONED)

    @property
    def nbytes(self) -> int:
        """The size of all the parts."""
        return sum(part.nbytes for part in self.parts())

    def parts(self) -> list[Array]:
        """Of all the Arrays."""
        with self._lock:
            return [part for own in self._parts.values() for part in own.values()]

    def read(self, key: int, part: int, takes: int) -> Array:
        with self._lock:
            parts = self._parts.get(key)
            if parts is not None and part in parts:
                is_taken = takes == ALWAYS or (takes == UNLESS_LIMITED and self._budget is None)
                return parts.pop(part) if is_taken else parts[part]
        cause = self.loss if parts is None else "a step that was overwriting it did not finish"
        raise errors.FailedPreconditionError(
            message=f"this Array's part on {self._task} is lost, because {cause}.",
            remedy="make or load the Array again.",
        )

    def keep(self, key: int, part: int, value: Array) -> None:
        value = self._own(value)
        with self._lock:
            if key not in self._abandoned:
                self._parts.setdefault(key, {})[part] = value

    def _own(self, value: Array) -> Array:
        """Two Arrays may share memory, since nothing overwrites what another refers to."""
        is_on_host = isinstance(value, np.ndarray | np.generic)
        if not is_on_host:
            return value if value.base is None else value.copy()
        if value.nbytes <= SMALL_BYTES:
            kept: Array = np.array(value)
        # What is read-only is in the memory of the client, of a peer or of a plan.
        elif value.flags.writeable and owner_of(value).nbytes <= value.nbytes * MAX_PADDED:
            kept = value
        else:
            kept = self._pool.copy(value, shared=True)
        if self._budget is not None:
            self._budget.hold_instead(value, kept)
        return kept

    def free(self, keys: Iterable[int], abandoned: Sequence[int]) -> None:
        """Let go of these values, and refuse the `abandoned` ones if they come later."""
        with self._lock:
            self._abandoned.extend(abandoned)
            for key in (*keys, *abandoned):
                self._parts.pop(key, None)
