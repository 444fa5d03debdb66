"""Pinned host memory: only that is copied at the bus's full rate, and beside other work."""

import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphspan import errors
from graphspan.graph.op import Array
from graphspan.wire.loop.threads import WorkThread
from graphspan.wire.memory.buffers import ONLY_LOCAL, Buffer, Lease
from graphspan.worker.gpu.driver.cards import Card

CHUNK_BYTES = 32 << 20
# One core copies more slowly than the bus does, so several share a chunk, in parts of this size.
_PART_BYTES = 4 << 20
_HELPERS = CHUNK_BYTES // _PART_BYTES - 1

_MIN_REGISTERED_BYTES = 1 << 20
_MAX_REGISTERED_BYTES = 4 << 30
_MAX_REGISTERED_BUFFERS = 256
_PORTABLE, _READ_ONLY = 0x01, 0x08  # Flags of cudaHostRegister.
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation


class PinnedChunks:
    """Copies in one direction, on one stream, through two pinned chunks that take turns.

    The host works on one chunk while the bus works on the other. All arrays are C-contiguous.
    """

    def __init__(self, cupy: Any, card: Card, stream: Any) -> None:
        self._cupy = cupy
        self._card = card
        self._stream = stream
        self._lock = threading.Lock()
        # Each with the event that follows its latest copy. The first has the next turn.
        self._chunks: list[tuple[Array, Any]] = []
        self._helpers = [WorkThread("graphspan-memcpy") for _ in range(_HELPERS)]

    def upload(self, host: Array, device: Array) -> None:
        """Queue the copy. `host` is not needed once this has returned."""
        with self._lock:
            for on_host, on_device in _pieces(host, device):
                chunk, event = self._next_chunk(on_host.size)
                self._copy(chunk, on_host)
                on_device.set(chunk, self._stream)
                self._stream.record(event)

    def download(self, device: Array, host: Array) -> None:
        """Return once `host` is filled."""
        with self._lock:
            in_flight = []
            for on_host, on_device in _pieces(host, device):
                chunk, event = self._next_chunk(on_host.size)
                on_device.get(self._stream, out=chunk, blocking=False)
                in_flight.append((self._stream.record(event), on_host, chunk))
                if len(in_flight) > 1:
                    self._land(*in_flight.pop(0))
            for last in in_flight:
                self._land(*last)

    def close(self) -> None:
        """Free the chunks, and end the threads."""
        with self._lock:
            self._stream.synchronize()
            self._chunks.clear()
            while self._helpers:
                self._helpers.pop().stop()

    def _next_chunk(self, size: int) -> tuple[Array, Any]:
        if len(self._chunks) < 2:
            chunk, event = self._new_chunk(), self._card.event(block=True, disable_timing=True)
        else:
            chunk, event = self._chunks.pop(0)
        self._chunks.append((chunk, event))
        event.synchronize()
        return chunk[:size], event

    def _new_chunk(self) -> Array:
        cuda = self._cupy.cuda
        try:
            return np.frombuffer(cuda.alloc_pinned_memory(CHUNK_BYTES), np.uint8, CHUNK_BYTES)
        except cuda.runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
        # CUDA's error is the one that it has for a full card.
        raise errors.ResourceExhaustedError(
            message=f"cannot pin {CHUNK_BYTES:,} bytes of host memory for copies with the GPU.",
            remedy="free memory on the host, or raise its limit on locked memory.",
        )

    def _land(self, event: Any, host: Array, chunk: Array) -> None:
        event.synchronize()
        self._copy(host, chunk)

    def _copy(self, target: Array, source: Array) -> None:
        parts = [slice(at, at + _PART_BYTES) for at in range(0, source.size, _PART_BYTES)]
        shared = list(zip(self._helpers, parts[1:], strict=False))
        others = [helper.submit(np.copyto, target[part], source[part]) for helper, part in shared]
        for part in (parts[0], *parts[1 + len(shared) :]):
            np.copyto(target[part], source[part])
        for future in others:
            future.result()


def _pieces(host: Array, device: Array) -> Iterator[tuple[Array, Array]]:
    host, device = (array.reshape(-1).view(np.uint8) for array in (host, device))
    for start in range(0, host.size, CHUNK_BYTES):
        yield host[start : start + CHUNK_BYTES], device[start : start + CHUNK_BYTES]


class Registrations:
    """Pins the pooled buffers that keep being copied, so that they need no staging.

    Pinning takes longer than a copy, so a buffer is pinned when it comes a second time. It is held
    here while it is pinned: CUDA would go on using its pages even if its address were reused.
    """

    def __init__(self, cupy: Any) -> None:
        self._runtime = cupy.cuda.runtime
        self._lock = threading.Lock()
        self._pinned: list[Buffer] = []
        self._closed = False
        # How often each buffer that is not pinned has come.
        self._seen: weakref.WeakKeyDictionary[Buffer, int] = weakref.WeakKeyDictionary()

    def is_pinned(self, host: Array) -> bool:
        """Whether the array can be copied as it is. It must then be held until the copy ends."""
        base = host.base.base if type(host.base) is np.ndarray else host.base
        if type(base) is not Lease or host.nbytes < _MIN_REGISTERED_BYTES:
            return False
        buffer = base.buffer
        with self._lock:
            if buffer in self._pinned:
                return True
            self._seen[buffer] = times = self._seen.get(buffer, 0) + 1
            self._unpin_unused()
            return times == 2 and not self._closed and self._pin(buffer)

    def trim(self) -> None:
        """Let go of the buffers that their pools have dropped."""
        with self._lock:
            self._unpin_unused()

    def close(self) -> None:
        """Unpin everything. No copy may be in flight."""
        with self._lock:
            self._closed = True  # An aborted step may still be copying.
            while self._pinned:
                self._runtime.hostUnregister(self._pinned[-1].address)
                self._pinned.pop()

    def _pin(self, buffer: Buffer) -> bool:
        total = buffer.size + sum(other.size for other in self._pinned)
        if total > _MAX_REGISTERED_BYTES or len(self._pinned) >= _MAX_REGISTERED_BUFFERS:
            return False
        # Another process's shared memory is mapped read-only, which not every driver can pin.
        for flags in (_PORTABLE, _PORTABLE | _READ_ONLY):
            try:
                self._runtime.hostRegister(buffer.address, buffer.size, flags)
            except self._runtime.CUDARuntimeError:
                continue
            self._pinned.append(buffer)
            return True
        return False

    def _unpin_unused(self) -> None:
        for index in reversed(range(len(self._pinned))):
            buffer = self._pinned[index]
            if sys.getrefcount(buffer) == ONLY_LOCAL + 1:
                self._runtime.hostUnregister(buffer.address)
                del self._pinned[index]
