"""Files in memory that have no name.

A Python that was built against an old C library, as conda's are, has no `os.memfd_create`, although
the C library that it runs on has the call.
"""

import ctypes
import os
import sys

from graphspan.wire.memory.mapping import libc

AVAILABLE = sys.platform == "linux" and (
    hasattr(os, "memfd_create") or hasattr(libc(), "memfd_create")
)

_MFD_CLOEXEC = 1


def create(label: str) -> int:
    """Return the descriptor of a new empty one, which no child inherits. Raises OSError."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(label)
    descriptor: int = libc().memfd_create(label.encode(), _MFD_CLOEXEC)
    if descriptor == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return descriptor
