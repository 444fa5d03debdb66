"""Assigning to elements by indices or by conditions."""

from typing import Any

import numpy as np

from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import deliver, implements
from graphspan.numpy.core.operands import (
    PYTHON_NUMBERS,
    UnsupportedError,
    apply,
    as_array,
    checked_now,
)
from graphspan.numpy.functions.arguments import as_indices, within, writable
from graphspan.numpy.functions.axes import broadcast_to
from graphspan.numpy.functions.editing import resize
from graphspan.numpy.functions.picking import lined_up, where
from graphspan.ops.numpy.along_axis import PutAlong

__all__ = ["copyto", "place", "put", "put_along_axis", "putmask"]


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    """As `numpy.put`."""
    x, index = writable(a), as_indices(ind, casts_numbers=True).ravel()
    x.flat[index if mode == "raise" else within(index, x.size, "", mode)] = v


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    """As `numpy.put_along_axis`."""
    target = writable(arr)
    if axis is None and not target.flags.c_contiguous:
        raise UnsupportedError("NumPy would flatten it into a copy")
    x, index, axis = lined_up(target, indices, axis)
    if x.size != target.size:
        raise UnsupportedError("several lines of indices go into one line of the array")
    given = broadcast_to(as_array(values, x.dtype), index.shape)
    # A write that failed later would lose the Array.
    x[...] = checked_now(apply(PutAlong(axis, x.shape[axis]), x, given, index))


def _mask_and_values(x: Array, mask: Any, values: Any) -> tuple[Array, Array]:
    """With the array's shape, and with its dtype, to which an array must cast safely."""
    if (chosen := as_array(mask, bool)).size != x.size:
        raise ValueError("mask and data must be the same size")
    if isinstance(values, Array | np.ndarray) and not getattr(values, "_is_scalar", False):
        np.empty(0, values.dtype).astype(x.dtype, casting="safe")
    return chosen.reshape(x.shape), as_array(values, x.dtype)


@implements(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    """As `numpy.putmask`."""
    x = writable(a)
    chosen, given = _mask_and_values(x, mask, values)
    if given.size:
        x[...] = where(chosen, given.reshape(()) if given.size == 1 else resize(given, x.shape), x)


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    """As `numpy.place`."""
    x = writable(arr)
    chosen, given = _mask_and_values(x, mask, vals)
    if given.size == 1:
        x[chosen] = given.reshape(())
    elif count := len(x[chosen := chosen.copy()]):
        if not given.size:
            raise ValueError("Cannot insert from an empty array!")
        x[chosen] = resize(given, count)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    """As `numpy.copyto`."""
    if not isinstance(src, Array) or not isinstance(dst, np.ndarray):
        writable(dst)
    given = src if type(src) in PYTHON_NUMBERS else as_array(src)
    is_number = not isinstance(given, Array)
    tiny = given if is_number else (given._python_type or given.dtype.type)(0)
    mask = where if where is True else as_array(where, None if hasattr(where, "dtype") else bool)
    # NumPy says whether it allows the casts.
    np.copyto(np.empty(0, dst.dtype), tiny, casting, mask is True or np.empty(0, mask.dtype))
    given = as_array(np.asarray(src) if is_number and casting == "unsafe" else given, dst.dtype)
    while given.ndim > dst.ndim and len(given) == 1:
        given = given[0]
    if mask is True and isinstance(dst, Array):
        dst[...] = given
    else:
        deliver(given, dst, mask)
