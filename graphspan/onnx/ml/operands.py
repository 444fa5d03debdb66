"""Reading a node's attributes as arrays, and its input as rows of features."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphspan._wording import counted
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.values import string_array
from graphspan.onnx.converting import Call
from graphspan.onnx.values import dim
from graphspan.onnx.weights import stored_array
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast

Array = NDArray[Any]

DOMAIN = "ai.onnx.ml"


def array(call: Call, *names: str) -> Array:
    """The first of these attributes that has elements, as a vector. It is empty if none has."""
    for name in names:
        value = call.get(name, [])
        if not isinstance(value, list | int | float | str):
            vector = stored_array(value, call.scope.source.file).reshape(-1)
        else:
            vector = _vector(value if isinstance(value, list) else [value])
        if vector.size:
            return vector
    return np.zeros(0, np.float32)


def _vector(items: list[Any]) -> Array:
    if items and isinstance(items[0], str):
        return string_array([item.encode(errors="surrogateescape") for item in items])
    return np.array(items, np.int64 if items and isinstance(items[0], int) else np.float32)


def required(call: Call, *names: str) -> Array:
    """`array`, for attributes of which one must have elements."""
    vector = array(call, *names)
    if not vector.size:
        raise ValueError(f"it lacks the attribute {' or '.join(map(repr, names))}")
    return vector


def sized(call: Call, name: str, count: int, default: float | None = None) -> Array:
    """An attribute, or its `_as_tensor` form, that must have `count` elements."""
    vector = array(call, name, f"{name}_as_tensor")
    if not vector.size and default is not None:
        return np.full(count, default, np.float32)
    if vector.size != count:
        raise ValueError(f"{name} must have {counted(count, 'element')}, not {vector.size}")
    return vector


def matrix(call: Call, name: str, rows: int) -> Array:
    """An attribute that holds a matrix, row after row."""
    vector = required(call, name)
    if rows < 1 or vector.size % rows:
        raise ValueError(f"the {vector.size} elements of {name} do not make {rows} equal rows")
    return vector.reshape(rows, -1)


def as_rows(x: Tensor, dtype: dtypes.DType = dtypes.float32) -> Tensor:
    """The input as a matrix of `dtype`. A vector is one row."""
    if x.spec.shape is None:
        x = shapes.reshape(x, [-1, dim(x, -1)])
    elif x.spec.rank not in (1, 2):
        raise ValueError(f"the input must be [rows, features] or one row; got {x.spec}")
    return cast(x[None] if x.spec.rank == 1 else x, dtype)
