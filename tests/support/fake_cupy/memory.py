"""Pools of device memory, and pinned host memory."""

import collections
import contextlib
import ctypes
import gc
import weakref

import numpy as np
from support.fake_cupy import card, streams
from support.fake_cupy.streams import counts, current, current_stream, lock

_UNIT = 512

# The size of each pinned range, by its address.
pinned = {}
_in_flight = collections.Counter()


class OutOfMemoryError(MemoryError):
    pass


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id):
        assert card.allocations[ptr] == (device_id, size)
        self._owner = owner


class Memory:
    def __init__(self, size):
        self.ptr = card.malloc(size)

    def __del__(self):
        if hasattr(self, "ptr"):
            card.free(self.ptr)


class Block:
    """Memory of the card, and its history of accesses, which outlasts any one array."""

    def __init__(self, size, mem=None):
        self.size, self._mem = size, mem
        self.device_id = current.devices[-1]
        self.written, self.read = {}, {}


class PooledMemory:
    def __init__(self, block, pool, key):
        self.block, self._pool, self._key = block, weakref.ref(pool), key

    def __del__(self):
        if (pool := self._pool()) is not None:
            pool._returned.append((self.block, self._key))


class MemoryPointer:
    def __init__(self, mem, offset=0, array=None):
        self.mem = mem
        self._array = array

    device_id = property(lambda self: self.mem.block.device_id)

    def copy_from_device_async(self, src, size, stream=None):
        for array in (src._array, self._array):
            assert array.flags.c_contiguous and array.nbytes == size, "a copy goes by bytes"
        stream = stream or current_stream()
        stream._run([src.mem.block], [self.mem.block], "peer_copies")
        self._array[...] = src._array.reshape(self._array.shape)


class MemoryPool:
    """As in CuPy, freed memory goes at once to the next array of the stream that allocated it.

    It stays taken from the card until the pool itself runs short. Blocks are never split here.
    """

    def __init__(self, allocator=None):
        self._allocator = allocator or (lambda size: MemoryPointer(Memory(size)))
        self._free = collections.defaultdict(list)
        self._returned = collections.deque()
        self._limit = self._used = self._total = 0

    def set_limit(self, size=None):
        self._limit = size

    def used_bytes(self):
        with lock:
            while self._returned:
                block, key = self._returned.popleft()
                self._used -= block.size
                self._free[key].append(block)
            return self._used

    def total_bytes(self):
        return self._total

    def free_all_blocks(self):
        with lock:
            self._total = self.used_bytes()
            self._free.clear()

    def malloc(self, size):
        size = -(-size // _UNIT) * _UNIT
        key = current_stream().ptr, size
        for attempt in range(3):
            if attempt == 2:
                gc.collect()
            if attempt:
                self.free_all_blocks()
            if block := self._block(key, size):
                return MemoryPointer(PooledMemory(block, self, key))
        raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes.")

    def _block(self, key, size):
        if not size:
            return Block(0)
        with lock:
            self.used_bytes()
            if self._free[key]:
                self._used += size
                return self._free[key].pop()
            if self._limit and self._total + size > self._limit:
                return None
            self._used, self._total = self._used + size, self._total + size
        try:
            return Block(size, self._allocator(size).mem)
        except streams.CUDARuntimeError as error:
            assert error.status == 2
            with lock:
                self._used, self._total = self._used - size, self._total - size
            return None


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
            raise streams.CUDARuntimeError(712)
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
