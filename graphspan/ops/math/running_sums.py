"""Cumulative sums in their accumulator's dtype, at about the speed of float32 ones.

On a CPU, float64 sums are made in blocks that stay in cache. Each addition waits for the one
before, so two sums take the time of one if they are the two parts of a complex number.
"""

import math

import numpy as np

from graphspan.graph.op import Array, ArrayModule
from graphspan.ops.base.accumulation import accumulator

# The elements in a block, and its least length along the summed axis. Both are even.
_BLOCK, _MIN_LENGTH = 1 << 15, 16


def running_sums(xp: ArrayModule, x: Array, axis: int, out: Array) -> None:
    """Fill `out` with the cumulative sums along `axis`, which is not negative."""
    wide = accumulator(x.dtype, x.shape[axis])
    if wide == x.dtype:
        xp.cumsum(x, axis, wide, out)
    elif xp is not np or wide != np.float64 or not x.size:
        out[...] = xp.cumsum(x, axis, wide)
    elif math.prod(x.shape[axis + 1 :]) in (1, 3, 5):  # So few columns pair up badly.
        _along_rows(x.swapaxes(axis, -1), out.swapaxes(axis, -1))
    else:
        _down_columns(x.swapaxes(0, axis), out.swapaxes(0, axis))


def _along_rows(x: Array, out: Array) -> None:
    """The even and the odd places are summed apart, and each result is one sum of each."""
    length = x.shape[-1]
    if x.ndim > 1 and x.size > _BLOCK:
        step = _BLOCK * len(x) // x.size
        for start in range(0, len(x), step or 1):
            part = slice(start, start + step) if step else start
            _along_rows(x[part], out[part])
        return
    # The first pair carries the sums over from the block before.
    sums = np.zeros((*x.shape[:-1], 2 + min(_BLOCK, length + length % 2)))
    pairs = sums.view(np.complex128)
    for start in range(0, length, _BLOCK):
        part, count = slice(start, start + _BLOCK), min(_BLOCK, length - start)
        if start:
            pairs[..., 0] = pairs[..., -1]
        sums[..., 2 : 2 + count] = x[..., part]
        np.add.accumulate(pairs, -1, None, pairs)
        np.add(sums[..., 1 : 1 + count], sums[..., 2 : 2 + count], out=out[..., part])


def _down_columns(x: Array, out: Array) -> None:
    """Neighbouring columns are summed together."""
    width, step = x.shape[-1], min(max(_BLOCK * len(x) // x.size, _MIN_LENGTH), len(x))
    # The first row carries the sums over from the block before.
    sums = np.zeros((1 + step, *x.shape[1:-1], width + width % 2))
    for start in range(0, len(x), step):
        block = x[start : start + step]
        sums[0] = sums[-1]
        used = sums[: 1 + len(block)]
        used[1:, ..., :width] = block
        np.add.accumulate(pairs := used.view(np.complex128), 0, None, pairs)
        out[start : start + step] = used[1:, ..., :width]
