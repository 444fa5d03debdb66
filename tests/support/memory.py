"""Measuring what this process allocates."""

import contextlib
import tracemalloc
import types

from graphspan.worker.fusion import warm_up


@contextlib.contextmanager
def traced_memory():
    """Trace the block's allocations. Afterwards the result's `peak` has their peak, in bytes.

    All threads count, so no loop may compile meanwhile: loading LLVM alone takes megabytes.
    """
    traced = types.SimpleNamespace()
    with warm_up._account.compiling:
        tracemalloc.start()
        try:
            yield traced
            traced.peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
