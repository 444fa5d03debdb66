"""What kernels that go by indices share: checking the indices, and reading and writing rows.

Every index is checked: NumPy would wrap a negative one, and CuPy any that is out of range.
"""

import itertools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from graphspan.graph.op import Array, ArrayModule, VariableRef
from graphspan.graph.types.spec import Shape, compatible, format_shape
from graphspan.ops.base.accumulation import MAX_CHAIN, accumulator
from graphspan.ops.base.arguments import Ints
from graphspan.ops.base.rules import check_min_rank
from graphspan.ops.indexing.row_sums import few_long_sums, sum_rows

# The addresses of this many elements stay in a CPU's cache.
_PIECE, _FEW_ELEMENTS = 1 << 15, 1 << 12
# Widening this many elements of a table is cheaper than counting one update.
_ELEMENTS_PER_UPDATE = 2


def check_indices(indices: Array, limit: int, what: str = "index") -> None:
    """Raise IndexError unless every element is in `[0, limit)`."""
    if not indices.size:
        return
    if type(indices) is np.ndarray:  # Several times quicker to set up than `min` and `max`.
        outside = indices.item(indices.argmin()) < 0 or indices.item(indices.argmax()) >= limit
    else:  # A GPU is waited for only once.
        outside = (indices.min() < 0) | (indices.max() >= limit)
    if outside:
        bad = indices.reshape(-1)[((indices < 0) | (indices >= limit)).argmax()]
        raise IndexError(f"{what} {int(bad)} is not in [0, {limit})")


def rows_shape(variable: Shape, indices: Shape) -> Shape:
    """The shape of the rows `indices` of a variable."""
    check_min_rank(variable, 1, "the variable")
    return None if variable is None or indices is None else (*indices, *variable[1:])


def check_rows(given: Shape, expected: Shape, role: str) -> None:
    """Raise ValueError unless an operand has one row for each index."""
    if not compatible(given, expected):
        raise ValueError(
            f"the {role} must have shape {format_shape(expected)}, to match the indices and the "
            f"variable; got {format_shape(given)}"
        )


def add_rows(xp: ArrayModule, shape: Ints, depth: int, rows: Array, updates: Array) -> Array:
    """Zeros of `shape` plus `updates` at `rows`, which count the first `depth` axes as one."""
    total = xp.zeros((math.prod(shape[:depth]), math.prod(shape[depth:])), updates.dtype)
    if few_long_sums(len(total), total.shape[1], updates):
        sum_rows(total, rows, updates)
    else:
        add_at_rows(xp, total, rows, updates)
    return total.reshape(shape)


def take_rows(x: Array, depth: int, rows: Array) -> Array:
    """The inverse of `add_rows`: an array of the shape of `rows` and then that of one row."""
    flat = x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:])
    return flat.take(rows.reshape(-1), 0).reshape(rows.shape + x.shape[depth:])


def add_at_rows(
    xp: ArrayModule, table: Array, rows: Array, updates: Array, subtract: bool = False
) -> None:
    """Add each update to its row of a contiguous table, in place, in a wide enough accumulator."""
    rows, ufunc = rows.reshape(-1), xp.add
    if subtract:  # CuPy has no `subtract.at` for floats.
        ufunc, updates = (np.subtract, updates) if xp is np else (xp.add, -updates)
    wide = accumulator(table.dtype, len(rows))
    if wide == table.dtype:
        ufunc_at_rows(xp, ufunc, table, rows, updates)
        return
    if table.size <= _ELEMENTS_PER_UPDATE * len(rows):
        sums = table.astype(wide)
        ufunc_at_rows(xp, ufunc, sums, rows, updates)
        table[...] = sums
        return
    ordered = xp.sort(rows)
    if not (ordered[MAX_CHAIN:] == ordered[:-MAX_CHAIN]).any():
        wide = accumulator(table.dtype)
    if wide == table.dtype:
        ufunc_at_rows(xp, ufunc, table, rows, updates)
    elif len(rows):  # Only the rows that change are widened.
        distinct = xp.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
        places = xp.empty(len(table), np.int64)
        places[distinct] = xp.arange(len(distinct))
        sums = table.take(distinct, 0).astype(wide)
        ufunc_at_rows(xp, ufunc, sums, places.take(rows), updates)
        put_rows(xp, table, distinct, sums.astype(table.dtype))


def ufunc_at_rows(xp: ArrayModule, ufunc: Any, table: Array, rows: Array, updates: Array) -> None:
    """Combine each of the `rows` of a contiguous table with its update in turn, in place."""
    width = math.prod(table.shape[1:])
    flat, rows, updates = table.reshape(-1), rows.reshape(-1, 1), updates.reshape(rows.size, width)
    if xp is not np or updates.size <= _FEW_ELEMENTS:
        _at_elements(xp, ufunc, flat, rows, updates.astype(table.dtype, copy=False))
        return
    # Two neighbours are added as one complex number, for the same bits in half the time.
    paired = ufunc in (np.add, np.subtract) and table.dtype.char in "fd" and width % 2 == 0
    item, step = table.dtype.char.upper() if paired else table.dtype, max(_PIECE // width, 1)
    for start in range(0, len(rows), step):
        piece = np.ascontiguousarray(updates[start : start + step], table.dtype)
        _at_elements(np, ufunc, flat.view(item), rows[start : start + step], piece.view(item))


def _at_elements(xp: ArrayModule, ufunc: Any, flat: Array, rows: Array, updates: Array) -> None:
    """`at` has a fast loop only for vectors of one dtype, so address each element."""
    elements, width = rows.astype(np.int64, copy=False), updates.shape[1]
    if width != 1:
        elements = elements * width + xp.arange(width)
    ufunc.at(flat, elements.reshape(-1), updates.reshape(-1))


def combine_in_rounds(
    xp: ArrayModule, pair: Callable[[Array, Array], Array], table: Array, rows: Array, values: Array
) -> None:
    """`ufunc.at` for any function. Round `n` applies the `n`th update of each row."""
    if not rows.size:
        return
    order = xp.lexsort(xp.stack([xp.arange(len(rows)), rows.astype(np.int64)]))
    ordered = rows[order]
    rounds = xp.arange(len(rows)) - xp.searchsorted(ordered, ordered)
    by_round = order[rounds.argsort()]
    for start, stop in itertools.pairwise([0, *xp.bincount(rounds).cumsum().tolist()]):
        chosen = by_round[start:stop]
        table[rows[chosen]] = pair(table.take(rows[chosen], 0), values[chosen])


def put_rows(xp: ArrayModule, table: Array, rows: Array, values: Array) -> None:
    """`table[rows] = values`, for a contiguous table and a vector of distinct rows."""
    if xp is np and values.size and values.flags.c_contiguous and not values.dtype.hasobject:
        # Copying each row as one item takes half the time.
        row = np.dtype((np.void, values.nbytes // len(values)))
        table.reshape(-1).view(row).put(rows, values.reshape(-1).view(row))
    else:
        table[rows] = values


def has_duplicates(xp: ArrayModule, rows: Array) -> bool:
    """Whether a vector holds some number twice."""
    ordered = rows.copy()
    ordered.sort()
    return bool(xp.count_nonzero(ordered[1:] == ordered[:-1]))


def locked_work(variable: VariableRef, rows: int) -> int:
    """The `Op.work` of touching some rows of a variable. Waiting for its lock counts as large."""
    shape = variable.shape_if_idle
    return sys.maxsize if shape is None else rows * math.prod(shape[1:])
