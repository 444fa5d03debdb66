"""Segments of sizes around a huge page."""

import os
from pathlib import Path

import numpy as np
import pytest

from graphspan.wire.memory import mapping
from graphspan.wire.memory.buffers import Segment, leased_array

HUGE = 2 << 20


def whole(segment, writable):
    shape, dtype = (segment.size,), np.dtype("u1")
    return leased_array(segment, 0, shape, dtype, writable=writable, end=id, ticket=None)


@pytest.mark.parametrize("allowed", [False, True])
@pytest.mark.parametrize("size", [4096, HUGE - 4096, HUGE, HUGE + 1, 3 * HUGE + 4096])
def test_a_segment_is_whole_and_shared(monkeypatch, size, allowed):
    monkeypatch.setattr(mapping, "_huge_pages_allowed", lambda: allowed)
    segment = Segment.create(size)
    assert segment.size == size <= 512 * os.fstat(segment.descriptor).st_blocks
    other = Segment(os.dup(segment.descriptor), writable=False)
    assert size < HUGE or other.address % HUGE == segment.address % HUGE == 0
    assert not whole(other, False).any()
    values = np.random.default_rng(0).integers(256, size=size, dtype="u1")
    whole(segment, True)[:] = values
    assert np.array_equal(whole(other, False), values)


def test_aligning_leaves_no_address_space_behind():
    def reserved_bytes():
        lines = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
        ranges = [fields[0].split("-") for fields in lines if fields[1] == "---p"]
        return sum(int(end, 16) - int(start, 16) for start, end in ranges)

    before = reserved_bytes()
    for pages in range(1, 200):
        Segment.create(HUGE + 4096 * pages)
    assert reserved_bytes() - before < 100 * HUGE // 2
