"""Weights as blocks of 8-bit or 4-bit codes, each block with a scale."""

import math
from typing import Any

import numpy as np

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, format_shape
from graphspan.native.narrow.calls import kernels
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.array.joining import stack
from graphspan.ops.base.composite import Composite
from graphspan.ops.base.core import add_node, convert_to_tensor, emit
from graphspan.ops.base.rules import FLOAT, check_kind, check_min_rank, merged_shape
from graphspan.sharding import rules
from graphspan.sharding.rules import Rule, Specs, Via

BLOCK_SIZES = 16, 32, 64, 128, 256
SCALE_DTYPES = dtypes.float32, dtypes.float16, dtypes.bfloat16

# As in `native/narrow/quantize.c`.
_REACHES = 8.0, 6.8, 7.1, 7.4, 7.7, 8.3, 8.6, 8.9, 9.2
_TOO_LARGE = 2.0**24
# NumPy rounds this many weights at a time, so that its temporaries stay in the cache.
_SLAB = 1 << 16


def block_size_of(bits: int, block_bytes: int | None) -> int | None:
    """How many codes so many bytes hold. Raises ValueError if that is no size of a block."""
    if type(bits) is not int or bits not in (4, 8):
        raise ValueError(f"bits must be 8 or 4; got {bits!r}")
    size = None if block_bytes is None else block_bytes * 8 // bits
    if size is not None and size not in BLOCK_SIZES:
        raise ValueError(
            f"the last axis of codes has {block_bytes} bytes, which are {size} codes of {bits} "
            f"bits, but a block has one of {BLOCK_SIZES}"
        )
    return size


def check_blocks(bits: int, codes: Shape, *parameters: Shape) -> Shape:
    """Given the shapes of codes, scales and any zero points, return that of the scales."""
    check_min_rank(codes, 2, "codes")
    block_size_of(bits, codes[-1] if codes else None)
    shape = codes and codes[:-1]
    for what, own in zip(("scales", "zero_points"), parameters, strict=False):
        shape = merged_shape(f"{what} and the blocks of codes {format_shape(codes)}", own, shape)
    return shape


def infer_blocks(bits: int, codes: Spec, scales: Spec, zeros: Spec | None = None) -> Shape:
    """`check_blocks`, which also checks the dtypes."""
    if codes.dtype is not dtypes.uint8:
        raise TypeError(f"codes must be uint8; got {codes.dtype}")
    if scales.dtype not in SCALE_DTYPES:
        raise TypeError(f"scales must be float32, float16 or bfloat16; got {scales.dtype}")
    if zeros and zeros.dtype not in (dtypes.uint8, *SCALE_DTYPES):
        raise TypeError(f"zero_points must be uint8, or floats as scales are; got {zeros.dtype}")
    return check_blocks(bits, codes.shape, *[x.shape for x in (scales, zeros) if x])


def in_blocks(label: str, size: int | None, length: int | None) -> Via | None:
    """For a sharding rule: an axis of this length, whose blocks have the label."""
    if size is None or length is None:
        return None
    return Via(
        label,
        lambda start, stop: (min(start * size, length), min(stop * size, length)),
        lambda at: -(-at // size),
    )


def block_operands(codes: Any, scales: Any, zero_points: Any) -> list[Tensor]:
    """The arguments of a public function, as a node's inputs."""
    given = [convert_to_tensor(codes, name="codes"), convert_to_tensor(scales, name="scales")]
    if zero_points is None:
        return given
    return [*given, convert_to_tensor(zero_points, name="zero_points")]


@register_op("gs.QuantizeBlocks")
class QuantizeBlocks(Op):
    bits: int
    block_size: int

    certain_shape = True
    cpu_only = True

    def infer(self, weights: Spec) -> list[Spec]:
        check_kind(FLOAT, weights.dtype, "weights")
        codes = self._codes_shape(weights.shape)
        return [Spec(dtypes.uint8, codes), Spec(dtypes.float16, codes and codes[:-1])]

    def _codes_shape(self, weights: Shape) -> Any:
        block_size_of(self.bits, None)
        if type(self.block_size) is not int or self.block_size not in BLOCK_SIZES:
            raise ValueError(f"block_size must be one of {BLOCK_SIZES}; got {self.block_size!r}")
        check_min_rank(weights, 1, "weights")
        if weights is None:
            return None
        blocks = None if weights[-1] is None else -(-weights[-1] // self.block_size)
        return (*weights[:-1], blocks, self.block_size * self.bits // 8)

    def kernel(self, xp: ArrayModule, weights: Array) -> tuple[Array, Array]:
        shape = self._codes_shape(weights.shape)
        codes, scales = np.empty(shape, np.uint8), np.empty(shape[:-1], np.float16)
        matrix = weights.reshape(math.prod(shape[:-2]), weights.shape[-1])
        quantize = native.quantize if (native := kernels()) else _quantize
        with np.errstate(all="ignore"):
            matrix = matrix.astype(np.float32) if matrix.itemsize > 4 else matrix
            if codes.size and not quantize(matrix, self.bits, codes, scales):
                raise ValueError(
                    f"cannot quantise weights that reach {np.abs(matrix).max()}: they must be "
                    "finite, and small enough for float16 scales"
                )
        return codes, scales

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        rows = rules.numbered(inputs[0])[:-1]
        along = in_blocks("block", self.block_size, (inputs[0].shape or (None,))[-1])
        blocks = [*rows, along and along.label]
        return Rule([[*rows, along]], [[*blocks, None], blocks])


def _quantize(weights: Array, bits: int, codes: Array, scales: Array) -> bool:
    """`Kernels.quantize`, for an install without the native core."""
    (rows, depth), (blocks, width) = weights.shape, codes.shape[-2:]
    size, zero = width * 8 // bits, 1 << bits - 1
    codes, scales = codes.reshape(rows, -1, width), scales.reshape(rows, blocks)
    for start in range(0, rows, step := max(_SLAB // depth, 1)):
        own = slice(start, start + step)
        values = np.pad(weights[own].astype(np.float32), [(0, 0), (0, blocks * size - depth)])
        values = values.reshape(-1, size)
        low, high = values.min(1), values.max(1)
        extremes = np.where(-low >= high, low, high)
        exact = _fit_scales(values, extremes) if bits == 4 else abs(extremes) / 127 + 2.0**-25
        scales[own] = exact.reshape(-1, blocks)
        if not ((abs(extremes) < _TOO_LARGE).all() and np.isfinite(scales[own]).all()):
            return False
        rounded = scales[own].astype(np.float32).reshape(-1, 1)
        whole = _codes_of(values * np.where(rounded, 1 / rounded, 0), zero) + zero
        whole = whole.astype(np.uint8).reshape(-1, blocks, size)
        codes[own] = whole[..., ::2] | whole[..., 1::2] << 4 if bits == 4 else whole
    return True


def _codes_of(scaled: Array, zero: int) -> Array:
    return np.rint(scaled).clip(-zero, zero - 1)


def _fit_scales(values: Array, extremes: Array) -> Array:
    values = np.ascontiguousarray(values.T)
    scales, best = np.zeros_like(extremes), np.zeros_like(extremes)
    for reach in _REACHES:
        codes = _codes_of(values * (-reach / extremes), 8)
        products = (codes * values).sum(0)
        scale = products / (codes * codes).sum(0)
        scales = np.where(scale * products > best, scale, scales)
        best = np.fmax(best, scale * products)
    return scales


def quantize_blocks(
    weights: Any, bits: int, block_size: int = 32, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """Round floats of shape `[..., K]` to codes of 8 or 4 bits. Returns the codes and the scales.

    Each `block_size` values along the last axis share a scale. That is 16, 32, 64, 128 or 256, and
    the last block is padded with zeros. The codes are uint8 of shape `[..., blocks, bytes]`, with
    the first of two 4-bit codes in a byte's low half, as in onnxruntime's `MatMulNBits`. The scales
    are float16 of shape `[..., blocks]`. A code stands for `(code - 2 ** (bits - 1)) * scale`.

    An 8-bit block's scale follows from its largest magnitude. A 4-bit block's is searched for, to
    make the squared error small, and may be negative. A weight that is not finite, or too large
    for a float16 scale, fails the step.
    """
    with name_scope(name, "QuantizeBlocks", [weights]) as scope:
        weights = convert_to_tensor(weights, name="weights")
        codes, scales = add_node(QuantizeBlocks(bits, block_size), [weights], scope).outputs
        return codes, scales


@register_op("gs.DequantizeBlocks")
class DequantizeBlocks(Composite):
    bits: int

    def infer(self, codes: Spec, *parameters: Spec) -> Spec:
        shape = infer_blocks(self.bits, codes, *parameters)
        size = block_size_of(self.bits, codes.shape[-1] if codes.shape else None)
        if shape is None:
            raise ValueError("dequantize_blocks needs to know a rank; give it with set_shape()")
        check_min_rank(shape, 1, "scales")
        return Spec(dtypes.float32, (*shape[:-1], shape[-1] and size and shape[-1] * size))

    def decompose(self, codes: Tensor, scales: Tensor, zeros: Tensor | None = None) -> Tensor:
        rank = len(
            infer_blocks(self.bits, *[x.spec for x in (codes, scales, zeros) if x is not None])
            or ()
        )
        known = codes.spec.shape or [None] * (rank + 1)
        lengths: Any = shapes.lengths_of(codes, rank + 1) if None in known else known
        *rows, blocks, width = lengths
        size = width * (8 // self.bits)
        if self.bits == 4:
            codes = shapes.reshape(stack([codes % 16, codes // 16], -1), [*rows, blocks, size])

        def of_block(x: Tensor) -> Tensor:
            return shapes.expand_dims(cast(x, dtypes.float32), -1)

        zero = 1 << self.bits - 1 if zeros is None else of_block(zeros)
        values = (cast(codes, dtypes.float32) - zero) * of_block(scales)
        return shapes.reshape(values, [*rows, blocks * size])

    def kernel(self, xp: ArrayModule, codes: Array, scales: Array, zeros: Array = None) -> Array:
        check_blocks(self.bits, codes.shape, *[x.shape for x in (scales, zeros) if x is not None])
        size = codes.shape[-1] * 8 // self.bits
        if self.bits == 4:
            values = np.empty((*scales.shape, size), np.float32)
            values[..., ::2], values[..., 1::2] = codes & 15, codes >> 4
        else:
            values = codes.astype(np.float32)
        values -= 1 << self.bits - 1 if zeros is None else zeros.astype(np.float32)[..., None]
        values *= scales.astype(np.float32)[..., None]
        return values.reshape(*scales.shape[:-1], scales.shape[-1] * size)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        rows, codes = rules.numbered(outputs[0])[:-1], inputs[0].shape or (None,)
        size = block_size_of(self.bits, codes[-1])
        along = in_blocks("block", size, (outputs[0].shape or (None,))[-1])
        blocks = [*rows, along and along.label]
        return Rule([[*blocks, None], blocks, blocks][: len(inputs)], [[*rows, along]])


def dequantize_blocks(
    codes: Any, scales: Any, zero_points: Any = None, *, bits: int, name: str | None = None
) -> Tensor:
    """The float32 values `(code - zero_point) * scale`, of shape `[..., blocks * block_size]`.

    See `quantize_blocks` for the layout. `scales` may be float32, float16 or bfloat16.
    `zero_points` has the shape of `scales`, so it is not packed, and is uint8 or one of those
    floats. The default is `2 ** (bits - 1)`. The result includes the last block's padding.
    """
    with name_scope(name, "DequantizeBlocks", [codes, scales, zero_points]) as scope:
        return emit(DequantizeBlocks(bits), *block_operands(codes, scales, zero_points), name=scope)
