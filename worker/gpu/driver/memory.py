"""A logical GPU's memory: its own pool, under its own limit."""

import collections
import threading
import weakref
from typing import Any

from graphspan import errors
from graphspan.graph.op import Array
from graphspan.worker.gpu.driver.spec import GpuSpec

# How many copies the inbound stream may get ahead of the kernels that use them.
_MAX_COOLING = 4


class DeviceMemory:
    """Its methods need the GPU to be the current device, and are safe on any thread.

    CuPy gives freed memory at once to the next array of the stream that allocated it. That is safe
    while one stream does all the work. But an array that the inbound stream allocated and filled is
    read by kernels, so its memory is held here until those have run.
    """

    def __init__(self, cupy: Any, spec: GpuSpec, compute: Any) -> None:
        self._cupy = cupy
        self._compute = compute
        self._pool = cupy.cuda.MemoryPool()
        card = int(cupy.cuda.runtime.memGetInfo()[1])
        wanted = card * spec.memory_fraction if spec.memory_limit is None else spec.memory_limit
        self.limit = max(1, min(card, int(wanted)))  # CuPy takes 0 for no limit.
        self._pool.set_limit(size=self.limit)
        self._lock = threading.Lock()
        # The memory of inbound arrays that are gone; then, with an event that follows their users.
        self._dropped: collections.deque[Any] = collections.deque()
        self._cooling: collections.deque[tuple[Any, list[Any]]] = collections.deque()

    @property
    def used_bytes(self) -> int:
        """What live arrays hold."""
        self._release(0)
        return int(self._pool.used_bytes())

    def allocate(self, size: int) -> Any:
        """The allocator that CuPy calls. Raises ResourceExhaustedError."""
        try:
            return self._pool.malloc(size)
        except MemoryError:
            self._release(0)
        try:
            return self._pool.malloc(size)
        except MemoryError:
            # The limit is on whole blocks, and one that holds any live array cannot be given back.
            used, held = self._pool.used_bytes(), self._pool.total_bytes()
        why = (
            ", but the rest is in pieces" if held + size > self.limit else ", but the card is full"
        )
        raise errors.ResourceExhaustedError(
            message=f"out of GPU memory: {size:,} more bytes are needed; {used:,} of "
            f"{self.limit:,} are in use{'' if used + size > self.limit else why}.",
            remedy="use smaller tensors, spread them over devices, or raise the limit.",
        )

    def inbound_array(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """An empty array for the current stream to fill, and for the compute stream to use."""
        self._release(_MAX_COOLING)
        array = self._cupy.empty(shape, dtype)
        # Views keep `array` alive, so this runs after the launch of its last user.
        weakref.finalize(array, self._dropped.append, array.data).atexit = False
        return array

    def trim(self) -> None:
        """Give all idle memory back to the driver."""
        self._release(0)
        self._pool.free_all_blocks()

    def _release(self, most_left: int) -> None:
        with self._lock:
            if self._dropped:
                batch = [self._dropped.popleft() for _ in range(len(self._dropped))]
                event = self._cupy.cuda.Event(block=True, disable_timing=True)
                self._cooling.append((self._compute.record(event), batch))
            while self._cooling and (len(self._cooling) > most_left or self._cooling[0][0].done):
                self._cooling[0][0].synchronize()
                self._cooling.popleft()
