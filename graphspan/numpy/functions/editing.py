"""Repeating, rolling, inserting and deleting elements."""

import functools
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from graphspan._bfloat16 import kind_of
from graphspan.graph.tensor import Tensor
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.masks import counted
from graphspan.numpy.core.operands import UnsupportedError, apply, as_array, laid_out
from graphspan.numpy.core.reshaping import as_shape
from graphspan.numpy.deferred.values import Dims
from graphspan.numpy.functions.arguments import (
    along,
    as_indices,
    known,
    new_shape,
    ordered_as,
    with_axis,
    with_length,
    within,
    xp,
)
from graphspan.numpy.functions.axes import broadcast_to, moveaxis
from graphspan.numpy.functions.creation import array, empty, ones, zeros
from graphspan.numpy.functions.joining import concatenate
from graphspan.numpy.functions.picking import nonzero
from graphspan.ops.array.rearranging import Roll
from graphspan.ops.base.core import constant, emit
from graphspan.ops.numpy.index_arrays import check_bounds
from graphspan.ops.numpy.repeats import Repeat

__all__ = ["delete", "insert", "repeat", "resize", "roll", "tile", "trim_zeros"]

# Up to so many copies are joined, which shares them out evenly however few they are.
_MAX_JOINED = 8
# Once an array of some shape has been rolled in so many ways, a new shift is fed and not planned.
_MAX_SHIFTS = 32


def _stretched(x: Array, axis: int, count: int, as_whole: bool) -> Array:
    """With each element of the axis so many times; or `as_whole`, with all of it."""
    at = axis + (not as_whole)
    copies = broadcast_to(x[along(at, None)], (*x.shape[:at], count, *x.shape[at:]))
    return copies.reshape(with_length(x.shape, axis, x.shape[axis] * count), copy=True)


@implements(np.tile)
def tile(A: Any, reps: Any) -> Array:
    """As `numpy.tile`."""
    counts = new_shape(reps)
    x = array(A, ndmin=len(counts))
    if set(counts) <= {1}:
        return x
    for axis, count in reversed([*enumerate(counts, x.ndim - len(counts))]):
        is_few = 0 < count <= _MAX_JOINED
        x = concatenate([x] * count, axis) if is_few else _stretched(x, axis, count, True)
    return x.copy()


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Array:
    """As `numpy.repeat`."""
    x, axis = with_axis(a, axis)
    counts = as_indices(repeats, casts_numbers=True)
    if counts.ndim > 1:
        raise ValueError("object too deep for desired array")
    if counts.size == 1:
        return _stretched(x, axis, new_shape(known(counts))[0], False)
    counts = broadcast_to(counts, x.shape[axis])
    counts = within(counts, np.iinfo(np.int64).max, "repeats may not contain negative values.")
    return apply(Repeat(axis, *counted(counts, x, axis)), x, counts)


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Array:
    """As `numpy.resize`."""
    x, shape = as_array(a).ravel(), as_shape(known(new_shape))
    if min(shape, default=0) < 0:
        raise ValueError("all elements of `new_shape` must be non-negative")
    if not (size := math.prod(shape)) or not x.size:
        return zeros(shape, x.dtype)
    return tile(x, -(-size // x.size))[:size].reshape(shape, copy=True)


@functools.lru_cache(256)
def _planned_shifts(shape: Dims) -> set[tuple[Dims, Dims]]:
    return set()


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Array:
    """As `numpy.roll`."""
    x = as_array(a)
    if axis is None:
        return roll(x.ravel(), shift, 0).reshape(x.shape, copy=True)
    axes = normalize_axis_tuple(known(axis), x.ndim, allow_duplicate=True)
    if isinstance(shift, list | tuple) and any(isinstance(own, Array) for own in shift):
        shift = as_array(shift)
    if len(shape := np.broadcast_shapes(np.shape(shift), len(axes))) > 1:
        raise ValueError("'shift' and 'axis' should be scalars or 1D sequences")
    axes = tuple(np.broadcast_to(axes, shape).tolist())
    if not x.size or not axes:
        return x.copy("K")
    if not isinstance(shift, Array):
        pairs = zip(np.broadcast_to(shift, shape).tolist(), axes, strict=True)
        shift = tuple(int(own) % x.shape[axis] for own, axis in pairs)
        if (shift, axes) in (planned := _planned_shifts(x.shape)) or len(planned) < _MAX_SHIFTS:
            planned.add((shift, axes))
            return laid_out(apply(Roll(shift, axes), x), x)
    shifts = broadcast_to(as_array(shift, np.int64), shape)
    return laid_out(apply(functools.partial(_rolled, axes), x, shifts), x)


def _rolled(axes: Dims, x: Tensor, shifts: Tensor) -> Tensor:
    return emit(Roll(None, None), x, shifts, constant(axes))


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Array:
    """As `numpy.delete`."""
    x, axis = with_axis(arr, axis, takes_scalar=False)
    length = x.shape[axis]
    if isinstance(obj, int | np.integer) and not isinstance(obj, bool):
        check_bounds(int(obj), int(obj), axis, length)
        obj = slice(int(obj) % length, int(obj) % length + 1)
    if isinstance(obj, slice) and (gone := range(length)[obj]).step == 1:
        parts = slice(gone.start), slice(gone.start + len(gone), None)
        return ordered_as(concatenate([x[along(axis, part)] for part in parts], axis), x)
    if not isinstance(obj, slice):
        obj = as_array(obj, None if hasattr(obj, "dtype") or np.size(obj) else np.intp)
        if obj.dtype.kind == "b" and obj.shape != (length,):
            raise ValueError(f"a mask to delete by must be one dimensional, of length {length}")
    kept = ones(length, bool)
    kept[obj] = False
    result = x[along(axis, kept)]
    return ordered_as(result, x) if isinstance(obj, slice) or obj.size == 1 else result


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Array:
    """As `numpy.insert`."""
    x, axis = with_axis(arr, axis, takes_scalar=False)
    length = x.shape[axis]
    places = np.arange(*obj.indices(length)) if isinstance(obj, slice) else np.array(known(obj))
    if (
        places.dtype.kind == "b"
        or places.ndim > 1
        or (places.size and kind_of(places.dtype) == "f")
    ):
        raise UnsupportedError("the workers insert at an integer, a slice or a vector of integers")
    places = places.astype(np.intp)
    if places.size and not -length <= places.min() <= places.max() <= length:
        check_bounds(int(places.min()), int(places.max()), axis, length)
    places = np.where(places < 0, places + length, places)
    if places.size == 1:
        given = array(values, x.dtype, ndmin=x.ndim)
        given = given if places.ndim else moveaxis(given, 0, axis)
        new = empty(with_length(x.shape, axis, given.shape[axis]), x.dtype)
        new[...] = given
        before, after = slice(places.item()), slice(places.item(), None)
        result = concatenate([x[along(axis, before)], new, x[along(axis, after)]], axis)
    else:
        # Each is moved along by those that are inserted before it.
        places[np.argsort(places, kind="stable")] += np.arange(places.size)
        is_old = ones(length + places.size, bool)
        is_old[places] = False
        result = empty(with_length(x.shape, axis, len(is_old)), x.dtype)
        result[along(axis, is_old)] = x
        result[along(axis, places)] = values
    return ordered_as(result, x)


@implements(np.trim_zeros)
def trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Array:
    """As `numpy.trim_zeros`."""
    if not isinstance(filt, Array) or not filt.ndim:
        raise UnsupportedError("NumPy gives back the kind of sequence that it gets")
    if (trim := trim.lower()) not in ("f", "b", "fb", "bf"):
        raise ValueError(f"unexpected character(s) in `trim`: {trim!r}")
    key, axes = [slice(None)] * filt.ndim, range(filt.ndim)
    for own in axes if axis is None else normalize_axis_tuple(axis, filt.ndim):
        others = tuple(other for other in axes if other != own)
        [found] = nonzero(xp.logical_or.reduce(filt, others, bool))
        first, last = known(found[[0, -1]]) if found.size else (0, -1)
        stop = operator.index(last) + 1 if "b" in trim or not found.size else None
        key[own] = slice(operator.index(first) if "f" in trim else 0, stop)
    return filt[tuple(key)]
