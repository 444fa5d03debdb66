"""Pools of device memory, and pinned host memory."""

import collections
import contextlib
import ctypes
import gc
import weakref

import numpy as np
from support.fake_cupy import streams
from support.fake_cupy.streams import counts, current, current_stream, lock

CARD_BYTES = 1 << 30
_UNIT = 512

# The size of each pinned range, by its address.
pinned = {}
_in_flight = collections.Counter()


class OutOfMemoryError(MemoryError):
    pass


class Block:
    """Only its history of accesses, which outlasts any one array."""

    def __init__(self, size):
        self.size = size
        self.device_id = current.devices[-1]
        self.written, self.read = {}, {}


class PooledMemory:
    def __init__(self, block, pool, free):
        self.block, self._pool, self._free = block, pool, free

    def __del__(self):
        self._pool._returned.append((self.block, self._free))


class MemoryPointer:
    def __init__(self, mem, array=None):
        self.mem = mem
        self.device_id = mem.block.device_id
        self._array = array

    def copy_from_device_async(self, src, size, stream=None):
        for array in (src._array, self._array):
            assert array.flags.c_contiguous and array.nbytes == size, "a copy goes by bytes"
        stream = stream or current_stream()
        stream._run([src.mem.block], [self.mem.block], "peer_copies")
        self._array[...] = src._array.reshape(self._array.shape)


class MemoryPool:
    """As in CuPy, freed memory goes at once to the next array of the stream that allocated it."""

    def __init__(self):
        self._free = collections.defaultdict(list)
        self._returned = collections.deque()
        self._limit = self._used = 0

    def set_limit(self, size=None):
        self._limit = size

    def used_bytes(self):
        with lock:
            while self._returned:
                block, free = self._returned.popleft()
                self._used -= block.size
                free.append(block)
            return self._used

    def total_bytes(self):
        """Blocks are never split here, so none is partly in use when memory runs out."""
        return self.used_bytes()

    def free_all_blocks(self):
        with lock:
            self.used_bytes()
            for free in self._free.values():
                free.clear()

    def malloc(self, size):
        size, limit = -(-size // _UNIT) * _UNIT, self._limit or CARD_BYTES
        if self.used_bytes() + size > limit:
            gc.collect()
        with lock:
            if self.used_bytes() + size > limit:
                raise OutOfMemoryError(
                    f"Out of memory allocating {size:,} bytes (allocated so far: "
                    f"{self._used:,} bytes, limit set to: {limit:,} bytes)."
                )
            self._used += size
            free = self._free[current_stream().ptr, size] if size else []
            return MemoryPointer(PooledMemory(free.pop() if free else Block(size), self, free))


_default_pool = MemoryPool()


def allocate(size):
    counts["outside_any_limit"] += current.allocator is None
    return (current.allocator or _default_pool.malloc)(size).mem


@contextlib.contextmanager
def using_allocator(allocator=None):
    previous, current.allocator = current.allocator, allocator
    try:
        yield
    finally:
        current.allocator = previous


def alloc_pinned_memory(size):
    """Like CuPy's, the result has the buffer protocol."""
    buffer = (ctypes.c_byte * size)()
    pinned[ctypes.addressof(buffer)] = size
    weakref.finalize(buffer, host_unregister, ctypes.addressof(buffer)).atexit = False
    return buffer


def host_register(ptr, size, flags):
    with lock:
        if any(start < ptr + size and ptr < start + n for start, n in list(pinned.items())):
            raise streams.CUDARuntimeError("cudaErrorHostMemoryAlreadyRegistered")
        counts["registrations"] += 1
        pinned[ptr] = size


def host_unregister(ptr):
    del pinned[ptr]
    if _in_flight.pop(ptr, 0):
        streams.race("pinned memory was given up during a copy")


def _pinned_range(host):
    at = host.ctypes.data
    holders = [s for s, n in list(pinned.items()) if s <= at and at + host.nbytes <= s + n]
    return holders[0] if holders else None


def _raw(host):
    """The same bytes without a reference to their owner, which a real copy does not hold."""
    return np.frombuffer((ctypes.c_byte * host.nbytes).from_address(host.ctypes.data), np.uint8)


def copy_with_host(stream, array, host, *, upload):
    """A copy with pinned memory ends only when it is awaited; any other blocks the caller."""
    kind, block = "uploads" if upload else "downloads", array.data.mem.block
    start = _pinned_range(host) if host.size else None
    counts[f"{kind}_bytes"] += host.nbytes
    counts["copy_bytes_on_compute_streams"] += host.nbytes * stream._computes
    if upload:
        array._host[...] = host
    else:
        host[...] = array._host
    then = None
    if start is None:
        counts["pageable_bytes"] += host.nbytes
    else:
        raw = _raw(host)
        value = raw.copy()
        if not upload:
            raw.fill(0xAB)
        _in_flight[start] += 1

        def then():
            if start not in pinned:
                return
            _in_flight[start] -= 1
            if not upload:
                raw[...] = value
            elif not np.array_equal(raw, value):
                streams.race("pinned memory was changed during its upload")

    stream._run([] if upload else [block], [block] if upload else [], kind, then)
    if start is None and not upload:
        stream.synchronize()
