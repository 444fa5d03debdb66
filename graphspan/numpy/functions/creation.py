"""Making Arrays of other data, or of one value."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphspan.graph.types.dtypes import as_dtype
from graphspan.numpy.core import memory_order, reshaping
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import (
    apply,
    as_array,
    checked_dtype,
    host_array,
    in_order,
    on_workers,
)
from graphspan.numpy.core.placing import destination, put
from graphspan.numpy.core.views import Ghost, ghost_of
from graphspan.numpy.deferred.values import Dims
from graphspan.numpy.functions.arguments import is_fortran, made_on, new_shape, not_scalar
from graphspan.ops.array.creation import Fill, OnesLike, ZerosLike

__all__ = [
    "array",
    "asanyarray",
    "asarray",
    "ascontiguousarray",
    "asfortranarray",
    "copy",
    "empty",
    "empty_like",
    "from_dlpack",
    "full",
    "full_like",
    "ndarray",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]


@implements(np.asarray)
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: bool | None = None
) -> Array:
    """As `numpy.asarray`. Data that is not on the workers is always copied."""
    if isinstance(a, Array):
        x = a if copy is False else not_scalar(a)
        x = x.astype(x.dtype if dtype is None else dtype, (order or "K").upper(), copy=bool(copy))
        x = x.to_device(device)
    elif device is None or isinstance(a, list | tuple):
        x = made_on(device, on_workers, a, dtype)
    else:
        session, sharding = destination(device)
        x = put(session, host_array(a, dtype), sharding)
    if copy is False and x is not a:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    return x if order is None else x.astype(x.dtype, order.upper(), copy=False)


@implements(np.asanyarray)
def asanyarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: bool | None = None
) -> Array:
    """As `numpy.asanyarray`."""
    return asarray(a, dtype, order, device=device, copy=copy)


@implements(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    device: Any = None,
) -> Array:
    """As `numpy.array`."""
    x = asarray(object, dtype, order, device=device, copy=copy)
    return x[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim else x


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Array:
    """As `numpy.ascontiguousarray`."""
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> Array:
    """As `numpy.asfortranarray`."""
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.copy)
def copy(a: Any, order: Any = "K", subok: bool = False) -> Array:
    """As `numpy.copy`."""
    return array(a, order=order)


@implements()
def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """As `numpy.from_dlpack`. Another library's array is always copied."""
    if isinstance(x, Array):
        return asarray(x, device=device, copy=copy)
    if copy is False:
        raise BufferError("an Array is on the workers, so it can be imported only as a copy")
    return asarray(np.from_dlpack(x, device="cpu"), device=device)


def _filled(shape: Dims, value: Array) -> Array:
    if shape and not value.ndim:
        return apply(Fill(shape), value)
    padded = *[1] * (value.ndim - len(shape)), *shape
    return reshaping.broadcast_to(value, padded).reshape(shape).copy()


def _fill_value(value: Any, dtype: Any) -> Array:
    """Only a Python integer has to fit the dtype."""
    return as_array(value if type(value) is int else as_array(value), dtype)


@implements(np.full)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, device: Any = None
) -> Array:
    """As `numpy.full`."""
    dims = new_shape(shape)

    def make() -> Array:
        result = _filled(dims, _fill_value(fill_value, dtype))
        return in_order(result, range(len(dims))[::-1]) if is_fortran(order) else result

    return made_on(device, make)


@implements(np.zeros)
def zeros(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Array:
    """As `numpy.zeros`."""
    return full(shape, 0, checked_dtype(dtype), order, device=device)


@implements(np.ones)
def ones(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Array:
    """As `numpy.ones`."""
    return full(shape, 1, checked_dtype(dtype), order, device=device)


@implements(np.empty)
def empty(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Array:
    """As `numpy.empty`. It holds zeros."""
    return full(shape, 0, checked_dtype(dtype), order, device=device)


def _like(a: Any, value: Any, dtype: Any, order: Any, shape: Any) -> Array:
    """It is split as an Array of the same shape is. Other data is not sent to the workers."""
    is_remote = isinstance(a, Array | list | tuple)
    x = as_array(a) if is_remote else host_array(a) if dtype is None else np.asarray(a)
    dims = x.shape if shape is None else new_shape(shape)
    dtype = checked_dtype(x.dtype if dtype is None else dtype)
    if isinstance(x, Array) and x.ndim and dims == x.shape:
        is_number = type(value) is int and value in (0, 1)
        result = apply((OnesLike if is_number and value else ZerosLike)(as_dtype(dtype)), x)
        if not is_number:
            result[...] = _fill_value(value, dtype)
    else:
        result = _filled(dims, _fill_value(value, dtype))
    ghost, order = x._ghost if isinstance(x, Array) else _ghost_of(x), (order or "K").upper()
    if len(dims) == x.ndim:
        return in_order(result, memory_order.axes_like(ghost, order))
    is_reversed = order == "F" or (order == "A" and x.flags.f_contiguous > x.flags.c_contiguous)
    return in_order(result, range(len(dims))[:: -1 if is_reversed else 1])


def _ghost_of(x: NDArray[Any]) -> Ghost:
    return ghost_of(x.shape, tuple(stride // (x.itemsize or 1) for stride in x.strides))


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    """As `numpy.full_like`. It is split as `a` is."""
    return made_on(device, _like, a, fill_value, dtype, order, shape)


@implements(np.zeros_like)
def zeros_like(
    a: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    """As `numpy.zeros_like`. It is split as `a` is."""
    return made_on(device, _like, a, 0, dtype, order, shape)


@implements(np.ones_like)
def ones_like(
    a: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    """As `numpy.ones_like`. It is split as `a` is."""
    return made_on(device, _like, a, 1, dtype, order, shape)


@implements(np.empty_like)
def empty_like(
    prototype: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    """As `numpy.empty_like`. It holds zeros, and is split as `prototype` is."""
    return made_on(device, _like, prototype, 0, dtype, order, shape)


class _EitherArray(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, np.ndarray) or (isinstance(value, Array) and not value._is_scalar)

    def __subclasscheck__(cls, kind: type) -> bool:
        return kind is cls or issubclass(kind, Array | np.ndarray)

    def __getitem__(cls, parameters: Any) -> type:
        return cls


class ndarray(metaclass=_EitherArray):
    """For `isinstance`, which takes Arrays and NumPy's arrays alike. Calling it makes an Array."""

    def __new__(
        cls,
        shape: Any,
        dtype: Any = None,
        buffer: Any = None,
        offset: int = 0,
        strides: Any = None,
        order: Any = None,
    ) -> Any:
        if buffer is None and strides is None:
            return empty(shape, dtype, order)
        return array(np.ndarray(shape, dtype, buffer, offset, strides, order))

    def __init_subclass__(cls) -> None:
        raise TypeError("an Array cannot be subclassed; derive from numpy.ndarray itself")
