"""Reusable buffers for large tensors: a fresh one costs a page fault for every 4 KiB."""

import collections
import logging
import math
import resource
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphspan.wire.interrupts import keep_interrupts
from graphspan.wire.memory.buffers import (
    CAN_SHARE,
    Buffer,
    PrivateBuffer,
    Segment,
    leased_array,
    shareable_segment,
)

logger = logging.getLogger(__name__)

# Up to this size a tensor travels inside its message, and gains nothing from a pooled buffer.
SMALL_BYTES = 32 * 1024

MAX_IDLE_BYTES = 1 << 30
MAX_IDLE_BUFFERS = 256
_MAX_SEGMENTS = 4096


class BufferPool:
    """Hands out arrays whose memory comes back when they are dropped. Safe on any thread."""

    def __init__(self, *, share: bool, max_idle_bytes: int = MAX_IDLE_BYTES) -> None:
        self.shares = share and CAN_SHARE
        self._max_idle_bytes = max_idle_bytes
        # Each segment holds a descriptor, and most of those must be left for other uses.
        self._max_segments = min(_MAX_SEGMENTS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8)
        self._segments: weakref.WeakSet[Segment] = weakref.WeakSet()
        # Nobody waits for it while it is held: a finaliser or a signal handler may have interrupted
        # its holder. Only `with` is sure to let go of a lock at Ctrl-C.
        self._lock = threading.Lock()
        self._trim_wanted = False
        self._returned: collections.deque[Buffer] = collections.deque()
        self._idle: dict[Buffer, None] = {}  # Longest idle first.
        self._idle_bytes = 0
        self._warned = False
        # Also told, once, when shared memory cannot be had.
        self.on_shortage: Callable[[str], object] | None = None
        keep_interrupts()

    def empty(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], *, shared: bool = False
    ) -> NDArray[Any]:
        """Like `numpy.empty`. If `shared`, in shared memory whenever that can be had."""
        nbytes = math.prod(shape) * dtype.itemsize
        if nbytes <= SMALL_BYTES or dtype.hasobject:
            return np.empty(shape, dtype)
        size = _size_class(nbytes)
        buffer = self._segment(size) if shared and self.shares else None
        buffer = buffer or self._take(PrivateBuffer, size) or PrivateBuffer(size)
        return leased_array(buffer, 0, shape, dtype, writable=True, end=self._put, ticket=buffer)

    def shared(self, array: NDArray[Any]) -> NDArray[Any]:
        """Return `array` if it is in shared memory or gains nothing from it, or else a copy."""
        return self.copy(array, shared=True) if self.would_share(array) else array

    def would_share(self, array: NDArray[Any]) -> bool:
        """Whether `array` is outside shared memory, and would gain from being there."""
        if not self.shares or array.dtype.hasobject or array.nbytes <= SMALL_BYTES:
            return False
        return shareable_segment(array) is None

    def copy(self, array: NDArray[Any], *, shared: bool = False) -> NDArray[Any]:
        """Return a writable, contiguous copy."""
        if array.nbytes <= SMALL_BYTES:
            return array.copy()
        copy = self.empty(array.shape, array.dtype, shared=shared)
        np.copyto(copy, array)
        return copy

    def trim(self) -> None:
        """Free every idle buffer."""
        self._trim_wanted = True
        self._tidy()

    def close(self) -> None:
        """Free every idle buffer, and those in use as they come back."""
        self._max_idle_bytes = 0
        self.trim()

    def _segment(self, size: int) -> Buffer | None:
        buffer = self._take(Segment, size)
        if buffer is not None or len(self._segments) >= self._max_segments:
            return buffer
        try:
            segment = Segment.create(size)
        except OSError as error:
            if not self._warned:
                self._warned = True
                text = f"no shared memory ({error}); large tensors will use sockets"
                logger.warning("%s", text)
                if self.on_shortage is not None:
                    self.on_shortage(text)
            return None
        self._segments.add(segment)
        return segment

    def _take(self, kind: type[Buffer], size: int) -> Buffer | None:
        if self._lock.locked():
            return None
        taken = None
        with self._lock:
            self._collect()
            # The latest is the likeliest to be in the cache.
            for buffer in reversed(self._idle):
                if buffer.size == size and type(buffer) is kind:
                    del self._idle[buffer]
                    self._idle_bytes -= size
                    taken = buffer
                    break
        if self._trim_wanted:
            self._tidy()
        return taken

    def _put(self, buffer: Buffer) -> None:
        if buffer.retired:
            return
        self._returned.append(buffer)
        if not self._lock.locked():
            with self._lock:
                self._collect()
            if self._trim_wanted:
                self._tidy()

    def _tidy(self) -> None:
        while self._trim_wanted and not self._lock.locked():
            with self._lock:
                self._collect()

    def _collect(self) -> None:
        idle, max_idle_bytes = self._idle, self._max_idle_bytes
        if self._trim_wanted:
            self._trim_wanted, max_idle_bytes = False, 0
        while self._returned:
            buffer = self._returned.popleft()
            idle[buffer] = None
            self._idle_bytes += buffer.size
        while idle and (self._idle_bytes > max_idle_bytes or len(idle) > MAX_IDLE_BUFFERS):
            buffer = next(iter(idle))
            del idle[buffer]
            self._idle_bytes -= buffer.size
            buffer.discard()


def _size_class(nbytes: int) -> int:
    """Round up to one of eight sizes for each power of two, so that similar tensors share."""
    step = max(4096, 1 << (nbytes.bit_length() - 4))
    return -(-nbytes // step) * step
