"""Turning a model's stored tensors into constants.

`file` is the model's file, beside which its external data lies, or None if it has none.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from graphspan.graph.defaults import name_scope
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.reading.element_types import bits, dtype_of, is_narrow, type_name
from graphspan.onnx.reading.external_data import external_range
from graphspan.ops.array.casting import cast
from graphspan.ops.array.shapes import reshape
from graphspan.ops.base.core import constant
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.io.external import external_constant
from graphspan.wire.memory.pool import SMALL_BYTES


def stored_array(tensor: TensorProto, file: Path | None) -> NDArray[Any]:
    """The tensor's elements. Those of a narrow type are widened to float32, int8 or uint8."""
    kind = type_name(tensor.data_type)
    bits(tensor)  # Refuses a type that cannot be widened.
    if tensor.data_location == TensorProto.EXTERNAL:
        path, offset, length = external_range(tensor, file)
        with path.open("rb") as stream:
            stream.seek(offset)
            data = stream.read(length)
        tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
    if tensor.data_type == TensorProto.STRING:
        return np.array(list(tensor.string_data), object).reshape(tuple(tensor.dims))
    array = numpy_helper.to_array(tensor)
    if is_narrow(tensor):
        with np.errstate(invalid="ignore"):  # A signalling NaN.
            return array.astype({"i": np.int8, "u": np.uint8}.get(kind[0], np.float32))
    return array


def sparse_array(sparse: onnx.SparseTensorProto, file: Path | None) -> NDArray[Any]:
    """The dense form of a sparse tensor."""
    values, indices = stored_array(sparse.values, file), stored_array(sparse.indices, file)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    if indices.ndim == 1:
        dense.reshape(-1)[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense


def restated(tensor: TensorProto, dims: Sequence[int], data_type: int) -> TensorProto:
    """The same bytes, as a tensor of another shape and type."""
    other = TensorProto()
    other.CopyFrom(tensor)
    other.dims[:], other.data_type = dims, data_type
    return other


def stored_constant(tensor: TensorProto, file: Path | None, name: str) -> Tensor:
    """A constant with the tensor's elements. Large external data stays in its file."""
    if tensor.data_location == TensorProto.EXTERNAL:
        path, offset, length = external_range(tensor, file)
        if not is_narrow(tensor):
            return external_constant(path, offset, dtype_of(tensor.data_type), tensor.dims, name)
        # A model that is one file is small enough to be widened once, here.
        if path != file and length > SMALL_BYTES and bits(tensor) in (2, 4, 8):
            return _widened_by_each_step(tensor, path, offset, length, name)
    return constant(stored_array(tensor, file), name=name)


def _widened_by_each_step(
    tensor: TensorProto, path: Path, offset: int, length: int, name: str
) -> Tensor:
    """The stored bytes go to the task as they are, and index a table of what each one means."""
    dims = 256, 8 // bits(tensor)
    meanings = TensorProto(dims=dims, data_type=tensor.data_type, raw_data=bytes(range(256)))
    with name_scope(name) as scope:
        packed = external_constant(path, offset, dtypes.uint8, [length], "packed")
        elements = gather(constant(stored_array(meanings, None)), cast(packed, dtypes.int32))
        return reshape(reshape(elements, [-1])[: math.prod(tensor.dims)], list(tensor.dims), scope)
