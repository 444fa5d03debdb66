"""How NumPy would lay a result out in memory.

The workers keep to no such order. It is followed because it decides what `order="K"` means, and
whether a reshape is a view, and so whether a write to that is seen by its base.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphspan.numpy.core.views import Ghost
from graphspan.numpy.deferred.values import Dims


def strides_for(shape: Dims, axes: Sequence[int]) -> Dims | None:
    """For a new array with these axes from slowest to fastest. None if it is row-major."""
    long = [axis for axis in axes if shape[axis] > 1]
    if long == sorted(long) or 0 in shape:
        return None
    steps = {axis: math.prod(shape[a] for a in axes[at + 1 :]) for at, axis in enumerate(axes)}
    return tuple(steps[axis] for axis in range(len(shape)))


def axes_by_stride(strides: Sequence[int]) -> list[int]:
    """From slowest to fastest."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def is_contiguous(ghost: Ghost, order: str) -> bool:
    """In the order "C" or "F"."""
    pairs, step = list(zip(ghost.shape, ghost.strides, strict=True)), 1
    for length, stride in pairs[::-1] if order == "C" else pairs:
        if length != 1 and stride != step:
            return not ghost.size
        step *= length
    return True


def axes_like(ghost: Ghost, order: str | None) -> list[int]:
    """Those of a copy. Raises ValueError for an order that NumPy does not know."""
    order, axes = (order or "K").upper(), list(range(ghost.ndim))
    if order not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    if order == "C" or (order != "F" and is_contiguous(ghost, "C")):
        return axes
    if order == "F" or is_contiguous(ghost, "F"):
        return axes[::-1]
    return axes if order == "A" else axes_by_stride(ghost.strides)


def empty_like(ghost: Ghost, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A real array that is contiguous, reversed or broadcast along the same axes."""
    strides, span, dense, offset = [0] * ghost.ndim, 1, 1, 0
    for axis in axes_by_stride(ghost.strides)[::-1]:
        length, stride = ghost.shape[axis], ghost.strides[axis]
        if stride and length > 1:
            step = span + (abs(stride) != dense)
            strides[axis] = step * dtype.itemsize * (1 if stride > 0 else -1)
            offset += max(-strides[axis], 0) * (length - 1)
            span, dense = step * length, abs(stride) * length
    return np.ndarray(ghost.shape, dtype, np.empty(span, dtype), offset, strides)


def axes_of_result(operands: Sequence[Ghost]) -> list[int]:
    """Those of a ufunc's result, which NumPy is asked for with tiny arrays that lie alike."""
    tiny = []
    for ghost in operands:
        sizes = sorted({0, *map(abs, ghost.strides)})
        strides = [sizes.index(abs(stride)) for stride in ghost.strides]
        memory = np.empty(sum(strides) + 1, np.int8)
        tiny.append(np.ndarray([min(n, 2) for n in ghost.shape], np.int8, memory, 0, strides))
    return axes_by_stride(np.nditer([*tiny, None], ["zerosize_ok"]).operands[-1].strides)
