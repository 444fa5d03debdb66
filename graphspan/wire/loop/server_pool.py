"""The buffer pool of a process that is a master or a worker, and nothing else."""

from graphspan.wire.loop.event_loop import Loop
from graphspan.wire.memory.buffers import trim_heap
from graphspan.wire.memory.pool import MAX_IDLE_BYTES, BufferPool

# Long enough for other processes to end their leases, and for threads to end.
_SETTLE_S = 0.5


class ServerPool(BufferPool):
    """A trim, as at the end of a session, also gives the system what comes free just after it."""

    def __init__(self, loop: Loop, max_idle_bytes: int = MAX_IDLE_BYTES) -> None:
        super().__init__(share=True, max_idle_bytes=max_idle_bytes)
        self._loop = loop
        self._timer: int | None = None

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
        trim_heap()
