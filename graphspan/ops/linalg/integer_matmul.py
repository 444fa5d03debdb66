"""The product of 8-bit matrices that have zero points."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Cost, Kernel, KernelContext, Op, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.linalg.blas import EXACT_FLOAT32, kernels_for, whole_product
from graphspan.ops.linalg.matmul import MatMul
from graphspan.sharding import rules
from graphspan.sharding.rules import Rule, Specs

_PLAIN = MatMul(False, False)
# The widest difference of two 8-bit integers.
_SPAN = 255


@register_op("QuantizedMatMul")
class QuantizedMatMul(Op):
    """`(a - a_zero) @ (b - b_zero)`, exactly, as int32.

    If `b` is one matrix, a native kernel reads it as it is stored. Otherwise the product goes
    through BLAS, and with `keep_b`, the node keeps `b - b_zero` as float32 for as long as it gets
    the same arrays. For a few rows, converting a weight takes longer than multiplying by it.
    """

    keep_b: bool

    def infer(self, a: Spec, b: Spec, a_zero: Spec, b_zero: Spec) -> Spec:
        for x, zero in (a, a_zero), (b, b_zero):
            if x.dtype not in (dtypes.int8, dtypes.uint8) or zero.dtype is not x.dtype:
                raise TypeError("each operand must be int8 or uint8, like its zero point")
        return _PLAIN.infer(Spec(dtypes.int32, a.shape), Spec(dtypes.int32, b.shape))

    def bind(self, context: KernelContext) -> Kernel:
        if not self.keep_b:
            return super().bind(context)
        xp = context.xp
        kept: list[Any] = context.state(lambda: [(None, None, None)])

        def kernel(a: Array, b: Array, a_zero: Array, b_zero: Array) -> Array:
            if (result := _natively(xp, a, b, a_zero, b_zero)) is not None:
                return result
            last_b, last_zero, centred = kept[0]
            if b is not last_b or (b_zero is not last_zero and (b_zero != last_zero).any()):
                centred = _centred(xp, b, b_zero)
                kept[0] = b, b_zero, centred
            return _multiply(xp, a, a_zero, *centred)

        return kernel

    def kernel(self, xp: ArrayModule, a: Array, b: Array, a_zero: Array, b_zero: Array) -> Array:
        result = _natively(xp, a, b, a_zero, b_zero)
        return _multiply(xp, a, a_zero, *_centred(xp, b, b_zero)) if result is None else result

    def work(self, a: Array, b: Array, *zeros: Array) -> int:
        return _PLAIN.work(a, b)

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        return _PLAIN.cost(inputs[:2], outputs)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        a, b = (
            [*rules.broadcasting(inputs[0], 2), "i", None],
            [*rules.broadcasting(inputs[1], 2), None, "k"],
        )
        zeros = [
            own[len(own) - (zero.rank or 0) :] for own, zero in zip((a, b), inputs[2:], strict=True)
        ]
        return Rule([a, b, *zeros], [[*rules.broadcasting(outputs[0], 2), "i", "k"]])


def _natively(xp: ArrayModule, a: Array, b: Array, a_zero: Array, b_zero: Array) -> Array | None:
    """None unless a kernel suits these, with a zero point for each row and column at most."""
    if xp is not np or b.ndim != 2 or a_zero.ndim > a.ndim or b_zero.ndim > 2:
        return None
    if (native := kernels_for(a)) is None:
        return None
    shape = _PLAIN.result_shape(a, b)
    try:
        of_rows, of_columns = np.empty((*shape[:-1], 1), a.dtype), np.empty((1, shape[-1]), b.dtype)
        of_rows[...], of_columns[...] = a_zero, b_zero
    except ValueError:
        return None
    return native.integers(a, b, of_rows, of_columns, np.empty(shape, np.int32))


def _centred(xp: ArrayModule, b: Array, zero: Array) -> tuple[Array, int]:
    """`b - zero`, and a bound for `whole_product`."""
    b = xp.subtract(b, zero, dtype=np.float32)
    if not b.size:
        return b, 0
    # Weights are mostly small, so whole columns often sum exactly though their largest would not.
    magnitudes = xp.abs(b)
    mean = math.ceil(_SPAN * float(magnitudes.sum(-2, dtype=np.float64).max()) / b.shape[-2])
    return b, mean if mean * b.shape[-2] <= EXACT_FLOAT32 else _SPAN * int(magnitudes.max())


def _multiply(xp: ArrayModule, a: Array, zero: Array, b: Array, bound: int) -> Array:
    _PLAIN.result_shape(a, b)
    return whole_product(xp, xp.subtract(a, zero, dtype=np.float32), b, bound, np.int32)
