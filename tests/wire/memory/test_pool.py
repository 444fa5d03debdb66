"""The buffer pool keeps a bounded amount of idle memory."""

import weakref

import numpy as np
import pytest

from graphspan.wire.memory.buffers import owns_its_memory
from graphspan.wire.memory.pool import BufferPool

BYTE = np.dtype("u1")


@pytest.mark.parametrize("shared", [False, True])
def test_idle_memory_is_bounded(shared):
    pool = BufferPool(share=True, max_idle_bytes=3 << 20)
    arrays = [pool.empty((1 << 20,), BYTE, shared=shared) for _ in range(10)]
    buffers = weakref.WeakSet(array.base.buffer for array in arrays)
    assert len(buffers) == 10
    del arrays
    assert len(buffers) == 3
    assert pool.empty((1_040_000,), BYTE, shared=shared).base.buffer in buffers
    pool.trim()
    assert len(buffers) == 0


def test_only_writable_arrays_whose_memory_no_other_shows_own_it():
    pooled = BufferPool(share=False).empty((1000, 1000), BYTE)
    frozen = np.ones(3)
    frozen.flags.writeable = False
    assert owns_its_memory(pooled)
    assert owns_its_memory(np.ones(3))
    assert not any(map(owns_its_memory, [pooled[:], np.ones(6)[::2], frozen, np.float32(1)]))
    view = np.ones(3)[1:]
    assert owns_its_memory(view)
    sibling = view[1:]
    assert not any(map(owns_its_memory, [view, sibling]))


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("nbytes", [40_000, 5_000_000])
def test_a_buffer_begins_on_a_page(shared, nbytes):
    assert BufferPool(share=True).empty((nbytes,), BYTE, shared=shared).ctypes.data % 4096 == 0
