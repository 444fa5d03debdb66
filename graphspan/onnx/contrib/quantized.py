"""Weights in blocks of 4-bit or 8-bit codes, which reach the kernels as they are stored."""

import math
from typing import Any

import numpy as np
from onnx import TensorProto

from graphspan.graph.defaults import init_scope
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import format_shape
from graphspan.onnx import weights
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.reading.element_types import is_narrow, type_name
from graphspan.onnx.values import dim, dims, plus, rank, wrapped
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.array.creation import zeros_like
from graphspan.ops.array.joining import stack
from graphspan.ops.array.keeping_reshape import keeping_reshape
from graphspan.ops.array.padding import pad
from graphspan.ops.base.core import constant, emit
from graphspan.ops.base.rules import normalize_axis
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.linalg.blocks import BLOCK_SIZES, dequantize_blocks
from graphspan.ops.linalg.quantized_matmul import quantized_matmul
from graphspan.ops.math.elementwise.bits import BitwiseXor
from graphspan.ops.math.elementwise.selection import where_v2

# The `accuracy_level` that allows the input to be rounded to int8.
_INT8_INPUT = 4
# It adds 8 to each of the two signed codes in a byte.
_SIGN_BITS = 0x88


@converts("com.microsoft.MatMulNBits")
def _matmul(
    call: Call,
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    _groups: None = None,
    bias: Tensor | None = None,
) -> Tensor:
    bits, size = _bits_and_size(call, call["block_size"])
    grid = [call["N"], math.ceil(call["K"] / size)]
    if x.spec.rank and x.shape[-1] != call["K"]:
        x = shapes.ensure_shape(x, [*[None] * (x.spec.rank - 1), call["K"]])
    codes = _shaped(call, codes, [*grid, size * bits // 8], "B")
    scales = _shaped(call, scales, grid, "scales")
    zeros = None if zeros is None else _zero_points(call, zeros, grid, bits)
    round_x = call.get("accuracy_level") == _INT8_INPUT
    return plus(quantized_matmul(x, codes, scales, zeros, bits=bits, round_x=round_x), bias)


def _bits_and_size(call: Call, size: int) -> tuple[int, int]:
    if (bits := call.get("bits", 4)) not in (4, 8):
        raise ValueError(f"bits must be 4 or 8; got {bits}")
    if size not in BLOCK_SIZES:
        raise ValueError(f"block_size must be one of {BLOCK_SIZES}; got {size}")
    return bits, size


def _shaped(call: Call, x: Tensor, shape: list[int], what: str) -> Tensor:
    """Older files have flat scales. As a constant of the right shape, they need no step."""
    if x.spec.size not in (None, math.prod(shape)):
        raise ValueError(f"{what} must have the shape {format_shape(tuple(shape))}; got {x.spec}")
    if x.spec.shape == tuple(shape):
        return x
    if (stored := call.scope.source.stored.get(x)) is None:
        return shapes.reshape(x, shape)
    with init_scope():
        return call.scope.stored(weights.restated(stored, shape, stored.data_type), what)


def _zero_points(call: Call, zeros: Tensor, grid: list[int], bits: int) -> Tensor:
    """One for each block. Stored ones are unpacked here, and not by each step."""
    if bits == 8 or zeros.dtype is not dtypes.uint8:
        return _shaped(call, zeros, grid, "zero_points")
    *rows, blocks = grid
    pairs = _shaped(call, zeros, [*rows, (blocks + 1) // 2], "zero_points")
    if (stored := call.scope.source.stored.get(pairs)) is None:
        return shapes.reshape(stack([pairs % 16, pairs // 16], -1), [*rows, -1])[..., :blocks]
    packed = weights.stored_array(stored, call.scope.source.file)
    return _kept(np.stack([packed & 15, packed >> 4], -1).reshape(*rows, -1)[..., :blocks])


def _kept(zero_points: Any) -> Tensor:
    with init_scope():
        return constant(zero_points, dtypes.uint8, name="zero_points")


@converts("com.microsoft.GatherBlockQuantized")
def _gather(
    call: Call, data: Tensor, indices: Tensor, scales: Tensor, zeros: Tensor | None = None
) -> Tensor:
    bits, size = _bits_and_size(call, call.get("block_size", 128))
    if data.spec.size is None:
        raise ValueError("the shape of data must be known")
    *rows, length = dims(data)
    given = call.get("gather_axis", 0), call.get("quantize_axis", 1)
    axis, blocked = (normalize_axis(own, len(rows) + 1) for own in given)
    if blocked != len(rows) or axis == blocked:
        raise ValueError("quantize_axis must be the last axis, and gather_axis another")
    stored = call.scope.source.stored.get(data)
    if stored is not None and is_narrow(stored):
        bits, grid = 4, [*rows, math.ceil(length / size)]
        data, zeros = _as_bytes(call, stored), _nibble_zero_points(call, stored, zeros, grid)
    else:
        length *= 8 // bits
        grid = [*rows, math.ceil(length / size)]
        zeros = None if zeros is None else _zero_points(call, zeros, grid, bits)
    scales = _shaped(call, scales, grid, "scales")

    picks = wrapped(indices, lambda: rows[axis])
    is_inside = (picks >= 0) & (picks < rows[axis])
    picks = where_v2(is_inside, picks, 0)
    codes, scales = gather(data, picks, axis=axis), gather(scales, picks, axis=axis)
    if zeros is not None:
        zeros = gather(zeros, picks, axis=axis)
    elif stored is not None and stored.data_type == TensorProto.UINT4:
        zeros = zeros_like(scales, dtypes.uint8)
    if stored is not None and stored.data_type == TensorProto.INT4:
        codes = emit(BitwiseXor(), codes, constant(_SIGN_BITS, dtypes.uint8))
    values = dequantize_blocks(
        _in_blocks(codes, grid[-1], size * bits // 8), scales, zeros, bits=bits
    )
    is_inside = is_inside[(..., *[None] * (len(grid) - 1 - axis))]
    return cast(where_v2(is_inside, values[..., :length], 0), scales.dtype)


def _as_bytes(call: Call, stored: TensorProto) -> Tensor:
    """A tensor of 4-bit integers, with two in each element."""
    if stored.data_type not in (TensorProto.INT4, TensorProto.UINT4):
        raise ValueError(f"data must be int4, uint4 or uint8; got {type_name(stored.data_type)}")
    *rows, length = stored.dims
    if length % 2:
        raise ValueError(f"the last axis of 4-bit data must have an even length; got {length}")
    with init_scope():
        packed = weights.restated(stored, [*rows, length // 2], TensorProto.UINT8)
        return call.scope.laid_out(stored.name, call.scope.stored(packed, "data"))


def _nibble_zero_points(
    call: Call, data: TensorProto, zeros: Tensor | None, grid: list[int]
) -> Tensor | None:
    """The zero points of 4-bit integers, for codes that have been made unsigned."""
    if zeros is None:
        return None
    stored = call.scope.source.stored.get(zeros)
    if stored is None or stored.data_type != data.data_type or list(stored.dims) != grid:
        kind = f"{type_name(data.data_type)}{format_shape(tuple(grid))}"
        raise ValueError(f"zero_points must be a weight of {kind}")
    values = weights.stored_array(stored, call.scope.source.file)
    return _kept(values + 8 if data.data_type == TensorProto.INT4 else values)


def _in_blocks(codes: Tensor, blocks: int, block_bytes: int) -> Tensor:
    """Rows of bytes, cut into blocks, of which the last is padded."""
    if missing := blocks * block_bytes - dim(codes, -1):
        codes = pad(codes, [[0, 0]] * (rank(codes) - 1) + [[0, missing]])
    return keeping_reshape(codes, [0] * (rank(codes) - 1) + [blocks, block_bytes])
