"""Putting a large constant together from the parts that a client sends."""

import math
import weakref
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from graphspan import errors
from graphspan.wire.memory.buffers import bytes_held
from graphspan.wire.memory.pool import BufferPool
from graphspan.worker.memory.budget import Budget


class _Constant(Protocol):
    value: Any


class Uploads:
    """The constants of a task that have arrived in part. Used only on the compiling thread."""

    def __init__(self, pool: BufferPool) -> None:
        self._pool = pool
        # The array so far, and how many of its first elements are filled.
        self._partial: weakref.WeakKeyDictionary[_Constant, tuple[NDArray[Any], int]]
        self._partial = weakref.WeakKeyDictionary()

    def take(
        self,
        budget: Budget | None,
        constant: _Constant,
        shape: tuple[int, ...],
        start: int,
        part: NDArray[Any],
    ) -> None:
        """Copy `part` to the flattened value at `start`, and publish the value once it is whole.

        Each client sends the parts in order, but several may be sending the same constant.
        """
        if constant.value is not None:
            return
        if constant not in self._partial:
            self._partial[constant] = self._allocate(budget, shape, part.dtype), 0
        value, filled = self._partial[constant]
        if start > filled:
            raise ValueError(f"a constant's part starts at {start}, but only {filled} have come")
        value.reshape(-1)[start : start + part.size] = part
        if budget is not None and part.dtype.hasobject:
            try:
                budget.after_write(None, value, bytes_held(part))
            except errors.ResourceExhaustedError:
                del self._partial[constant], value
                raise
        filled = max(filled, start + part.size)
        self._partial[constant] = value, filled
        if filled == value.size:
            del self._partial[constant]
            value.flags.writeable = False
            constant.value = value

    def _allocate(
        self, budget: Budget | None, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> NDArray[Any]:
        if budget is not None:
            budget.admit(math.prod(shape) * dtype.itemsize)
        value = self._pool.empty(shape, dtype, shared=True)
        if budget is not None:
            budget.hold(None, False, value)
        return value
