"""Means, variances and covariances."""

import math
from typing import Any

import numpy as np

from graphspan._bfloat16 import kind_of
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
from graphspan.numpy.functions.arguments import NOT_GIVEN, xp
from graphspan.numpy.statistics.results import axes_of, finished, given_or, unless
from graphspan.ops.base.accumulation import is_narrow_float

__all__ = ["average", "corrcoef", "cov", "mean", "std", "var"]

_DOUBLE = np.dtype(np.float64)


def _count(x: Array, axes: Dims, keepdims: bool, where: Any) -> Any:
    """How many elements go into each result: an integer, unless there is a mask."""
    if where is True:
        return math.prod(x.shape[axis] for axis in axes)
    return reduce(np.add, broadcast_to(as_array(where), x.shape), axes, np.intp, None, keepdims)


def _divided(total: Array, count: Any) -> Array:
    """In the dtype of the total, which might not hold the count."""
    is_narrow = is_narrow_float(total.dtype)
    return cast((cast(total, _DOUBLE) if is_narrow else total) / count, total.dtype)


def _summed_as(x: Array, dtype: Any) -> np.dtype[Any]:
    if dtype is None:
        return x.dtype if kind_of(x.dtype) in "fc" else _DOUBLE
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
    wide = np.float32 if dtype is None and is_narrow_float(own) else own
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
    mean: Any = NOT_GIVEN,
    correction: Any = NOT_GIVEN,
) -> Any:
    """As `numpy.var`."""
    x, keepdims, where = as_array(a), given_or(keepdims, False), given_or(where, True)
    if correction is not NOT_GIVEN and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    axes, own = axes_of(x, axis), _summed_as(x, dtype)
    if kind_of(own) not in "fc":
        raise UnsupportedError("a variance in integers")
    if mean is NOT_GIVEN or mean is None:
        total = reduce(np.add, x, axes, own, None, True, where=where)
        mean = _divided(total, _count(x, axes, True, where))
    # A masked NaN would reach the gradient through its square.
    gaps = x - mean if where is True else xp.where(where, x - mean, 0)
    squares = gaps.real**2 + gaps.imag**2 if gaps.dtype.kind == "c" else gaps**2
    summed_as = None if dtype is None and kind_of(x.dtype) in "fc" else own
    total = reduce(np.add, squares, axes, summed_as, None, keepdims)
    freedom = _clamped(_count(x, axes, keepdims, where) - given_or(correction, ddof))
    return finished(_divided(total, freedom), out)


def _clamped(freedom: Any) -> Any:
    if isinstance(freedom, Array):
        return np.maximum(freedom, 0)
    if freedom <= 0:
        warn("Degrees of freedom <= 0 for slice", RuntimeWarning)
    return max(freedom, 0)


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
    mean: Any = NOT_GIVEN,
    correction: Any = NOT_GIVEN,
) -> Any:
    """As `numpy.std`."""
    found = var(a, axis, dtype, None, ddof, keepdims, where=where, mean=mean, correction=correction)
    return finished(deviation(found), out)


def deviation(variance: Any) -> Array:
    """Its root, in its dtype. It may be NumPy's, if `var` fell back."""
    given = as_array(variance)
    return cast(xp.sqrt(given), given.dtype)


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    """As `numpy.average`."""
    x, keepdims = as_array(a), given_or(keepdims, False)
    axes = axes_of(x, axis)
    if weights is None:
        found = mean(x, axes, keepdims=keepdims)
        total = as_array(_count(x, axes, keepdims, True), found.dtype) if returned else found
    else:
        w = _spread_weights(as_array(weights), x, axis)
        dtype = result_type(x.dtype, w.dtype, *[_DOUBLE][: x.dtype.kind in "biu"])
        total = reduce(np.add, w, axes, dtype, None, keepdims)
        total = unless(total == 0, ZeroDivisionError("Weights sum to zero"), total)
        found = reduce(np.add, cast(x, dtype) * cast(w, dtype), axes, None, None, keepdims) / total
    return (found, finished(broadcast_to(total, found.shape))) if returned else found


def _spread_weights(w: Array, x: Array, axis: Any) -> Array:
    """With an axis for each of the array's."""
    if w.shape == x.shape:
        return w
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    axes = axes_of(x, axis)
    if w.shape != tuple(x.shape[at] for at in axes):
        raise ValueError(f"weights of shape {w.shape} do not fit the axes {axes} of {x.shape}")
    shape = [n if at in axes else 1 for at, n in enumerate(x.shape)]
    return reshape(w._transposed(np.argsort(axes).tolist()), shape)


def _variables(value: Any, rowvar: bool, name: str) -> Array:
    """A row for each variable."""
    x = as_array(value)
    if x.ndim > 2:
        raise ValueError(f"{name} has more than 2 dimensions")
    if x.ndim < 2:
        return reshape(x, (1, x.size))
    # As in NumPy, a `y` of one row is one variable, whatever `rowvar` says.
    return x if rowvar or (name == "y" and len(x) == 1) else x.T


def _sample_weights(value: Any, count: int, name: str) -> Array:
    w = as_array(value, _DOUBLE)
    if name == "fweights":
        w = unless(w != xp.rint(w), TypeError("fweights must be integer"), w)
    if w.shape != (count,):
        raise RuntimeError(f"{name} must have the shape {(count,)}, not {w.shape}")
    return unless(w < 0, ValueError(f"{name} cannot be negative"), w)


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    """As `numpy.cov`."""
    if ddof is not None and ddof != int(ddof):
        raise ValueError("ddof must be integer")
    ddof = int(not bias) if ddof is None else ddof
    parts = [_variables(m, rowvar, "m")] + ([] if y is None else [_variables(y, rowvar, "y")])
    dtype = result_type(*parts, _DOUBLE) if dtype is None else checked_dtype(dtype)
    if not len(parts[0]) or kind_of(dtype) not in "fc":
        raise UnsupportedError("no variables, or a covariance in integers")
    parts = [cast(part, dtype) for part in parts]
    x = parts[0] if y is None else xp.concatenate(parts)
    count = x.shape[1]
    repeats = None if fweights is None else _sample_weights(fweights, count, "fweights")
    trust = None if aweights is None else _sample_weights(aweights, count, "aweights")
    w = repeats if trust is None else trust if repeats is None else repeats * trust
    gaps = x - cast(average(x, 1, w, keepdims=True), dtype)
    if w is None:
        weighted, freedom = gaps, _clamped(count - ddof)
    else:
        lost = ddof if trust is None else ddof * (w * trust).sum() / w.sum()
        weighted, freedom = gaps * w, _clamped(w.sum() - lost)
    found = gaps @ weighted.conj().T / freedom
    return reshape(found, ()) if len(found) == 1 else found


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    """As `numpy.corrcoef`."""
    found = as_array(cov(x, y, rowvar, dtype=dtype))
    if not found.ndim:
        return found / found
    scale = np.sqrt(found.diagonal().real)
    found = found / scale[:, None] / scale
    for part in (found.real, found.imag) if found.dtype.kind == "c" else (found,):
        part[...] = np.minimum(np.maximum(part, -1), 1)  # Rounding may have passed these.
    return found
