"""Blocks of private or shared memory, and the leases that keep them from being reused.

Every view of a NumPy array refers to the array that it came from. So a lease is simply the base
of an array, and ends when the last view is dropped, on whichever thread that happens.
"""

import ctypes
import itertools
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphspan._bfloat16 import interface_type
from graphspan.wire.memory import mapping, memfd

CAN_SHARE = memfd.AVAILABLE

# A view keeps all of its array alive. One that is kept may have so many times its own size.
MAX_PADDED = 1.125

_PAGE_BYTES = 4096

_segment_ids = itertools.count()


class Buffer:
    """A block of memory."""

    address: int
    size: int
    # It was leased to a peer that was lost and may still read it, so nothing may write it again.
    retired = False

    def discard(self) -> None:
        """Give the memory back. Only for a buffer that nobody leases, which is then dropped."""


class PrivateBuffer(Buffer):
    """Memory of this process alone. Like a segment, it begins on a page.

    `malloc` gives 16 bytes past one, and on AMD's Zen 3 the kernel takes more than twice as long to
    copy there from the start of a page.
    """

    def __init__(self, size: int) -> None:
        self._memory = np.empty(size + _PAGE_BYTES, np.uint8)
        start = self._memory.ctypes.data
        self.address = start + -start % _PAGE_BYTES
        self.size = size


class Segment(Buffer):
    """Shared memory. It has no name, so it vanishes with the last process that maps it."""

    # For the finaliser of one that was interrupted half made.
    address = -1
    descriptor: int | None = None

    def __init__(self, descriptor: int, *, writable: bool) -> None:
        """Map the whole file, and take over the descriptor."""
        # These are still there at interpreter exit.
        self._unmap, self._close = mapping.libc().munmap, os.close
        self.descriptor = descriptor
        self._pid = os.getpid()
        self.id = next(_segment_ids)
        self.size = os.fstat(descriptor).st_size
        self.address = mapping.map_file(descriptor, self.size, writable)

    @classmethod
    def create(cls, size: int, label: str = "tensors") -> "Segment":
        """Raises OSError if there is no room, rather than SIGBUS at a later write."""
        descriptor = memfd.create(f"graphspan-{label}")
        try:
            mapping.allocate(descriptor, size)
        except OSError:
            os.close(descriptor)
            raise
        return cls(descriptor, writable=True)

    def close_descriptor(self) -> None:
        """Keep the mapping, but give up passing the segment on."""
        descriptor, self.descriptor = self.descriptor, None
        if descriptor is not None:
            self._close(descriptor)

    def discard(self) -> None:
        # An idle client hears only at its next step that it can unmap. This frees the pages now.
        if self.descriptor is not None and self._pid == os.getpid():  # Not in a fork.
            os.ftruncate(self.descriptor, 0)

    def __del__(self) -> None:
        if self.address != -1:
            self._unmap(self.address, self.size)
        self.close_descriptor()


class Lease:
    """The base of an array that lives in a `Buffer`."""

    __slots__ = ("__array_interface__", "_end", "_ticket", "buffer")

    def __init__(
        self, buffer: Buffer, layout: dict[str, Any], end: Callable[[Any], None], ticket: Any
    ) -> None:
        self.buffer = buffer
        self.__array_interface__ = layout
        self._end = end
        self._ticket = ticket

    def __del__(self) -> None:
        self._end(self._ticket)


def leased_array(
    buffer: Buffer,
    offset: int,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    *,
    writable: bool,
    end: Callable[[Any], None],
    ticket: Any,
) -> NDArray[Any]:
    """Return an array in `buffer`. `end(ticket)` is called once it and all its views are gone.

    That can be in the middle of any code on any thread, so `end` must never wait for a lock.
    """
    data = (buffer.address + offset, not writable)
    layout = {"version": 3, "shape": shape, "data": data, **interface_type(dtype)}
    return np.asarray(Lease(buffer, layout, end, ticket))


def shareable_segment(array: NDArray[Any]) -> Segment | None:
    """The segment that holds `array` in one piece, if this process can pass that on."""
    base: Any = array.base
    if type(base) is np.ndarray:
        base = base.base
    if type(base) is Lease and array.flags.c_contiguous:
        buffer = base.buffer
        if type(buffer) is Segment and buffer.descriptor is not None:
            return buffer
    return None


def owner_of(array: NDArray[Any]) -> NDArray[Any]:
    """The array whose memory this one shows: itself, unless it is a view."""
    while type(array.base) is np.ndarray:
        array = array.base
    return array


def bytes_held(array: Any) -> int:
    """`nbytes`, and for strings their lengths too. An element that is not set yet has none."""
    strings = sum(map(len, filter(None, array.flat))) if array.dtype.hasobject else 0
    return int(array.nbytes) + strings


def owns_its_memory(array: Any) -> bool:
    """Whether whoever holds the only reference to `array` may overwrite it.

    That is so if it is writable, and no other array shows its memory. Its own views count as
    references, or for a view as other arrays.
    """
    if type(array) is not np.ndarray or not (array.flags.writeable and array.flags.c_contiguous):
        return False
    base: Any = array.base
    if type(base) is np.ndarray:
        return sys.getrefcount(base) == ONLY_LOCAL + 1 and owns_its_memory(base)
    return base is None or (type(base) is Lease and not base.buffer.retired)


def writable_twin(array: NDArray[Any]) -> NDArray[Any] | None:
    """For a buffer of a pool whose array was made read-only: a writable array of the same memory.

    Neither of the two counts as a reference to the other, so only one may be kept.
    """
    base: Any = array.base
    if type(base) is not Lease or array.flags.writeable or base.buffer.retired:
        return None
    twin = np.asarray(base)
    return twin if twin.flags.writeable else None


def trim_heap() -> None:
    """Give the system the heap's free pages. By itself glibc gives back only those at the top."""
    if (malloc_trim := getattr(mapping.libc(), "malloc_trim", None)) is not None:
        malloc_trim(ctypes.c_size_t(0))


def _count_one_local() -> int:
    value = object()
    return sys.getrefcount(value)


# What `sys.getrefcount(name)` gives for a local variable that holds the only reference. It depends
# on the Python version.
ONLY_LOCAL = _count_one_local()
