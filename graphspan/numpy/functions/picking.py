"""Taking elements by indices or by conditions."""

import functools
from typing import Any

import numpy as np

from graphspan.numpy.core import masks
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import deliver, implements
from graphspan.numpy.core.operands import (
    PYTHON_NUMBERS,
    UnsupportedError,
    apply,
    as_array,
    laid_out,
    result_type,
)
from graphspan.numpy.functions.arguments import (
    NOT_GIVEN,
    along,
    as_indices,
    known,
    not_scalar,
    with_axis,
    with_length,
    within,
    xp,
)
from graphspan.numpy.functions.axes import broadcast_to
from graphspan.numpy.functions.creation import empty, zeros_like
from graphspan.numpy.functions.joining import stack
from graphspan.ops.math.elementwise.selection import SelectV2
from graphspan.ops.numpy.along_axis import TakeAlong

__all__ = [
    "argwhere",
    "choose",
    "compress",
    "extract",
    "flatnonzero",
    "nonzero",
    "piecewise",
    "select",
    "take",
    "take_along_axis",
    "where",
]


def _alike(*values: Any) -> list[Array]:
    """As `promoted`, but a Python integer that does not fit fares as it does in NumPy's `where`."""
    given = [own if type(own) in PYTHON_NUMBERS else as_array(own) for own in values]
    zero = np.zeros((), result_type(*given))
    given = [np.where(True, own, zero) if type(own) is int else own for own in given]
    return [as_array(own, zero.dtype) for own in given]


@implements(np.where)
def where(condition: Any, x: Any = NOT_GIVEN, y: Any = NOT_GIVEN, /) -> Any:
    """As `numpy.where`."""
    if x is NOT_GIVEN:
        return nonzero(condition)
    if y is NOT_GIVEN:
        raise ValueError("either both or neither of x and y should be given")
    operands = [as_array(condition, bool), *_alike(x, y)]
    return not_scalar(laid_out(apply(SelectV2(), *operands), *operands))


@implements(np.nonzero)
def nonzero(a: Any) -> tuple[Array, ...]:
    """As `numpy.nonzero`."""
    return masks.nonzero(as_array(a))


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Array:
    """As `numpy.flatnonzero`."""
    return nonzero(as_array(a).ravel())[0]


@implements(np.argwhere)
def argwhere(a: Any) -> Array:
    """As `numpy.argwhere`."""
    x = as_array(a)
    if not x.ndim:
        return empty((len(flatnonzero(x)), 0), np.intp)
    found: Array = stack(nonzero(x), 1).copy("F")
    return found


def _delivered(result: Array, out: Any) -> Any:
    if out is not None and (out.shape != result.shape or out.dtype != result.dtype):
        raise UnsupportedError("out= must have the shape and the dtype of the result")
    return result if out is None else deliver(result, out)


@implements(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    """As `numpy.take`."""
    (x, axis), index = with_axis(a, axis), as_indices(indices, casts_numbers=True)
    if mode != "raise":
        index = within(index, x.shape[axis], "", mode)
    return _delivered(x[along(axis, index)].copy(), out)


def lined_up(arr: Any, indices: Any, axis: Any) -> tuple[Array, Array, int]:
    """The array, indices and axis of `take_along_axis`, which then differ only along that axis."""
    index = as_array(indices)
    if index.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    x, axis = with_axis(arr, axis, takes_scalar=False)
    if x.ndim != index.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    try:
        shape = np.broadcast_shapes(with_length(x.shape, axis, 1), index.shape)
    except ValueError:
        raise IndexError(f"shape mismatch: cannot index {x.shape} with {index.shape}") from None
    whole = with_length(shape, axis, x.shape[axis])
    index = broadcast_to(as_array(index, np.int64), shape)
    return x if x.shape == whole else broadcast_to(x, whole), index, axis


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Array:
    """As `numpy.take_along_axis`."""
    x, index, axis = lined_up(arr, indices, axis)
    return laid_out(apply(TakeAlong(axis, x.shape[axis]), x, index), index)


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    """As `numpy.compress`."""
    (x, axis), mask = with_axis(a, axis), as_array(condition, bool)
    if mask.ndim != 1:
        raise ValueError("condition must be a 1-d array")
    length = min(len(mask), x.shape[axis])
    if len(mask) > length and known(xp.logical_or.reduce(mask[length:])):
        raise IndexError(f"the condition holds beyond the end of axis {axis} with size {length}")
    return _delivered(masks.take_masked(x[along(axis, slice(length))], mask[:length], axis), out)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    """As `numpy.extract`."""
    return compress(as_array(condition).ravel(), arr)


@implements(np.choose)
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    """As `numpy.choose`."""
    if not len(choices):
        raise ValueError("0-length sequence.")
    index = within(as_indices(as_array(a)), len(choices), "invalid entry in choice array", mode)
    options = _alike(*choices)
    result = options[0]
    for number, option in enumerate(options):
        result = apply(SelectV2(), index == number, option, result)
    return _delivered(result, out)


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    """As `numpy.select`."""
    if len(condlist) != len(choicelist):
        raise ValueError("list of cases must be same length as list of conditions")
    if not len(condlist):
        raise ValueError("select with an empty condition list is not possible")
    conditions = [*map(as_array, condlist)]
    if any(condition.dtype.kind != "b" for condition in conditions):
        raise TypeError("invalid entry in condlist: should be boolean ndarray")
    *choices, result = _alike(*choicelist, default)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = apply(SelectV2(), condition, choice, result)
    return not_scalar(result)


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Array:
    """As `numpy.piecewise`. The functions get Arrays."""
    given = not_scalar(as_array(x))
    is_lone = not isinstance(condlist, list | tuple) and not np.ndim(condlist)
    is_lone = is_lone or (given.ndim > 0 and not np.ndim(condlist[0]))
    conditions = [as_array(own, bool) for own in ([condlist] if is_lone else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~functools.reduce(xp.logical_or, conditions))
    if len(funclist) != len(conditions):
        count = len(conditions)
        raise ValueError(f"with {count} condition(s), either {count} or {count + 1} functions")
    result = zeros_like(given)
    for mask, piece in zip(conditions, funclist, strict=True):
        if not callable(piece):
            result[mask] = piece
        elif (own := given[mask]).size:
            result[mask] = piece(own, *args, **kw)
    return result
