"""The product with a matrix that is stored as blocks of codes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Cost, Op, estimated_size, register_op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, format_shape
from graphspan.native.library import Job
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast, narrow
from graphspan.ops.base.composite import Composite
from graphspan.ops.base.core import convert_to_tensor, emit
from graphspan.ops.base.rules import check_min_rank, check_rank
from graphspan.ops.linalg import blocks
from graphspan.ops.linalg.blas import by_slabs, kernels_for
from graphspan.ops.linalg.matmul import RowsMatMul
from graphspan.sharding import rules
from graphspan.sharding.rules import Rule, Specs


@register_op("gs.BlockMatMul")
class BlockMatMul(Composite):
    """See `quantized_matmul`. The decomposition never rounds `x`."""

    bits: int
    round_x: bool

    certain_shape = True

    def infer(self, x: Spec, codes: Spec, *parameters: Spec) -> Spec:
        if x.dtype is not dtypes.float32:
            raise TypeError(f"x must be float32, float16 or bfloat16; got {x.dtype}")
        grid = blocks.infer_blocks(self.bits, codes, *parameters)
        return Spec(x.dtype, self._product_shape(x.shape, codes.shape, grid))

    def _product_shape(self, x: Shape, codes: Shape, grid: Shape) -> Shape:
        check_min_rank(x, 1, "x")
        check_rank(codes, 3, "codes")
        check_rank(grid, 2, "scales")
        columns, count = grid or (None, None)
        size = blocks.block_size_of(self.bits, codes[-1] if codes else None)
        if x and size and x[-1] is not None and count not in (None, -(-x[-1] // size)):
            raise ValueError(
                f"cannot multiply {format_shape(x)} by codes {format_shape(codes)}: {x[-1]} values "
                f"make {-(-x[-1] // size)} blocks of {size}, and not {count}"
            )
        return x and (*x[:-1], columns)

    def decompose(self, x: Tensor, codes: Tensor, *parameters: Tensor) -> Tensor:
        if codes.spec.shape is None:
            codes = shapes.ensure_shape(codes, [None] * 3)
        weights = emit(blocks.DequantizeBlocks(self.bits), codes, *parameters)
        depth = x.spec.shape[-1] if x.spec.shape else None
        if depth is None or depth != weights.shape[-1]:
            weights = weights[:, : shapes.shape(x)[-1] if depth is None else depth]
        return emit(RowsMatMul(), x, shapes.transpose(weights))

    def work(self, x: Array, codes: Array, *parameters: Array) -> int:
        return int(codes.size * (1 + math.prod(x.shape[:-1]) // 8) + x.size)

    def kernel(
        self, xp: ArrayModule, x: Array, codes: Array, scales: Array, zeros: Array = None
    ) -> Array:
        shape, bits = codes.shape, self.bits
        size = shape[2] * 8 // bits if len(shape) == 3 else 0
        if not (
            size in blocks.BLOCK_SIZES
            and x.ndim
            and scales.shape == (shape[0], -(-x.shape[-1] // size)) == shape[:2]
            and (zeros is None or zeros.shape == scales.shape)
        ):
            given = [own.shape for own in (scales, zeros) if own is not None]
            self._product_shape(x.shape, shape, blocks.check_blocks(bits, shape, *given))
        if native := kernels_for(x):
            return native.blocks(x, codes, scales, zeros, bits, self.round_x)

        def widen(part: slice) -> Array:
            own = [array[part] for array in (codes, scales, zeros) if array is not None]
            return blocks.DequantizeBlocks(bits).kernel(np, *own)[:, : x.shape[-1]].T

        return by_slabs(x, widen, np.empty((*x.shape[:-1], shape[0]), np.float32))

    def native_job(self, x: Any, codes: Any, *parameters: Spec) -> Job | None:
        if (native := kernels_for(x)) is None:
            return None
        shape = math.prod(x.shape[:-1]), x.shape[-1], codes.shape[0]
        types = [own.dtype.numpy for own in parameters]
        block_size = codes.shape[2] * 8 // self.bits
        return native.blocks_job(shape, block_size, self.bits, self.round_x, *types)

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        terms = estimated_size(inputs[0]._replace(shape=(inputs[0].shape or (None,))[-1:]))
        return Op.cost(self, inputs, outputs)._replace(flops=2 * terms * estimated_size(outputs[0]))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        x, codes = (spec.shape or (None, None) for spec in inputs[:2])
        size = None if codes[1] is None else blocks.block_size_of(self.bits, codes[-1])
        rows, along = rules.numbered(inputs[0])[:-1], blocks.in_blocks("block", size, x[-1])
        grid = ["column", along and along.label]
        given: list[Any] = [[*rows, along], [*grid, None], grid, grid]
        return Rule(given[: len(inputs)], [[*rows, "column"]], "add")


def quantized_matmul(
    x: Any,
    codes: Any,
    scales: Any,
    zero_points: Any = None,
    *,
    bits: int,
    round_x: bool = True,
    name: str | None = None,
) -> Tensor:
    """`x` of shape `[..., K]` times the transpose of an `[N, K]` matrix that is stored in blocks.

    `codes` has shape `[N, blocks, bytes]`; see `quantize_blocks` and `dequantize_blocks`. `x` is
    float32, float16 or bfloat16. The result has its dtype and shape `[..., N]`, and is summed in
    float32. A CPU reads the codes as they are stored.

    With `round_x`, a CPU may round each 32 values of `x` to integers with a scale of their own,
    which is faster: to 16 bits beside 8-bit codes, and to 8 bits beside 4-bit codes. An infinity
    in `x` then gives NaN. The gradient is that of the product without this rounding.
    """
    with name_scope(name, "QuantizedMatMul", [x, codes, scales, zero_points]) as scope:
        x = convert_to_tensor(x, name="x")
        wide = cast(x, dtypes.float32) if x.dtype in blocks.SCALE_DTYPES else x
        op, given = (
            BlockMatMul(bits, bool(round_x)),
            blocks.block_operands(codes, scales, zero_points),
        )
        return narrow(lambda own: emit(op, wide, *given, name=own), x.dtype, scope)
