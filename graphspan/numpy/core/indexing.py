"""`array[key]`, `array[key] = value`, and `ufunc.at`."""

import dis
import functools
import sys
from typing import Any

import numpy as np

from graphspan.graph import hooks
from graphspan.graph.tensor import Tensor
from graphspan.numpy.core import memory_order
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.masks import counted, nonzero, take_masked
from graphspan.numpy.core.operands import apply, as_array, cast_value, in_order, iota
from graphspan.numpy.core.reshaping import broadcast_to, reshape
from graphspan.numpy.core.subscripts import Subscript, read_subscript
from graphspan.numpy.deferred.options import options
from graphspan.numpy.deferred.traces import context, working_in
from graphspan.numpy.deferred.values import Dims
from graphspan.ops.base.core import Pack, emit
from graphspan.ops.math.elementwise.selection import SelectV2
from graphspan.ops.math.reductions import reduce_max, reduce_min
from graphspan.ops.numpy.index_arrays import Put, Take, check_bounds
from graphspan.ops.numpy.masks import PutMasked


def getitem(array: Array, key: Any) -> Array:
    """A view, a scalar or a copy, as in NumPy."""
    view, is_element, axis, arrays = subscript = read_subscript(array, key)
    if not arrays:
        return Array._of(view._read()) if is_element else view
    if (mask := subscript.mask) is not None:
        result, count = take_masked(view, mask, axis), mask.ndim
    else:
        count, lengths = len(arrays), view.shape[axis : axis + len(arrays)]
        is_checked = all(not own._view and own._read().is_on_client for own in arrays)
        result = apply(Take(axis, lengths, (0,) * count, is_checked), view, *arrays)
    if not axis and not view._is_permuted:
        return result
    # NumPy lays the picked axes out first.
    picked = result.ndim - view.ndim + count
    others = memory_order.axes_by_stride(view._ghost.strides)
    others = [a if a < axis else a - count + picked for a in others if not 0 <= a - axis < count]
    return in_order(result, [*range(axis, axis + picked), *others])


def setitem(array: Array, key: Any, value: Any) -> None:
    """The value is read before anything is written, so the two may overlap."""
    subscript = read_subscript(array, key)
    if not subscript.arrays:
        if subscript.is_element and np.ndim(value):
            raise ValueError("setting an array element with a sequence.")
        if type(key) is int and type(value) is Array and value._buffer is array._buffer:
            _refuse_shuffle(subscript.view, value)
        assign(subscript.view, value)
    elif (mask := subscript.mask) is not None:
        _assign_masked(subscript.view, mask, subscript.axis, value)
    else:
        put(subscript, value, "")


def _refuse_shuffle(row: Array, other: Array) -> None:
    """NumPy's shuffles swap the items of what is no ndarray, which for views duplicates rows."""
    if row._view == other._view or "shuffle" not in (caller := sys._getframe(3)).f_code.co_names:
        return
    if "CALL" in dis.opname[caller.f_code.co_code[caller.f_lasti]]:
        raise TypeError(
            "NumPy's generators cannot shuffle the rows of an Array; use one from "
            "graphspan.numpy.random, or write a[...] = a[rng.permutation(len(a))]"
        )


def assign(target: Array, value: Any) -> None:
    """`target[...] = value`."""
    # `a[1:] += b` ends by assigning the view to itself.
    is_alias = type(value) is Array and value._buffer is target._buffer
    if is_alias and value._view == target._view and target._is_writeable:
        return
    given = _fitted(_converted(value, target), target.shape)
    new = cast_value(given, target.dtype)
    # A small Array keeps the sharding that it was given. A large one would be split in any case.
    is_large = target.nbytes >= options.split_bytes and not new.is_on_client
    target._write(new, replaces=is_large or not target.ndim)


def _converted(value: Any, target: Array) -> Array:
    if type(value) is Array:
        return value
    with working_in(target._session):
        return as_array(value, None if isinstance(value, np.ndarray) else target.dtype)


def _fitted(value: Array, shape: Dims) -> Array:
    """Without leading axes of length 1. Raises ValueError unless it broadcasts to the shape."""
    given, extra = value._shape, len(value._shape) - len(shape)
    if given == shape or not given:
        return value
    pairs = zip(given[::-1], shape[::-1], strict=False)
    if any(n != 1 for n in given[: max(extra, 0)]) or any(n not in (1, m) for n, m in pairs):
        raise ValueError(f"could not broadcast input array from shape {given} into shape {shape}")
    return reshape(value, given[extra:]) if extra > 0 else value


def _of_rank(value: Array, target: Array, rank: int) -> Array:
    cast = Array._of(cast_value(value, target.dtype))
    return reshape(cast, (1,) * (rank - value.ndim) + value.shape[max(value.ndim - rank, 0) :])


def _assign_masked(view: Array, mask: Array, axis: int, value: Any) -> None:
    before, after = view.shape[:axis], view.shape[axis + mask.ndim :]
    given = _converted(value, view)
    if given.ndim <= len(after) or given.shape[-len(after) - 1] == 1:
        # The count does not matter.
        given = _of_rank(_fitted(given, (*before, 1, *after)), view, axis + 1 + len(after))
        given = reshape(given, (*given.shape[:axis], *[1] * mask.ndim, *given.shape[axis + 1 :]))
        mask = reshape(mask, (*mask.shape, *[1] * len(after)))
        view._update(lambda: apply(SelectV2(), mask, given, view)._read())
    else:
        mask = mask.copy()
        bounds, counts = counted(mask, view, axis)
        shape = *before, counts[-1], *after
        given = broadcast_to(_of_rank(_fitted(given, shape), view, len(shape)), shape)
        view._update(lambda: apply(PutMasked(axis, bounds, counts), view, mask, given)._read())


def put(subscript: Subscript, value: Any, function: str) -> None:
    """Assign by arrays of indices; or with the name of a ufunc, combine as its `at` does."""
    view, _, axis, arrays = subscript
    lengths, arrays = view.shape[axis : axis + len(arrays)], tuple(x.copy() for x in arrays)
    picks = np.broadcast_shapes(*[index.shape for index in arrays])
    shape = *view.shape[:axis], *picks, *view.shape[axis + len(arrays) :]
    given = _of_rank(_fitted(_converted(value, view), shape), view, len(shape))
    if is_checked := context.trace is None:
        for at, index in enumerate(arrays):
            _check_now(index, axis + at, lengths[at])
    op = Put(axis, lengths, (0,) * len(arrays), is_checked, function)
    view._update(lambda: apply(op, view, given, *arrays)._read())


def _check_now(index: Array, axis: int, length: int) -> None:
    """A write that failed later would lose the Array that it writes to."""
    value = index._read()
    if index.size and value.is_on_client:
        check_bounds(int(value.data.min()), int(value.data.max()), axis, length)
    elif index.size:
        facts = value.facts = value.facts or {}
        if "extremes" not in facts:
            facts["extremes"] = apply(functools.partial(_extremes), index)._fetch().tolist()
        low, high = facts["extremes"]
        check_bounds(low, high, axis, length)


def _extremes(x: Tensor) -> Tensor:
    return emit(Pack(0), reduce_min(x), reduce_max(x))


def as_indices(subscript: Subscript) -> Subscript:
    """The same elements, by at least one array of indices."""
    view, _, axis, arrays = subscript
    if not arrays:
        return Subscript(view[None], False, 0, (iota(0, 1),))
    return subscript if subscript.mask is None else Subscript(view, False, axis, nonzero(*arrays))


hooks.arrays.update(getitem=getitem, setitem=setitem)
