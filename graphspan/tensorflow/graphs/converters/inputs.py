"""What models do to raw inputs: decoding bytes, parsing Examples and looking words up."""

import math
from typing import Any

import numpy as np

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.ml.encoders import position_in
from graphspan.onnx.values import as_tensor, known
from graphspan.ops.array import shapes
from graphspan.ops.array.broadcast import broadcast_to
from graphspan.ops.base.core import Const, constant, filled_array, no_op
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.io.inputs import decoding, parsing
from graphspan.ops.math.elementwise.arithmetic import maximum
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.tensorflow.graphs.converting import Call, converts, converts_own
from graphspan.tensorflow.graphs.reading.tables import LOADERS, TABLE
from graphspan.tensorflow.graphs.reading.tensors import dtype_of, stored
from graphspan.tensorflow.graphs.values import Table


@converts("DecodeJpeg")
def _jpeg(call: Call, contents: Tensor) -> Tensor:
    return decoding.decode_jpeg(contents, call.get("channels", 0), call.get("ratio", 1))


@converts("DecodePng DecodeBmp DecodeImage")
def _image(call: Call, contents: Tensor) -> Tensor:
    expands = call.node.op == "DecodeImage" and call.get("expand_animations", True)
    dtype = call.dtype("dtype", dtypes.uint8)
    return decoding.decode_image(contents, call.get("channels", 0), dtype, None, expands)


@converts("DecodeRaw")
def _raw(call: Call, strings: Tensor) -> Tensor:
    return decoding.decode_raw(strings, call.dtype("out_type"), call.get("little_endian", True))


def _keys(vector: Tensor) -> list[str]:
    value = vector.op._op.value if isinstance(vector.op._op, Const) else known(vector)
    if value is None:
        raise ValueError("the names of its features must be constants")
    return [key.decode() for key in value.reshape(-1)]


@converts(
    "ParseExample ParseExampleV2 ParseSingleExample",
    "sparse_indices sparse_values sparse_shapes dense_values",
)
def _parse(call: Call, serialized: Tensor, *inputs: Tensor) -> list[Tensor]:
    if call.get("ragged_value_types"):
        raise ValueError("graphspan has no ragged tensors, so features must be dense or VarLen")
    types, sparse_types = (
        list(map(dtype_of, call.get(key, []))) for key in ("Tdense", "sparse_types")
    )
    defaults = inputs[len(inputs) - len(types) :]
    if call.node.op == "ParseSingleExample":
        names = [*call.get("sparse_keys", []), *call.get("dense_keys", [])]
    else:
        end = 3 if call.node.op == "ParseExampleV2" else len(inputs) - len(types)
        names = [key for vector in inputs[1:end] for key in _keys(vector)]
    sparse_keys, keys = names[: len(sparse_types)], names[len(sparse_types) :]
    features: dict[str, Any] = {
        key: parsing.VarLenFeature(dtype)
        for key, dtype in zip(sparse_keys, sparse_types, strict=True)
    }
    for key, dtype, shape, default in zip(keys, types, call["dense_shapes"], defaults, strict=True):
        if shape and shape[0] is None:
            features[key] = parsing.FixedLenSequenceFeature(shape[1:], dtype, True, default)
        else:
            is_required = default.spec.size == 0
            features[key] = parsing.FixedLenFeature(shape, dtype, None if is_required else default)
    parsed = parsing.parse_example(serialized, features)
    parts = [parsed[key][part] for part in range(3) for key in sparse_keys]
    return [*parts, *(parsed[key] for key in keys)]


@converts_own(TABLE)
def _table(call: Call) -> Table:
    (keys, key_shape), (values, value_shape) = stored(call["keys"]), stored(call["values"])
    # Keys differ, so they are all listed. Values may repeat their last.
    if not keys.size == math.prod(key_shape) == math.prod(value_shape):
        raise ValueError("it does not have one value for each of its keys")
    return Table(keys, filled_array(values, (keys.size,), False))


@converts(" ".join(LOADERS), any_values=True)
def _load(call: Call, table: Table, keys: Tensor, values: Tensor) -> Any:
    return no_op()


@converts("LookupTableFindV2", any_values=True)
def _find(call: Call, table: Table, x: Tensor, default: Tensor) -> Tensor:
    if not table.keys.size:
        return broadcast_to(default, shapes.shape(x))
    places = position_in(table.keys, x)
    return where_v2(places < 0, default, gather(constant(table.values), maximum(places, 0)))


@converts("LookupTableSizeV2", any_values=True)
def _size(call: Call, table: Table) -> Tensor:
    return as_tensor(np.unique(table.keys).size)
