"""Operators on traced Python numbers, which follow Python's rules where NumPy's differ."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan.numpy.core import ufuncs
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.operands import apply, as_array
from graphspan.ops.numpy.ufuncs import EXACT_OPERATORS, ExactInteger

_TYPES = {"b": bool, "i": int, "f": float, "c": complex}
# `not` cannot be traced, so `~` stands for it.
_LOGICAL = np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert
# Counting in such steps never reaches the end of int64.
_MAX_STEP = 1 << 16


def is_python_number(operand: Any) -> bool:
    """For an Array or a Python number."""
    return type(operand) is not Array or operand._python_type is not None


def compute(ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    """The operator that this ufunc stands for. At least one operand is traced."""
    if ufunc is np.divmod:
        return compute(np.floor_divide, operands), compute(np.remainder, operands)
    if ufunc not in _LOGICAL:
        operands = [_as_type(x, int) if _type_of(x) is bool else x for x in operands]
    last = operands[-1]
    if ufunc is np.power and type(last) is int and last < 0 and _type_of(operands[0]) is int:
        operands = [operands[0], float(last)]
    if all(_type_of(x) is int for x in operands) and _may_differ(ufunc, operands):
        result = apply(ExactInteger(ufunc.__name__), *[as_array(x, np.int64) for x in operands])
    else:
        result = ufuncs.call(ufunc, operands)
    result._python_type = _TYPES[result.dtype.kind]
    return result


def _type_of(number: Any) -> Any:
    return number._python_type if type(number) is Array else type(number)


def _as_type(number: Any, kind: type) -> Any:
    if type(number) is not Array:
        return kind(number)
    converted = number.astype(kind)
    converted._python_type = kind
    return converted


def _may_differ(ufunc: np.ufunc, operands: Sequence[Any]) -> bool:
    """From int64 arithmetic, which is quicker in a loop since it can be fused."""
    if ufunc in (np.add, np.subtract):
        return not any(type(x) is int and abs(x) <= _MAX_STEP for x in operands)
    if ufunc in (np.floor_divide, np.remainder, np.right_shift):
        return type(operands[1]) is not int or operands[1] <= 0
    return ufunc.__name__ in EXACT_OPERATORS
