"""Turning Python and NumPy values into the arrays that tensors hold."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphspan._bfloat16 import kind_of
from graphspan._wording import clipped
from graphspan.graph.types import dtypes
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.tensor_shape import Dimension, TensorShape


def string_array(value: Any) -> NDArray[Any]:
    """Return an object array of `bytes`, with text as UTF-8. Raises TypeError for other items."""
    array = np.array(value, dtype=object, order="C")
    flat = array.reshape(-1)
    for index, item in enumerate(flat):
        if not isinstance(item, str | bytes):
            raise TypeError(f"expected strings; got {item!r}")
        flat[index] = item.encode() if isinstance(item, str) else bytes(item)
    return array


def from_torch(value: Any) -> Any:
    """A tensor of PyTorch's as an array, which may share its memory. Anything else as it is."""
    torch = sys.modules.get("torch")
    if torch is None or not hasattr(value, "detach") or not torch.is_tensor(value):
        return value
    if value.dtype is torch.bfloat16:
        return value.detach().view(torch.int16).numpy(force=True).view(dtypes.bfloat16.numpy)
    return value.numpy(force=True)


def constant_array(value: Any, dtype: DType | None = None) -> NDArray[Any]:
    """Return a new array of `value` by TensorFlow's rules for constants.

    Real Python numbers become 32 bits wide where they fit, and arrays keep their dtype. With
    `dtype`, an array is cast, but a Python complex never becomes real, a float an integer, nor a
    number a bool: TypeError.
    """
    if value is None:
        raise ValueError("None cannot be converted to a tensor")
    if dtype is dtypes.string:
        return string_array(value)
    typed = hasattr(value, "__array__")
    array = np.asarray(from_torch(value) if typed else _plain(value))
    if array.dtype.kind in "OSUT":
        if dtype is not None:
            raise TypeError(f"expected {dtype.name} values; got {_brief(value)}")
        return string_array(value)
    if dtype is None:
        dtype = dtypes.as_dtype(array.dtype) if typed else _default_dtype(array)
    elif not typed and array.size:
        allowed = "b" if dtype.is_bool else "biu" if dtype.is_integer else "biuf"
        if kind_of(array.dtype) not in allowed and not dtype.is_complex:
            raise TypeError(f"expected {dtype.name} values; got {_brief(value)}")
        if dtype.is_integer and not _fits(array, dtype):
            raise TypeError(f"{_brief(value)} is out of range for {dtype.name}")
    with np.errstate(all="ignore"):
        return np.array(array, dtype=dtype.numpy, order="C")


def _plain(value: Any) -> Any:
    """Replace dimensions and static shapes by integers."""
    if isinstance(value, Dimension):
        if value.value is None:
            raise ValueError("an unknown dimension has no value yet; use shape(tensor), or -1")
        return value.value
    if isinstance(value, TensorShape) and value.rank == 0:
        return np.zeros(0, np.int32)
    if isinstance(value, list | tuple | TensorShape):
        return [item if type(item) in (int, float) else _plain(item) for item in value]
    return value


def _default_dtype(array: NDArray[Any]) -> DType:
    if array.dtype == np.float64:
        return dtypes.float32
    if array.dtype == np.int64 and _fits(array, dtypes.int32):
        return dtypes.int32
    return dtypes.as_dtype(array.dtype)


def _fits(array: NDArray[Any], dtype: DType) -> bool:
    return not array.size or bool(dtype.min <= int(array.min()) and int(array.max()) <= dtype.max)


def _brief(value: Any) -> str:
    return clipped(repr(value), 80)
