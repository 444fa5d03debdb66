"""ONNX's element types, and the dtypes that stand for them."""

import re

import onnx
from onnx import TensorProto

from graphspan.graph.types import dtypes

_DTYPES: dict[int, dtypes.DType] = {
    onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy): dtype
    for dtype in dtypes.ALL
    if not dtype.is_complex
}


def type_name(element_type: int) -> str:
    """ONNX's name for an element type, in lower case."""
    known = element_type in TensorProto.DataType.values()
    return TensorProto.DataType.Name(element_type).lower() if known else f"type {element_type}"


def has_dtype(element_type: int) -> bool:
    """Whether graphspan has tensors of this ONNX element type."""
    return element_type in _DTYPES


def dtype_of(element_type: int) -> dtypes.DType:
    """The dtype for an ONNX element type. Raises ValueError if there is none."""
    if not has_dtype(element_type):
        raise ValueError(
            f"graphspan has no {type_name(element_type)} tensors; "
            "export the model with float32, float16, bfloat16 or 8-bit integers"
        )
    return _DTYPES[element_type]


def is_narrow(tensor: TensorProto) -> bool:
    """Whether the elements have a type that graphspan lacks, such as float8 or int4."""
    return not has_dtype(tensor.data_type)


def bits(tensor: TensorProto) -> int:
    """The width of an element. Those of the narrow types are packed."""
    if not is_narrow(tensor):
        return 8 * dtype_of(tensor.data_type).size
    match = re.match(r"(?:float|u?int)(\d+)", type_name(tensor.data_type))
    return int(match[1]) if match else dtype_of(tensor.data_type).size
