"""Coordinates and indices of all the points of a grid."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.fallback import run_in_numpy
from graphspan.numpy.core.operands import PYTHON_NUMBERS, as_array, checked_dtype, result_type
from graphspan.numpy.functions.arguments import as_indices, known, new_shape, shaped, within
from graphspan.numpy.functions.axes import atleast_1d, broadcast_arrays
from graphspan.numpy.functions.creation import empty
from graphspan.numpy.functions.joining import column_stack, concatenate, stack
from graphspan.numpy.functions.picking import nonzero
from graphspan.numpy.functions.ranges import arange, linspace, ramp

__all__ = [
    "c_",
    "fromfunction",
    "indices",
    "ix_",
    "meshgrid",
    "mgrid",
    "ogrid",
    "r_",
    "ravel_multi_index",
    "unravel_index",
]


def _crossed(vectors: Sequence[Array]) -> tuple[Array, ...]:
    """Each along an axis of its own."""
    axes = range(len(vectors))
    return tuple(
        x.reshape([x.size if axis == own else 1 for axis in axes]) for own, x in enumerate(vectors)
    )


@implements(np.meshgrid)
def meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Array, ...]:
    """As `numpy.meshgrid`."""
    np.meshgrid(indexing=indexing)  # type: ignore[call-overload]
    grids = _crossed([*map(as_array, xi)])
    if indexing == "xy" and len(grids) > 1:
        grids = tuple(grid.swapaxes(0, 1) for grid in grids)
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(grid.copy() for grid in grids) if copy else grids


@implements(np.ix_)
def ix_(*args: Any) -> tuple[Array, ...]:
    """As `numpy.ix_`."""
    vectors = [as_array(x, None if hasattr(x, "dtype") or np.size(x) else np.intp) for x in args]
    if any(x.ndim != 1 for x in vectors):
        raise ValueError("Cross index must be 1 dimensional")
    return _crossed([nonzero(x)[0] if x.dtype.kind == "b" else x for x in vectors])


@implements()
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    """As `numpy.indices`."""
    grids = _crossed([arange(length, dtype=dtype) for length in new_shape(tuple(dimensions))])
    return grids if sparse else stack(broadcast_arrays(*grids)) if grids else empty(0, dtype)


@implements(np.fromfunction)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    """As `numpy.fromfunction`. The function gets Arrays."""
    grids = broadcast_arrays(*indices(shape, dtype, sparse=True))
    return function(*[grid.copy() for grid in grids], **kwargs)


def _bounds(key: slice) -> tuple[Any, Any, Any]:
    start, stop, step = key.start, key.stop, key.step
    return 0 if start is None else start, stop, 1 if step is None else step


class _Grid:
    """Indexed with slices, it gives their grid. An imaginary step is a number of points."""

    def __init__(self, is_sparse: bool) -> None:
        self._is_sparse = is_sparse

    def __getitem__(self, key: Any) -> Any:
        slices = [*map(_bounds, [key] if isinstance(key, slice) else key)]
        if isinstance(key, slice) and not np.iscomplexobj(key.step):
            return arange(*slices[0])
        dtype = checked_dtype(result_type(0, *[x.real for own in slices for x in own]))
        vectors = []
        for start, stop, step in slices:
            if np.iscomplexobj(step):
                count = int(abs(step))
                step = (stop - start) / (count - 1) if count != 1 else 1
            else:
                count = math.ceil(known((stop - start) / step))
            [count] = shaped(count).shape
            vectors.append(ramp(count, as_array(start, dtype), as_array(step, dtype), {}, dtype))
        if isinstance(key, slice):
            return vectors[0]
        return _crossed(vectors) if self._is_sparse else stack(broadcast_arrays(*_crossed(vectors)))


mgrid, ogrid = _Grid(is_sparse=False), _Grid(is_sparse=True)


class _Joiner:
    """Indexed with arrays, numbers and slices, it joins them."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getitem__(self, key: Any) -> Any:
        items = list(key) if isinstance(key, tuple) else [key]
        if any(isinstance(item, str) for item in items):
            join = getattr(np, self._name).__getitem__
            return run_in_numpy(f"numpy.{self._name}", join, (key,), {})
        for at, item in enumerate(items):
            if isinstance(item, slice):
                start, stop, step = _bounds(item)
                is_count = np.iscomplexobj(step)
                items[at] = (
                    linspace(start, stop, int(abs(step))) if is_count else arange(start, stop, step)
                )
        given = [item if type(item) in PYTHON_NUMBERS else as_array(item) for item in items]
        parts = [atleast_1d(as_array(item, result_type(*given))) for item in given]
        if self._name == "r_":
            return concatenate(parts)
        return column_stack(parts) if parts[0].ndim < 3 else concatenate(parts, -1)


r_, c_ = _Joiner("r_"), _Joiner("c_")


def _steps(shape: Sequence[int], order: str) -> list[int]:
    if order not in ("C", "F"):
        raise ValueError("only 'C' or 'F' order is permitted")
    axes = range(len(shape))
    return [math.prod(shape[axis + 1 :] if order == "C" else shape[:axis]) for axis in axes]


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Array, ...]:
    """As `numpy.unravel_index`."""
    dims, flat = new_shape(shape), as_indices(indices)
    if not dims and flat.ndim:
        raise ValueError("multiple indices are not supported for 0d arrays")
    size = math.prod(dims)
    flat = within(flat, size, f"an index is out of bounds for array with size {size}")
    pairs = zip(_steps(dims, order), dims, strict=True)
    return tuple(flat // (step or 1) % (length or 1) for step, length in pairs)


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Array:
    """As `numpy.ravel_multi_index`."""
    shape, given = new_shape(dims), [*map(as_indices, multi_index)]
    # NumPy checks the other arguments.
    tiny = [np.zeros([min(n, 1) for n in x.shape], int) for x in given]
    np.ravel_multi_index(tiny, shape, mode, order)  # type: ignore[call-overload]
    modes = mode if isinstance(mode, list | tuple) else [mode] * len(shape)
    total = as_array(0)
    for x, length, own, step in zip(given, shape, modes, _steps(shape, order), strict=True):
        total = total + within(x, length, "invalid entry in coordinates array", own) * step
    return total
