"""Warnings for what NumPy does to each element, and TensorFlow 1 silently does otherwise."""

import dis
import numbers
from types import FrameType
from typing import Any

import numpy as np

from graphspan._bfloat16 import kind_of
from graphspan.graph.user_code import is_own_code, warn

_LIST_SEARCHES = frozenset({"index", "count", "remove"})


def warn_of_comparison(name: str, other: Any, caller: FrameType) -> None:
    """Warn if `caller` has applied `==` or `!=` to the tensor `name` and numbers."""
    if _is_numbers(other) and not is_own_code(caller) and not _is_searching(caller):
        warn(
            f"`==` and `!=` do not compare the elements of {name!r}: they ask whether both sides "
            "are the same object, and give one Python bool; use equal() or not_equal()"
        )


def _is_numbers(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(map(_is_numbers, value))
    if isinstance(value, np.ndarray | np.generic):
        return kind_of(value.dtype) in "biufc"
    return isinstance(value, numbers.Number)


def _is_searching(frame: FrameType) -> bool:
    """Whether the comparison comes from looking through a list, which may well be a mixed one."""
    instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    if instruction == "COMPARE_OP":
        return False
    return instruction == "CONTAINS_OP" or not _LIST_SEARCHES.isdisjoint(frame.f_code.co_names)


def warn_of_membership(name: str, item: Any) -> None:
    """Warn if numbers are looked for in the tensor `name`."""
    if _is_numbers(item):
        warn(f"`in` does not look at the elements of {name!r}; use reduce_any(equal(...))")


def warn_of_index(name: str, key: Any) -> None:
    """Warn if NumPy would pick rows by `key`. It never did for a list that holds a slice."""
    if isinstance(key, list) and not any(
        item is None or item is ... or isinstance(item, slice | list | bool) for item in key
    ):
        warn(
            f"a list does not pick rows of {name!r}: a[[i, j]] means a[i, j]; "
            "use gather(a, [i, j]) for the rows, or leave out the inner brackets"
        )


def warn_of_changed_values(value: Any, dtype: np.dtype[Any]) -> None:
    """Warn if a NumPy operand does not survive taking the other operand's integer dtype."""
    if dtype.kind not in "iu" or not isinstance(value, np.ndarray | np.generic):
        return
    with np.errstate(all="ignore"):
        if np.can_cast(value.dtype, dtype) or np.array_equal(value.astype(dtype), value):
            return
    warn(
        f"a NumPy operand of {value.dtype} becomes {dtype}, like the other operand, which changes "
        "its values; convert the other with cast()"
    )


def warn_of_lost_digits(value: Any, dtype: np.dtype[Any]) -> None:
    """Warn if a float64 array is rounded to `dtype`, which only a Python float has asked for."""
    if dtype != np.float32 or not isinstance(value, np.ndarray) or value.dtype != np.float64:
        return
    with np.errstate(all="ignore"):
        if np.array_equal(value.astype(dtype), value, equal_nan=True):
            return
    warn(
        "a NumPy array of float64 is rounded to float32, because a Python float comes before it; "
        "pass constant(array) to keep float64, or convert the array to float32"
    )
