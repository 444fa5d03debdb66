"""Summing many rows into few, as k-means does."""

import numpy as np

from graphspan.graph.op import Array
from graphspan.ops.base.accumulation import accumulator, narrowed, widened

# One product for each sum pays when a sum has this many elements on average, in rows this wide.
_MIN_ELEMENTS, _MIN_WIDTH = 4096, 4
# Rows are gathered in pieces of this many elements, which stay in cache until they are summed.
_PIECE = 1 << 16
# A product with a one-hot matrix wins while one element of every sum is no more bytes than this.
_MAX_ONE_HOT_BYTES = 64


def few_long_sums(count: int, width: int, updates: Array) -> bool:
    """Whether `sum_rows` beats adding each element on its own."""
    return (
        isinstance(updates, np.ndarray)
        and updates.dtype.char in "fd"
        and width >= _MIN_WIDTH
        and 0 < count <= min(updates.size // _MIN_ELEMENTS, np.iinfo(np.uint16).max)
    )


def sum_rows(total: Array, rows: Array, updates: Array) -> None:
    """Add each row of `updates` to the row of the matrix `total` that `rows` names."""
    count, width = total.shape
    rows, updates = rows.reshape(-1), np.ascontiguousarray(updates).reshape(-1, width)
    if count * total.itemsize <= _MAX_ONE_HOT_BYTES:
        sums = _one_hot_product(count, rows, updates)
        if np.isfinite(sums).all():  # Else 0 * inf may have spoilt other sums.
            total += sums
            return
    # NumPy sorts such narrow integers by radix, in linear time.
    order = rows.astype(np.min_scalar_type(count)).argsort(kind="stable")
    ones = np.ones(max(_PIECE // width, 1), updates.dtype)
    sums, start = widened(total, len(rows) // len(ones)), 0
    for target, stop in zip(
        sums, np.bincount(rows, minlength=count).cumsum().tolist(), strict=True
    ):
        while start < stop:
            picks = order[start : min(stop, start + len(ones))]
            target += ones[: len(picks)] @ updates.take(picks, 0)
            start += len(picks)
    narrowed(sums, total.dtype, total)


def _one_hot_product(count: int, rows: Array, updates: Array) -> Array:
    numbers, rows = np.arange(count, dtype=np.uint8)[:, None], rows.astype(np.uint8)
    step = _PIECE // max(count, _MIN_WIDTH)  # So no chain is longer than when rows are gathered.
    sums = np.zeros((count, updates.shape[1]), accumulator(updates.dtype, len(rows) // step))
    with np.errstate(invalid="ignore", over="ignore"):
        for start in range(0, len(rows), step):
            one_hot = (numbers == rows[start : start + step]).astype(updates.dtype)
            sums += one_hot @ updates[start : start + step]
    return sums
