"""Asking about dtypes, shapes and devices, and converting."""

from typing import Any

import numpy as np

from graphspan._bfloat16 import float_info, is_bfloat16
from graphspan.numpy.core import operands
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import as_array
from graphspan.numpy.core.placing import Device, destination
from graphspan.numpy.deferred.recording import default_session
from graphspan.numpy.deferred.values import Dims
from graphspan.numpy.functions.arguments import shaped

__all__ = [
    "__array_namespace_info__",
    "astype",
    "can_cast",
    "common_type",
    "finfo",
    "iinfo",
    "iscomplexobj",
    "isdtype",
    "isrealobj",
    "isscalar",
    "ndim",
    "result_type",
    "shape",
    "size",
]


def _dtype_of(value: Any) -> Any:
    return value.dtype if isinstance(value, Array | np.ndarray) else value


def _stand_in(value: Any) -> Any:
    """With a NumPy array of the same shape and dtype, and no memory, for each Array."""
    if isinstance(value, Array):
        return np.broadcast_to(np.zeros((), value.dtype), value.shape)
    return [*map(_stand_in, value)] if type(value) in (list, tuple) else value


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """As `numpy.result_type`."""
    return operands.result_type(*arrays_and_dtypes)


@implements(np.can_cast)
def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    """As `numpy.can_cast`."""
    return np.can_cast(_dtype_of(from_), to, casting)


@implements(np.common_type)
def common_type(*arrays: Any) -> Any:
    """As `numpy.common_type`."""
    return np.common_type(*map(_stand_in, arrays))


def finfo(dtype: Any) -> Any:
    """As `numpy.finfo`. It also takes an array."""
    return float_info(_dtype_of(dtype))


def iinfo(int_type: Any) -> Any:
    """As `numpy.iinfo`. It also takes an array."""
    return np.iinfo(_dtype_of(int_type))


def isdtype(dtype: Any, kind: Any) -> bool:
    """As `numpy.isdtype`."""
    if isinstance(dtype, np.dtype | type) and is_bfloat16(np.dtype(dtype)):
        kinds = kind if isinstance(kind, tuple) else [kind]
        return any(
            np.isdtype(np.float16, k) if isinstance(k, str) else np.dtype(k) == dtype for k in kinds
        )
    return np.isdtype(dtype, kind)


def isscalar(element: Any) -> bool:
    """As `numpy.isscalar`. It holds for an Array where NumPy would have a scalar."""
    return element._is_scalar if isinstance(element, Array) else np.isscalar(element)


@implements(np.astype)
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    """As `numpy.astype`."""
    return as_array(x).astype(dtype, copy=copy).to_device(device)


@implements(np.shape)
def shape(a: Any) -> Dims:
    """As `numpy.shape`."""
    return a.shape if isinstance(a, Array) else np.shape(_stand_in(a))


@implements(np.ndim)
def ndim(a: Any) -> int:
    """As `numpy.ndim`."""
    return len(shape(a))


@implements(np.size)
def size(a: Any, axis: Any = None) -> int:
    """As `numpy.size`."""
    return np.size(shaped(shape(a)), axis)


@implements(np.iscomplexobj)
def iscomplexobj(x: Any) -> bool:
    """As `numpy.iscomplexobj`."""
    return np.iscomplexobj(_stand_in(x))


@implements(np.isrealobj)
def isrealobj(x: Any) -> bool:
    """As `numpy.isrealobj`."""
    return not iscomplexobj(x)


class __array_namespace_info__:
    """The Array API's inspection functions. The one device is the default session's."""

    def capabilities(self) -> dict[str, Any]:
        """NumPy's."""
        return dict(np.__array_namespace_info__().capabilities())

    def default_device(self) -> Device:
        """Where an Array is made if it is given no `device`."""
        return Device(default_session())

    def devices(self) -> tuple[Device, ...]:
        """Only the default."""
        return (self.default_device(),)

    def default_dtypes(self, *, device: Any = None) -> dict[str, Any]:
        """NumPy's."""
        destination(device)
        return dict(np.__array_namespace_info__().default_dtypes())

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        """The standard's dtypes of this kind, by name."""
        destination(device)
        return dict(np.__array_namespace_info__().dtypes(kind=kind))
