"""The reductions that leave NaN out."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphspan._bfloat16 import kind_of
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import UnsupportedError, as_array
from graphspan.numpy.functions.arguments import NOT_GIVEN, xp
from graphspan.numpy.statistics import moments, reductions
from graphspan.numpy.statistics.results import finished, given_or, unless

__all__ = [
    "nanargmax",
    "nanargmin",
    "nancumprod",
    "nancumsum",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanprod",
    "nanstd",
    "nansum",
    "nanvar",
]


def _filled(a: Any, value: Any) -> Any:
    x = as_array(a)
    return xp.where(np.isnan(x), value, x) if kind_of(x.dtype) in "fc" else x


def _counted(x: Array, where: Any, dtype: Any = None) -> Any:
    """The mask of the elements that count."""
    where = given_or(where, True)
    if kind_of(x.dtype) not in "fc":
        return where
    if dtype is not None and kind_of(np.dtype(dtype)) not in "fc":
        raise TypeError("If a is inexact, then dtype must be inexact")
    return ~np.isnan(x) if where is True else ~np.isnan(x) & where


@implements(np.nansum)
def nansum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = NOT_GIVEN,
    where: Any = True,
) -> Any:
    """As `numpy.nansum`."""
    return reductions.sum(_filled(a, 0), axis, dtype, out, keepdims, initial, where)


@implements(np.nanprod)
def nanprod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = NOT_GIVEN,
    where: Any = True,
) -> Any:
    """As `numpy.nanprod`."""
    return reductions.prod(_filled(a, 1), axis, dtype, out, keepdims, initial, where)


@implements(np.nancumsum)
def nancumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    """As `numpy.nancumsum`."""
    return reductions.cumsum(_filled(a, 0), axis, dtype, out)


@implements(np.nancumprod)
def nancumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    """As `numpy.nancumprod`."""
    return reductions.cumprod(_filled(a, 1), axis, dtype, out)


@implements(np.nanmax)
def nanmax(
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = NOT_GIVEN,
    where: Any = True,
) -> Any:
    """As `numpy.nanmax`."""
    return finished(_extreme(reductions.max, -math.inf, a, axis, keepdims, initial, where), out)


@implements(np.nanmin)
def nanmin(
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = NOT_GIVEN,
    where: Any = True,
) -> Any:
    """As `numpy.nanmin`."""
    return finished(_extreme(reductions.min, math.inf, a, axis, keepdims, initial, where), out)


def _extreme(
    best: Callable[..., Any], worst: float, a: Any, axis: Any, keep: Any, initial: Any, where: Any
) -> Any:
    x = as_array(a)
    if x.dtype.kind == "c":
        raise UnsupportedError("the extremes of complex numbers that may be NaN")
    has_initial = initial is not NOT_GIVEN and initial is not None
    start = _filled(as_array(initial, x.dtype), worst) if has_initial else initial
    found = best(_filled(x, worst), axis, None, keep, start, where)
    if kind_of(x.dtype) != "f":
        return found
    has_number = reductions.any(_counted(x, where), axis, None, keep)
    return xp.where(has_number, found, as_array(initial if has_initial else math.nan, x.dtype))


@implements(np.nanargmax)
def nanargmax(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """As `numpy.nanargmax`."""
    return reductions.argmax(
        _filled(_has_numbers(a, axis), -math.inf), axis, out, keepdims=keepdims
    )


@implements(np.nanargmin)
def nanargmin(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """As `numpy.nanargmin`."""
    return reductions.argmin(_filled(_has_numbers(a, axis), math.inf), axis, out, keepdims=keepdims)


def _has_numbers(a: Any, axis: Any) -> Array:
    x = as_array(a)
    if kind_of(x.dtype) not in "fc" or not x.size:
        return x
    return unless(xp.isnan(x).all(axis), ValueError("All-NaN slice encountered"), x)


@implements(np.nanmean)
def nanmean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    """As `numpy.nanmean`."""
    x = as_array(a)
    return moments.mean(x, axis, dtype, out, keepdims, where=_counted(x, where, dtype))


@implements(np.nanvar)
def nanvar(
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
    """As `numpy.nanvar`."""
    x = as_array(a)
    mask = _counted(x, where, dtype)
    found = moments.var(
        x, axis, dtype, None, ddof, keepdims, where=mask, mean=mean, correction=correction
    )
    if kind_of(x.dtype) in "fc":
        count = reductions.sum(mask, axis, keepdims=keepdims)
        found = xp.where(count > given_or(correction, ddof), found, math.nan)
    return finished(as_array(found), out)


@implements(np.nanstd)
def nanstd(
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
    """As `numpy.nanstd`."""
    found = nanvar(
        a, axis, dtype, None, ddof, keepdims, where=where, mean=mean, correction=correction
    )
    return finished(moments.deviation(found), out)
