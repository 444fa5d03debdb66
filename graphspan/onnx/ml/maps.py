"""Ops that make or read maps."""

import dataclasses
from typing import Any

import onnx

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.converting import CONVERTERS, Call, converts
from graphspan.onnx.ml.encoders import position_in
from graphspan.onnx.ml.operands import DOMAIN, as_rows, required
from graphspan.onnx.values import as_tensor, counting, dim, shape
from graphspan.ops.array import shapes
from graphspan.ops.array.creation import fill
from graphspan.ops.array.joining import concat
from graphspan.ops.base.core import constant
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.indexing.rows import put_rows
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.sorting import argsort

_CASTS = {
    "TO_FLOAT": onnx.TensorProto.FLOAT,
    "TO_STRING": onnx.TensorProto.STRING,
    "TO_INT64": onnx.TensorProto.INT64,
}


@dataclasses.dataclass(frozen=True)
class Map:
    """One map, as two vectors."""

    keys: Tensor
    values: Tensor


@dataclasses.dataclass(frozen=True)
class Table:
    """A sequence of maps that share their keys: a row for each map, and a column for each label."""

    values: Tensor
    labels: tuple[int | str, ...]


@converts(f"{DOMAIN}.ZipMap")
def _zip(call: Call, x: Tensor) -> Table:
    labels = tuple(call.get("classlabels_strings") or call["classlabels_int64s"])
    return Table(shapes.ensure_shape(as_rows(x), [None, len(labels)]), labels)


def _spread(values: Tensor, positions: Tensor, count: int) -> Tensor:
    """A row of `count` elements with each value at its position, unless that is -1."""
    nothing = constant([b""] if values.dtype is dtypes.string else [0], values.dtype)
    sources = put_rows(fill([count + 1], as_tensor(0)), positions + 1, counting(dim(values, 0)) + 1)
    return gather(concat([nothing, values], 0), sources[None, 1:])


def _checked(x: Any) -> Map:
    if not isinstance(x, Map):
        raise ValueError("its input must be a map")
    # This fails unless there are as many values as keys.
    return Map(x.keys, shapes.reshape(x.values, shape(x.keys)))


@converts(f"{DOMAIN}.DictVectorizer")
def _vectorize(call: Call, x: Map) -> Tensor:
    x, vocabulary = _checked(x), required(call, "string_vocabulary", "int64_vocabulary")
    # A word that is there twice fills both of its columns.
    row = _spread(x.values, position_in(vocabulary, x.keys), vocabulary.size)
    return gather(row, position_in(vocabulary, constant(vocabulary)), axis=1)


@converts(f"{DOMAIN}.CastMap")
def _cast(call: Call, x: Map) -> Tensor:
    x, to = _checked(x), _CASTS[call.choice("cast_to", *_CASTS)]
    values: Tensor = CONVERTERS["Cast"](dataclasses.replace(call, attributes={"to": to}), x.values)
    if call.choice("map_form", "DENSE", "SPARSE") == "DENSE":
        return gather(values, argsort(x.keys))[None]
    count = call["max_map"]
    return _spread(values, where_v2(x.keys < count, x.keys, -1), count)
