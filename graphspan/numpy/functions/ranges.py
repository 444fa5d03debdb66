"""Evenly spaced numbers."""

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphspan.graph.tensor import Tensor
from graphspan.graph.types.dtypes import DType, as_dtype
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import (
    UnsupportedError,
    apply,
    as_array,
    checked_dtype,
    iota,
    promoted,
)
from graphspan.numpy.deferred.programs import kind_of
from graphspan.numpy.deferred.values import Dims
from graphspan.numpy.functions.arguments import known, made_on, shaped, xp
from graphspan.numpy.functions.axes import broadcast_arrays, moveaxis
from graphspan.ops.array.casting import Cast
from graphspan.ops.array.shapes import ExpandDims
from graphspan.ops.base.accumulation import is_narrow_float
from graphspan.ops.base.core import emit
from graphspan.ops.numpy.formulas import Ramp
from graphspan.ops.numpy.slices import SetSlice

__all__ = ["arange", "geomspace", "linspace", "logspace"]


def ramp(count: int, first: Array, step: Array, exact: Mapping[int, Array], dtype: Any) -> Array:
    """`first + i * step`, but for the elements in `exact`, and then cast. All have one dtype."""
    exact = {index: value for index, value in exact.items() if 0 <= index < count}
    build = functools.partial(_ramp, count, tuple(exact), as_dtype(dtype))
    return apply(build, *broadcast_arrays(first, step, *exact.values()))


def _ramp(
    count: int, places: Dims, dtype: DType, first: Tensor, step: Tensor, *values: Tensor
) -> Tensor:
    result, rest = emit(Ramp(0, count), first, step), [(0, n, 1) for n in kind_of(first.spec)[1]]
    for index, value in zip(places, values, strict=True):
        op = SetSlice(((index, index + 1, 1), *rest), (), True)
        result = emit(op, result, emit(ExpandDims(0), value))
    return result if result.dtype is dtype else emit(Cast(dtype), result)


@implements(np.arange)
def arange(
    start: Any = None, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Array:
    """As `numpy.arange`."""
    if start is None and stop is None:
        raise TypeError("arange() requires stop to be specified.")
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    return made_on(device, _arange, start, stop, 1 if step is None else step, dtype)


def _arange(start: Any, stop: Any, step: Any, dtype: Any) -> Array:
    first, last, stride = numbers = known((start, stop, step))
    given = [checked_dtype(np.asarray(number).dtype) for number in numbers]
    dtype = checked_dtype(np.result_type(np.intp, *given) if dtype is None else dtype)
    if any(own.kind == "c" for own in given) or any(map(np.ndim, numbers)):
        raise UnsupportedError("the bounds of a range must be real numbers")
    steps = float((last - first) / stride)
    if not 0 < steps < math.inf or dtype.kind == "b":
        return as_array(np.arange(first, last, stride, dtype=dtype))
    [count] = shaped(math.ceil(steps)).shape
    if dtype == np.int64 and first == 0 and stride == 1:
        return iota(0, count)
    # As in NumPy, the first two elements decide the rest, once they have the dtype.
    ends = (
        [start, start + step] if as_dtype(dtype).is_inexact else [int(first), int(first + stride)]
    )
    wide = np.float32 if is_narrow_float(dtype) else dtype
    head = [as_array(as_array(end, dtype), wide) for end in ends[:count]]
    exact = {} if dtype.kind in "iu" else dict(enumerate(head))
    return ramp(count, head[0], head[-1] - head[0], exact, dtype)


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """As `numpy.linspace`."""
    if (count := operator.index(known(num))) < 0:
        raise ValueError(f"Number of samples, {count}, must be non-negative.")
    first, last, _ = promoted(start, stop, 1.0)
    span, gaps = last - first, count - bool(endpoint)
    step = span / gaps if gaps > 0 else span
    exact = {count - 1: last} if endpoint and count > 1 else {}
    dtype = first.dtype if dtype is None else checked_dtype(dtype)

    def make() -> Array:
        direct = dtype if dtype.kind == first.dtype.kind else first.dtype
        if gaps > 0 and _vanishes(first, last, gaps):
            fractions = iota(0, count).astype(first.dtype) / gaps
            result = fractions.reshape(count, *[1] * span.ndim) * span + first
            result[count - len(exact) :] = last
        else:
            result = ramp(count, first, step, exact, direct)
        result = xp.floor(result) if dtype.kind in "iu" else result
        return as_array(moveaxis(result, 0, axis) if axis else result, dtype)

    result = made_on(device, make)
    return (result, step if gaps > 0 else np.nan) if retstep else result


def _vanishes(first: Array, last: Array, gaps: int) -> bool:
    """Whether a step is known to round to zero, though the bounds differ."""
    low, high = first._read(), last._read()
    if not (low.is_on_client and high.is_on_client):
        return False
    with np.errstate(all="ignore"):
        span = high.data - low.data
        return bool(np.any(span / gaps == 0) and np.any(span))


@implements(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    """As `numpy.logspace`."""
    if np.ndim(base):
        start, stop, base = broadcast_arrays(start, stop, base)
    powers = xp.power(base, linspace(start, stop, num, endpoint))
    return as_array(moveaxis(powers, 0, axis) if axis else powers, dtype)


@implements(np.geomspace)
def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Array:
    """As `numpy.geomspace`."""
    first, last, _ = promoted(as_array(start), as_array(stop), np.zeros((), dtype))
    first, last, _ = promoted(first, last, 1.0)
    if known(xp.logical_or.reduce((first == 0) | (last == 0), None)):
        raise ValueError("Geometric sequence cannot include zero")
    sign = xp.sign(first)
    first, last = first / sign, last / sign
    result = logspace(xp.log10(first), xp.log10(last), num, endpoint)
    result[:1] = first
    if endpoint and len(result) > 1:
        result[-1] = last
    result = result * sign
    return as_array(moveaxis(result, 0, axis) if axis else result, dtype)
