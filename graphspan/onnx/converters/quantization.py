"""Ops on tensors that are stored as integers, with a scale and a zero point."""

import functools
from typing import Any

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.converters.products import with_vectors
from graphspan.onnx.converters.windows import convolved, with_bias
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.reading.element_types import dtype_of
from graphspan.onnx.values import (
    along_axis_of,
    as_tensor,
    counting,
    dim,
    dims,
    flat,
    is_static,
    of_one_rank,
    product,
    scalar,
    shape,
)
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.array.creation import zeros
from graphspan.ops.array.joining import concat
from graphspan.ops.base.core import emit
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.linalg.blas import EXACT_FLOAT32
from graphspan.ops.linalg.integer_matmul import QuantizedMatMul
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.reductions import reduce_max, reduce_min


def _per_axis(parameter: Tensor, x: Tensor, axis: int, block: int = 0) -> Tensor:
    """A scale or a zero point, shaped to broadcast against `x`."""
    if parameter.spec.size == 1:
        return scalar(parameter)
    if block:
        return gather(parameter, counting(dim(x, axis)) // block, axis=axis)
    if parameter.spec.shape is None:
        parameter = flat(parameter)
    return along_axis_of(parameter, axis, x) if parameter.spec.rank == 1 else parameter


def _saturated(x: Tensor, zero: Tensor | None, dtype: dtypes.DType) -> Tensor:
    """Scaled values as integers."""
    x = arithmetic.round(x)
    x = cast(x, dtypes.float32 if dtype.size <= 2 else dtypes.float64)
    x = x if zero is None else x + cast(zero, x.dtype)
    return cast(arithmetic.clip_by_value(x, int(dtype.min), int(dtype.max)), dtype)


@converts("QuantizeLinear")
def _quantize(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    dtype = dtypes.uint8 if zero is None else zero.dtype
    dtype = dtype_of(call["output_dtype"]) if call.get("output_dtype") else dtype
    precision = scale.dtype if scale.dtype.is_floating else dtypes.float64
    precision = dtype_of(call["precision"]) if call.get("precision") else precision
    layout = x, call.get("axis", 1), call.get("block_size", 0)
    scaled = cast(x, precision) / _per_axis(cast(scale, precision), *layout)
    return _saturated(scaled, None if zero is None else _per_axis(zero, *layout), dtype)


@converts("DequantizeLinear")
def _dequantize(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    dtype = dtype_of(call["output_dtype"]) if call.get("output_dtype") else scale.dtype
    layout = x, call.get("axis", 1), call.get("block_size", 0)
    y = cast(x, dtypes.float32)
    if zero is not None:
        y -= _per_axis(cast(zero, y.dtype), *layout)
    return cast(y * _per_axis(cast(scale, y.dtype), *layout), dtype)


@converts("DynamicQuantizeLinear")
def _quantize_by_range(call: Call, x: Tensor) -> list[Tensor]:
    low, high = arithmetic.minimum(reduce_min(x), 0), arithmetic.maximum(reduce_max(x), 0)
    scale = where_v2(equal(low, high), 1, (high - low) / 255)
    zero = _saturated(-low / scale, None, dtypes.uint8)
    return [_saturated(x / scale, zero, dtypes.uint8), scale, zero]


def _per_row(parameter: Tensor) -> Tensor:
    if parameter.spec.size == 1:
        return scalar(parameter)
    if parameter.spec.shape is None:
        one = as_tensor([1])[: cast(equal(shapes.rank(parameter), 1), dtypes.int64)]
        return shapes.reshape(parameter, concat([shape(parameter), one], 0))
    return parameter[:, None] if parameter.spec.rank == 1 else parameter


@converts("MatMulInteger")
def _matmul(call: Call, a: Tensor, b: Tensor, a_zero: Any = None, b_zero: Any = None) -> Tensor:
    return with_vectors(functools.partial(_integer_product, a_zero, b_zero), a, b)


def _integer_product(a_zero: Any, b_zero: Any, a: Tensor, b: Tensor) -> Tensor:
    a_zero = zeros([], a.dtype) if a_zero is None else _per_row(a_zero)
    b_zero = zeros([], b.dtype) if b_zero is None else b_zero
    return emit(QuantizedMatMul(b.op._op.is_constant), a, b, a_zero, b_zero)


@converts("QLinearMatMul")
def _scaled_matmul(call: Call, *inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    a_scale, b_scale, scale = (cast(x, dtypes.float32) for x in (a_scale, b_scale, scale))
    factor = _per_row(a_scale) * b_scale / scalar(scale)

    def multiply(left: Tensor, right: Tensor) -> Tensor:
        return cast(_integer_product(a_zero, b_zero, left, right), dtypes.float32) * factor

    return _saturated(with_vectors(multiply, a, b), scalar(zero), zero.dtype)


@converts("ConvInteger")
def _conv(call: Call, x: Tensor, filters: Tensor, x_zero: Any = None, zero: Any = None) -> Tensor:
    x, filters = of_one_rank(x, filters)
    terms = product(dims(filters)[1:])
    fits = is_static([terms]) and terms * 255 * 255 <= EXACT_FLOAT32
    exact = dtypes.float32 if fits else dtypes.float64
    x, filters = cast(x, exact), cast(filters, exact)
    if x_zero is not None:
        x -= scalar(cast(x_zero, exact))
    if zero is not None:
        filters -= _per_axis(cast(zero, exact), filters, 0)
    return cast(convolved(call, x, filters), dtypes.int32)


@converts("QLinearConv")
def _scaled_conv(call: Call, *inputs: Any) -> Tensor:
    x, x_scale, x_zero, filters, filter_scale, filter_zero, scale, zero, *rest = inputs
    bias = rest[0] if rest else None
    total = with_bias(_conv(call, x, filters, x_zero, filter_zero), bias)
    factor = _per_axis(x_scale * filter_scale / scale, total, 1)
    return _saturated(cast(total, dtypes.float32) * factor, scalar(zero), zero.dtype)
