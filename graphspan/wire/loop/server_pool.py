"""The buffer pool of a process that is a master or a worker, and nothing else."""

import ctypes

from graphspan.wire.loop.event_loop import Loop
from graphspan.wire.memory.mapping import libc
from graphspan.wire.memory.pool import MAX_IDLE_BYTES, BufferPool

# Long enough for other processes to end their leases, and for threads to end.
_SETTLE_S = 0.5


class ServerPool(BufferPool):
    """A trim, as at the end of a session, also gives the system what comes free just after it."""

    def __init__(self, loop: Loop, max_idle_bytes: int = MAX_IDLE_BYTES) -> None:
        super().__init__(share=True, max_idle_bytes=max_idle_bytes)
        self._loop = loop
        self._timer: int | None = None
        self._malloc_trim = getattr(libc(), "malloc_trim", None)

    def trim(self) -> None:
        """Free every idle buffer now, and again once there has been no trim for a moment."""
        super().trim()
        self._loop.call_soon(self._postpone_sweep)

    def _postpone_sweep(self) -> None:
        if self._timer is not None:
            self._loop.cancel(self._timer)
        self._timer = self._loop.call_later(_SETTLE_S, self._sweep)

    def _sweep(self) -> None:
        self._timer = None
        super().trim()
        # By itself glibc gives back only the top of its heap, and a server tells it to keep that.
        if self._malloc_trim is not None:
            self._malloc_trim(ctypes.c_size_t(0))
