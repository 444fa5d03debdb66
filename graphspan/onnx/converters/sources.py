"""Ops that make tensors from attributes, shapes or chance."""

from typing import Any

import numpy as np

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx import weights
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.reading.element_types import dtype_of
from graphspan.onnx.values import as_tensor, counting, dims, known, of_rank, scalar, shape
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast, widen
from graphspan.ops.array.creation import fill, ones_like
from graphspan.ops.base.core import constant
from graphspan.ops.math import ranges
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.random import distributions
from graphspan.ops.random.sampling import categorical

_LITERALS = {"float": dtypes.float32, "int": dtypes.int64, "string": dtypes.string}


@converts("Constant")
def _constant(call: Call) -> Tensor:
    if len(call.attributes) != 1:
        raise ValueError(f"it needs one attribute with its value, not {len(call.attributes)}")
    ((key, value),) = call.attributes.items()
    if key == "value":
        return call.scope.stored(value)
    if key == "sparse_value":
        return constant(weights.sparse_array(value, call.scope.source.file))
    return constant(value, _LITERALS[key.removeprefix("value_").removesuffix("s")])


@converts("ConstantOfShape")
def _constant_of_shape(call: Call, lengths: Tensor) -> Tensor:
    value: Any = np.float32(0)
    if (stored := call.get("value")) is not None:
        dtype_of(stored.data_type)
        value = weights.stored_array(stored, call.scope.source.file).reshape(())
    return fill(lengths, constant(value))


@converts("Shape")
def _shape(call: Call, x: Tensor) -> Tensor:
    start, end = call.get("start", 0), call.get("end")
    return shape(x) if (start, end) == (0, None) else shape(x)[start:end]


@converts("Size")
def _size(call: Call, x: Tensor) -> Tensor:
    return shapes.size(x, out_type=dtypes.int64)


@converts("Range")
def _range(call: Call, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    dtype = start.dtype
    start, limit, delta = (widen(scalar(x)) for x in (start, limit, delta))
    # ONNX's range is empty where ours would fail, when it steps away from its limit.
    step = known(delta)
    if step is None:
        limit = where_v2(equal(limit > start, delta > 0), limit, start)
    else:
        limit = (arithmetic.maximum if step > 0 else arithmetic.minimum)(limit, start)
    return cast(ranges.range(start, limit, delta), dtype)


def diagonals(rows: Any, columns: Any) -> Tensor:
    """A matrix that says how far above the main diagonal each element is."""
    return counting(columns) - counting(rows)[:, None]


@converts("EyeLike")
def _eye_like(call: Call, x: Tensor) -> Tensor:
    return cast(equal(diagonals(*dims(of_rank(x, 2))), call["k"]), _dtype(call, x))


def _dtype(call: Call, like: Any) -> dtypes.DType:
    return dtype_of(call["dtype"]) if call.get("dtype") else like.dtype


def _seed(call: Call) -> int | None:
    seed = call.get("seed")
    return int(np.float32(seed).view(np.uint32)) if isinstance(seed, float) else seed


@converts("RandomNormal", "RandomNormalLike")
def _random_normal(call: Call, like: Tensor | None = None) -> Tensor:
    lengths = call["shape"] if like is None else shape(like)
    mean, scale = call["mean"], call["scale"]
    return distributions.random_normal(lengths, mean, scale, _dtype(call, like), _seed(call))


@converts("RandomUniform", "RandomUniformLike")
def _random_uniform(call: Call, like: Tensor | None = None) -> Tensor:
    lengths = call["shape"] if like is None else shape(like)
    low, high = call["low"], call["high"]
    return distributions.random_uniform(lengths, low, high, _dtype(call, like), _seed(call))


@converts("Bernoulli")
def _bernoulli(call: Call, p: Tensor) -> Tensor:
    return cast(
        distributions.random_uniform(shape(p), 0, 1, p.dtype, _seed(call)) < p, _dtype(call, p)
    )


@converts("Multinomial")
def _multinomial(call: Call, logits: Tensor) -> Tensor:
    return categorical(logits, call["sample_size"], _dtype(call, None), _seed(call))


@converts("Dropout")
def _dropout(call: Call, x: Tensor, ratio: Any = None, training: Any = None) -> list[Tensor]:
    if training is None or (known(training) is not None and not known(training)):
        mask = dtypes.bool if call.version >= 10 else x.dtype
        return [x, ones_like(x, mask)] if call.output_count > 1 else [x]
    rate = as_tensor(0.5 if ratio is None else ratio, x.dtype) * cast(training, x.dtype)
    kept = distributions.random_uniform(shape(x), 0, 1, x.dtype, _seed(call)) >= rate
    return [where_v2(kept, x / (1 - rate), 0), kept]
