"""What Python's operators do on tensors and variables, under TensorFlow's node names."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from graphspan.graph import dtypes, hooks
from graphspan.graph.tensor import Tensor
from graphspan.ops import arithmetic, division, logic, masking, matmul, slicing
from graphspan.ops.core import is_tensor


def _getitem(tensor: Any, key: Any) -> Tensor:
    if (is_tensor(key) or isinstance(key, np.ndarray)) and dtypes.bool == key.dtype:
        return masking.boolean_mask(tensor, key)
    return slicing.subscript(tensor, key)


# These name their node after the operator. The rest keep their function's default name.
_NAMED_AFTER_OPERATOR: dict[str, Callable[..., Tensor]] = {
    "add": arithmetic.add,
    "sub": arithmetic.subtract,
    "mul": arithmetic.multiply,
    "truediv": division.truediv,
    "floordiv": division.floordiv,
    "mod": division.floormod,
    "pow": arithmetic.pow,
    "matmul": matmul.matmul,
    "and": logic.logical_and,
    "or": logic.logical_or,
    "xor": logic.logical_xor,
}

hooks.operators.update(
    {name: functools.partial(op, name=name) for name, op in _NAMED_AFTER_OPERATOR.items()},
    lt=logic.less,
    le=logic.less_equal,
    gt=logic.greater,
    ge=logic.greater_equal,
    neg=arithmetic.negative,
    abs=arithmetic.abs,
    invert=logic.logical_not,
    getitem=_getitem,
)
