"""Calling the kernel that copies sliding windows. The layout here is that of `windows.c`."""

import functools
import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphspan.native import library

Array = NDArray[Any]

_WINDOWS = struct.Struct("5q").pack
_LONGEST_RUN = 8
# NumPy is done with fewer elements before a call has begun.
_MIN_SIZE = 4096
# This bounds the tables of offsets that are kept.
_MAX_PLACES = 1 << 15


def can_move(view: Any, row_axes: int) -> bool:
    """Whether the functions below take this view. Its first `row_axes` axes are a window's, and the
    others are the window's places.
    """
    return (
        type(view) is np.ndarray
        and view.dtype == np.float32
        and view.flags.aligned
        and not view.flags.c_contiguous
        and view.size >= _MIN_SIZE
        and math.prod(view.shape[row_axes:]) <= _MAX_PLACES
        and library.core() is not None
    )


def copy_windows(view: Array, row_axes: int) -> Array:
    """A C-contiguous copy."""
    dense = np.empty(view.shape, np.float32)
    _move(view, dense, row_axes, adds=False)
    return dense


def add_windows(view: Array, dense: Array, row_axes: int) -> None:
    """`view += dense`, where an element that the view shows several times gets all its terms."""
    _move(view, np.ascontiguousarray(dense, np.float32).reshape(view.shape), row_axes, adds=True)


def _move(view: Array, dense: Array, row_axes: int, adds: bool) -> None:
    core, (windows, _) = library.core(), _described(view.shape, view.strides, row_axes)
    assert core is not None
    core.gs_move_windows(windows, view.ctypes.data, dense.ctypes.data, adds)


@functools.lru_cache(128)
def _described(shape: Sequence[int], strides: Sequence[int], row_axes: int) -> tuple[bytes, Any]:
    """A `struct windows`, and the arrays that it points to."""
    axes = [(length, stride // 4) for length, stride in zip(shape, strides, strict=True)]
    width, step = axes[-1]
    length = math.gcd(width, _LONGEST_RUN) if step == 1 else 1
    axes[-1] = width // length, step * length
    rows, runs = _offsets(axes[:row_axes]), _offsets(axes[row_axes:])
    return _WINDOWS(rows.ctypes.data, runs.ctypes.data, len(rows), len(runs), length), (rows, runs)


def _offsets(axes: Sequence[tuple[int, int]]) -> Array:
    along = [np.arange(length, dtype=np.int64) * step for length, step in axes]
    return functools.reduce(np.add.outer, along).reshape(-1)
