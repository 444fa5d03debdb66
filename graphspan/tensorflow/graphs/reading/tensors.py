"""Decoding dtypes, shapes, tensors and attributes."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphspan.graph.types import dtypes
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import Shape, format_shape
from graphspan.tensorflow import schemas
from graphspan.tensorflow.graphs.reading.faults import MAX_FILLED_BYTES, MAX_RANK, Fault

# The field that lists a dtype's elements, where that is not `int_val`, and their type there.
_FIELDS = {
    "bool": ("bool_val", np.bool_),
    "int64": ("int64_val", np.int64),
    "uint32": ("uint32_val", np.uint32),
    "uint64": ("uint64_val", np.uint64),
    "float32": ("float_val", np.float32),
    "float64": ("double_val", np.float64),
    "complex64": ("scomplex_val", np.float32),
    "complex128": ("dcomplex_val", np.float64),
    "float16": ("half_val", np.int32),
    "bfloat16": ("half_val", np.int32),
    "string": ("string_val", object),
}
_MAX_LENGTH = 1 << 48


class Stored(NamedTuple):
    """A tensor as a file has it: the last of `elements` repeats until they fill `shape`."""

    elements: NDArray[Any]
    shape: tuple[int, ...]


def dtype_of(number: int) -> DType:
    """Raises ValueError for a type that graphspan lacks."""
    if (dtype := schemas.dtype_of(number)) is None:
        raise ValueError(f"graphspan has no dtype {schemas.type_name(number)}")
    return dtype


def shape_of(proto: Any) -> Shape:
    """A `TensorShapeProto`."""
    if proto.unknown_rank:
        return None
    if len(proto.dim) > MAX_RANK:
        raise Fault(f"a shape has {len(proto.dim):,} dimensions, and the limit is {MAX_RANK}")
    return tuple(dim.size if dim.size >= 0 else None for dim in proto.dim)


def stored(proto: Any) -> Stored:
    """A `TensorProto`. It takes no more memory than a multiple of its size in the file."""
    dtype, declared = dtype_of(proto.dtype), shape_of(proto.tensor_shape)
    shape = tuple(length for length in declared or () if length is not None)
    what = f"a constant is declared as {dtype.name}{format_shape(declared)}"
    if shape != declared or math.prod(filter(None, shape)) > _MAX_LENGTH:
        raise Fault(f"{what}, which is impossible")
    count, content = math.prod(shape), proto.tensor_content
    if content and dtype is dtypes.string:
        elements = _strings(content, count)
    elif content:
        if len(content) != count * dtype.size:
            raise Fault(f"{what}, but holds {len(content):,} bytes")
        elements = np.frombuffer(content, np.uint8 if dtype is dtypes.bool else dtype.numpy)
        elements = elements.astype(dtype.numpy, copy=False)
    else:
        elements = _listed(proto, dtype)
    if elements.size > count > 0:
        raise Fault(f"{what}, but lists {elements.size:,} elements")
    if elements.size < count and count * elements.itemsize > MAX_FILLED_BYTES:
        raise Fault(f"{what}, which is more than {MAX_FILLED_BYTES >> 30} GiB")
    return Stored(elements[:count], shape)


def _listed(proto: Any, dtype: DType) -> NDArray[Any]:
    field, kind = _FIELDS.get(dtype.name, ("int_val", np.int32))
    values = getattr(proto, field)
    elements: NDArray[Any] = np.fromiter(values, kind, len(values))
    if field == "half_val":
        return elements.astype(np.uint16).view(dtype.numpy)
    if dtype.is_complex:
        return elements[: elements.size // 2 * 2].view(dtype.numpy)
    return elements.astype(dtype.numpy, copy=False)


def _strings(content: bytes, count: int) -> NDArray[Any]:
    """All their lengths, as varints, and then all their bytes."""
    lengths: list[int] = []
    at = length = shift = 0
    while len(lengths) < count and at < len(content) and shift < 64:
        length, shift, at = length | (content[at] & 0x7F) << shift, shift + 7, at + 1
        if content[at - 1] < 0x80:
            lengths.append(length)
            length = shift = 0
    if len(lengths) < count or at + sum(lengths) != len(content):
        raise Fault(f"a constant does not hold the {count:,} strings that it declares")
    ends = np.cumsum([at, *lengths])
    return np.array([content[ends[i] : ends[i + 1]] for i in range(count)], object)


def attribute(proto: Any) -> Any:
    """An `AttrValue`. A dtype stays a number and a tensor a message; a function is its name."""
    kind = proto.WhichOneof("value")
    if kind == "list":
        fields = proto.list.ListFields()
        return [_plain(field.name, item) for field, items in fields for item in items]
    if kind in (None, "placeholder"):
        raise ValueError("an attribute has no value")
    return _plain(kind, getattr(proto, kind))


def _plain(kind: str, value: Any) -> Any:
    if kind == "s":
        return value.decode(errors="surrogateescape")
    return shape_of(value) if kind == "shape" else value.name if kind == "func" else value
