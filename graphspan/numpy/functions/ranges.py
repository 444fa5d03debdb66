"""Evenly spaced numbers."""

import functools
import math
from typing import Any

import numpy as np

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import UnsupportedError, apply, as_array, checked_dtype
from graphspan.numpy.functions.arguments import known, made_on, shaped
from graphspan.ops.array.casting import Cast
from graphspan.ops.base.core import emit
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.numpy.iota import Iota
from graphspan.ops.numpy.ufuncs import Ufunc

__all__ = ["arange"]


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
    is_traced = isinstance(start, Array) or isinstance(step, Array)
    if not math.isfinite(steps) or steps <= (0 if is_traced else 2) or dtype.kind == "b":
        return as_array(np.arange(first, last, stride, dtype))
    [count] = shaped(math.ceil(steps)).shape
    # As in NumPy, the first two elements decide the rest, once they have the dtype.
    ends = [start, start + step] if dtype.kind in "fc" else [int(first), int(first + stride)]
    return apply(functools.partial(_continued, count), *[as_array(end, dtype) for end in ends])


def _continued(count: int, first: Tensor, second: Tensor) -> Tensor:
    dtype, index = first.dtype, emit(Iota(0, count))
    wide = dtypes.float32 if dtype is dtypes.float16 else dtype
    first, second, factor = (_as(wide, x) for x in (first, second, index))
    if dtype.numpy.kind in "iu":
        span = emit(Ufunc("multiply", wide), factor, emit(Ufunc("subtract", wide), second, first))
        return emit(Ufunc("add", wide), span, first)
    later = factor * (second - first) + first
    return _as(dtype, where_v2(equal(index, 0), first, where_v2(equal(index, 1), second, later)))


def _as(dtype: dtypes.DType, x: Tensor) -> Tensor:
    return x if x.dtype is dtype else emit(Cast(dtype), x)
