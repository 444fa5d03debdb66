"""Elementwise functions that are not ufuncs."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from graphspan._bfloat16 import float_info, kind_of
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import deliver, implements
from graphspan.numpy.core.operands import (
    PYTHON_NUMBERS,
    UnsupportedError,
    apply,
    as_array,
    laid_out,
    promoted,
    result_type,
)
from graphspan.numpy.deferred.traces import context
from graphspan.numpy.functions.arguments import NOT_GIVEN, along, any_array, known, not_scalar, xp
from graphspan.numpy.functions.creation import zeros_like
from graphspan.numpy.functions.picking import where
from graphspan.ops.math.elementwise.complex_numbers import Complex
from graphspan.ops.numpy.formulas import BesselI0

__all__ = [
    "allclose",
    "angle",
    "around",
    "array_equal",
    "array_equiv",
    "clip",
    "fix",
    "i0",
    "isclose",
    "iscomplex",
    "isneginf",
    "isposinf",
    "isreal",
    "nan_to_num",
    "polyval",
    "real_if_close",
    "round",
    "sinc",
    "unwrap",
]


def _into(result: Array, out: Any) -> Any:
    return result if out is None else deliver(result, out)


def _by_parts(function: Callable[[Array], Array], x: Array) -> Array:
    if x.dtype.kind != "c":
        return function(x)
    return laid_out(apply(Complex(), function(x.real), function(x.imag)), x)


def _strong(value: Any) -> Array:
    """With a dtype of its own, even if it is a traced Python number."""
    x = as_array(value)
    return x if x._python_type is None else x.copy()


@implements(np.clip)
def clip(
    a: Any,
    min: Any = NOT_GIVEN,
    max: Any = NOT_GIVEN,
    out: Any = None,
    *,
    a_min: Any = NOT_GIVEN,
    a_max: Any = NOT_GIVEN,
) -> Any:
    """As `numpy.clip`. As in the Array API, a lower bound may also be given alone."""
    x, steps = _strong(a), []
    for ufunc, old, new in (xp.maximum, a_min, min), (xp.minimum, a_max, max):
        if old is not NOT_GIVEN and new is not NOT_GIVEN:
            raise ValueError("give a_min and a_max, or min and max, but not both")
        if (bound := new if old is NOT_GIVEN else old) is None or bound is NOT_GIVEN:
            continue
        if type(bound) is int and x.dtype.kind in "iu":
            limits = np.iinfo(x.dtype)
            if bound <= limits.min if ufunc is np.maximum else bound >= limits.max:
                continue
        steps.append((ufunc, bound))
    result, *bounds = promoted(x, *[bound for _, bound in steps])
    for (ufunc, _), bound in zip(steps, bounds, strict=True):
        result = ufunc(result, bound)
    return _into(result if steps else +result, out)


@implements(np.round, np.around)
def round(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    """As `numpy.round`."""
    x, digits = _strong(a), operator.index(known(decimals))
    dtype = np.round(np.zeros(1, x.dtype), digits).dtype
    if out is not None and out.dtype != dtype:
        raise UnsupportedError("the dtype of out= would decide how it is rounded")
    scale = 1.0
    for _ in range(min(abs(digits), 400)):  # NumPy's power of ten has these rounding errors.
        scale *= 10

    def rounded(y: Array) -> Any:
        if digits < 0:
            return xp.rint(y / scale) * scale
        if y.dtype.kind in "iu":
            return +y
        return xp.rint(y * scale) / scale if digits else xp.rint(y)

    return _into(as_array(_by_parts(rounded, x), dtype), out)


around = round


@implements(np.fix)
def fix(x: Any, out: Any = None) -> Any:
    """As `numpy.fix`."""
    return _into(xp.trunc(_strong(x)), out)


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool | None = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    """As `numpy.nan_to_num`."""
    if not copy and not isinstance(x, Array):
        raise UnsupportedError("only an Array can be changed on the workers")

    def finite(y: Array) -> Array:
        limits, result = float_info(y.dtype), y
        for mask, value, default in [
            (xp.isnan(y), nan, 0),
            (y == np.inf, posinf, limits.max),
            (y == -np.inf, neginf, limits.min),
        ]:
            result = where(mask, as_array(default if value is None else value, y.dtype), result)
        return result

    given = as_array(x)
    result = _by_parts(finite, given) if kind_of(given.dtype) in "fc" else given.copy("K")
    if not copy and not given._is_scalar:
        result = deliver(result, given)
    return result if result.ndim else result[()]


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Array:
    """As `numpy.isclose`."""
    x, y = (own if type(own) in PYTHON_NUMBERS else as_array(own) for own in (a, b))
    if not isinstance(x, Array) and not isinstance(y, Array):
        x = as_array(x)
    is_number = not isinstance(y, Array) or y._python_type is not None
    y = y + 0.0 if is_number else as_array(y, result_type(y, 1.0))
    rtol, atol = (own if type(own) in PYTHON_NUMBERS else as_array(own) for own in (rtol, atol))
    result: Array = (abs(x - y) <= atol + rtol * abs(y)) & xp.isfinite(y) | (x == y)
    return result | (xp.isnan(x) & xp.isnan(y)) if equal_nan else result


def _all(x: Array) -> Any:
    """A Python bool; or in a trace, an Array, which `cond` and `while_loop` can take."""
    result = xp.logical_and.reduce(x, None)
    return bool(result) if context.trace is None else result


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    """As `numpy.allclose`."""
    return _all(isclose(a, b, rtol, atol, equal_nan))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    """As `numpy.array_equal`."""
    try:
        x, y = _strong(a1), _strong(a2)
    except ValueError:
        return False
    return x.shape == y.shape and _all((x == y) | ((x != x) & (y != y)) if equal_nan else x == y)


@implements(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> Any:
    """As `numpy.array_equiv`."""
    try:
        x, y = _strong(a1), _strong(a2)
        np.broadcast_shapes(x.shape, y.shape)
    except ValueError:
        return False
    return _all(x == y)


def _real(value: Any, name: str) -> Array:
    if (x := _strong(value)).dtype.kind == "c":
        raise TypeError(f"{name} is not supported for {x.dtype} values")
    return x


@implements(np.isposinf)
def isposinf(x: Any, out: Any = None) -> Any:
    """As `numpy.isposinf`."""
    return _into(_real(x, "isposinf") == np.inf, out)


@implements(np.isneginf)
def isneginf(x: Any, out: Any = None) -> Any:
    """As `numpy.isneginf`."""
    return _into(_real(x, "isneginf") == -np.inf, out)


@implements(np.isreal)
def isreal(x: Any) -> Any:
    """As `numpy.isreal`."""
    return ~iscomplex(x)


@implements(np.iscomplex)
def iscomplex(x: Any) -> Any:
    """As `numpy.iscomplex`."""
    z = as_array(x)
    return z.imag != 0 if z.dtype.kind == "c" else zeros_like(z, bool, "C")[()]


@implements(np.real_if_close)
def real_if_close(a: Any, tol: Any = 100) -> Array:
    """As `numpy.real_if_close`."""
    if (z := any_array(a)).dtype.kind != "c":
        return z
    limit = float_info(z.dtype).eps * tol if known(tol) > 1 else tol
    return z.real if known(_all(abs(z.imag) < limit)) else z


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    """As `numpy.angle`."""
    x = _strong(z)
    radians = xp.arctan2(x.imag if x.dtype.kind == "c" else 0, x.real)
    return radians * (180 / np.pi) if deg else radians


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Array:
    """As `numpy.unwrap`."""
    x = as_array(p)
    axis, dtype = normalize_axis_index(axis, x.ndim), result_type(x, period)
    if kind_of(x.dtype) not in "if":
        raise UnsupportedError("the workers unwrap only signed real numbers")
    later = along(axis, slice(1, None))
    jumps = x[later] - x[along(axis, slice(-1))]
    half = period // 2 if dtype.kind == "i" else period / 2
    least = (jumps + half) % period - half
    # A jump of just half a period keeps its sign.
    least = where((least == -half) & (jumps > 0) & (2 * half == period), half, least)
    is_small = abs(jumps) < (period / 2 if discont is None else discont)
    result = x.astype(dtype)
    result[later] = x[later] + xp.add.accumulate(where(is_small, 0, least - jumps), axis)
    return result


@implements(np.sinc)
def sinc(x: Any) -> Any:
    """As `numpy.sinc`."""
    y = np.pi * _strong(x)
    y = where(y == 0, float_info(y.dtype).eps, y)
    return xp.sin(y) / y


@implements(np.i0)
def i0(x: Any) -> Array:
    """As `numpy.i0`."""
    y = _real(x, "i0")
    return not_scalar(laid_out(apply(BesselI0(), as_array(y, result_type(y, 1.0))), y))


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Array:
    """As `numpy.polyval`."""
    if isinstance(x, np.poly1d):
        raise UnsupportedError("the result would be a polynomial")
    coefficients, points = as_array(p), _strong(x)
    result = zeros_like(points)
    is_plain = not coefficients._view and coefficients._read().is_on_client
    for coefficient in known(coefficients) if is_plain else coefficients:
        result = result * points + coefficient
    return result
