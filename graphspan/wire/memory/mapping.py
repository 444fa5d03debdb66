"""The system calls behind shared memory: allocating a file's pages, and mapping them."""

import ctypes
import functools
import mmap
import os
from pathlib import Path
from typing import Any

# In huge pages, a tensor is read a quarter faster, and its memory is made several times faster.
_HUGE_PAGE = 2 << 20
_HUGE_PAGE_SETTING = Path("/sys/kernel/mm/transparent_hugepage/enabled")

# Linux's values, which `mmap` does not export.
_PROT_NONE, _MAP_FIXED, _MADV_COLLAPSE = 0, 0x10, 25


@functools.cache
def libc() -> ctypes.CDLL:
    """Python's own mmap keeps a descriptor open for each mapping, and a client may have few."""
    library = ctypes.CDLL(None, use_errno=True)
    span: list[Any] = [ctypes.c_void_p, ctypes.c_size_t]
    library.mmap.restype = ctypes.c_ssize_t
    library.mmap.argtypes = [*span, *[ctypes.c_int] * 3, ctypes.c_long]
    library.munmap.argtypes = span
    library.madvise.argtypes = [*span, ctypes.c_int]
    return library


def allocate(descriptor: int, size: int) -> None:
    """Give an empty `memfd` file all its pages. Raises OSError if there is no room."""
    if size >= _HUGE_PAGE and _huge_pages_allowed():
        _ask_for_huge_pages(descriptor, size - size % _HUGE_PAGE)
    os.posix_fallocate(descriptor, 0, size)


def map_file(descriptor: int, size: int, writable: bool) -> int:
    """Return the address of a new shared mapping. Raises OSError."""
    if not writable:
        return _map(descriptor, size, mmap.PROT_READ, 0)
    return _map(descriptor, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_POPULATE)


@functools.cache
def _huge_pages_allowed() -> bool:
    try:
        return "[never]" not in _HUGE_PAGE_SETTING.read_text()
    except OSError:
        return False


def _ask_for_huge_pages(descriptor: int, size: int) -> None:
    """Shared memory gets none unasked. A kernel before 6.1, or one that has none, declines."""
    os.ftruncate(descriptor, size)
    for offset in range(0, size, _HUGE_PAGE):
        os.pwrite(descriptor, b"\0", offset)  # Only a range with a page in it is collapsed.
    address = _map(descriptor, size, mmap.PROT_READ | mmap.PROT_WRITE, 0)
    libc().madvise(address, size, _MADV_COLLAPSE)
    libc().munmap(address, size)


def _map(descriptor: int, size: int, access: int, flags: int) -> int:
    if size < _HUGE_PAGE:
        return _checked(libc().mmap(None, size, access, mmap.MAP_SHARED | flags, descriptor, 0))
    # Huge pages need an aligned address, so reserve more than enough, and give the ends back.
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE + _HUGE_PAGE
    start = _checked(libc().mmap(None, room, _PROT_NONE, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0))
    before = -start % _HUGE_PAGE
    libc().munmap(start, before)
    libc().munmap(start + before + room - _HUGE_PAGE, _HUGE_PAGE - before)
    flags |= mmap.MAP_SHARED | _MAP_FIXED
    try:
        return _checked(libc().mmap(start + before, size, access, flags, descriptor, 0))
    except OSError:
        libc().munmap(start + before, size)
        raise


def _checked(address: int) -> int:
    if address == -1:
        raise OSError(ctypes.get_errno(), "cannot map shared memory")
    return address
