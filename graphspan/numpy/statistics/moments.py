"""Means, variances and covariances."""

import math
from typing import Any

import numpy as np

from graphspan.graph.user_code import warn
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import (
    UnsupportedError,
    as_array,
    cast,
    checked_dtype,
    result_type,
)
from graphspan.numpy.core.reshaping import broadcast_to, reshape
from graphspan.numpy.core.ufunc_methods import reduce
from graphspan.numpy.deferred.values import Dims
from graphspan.numpy.statistics.reductions import ABSENT, axes_of, finished, given_or

__all__ = ["mean", "std", "var"]

_DOUBLE = np.dtype(np.float64)


def _count(x: Array, axes: Dims, keepdims: bool, where: Any) -> Any:
    """How many elements go into each result: an integer, unless there is a mask."""
    if where is True:
        return math.prod(x.shape[axis] for axis in axes)
    return reduce(np.add, broadcast_to(as_array(where), x.shape), axes, np.intp, None, keepdims)


def _divided(total: Array, count: Any) -> Array:
    """In the dtype of the total, which might not hold the count."""
    is_narrow = total.dtype == np.float16
    return cast((cast(total, _DOUBLE) if is_narrow else total) / count, total.dtype)


def _summed_as(x: Array, dtype: Any) -> np.dtype[Any]:
    if dtype is None:
        return x.dtype if x.dtype.kind in "fc" else _DOUBLE
    return checked_dtype(dtype)


@implements(np.mean)
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    """As `numpy.mean`."""
    x, keepdims, where = as_array(a), given_or(keepdims, False), given_or(where, True)
    axes, own = axes_of(x, axis), _summed_as(x, dtype)
    count = _count(x, axes, keepdims, where)
    if where is True and not count:
        warn("Mean of empty slice", RuntimeWarning)
    wide = np.float32 if dtype is None and own == np.float16 else own
    total = reduce(np.add, x, axes, wide, None, keepdims, where=where)
    return finished(cast(_divided(total, count), own), out)


@implements(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = ABSENT,
    correction: Any = ABSENT,
) -> Any:
    """As `numpy.var`."""
    x, keepdims, where = as_array(a), given_or(keepdims, False), given_or(where, True)
    if correction is not ABSENT and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    axes, own = axes_of(x, axis), _summed_as(x, dtype)
    if own.kind not in "fc":
        raise UnsupportedError("a variance in integers")
    if mean is ABSENT or mean is None:
        total = reduce(np.add, x, axes, own, None, True, where=where)
        mean = _divided(total, _count(x, axes, True, where))
    # A masked NaN would reach the gradient through its square.
    gaps = x - mean if where is True else np.where(where, x - mean, 0)
    squares = gaps.real**2 + gaps.imag**2 if gaps.dtype.kind == "c" else gaps**2
    summed_as = None if dtype is None and x.dtype.kind in "fc" else own
    total = reduce(np.add, squares, axes, summed_as, None, keepdims)
    freedom = _count(x, axes, keepdims, where) - given_or(correction, ddof)
    if isinstance(freedom, Array):
        freedom = np.maximum(freedom, 0)
    elif freedom <= 0:
        warn("Degrees of freedom <= 0 for slice", RuntimeWarning)
        freedom = 0
    return finished(_divided(total, freedom), out)


@implements(np.std)
def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = ABSENT,
    correction: Any = ABSENT,
) -> Any:
    """As `numpy.std`."""
    if dtype is not None and checked_dtype(dtype).kind not in "fc":
        raise UnsupportedError("a deviation in integers")
    variance = var(
        a, axis, dtype, None, ddof, keepdims, where=where, mean=mean, correction=correction
    )
    return finished(np.sqrt(variance), out)
