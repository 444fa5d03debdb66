"""The axes and the shape of a reduction, and how its result is checked and handed over."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import deliver
from graphspan.numpy.core.operands import apply, cast
from graphspan.numpy.core.ufunc_methods import reduce
from graphspan.numpy.deferred.traces import context
from graphspan.numpy.deferred.values import Dims
from graphspan.numpy.functions.arguments import NOT_GIVEN, xp
from graphspan.ops.numpy.along_axis import InRange


def given_or(value: Any, default: Any) -> Any:
    """The default for an argument that is `NOT_GIVEN`."""
    return default if value is NOT_GIVEN else value


def axes_of(x: Array, axis: Any) -> Dims:
    """The axes that a reduction's `axis` names, counted from the front."""
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def kept_shape(x: Array, axes: Dims, keepdims: Any) -> Dims:
    """The shape of a reduction."""
    keeps = given_or(keepdims, False)
    return tuple(1 if a in axes else n for a, n in enumerate(x.shape) if keeps or a not in axes)


def finished(result: Array, out: Any = None, casting: str = "unsafe") -> Any:
    """A result that is no view, and a scalar if it has no axes; or `out`, once that holds it."""
    if out is None:
        return result if result.ndim and not result._view else Array._of(result._read())
    if result.shape != np.shape(out):
        raise ValueError(f"the result has the shape {result.shape}, but out has {np.shape(out)}")
    return deliver(result, out, casting=casting)


def unless(is_wrong: Array, error: Exception, value: Array) -> Array:
    """The value, if no element of the condition is true. A traced check is a later ValueError."""
    if context.trace is None:
        if _any_known(is_wrong):
            raise error
        return value
    flag = cast(reduce(np.logical_or, is_wrong, None), np.dtype(np.int8))
    checked: Array = xp.where(apply(InRange(1, str(error)), flag), value.dtype.type(0), value)
    return checked


def _any_known(condition: Array) -> bool:
    if condition._read().is_on_client:
        return bool(condition._fetch().any())
    return bool(reduce(np.logical_or, condition, None))
