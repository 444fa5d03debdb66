"""Ops that scale, fill in, pick and join features."""

import math

import numpy as np

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.ml.operands import DOMAIN, Array, array, as_rows, required
from graphspan.onnx.values import as_tensor, dim, dims, flat, product, rank, wrapped
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.array.joining import concat
from graphspan.ops.array.padding import pad
from graphspan.ops.base.core import constant
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.elementwise.logic import equal, is_nan
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.elementwise.transcendental import sqrt
from graphspan.ops.math.reductions import reduce_max, reduce_sum


def _for_each_feature(values: Array, x: Tensor) -> tuple[Tensor, Tensor]:
    """`values` as a constant, and `x`, which must have as many features unless there is one."""
    if values.size == 1:
        return constant(values[0], x.dtype), x
    # Else one feature would be broadcast to many.
    checked = shapes.ensure_shape(x, [None] * (rank(x) - 1) + [values.size])
    return constant(values, x.dtype), checked


@converts(f"{DOMAIN}.Scaler")
def _scale(call: Call, x: Tensor) -> Tensor:
    x = x if x.dtype is dtypes.float64 else cast(x, dtypes.float32)
    if (offsets := array(call, "offset")).size:
        offset, x = _for_each_feature(offsets, x)
        x -= offset
    if (scales := array(call, "scale")).size:
        scale, x = _for_each_feature(scales, x)
        x *= scale
    return cast(x, dtypes.float32)


@converts(f"{DOMAIN}.Normalizer")
def _normalize(call: Call, x: Tensor) -> Tensor:
    x, norm = cast(x, dtypes.float32), call.choice("norm", "MAX", "L1", "L2")
    if norm == "MAX":
        size = reduce_max(x, -1, keepdims=True)
    else:
        size = reduce_sum(arithmetic.abs(x) if norm == "L1" else x * x, -1, keepdims=True)
    size = where_v2(equal(size, 0), 1.0, size)
    return x / (sqrt(size) if norm == "L2" else size)


@converts(f"{DOMAIN}.Binarizer")
def _binarize(call: Call, x: Tensor) -> Tensor:
    wide = x if x.dtype.is_floating else cast(x, dtypes.float64)
    return cast(wide > call["threshold"], x.dtype)


@converts(f"{DOMAIN}.Imputer")
def _impute(call: Call, x: Tensor) -> Tensor:
    kind = "float" if x.dtype.is_floating else "int64"
    values, missing = required(call, f"imputed_value_{kind}s"), call[f"replaced_value_{kind}"]
    replacement, x = _for_each_feature(values, x)
    return where_v2(is_nan(x) if math.isnan(missing) else equal(x, missing), replacement, x)


@converts(f"{DOMAIN}.ArrayFeatureExtractor")
def _extract_features(call: Call, x: Tensor, indices: Tensor) -> Tensor:
    columns = wrapped(flat(indices), lambda: dim(x, -1))
    return gather(x[None] if rank(x) == 1 else x, columns, axis=-1)


@converts(f"{DOMAIN}.FeatureVectorizer")
def _join_features(call: Call, *inputs: Tensor) -> Tensor:
    widths = call["inputdimensions"]
    if len(widths) != len(inputs) or np.min(widths) < 0:
        raise ValueError(f"inputdimensions must hold a length for each of its {len(inputs)} inputs")
    return concat([_of_width(x, width) for x, width in zip(inputs, widths, strict=True)], 1)


def _of_width(x: Tensor, width: int) -> Tensor:
    """Each row, cut or filled with zeros."""
    if rank(x) > 2:
        x = shapes.reshape(x, [dim(x, 0), product(dims(x)[1:])])
    x = as_rows(x)[:, :width]
    x = pad(x, shapes.reshape(as_tensor([0, 0, 0, width - dim(x, 1)]), [2, 2]))
    x.set_shape([None, width])
    return x
