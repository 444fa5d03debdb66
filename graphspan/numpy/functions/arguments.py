"""Reading the arguments that several functions share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from graphspan.numpy.core.array import Array
from graphspan.numpy.core.operands import (
    UnsupportedError,
    apply,
    as_array,
    checked_now,
    in_order,
    placed,
)
from graphspan.numpy.core.placing import destination
from graphspan.numpy.core.reshaping import as_shape
from graphspan.numpy.core.views import Ghost
from graphspan.numpy.deferred.traces import working_in
from graphspan.numpy.deferred.values import Dims
from graphspan.ops.numpy.along_axis import InRange

NOT_GIVEN: Any = np._NoValue
# NumPy without its type hints, which do not know that it gives Arrays for Arrays.
xp: Any = np


def known(value: Any) -> Any:
    """An argument that decides a shape, with the data of each Array in it fetched."""
    if isinstance(value, Array):
        data = value._fetch()
        return data.item() if value._python_type else data[()]
    return type(value)(map(known, value)) if type(value) in (list, tuple) else value


def shaped(shape: Any) -> Ghost:
    """An array without bytes, on which NumPy checks arguments and works out shapes."""
    return np.empty(shape, np.dtype([]))


def new_shape(shape: Any) -> Dims:
    """That of an array that is to be made."""
    return shaped(as_shape(known(shape))).shape


def not_scalar(array: Array) -> Array:
    """Itself; or in place of a scalar, an array of rank 0."""
    return array._viewed(array._view, ()) if array._is_scalar else array


def any_array(value: Any, dtype: Any = None) -> Array:
    """`as_array`, but never a scalar."""
    return not_scalar(as_array(value, dtype))


def made_on(device: Any, make: Callable[..., Array], *args: Any) -> Array:
    """The new Array `make(*args)`, where a `device=` argument asks for it."""
    if device is None:
        return not_scalar(make(*args))
    session, sharding = destination(device)
    with working_in(session):
        result = make(*args)
        if sharding is not None:
            result = Array._of(placed(result._read(), sharding), result._buffer.strides)
    return not_scalar(result if result._session is session else session.put(result))


def writable(target: Any) -> Array:
    """The argument that a function writes to. NumPy is left to write to its own arrays."""
    if not isinstance(target, Array) or target._is_scalar:
        raise UnsupportedError("only an Array can be written to on the workers")
    return target


def is_fortran(order: Any) -> bool:
    """For the order of a new array. Raises ValueError unless it is "C" or "F"."""
    return order != "C" and not np.empty((2, 2), bool, order).flags.c_contiguous


def ordered_as(result: Array, source: Array) -> Array:
    """A new Array, marked as lying in column-major order if the source does."""
    is_reversed = source.flags.f_contiguous and not source.flags.c_contiguous
    return not_scalar(in_order(result, range(result.ndim)[:: -1 if is_reversed else 1]))


def with_axis(value: Any, axis: Any, takes_scalar: bool = True) -> tuple[Array, int]:
    """An Array and one of its axes. With None for that, it is flattened."""
    x = as_array(value)
    if axis is None or (takes_scalar and not x.ndim):
        x, axis = x.ravel(), axis or 0
    return x, normalize_axis_index(known(axis), x.ndim)


def along(axis: int, entry: Any) -> tuple[Any, ...]:
    """The subscript that has this entry at an axis."""
    return *[slice(None)] * axis, entry


def with_length(shape: Dims, axis: int, length: int) -> Dims:
    """The shape with another length for one axis."""
    return *shape[:axis], length, *shape[axis + 1 :]


def as_indices(value: Any, casts_numbers: bool = False) -> Array:
    """Integers or bools, as int64. If it `casts_numbers`, it takes any that are not in an array."""
    is_cast = casts_numbers and not isinstance(value, Array | np.ndarray)
    x = as_array(value, np.int64 if is_cast else None)
    return x.astype(np.int64, casting="same_kind", copy=False)


def within(index: Array, length: int, problem: str, mode: Any = "raise") -> Array:
    """Indices from 0 up to the length. Others are wrapped, clipped, or raise ValueError."""
    if mode == "raise":
        if index._view or not (value := index._read()).is_on_client:
            return checked_now(apply(InRange(length, problem), index))
        InRange(length, problem).kernel(np, value.data)
        return index
    if mode not in ("wrap", "clip"):
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    if index.size and not length:
        raise IndexError("cannot index an empty axis")
    fitted: Array = (
        index % length if mode == "wrap" else xp.minimum(xp.maximum(index, 0), length - 1)
    )
    return fitted
