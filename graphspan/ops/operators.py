"""What Python's operators do on tensors and variables, under TensorFlow's node names."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from graphspan.graph import habits, hooks
from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.array import masking, slicing
from graphspan.ops.array.shapes import squeeze
from graphspan.ops.base.arguments import holds_tensor
from graphspan.ops.base.core import convert_alike, emit, is_tensor
from graphspan.ops.indexing.gathering import gather, gather_grad
from graphspan.ops.linalg import matmul
from graphspan.ops.math import ranges
from graphspan.ops.math.elementwise import arithmetic, bits, complex_numbers, division, logic


def _getitem(tensor: Any, key: Any) -> Tensor:
    if (is_tensor(key) or isinstance(key, np.ndarray)) and dtypes.bool == key.dtype:
        return masking.boolean_mask(tensor, key)
    habits.warn_of_index(tensor.name, key)
    return slicing.subscript(tensor, key)


def _matmul(a: Any, b: Any, name: str) -> Tensor:
    """As in NumPy, a vector is a row on the left and a column on the right."""
    row, column = (_rank(x) == 1 for x in (a, b))
    if not (row or column):
        return matmul.matmul(a, b, name=name)
    with name_scope(name, values=[a, b]) as scope:
        a, b = convert_alike(a=a, b=b)
        product = matmul.matmul(a[None] if row else a, b[:, None] if column else b)
        return squeeze(product, [-2] * row + [-1] * column, scope)


def _rank(x: Any) -> int | None:
    if is_tensor(x):
        rank: int | None = x.shape.rank
        return rank
    return None if holds_tensor(x) else np.ndim(x)


def _on_bools_or_bits(logical: Callable[..., Tensor], bitwise: Op) -> Callable[..., Tensor]:
    def apply(*operands: Any, name: str | None = None) -> Tensor:
        if not any(is_tensor(x) and x.dtype.is_integer for x in operands):
            return logical(*operands, name=name)
        with name_scope(name, bitwise.type, operands) as scope:
            inputs = convert_alike(**dict(zip("xy", operands, strict=False)))
            return emit(bitwise, *inputs, name=scope)

    return apply


# These name their node after the operator. The rest keep their function's default name.
_NAMED_AFTER_OPERATOR: dict[str, Callable[..., Tensor]] = {
    "add": arithmetic.add,
    "sub": arithmetic.subtract,
    "mul": arithmetic.multiply,
    "truediv": division.truediv,
    "floordiv": division.floordiv,
    "mod": division.floormod,
    "pow": arithmetic.pow,
    "matmul": _matmul,
    "and": _on_bools_or_bits(logic.logical_and, bits.BitwiseAnd()),
    "or": _on_bools_or_bits(logic.logical_or, bits.BitwiseOr()),
    "xor": _on_bools_or_bits(logic.logical_xor, bits.BitwiseXor()),
}

hooks.operators.update(
    {name: functools.partial(op, name=name) for name, op in _NAMED_AFTER_OPERATOR.items()},
    lt=logic.less,
    le=logic.less_equal,
    gt=logic.greater,
    ge=logic.greater_equal,
    neg=arithmetic.negative,
    abs=arithmetic.abs,
    invert=_on_bools_or_bits(logic.logical_not, bits.Invert()),
    getitem=_getitem,
    gather=gather,
    gather_grad=gather_grad,
    range=ranges.range,
    conj=complex_numbers.conj,
)
