"""Sums, products, extremes and their places, and running totals."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from graphspan.graph.types import dtypes
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import apply, as_array, cast
from graphspan.numpy.core.reshaping import reshape
from graphspan.numpy.core.ufunc_methods import accumulate, reduce
from graphspan.numpy.functions.arguments import NOT_GIVEN, xp
from graphspan.numpy.statistics.results import axes_of, finished, given_or, kept_shape
from graphspan.ops.math.ranking import ArgExtreme, ArgMax, ArgMin

__all__ = [
    "all",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "count_nonzero",
    "cumprod",
    "cumsum",
    "cumulative_prod",
    "cumulative_sum",
    "max",
    "min",
    "prod",
    "ptp",
    "sum",
]


def _reduce(
    ufunc: np.ufunc, a: Any, axis: Any, dtype: Any, out: Any, keep: Any, initial: Any, where: Any
) -> Any:
    return reduce(ufunc, a, axis, dtype, out, given_or(keep, False), initial, given_or(where, True))


@implements(np.sum)
def sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = NOT_GIVEN,
    where: Any = True,
) -> Any:
    """As `numpy.sum`."""
    return _reduce(np.add, a, axis, dtype, out, keepdims, initial, where)


@implements(np.prod)
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = NOT_GIVEN,
    where: Any = True,
) -> Any:
    """As `numpy.prod`."""
    return _reduce(np.multiply, a, axis, dtype, out, keepdims, initial, where)


@implements(np.max, np.amax)
def max(
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = NOT_GIVEN,
    where: Any = True,
) -> Any:
    """As `numpy.max`."""
    return _reduce(np.maximum, a, axis, None, out, keepdims, initial, where)


@implements(np.min, np.amin)
def min(
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = NOT_GIVEN,
    where: Any = True,
) -> Any:
    """As `numpy.min`."""
    return _reduce(np.minimum, a, axis, None, out, keepdims, initial, where)


amax, amin = max, min


@implements(np.any)
def any(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    """As `numpy.any`."""
    return _reduce(np.logical_or, a, axis, bool, out, keepdims, NOT_GIVEN, where)


@implements(np.all)
def all(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    """As `numpy.all`."""
    return _reduce(np.logical_and, a, axis, bool, out, keepdims, NOT_GIVEN, where)


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    """As `numpy.ptp`."""
    x = as_array(a)
    return finished(max(x, axis, None, keepdims) - min(x, axis, None, keepdims), out, "same_kind")


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """As `numpy.count_nonzero`."""
    return sum(cast(as_array(a), np.dtype(bool)), axis, np.intp, None, keepdims)


@implements(np.argmax)
def argmax(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """As `numpy.argmax`."""
    return finished(_place(ArgMax, as_array(a), axis, keepdims), out, "safe")


@implements(np.argmin)
def argmin(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """As `numpy.argmin`."""
    return finished(_place(ArgMin, as_array(a), axis, keepdims), out, "safe")


def _place(op: type[ArgExtreme], x: Array, axis: Any, keepdims: bool) -> Array:
    is_flat = axis is None or not x.ndim
    at = 0 if axis is None else normalize_axis_index(axis, x.ndim or 1)
    shape = kept_shape(x, tuple(range(x.ndim)) if is_flat else (at,), keepdims)
    x = reshape(x, x.size) if is_flat else x
    if not x.shape[at]:
        raise ValueError(f"attempt to get {op.method} of an empty sequence")
    if x.dtype.kind == "c":
        # The first NaN wins, and otherwise the imaginary parts decide among the best real parts.
        best, worst = (max, -math.inf) if op is ArgMax else (min, math.inf)
        is_best = x.real == best(x.real, at, keepdims=True)
        is_best &= x.imag == best(xp.where(is_best, x.imag, worst), at, keepdims=True)
        is_nan = np.isnan(x)
        x, op = is_nan | (is_best & ~any(is_nan, at, keepdims=True)), ArgMax
    return reshape(apply(op(at, dtypes.int64), x), shape)


@implements(np.cumsum)
def cumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    """As `numpy.cumsum`."""
    return _running(np.add, as_array(a), axis, dtype, out)


@implements(np.cumprod)
def cumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    """As `numpy.cumprod`."""
    return _running(np.multiply, as_array(a), axis, dtype, out)


def _running(ufunc: np.ufunc, x: Array, axis: Any, dtype: Any, out: Any = None) -> Any:
    x = reshape(x, x.size) if axis is None or not x.ndim else x
    return accumulate(ufunc, x, 0 if axis is None else operator.index(axis), dtype, out)


@implements(np.cumulative_sum)
def cumulative_sum(
    x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    """As `numpy.cumulative_sum`."""
    return _cumulative(np.add, as_array(x), axis, dtype, include_initial)


@implements(np.cumulative_prod)
def cumulative_prod(
    x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    """As `numpy.cumulative_prod`."""
    return _cumulative(np.multiply, as_array(x), axis, dtype, include_initial)


def _cumulative(ufunc: np.ufunc, x: Array, axis: Any, dtype: Any, include_initial: bool) -> Any:
    if axis is None and x.ndim > 1:
        raise ValueError("an array of more than one axis needs the argument axis")
    result = _running(ufunc, x, axis, dtype)
    if not include_initial:
        return result
    shape = kept_shape(result, axes_of(result, axis), True)
    first = xp.broadcast_to(as_array(ufunc.identity, result.dtype), shape)
    return xp.concatenate([first, result], axis or 0)
