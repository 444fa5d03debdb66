"""The dtypes and `cast`, as in `tf.dtypes`. All are at the top level too."""

from typing import TYPE_CHECKING

from graphspan._absent import explainer
from graphspan.compat.spellings import double, half
from graphspan.graph.types.dtypes import (
    DType,
    as_dtype,
    bfloat16,
    bool,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    string,
    uint8,
    uint16,
    uint32,
    uint64,
)
from graphspan.ops.array.casting import cast

__all__ = [
    "DType",
    "as_dtype",
    "bfloat16",
    "bool",
    "cast",
    "complex64",
    "complex128",
    "double",
    "float16",
    "float32",
    "float64",
    "half",
    "int8",
    "int16",
    "int32",
    "int64",
    "string",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]


if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)
