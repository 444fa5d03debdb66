"""The values that the core can compute, and the inner loops with which it does."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan._bfloat16 import is_bfloat16
from graphspan.native import library
from graphspan.ops.base.accumulation import MAX_CHAIN
from graphspan.worker.executor.expressions.positions import Dims
from graphspan.worker.executor.expressions.values import Function, Mapped, Reduced, Value
from graphspan.worker.executor.expressions.views import broadcast, unshaped, viewed
from graphspan.worker.fusion.numpy_loops import InnerLoop, numpy_loop
from graphspan.worker.fusion.symbols import UnsuitableError

DOUBLE = np.dtype(np.float64)
# A total of no more elements is left to NumPy's own loop.
SHORT_TOTAL = MAX_CHAIN

# A large pass is cut into parts, by its size alone, so that threads change no bit.
_PART_SIZE, _MAX_PARTS = 1 << 15, 32

_TOTALS = np.add, np.maximum, np.minimum


def count_parts(size: int) -> int:
    """For a pass over so many elements."""
    return max(1, min(size // _PART_SIZE, _MAX_PARTS))


def is_numeric(dtype: np.dtype[Any]) -> bool:
    """Whether a pass can compute such elements."""
    return dtype.kind in "biufc"


def is_storable(dtype: np.dtype[Any]) -> bool:
    """Whether a buffer can hold them, for a pass to copy or a kernel to read."""
    return is_numeric(dtype) or is_bfloat16(dtype)


def inner_loop(function: Function, dtypes: Sequence[np.dtype[Any]]) -> InnerLoop:
    """For inputs and an output of these dtypes. Raises UnsuitableError if there is none."""
    if not isinstance(function, str):
        try:
            return numpy_loop(function, tuple(dtypes))
        except Exception as error:  # This part of NumPy is not stable.
            raise UnsuitableError(f"NumPy offers no loop for {function.__name__}") from error
    if function == "cast":
        name = f"cast_{dtypes[0].name}_{dtypes[1].name}"
    elif function.startswith("total_"):
        name = f"{function}_{dtypes[1].name}"
    else:
        name = f"{function}_{dtypes[-1].itemsize}"
    core = library.core()
    if core is None or not (address := core.gs_inner_loop(name.encode())):
        raise UnsuitableError(f"the core has no loop {name}")
    return InnerLoop(address, 0, 0)


def mapped(function: Function, dtype: np.dtype[Any], *operands: Value) -> Value:
    """The function of operands that broadcast together."""
    # Of the ufuncs on numbers, only this one raises for some values.
    if not is_numeric(dtype) or (function is np.power and dtype.kind == "i"):
        raise UnsuitableError("it can fail")
    inner_loop(function, [*(operand.dtype for operand in operands), dtype])
    shape = np.broadcast_shapes(*[operand.shape for operand in operands])
    return Mapped(shape, dtype, tuple([broadcast(own, shape) for own in operands]), function)


def cast(value: Value, dtype: np.dtype[Any]) -> Value:
    """Like `astype`."""
    return value if value.dtype == dtype else mapped("cast", dtype, value)


def reduced(function: np.ufunc, value: Value, axes: Dims) -> Value:
    """Like `function.reduce` with `keepdims`, in the dtype of `value`."""
    dtype, initial = value.dtype, _initial(function, value.dtype)
    shape = tuple([1 if axis in axes else n for axis, n in enumerate(value.shape)])
    if not value.size or (dtype.kind not in "biu" and dtype.char not in "fdFD"):
        raise UnsuitableError("it is empty, or needs a wider accumulator")
    inner_loop(function, [dtype] * 3)
    count = math.prod(value.shape[axis] for axis in axes)
    if count == 1:
        return value
    if dtype.kind == "f" and count > SHORT_TOTAL:
        if count == value.size and function in _TOTALS:
            width = library.LANES * count_parts(count)
            lanes = Reduced((width,), DOUBLE, (unshaped(value),), function, initial, True)
            return viewed(cast(reduced(function, lanes, (0,)), dtype), lambda x: x.reshape(shape))
        if function is np.add:
            value = cast(value, DOUBLE)
    if dtype.kind == "c" and count > SHORT_TOTAL:
        value = cast(value, np.dtype(np.complex128))
    return cast(Reduced(shape, value.dtype, (value,), function, initial), dtype)


def _initial(function: np.ufunc, dtype: np.dtype[Any]) -> Any:
    if function in (np.maximum, np.minimum) and dtype.kind in "fiu":
        ends = (
            (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
        return ends[function is np.minimum]
    if function not in (np.add, np.logical_or, np.logical_and):
        raise UnsuitableError(f"a pass cannot reduce with {function.__name__}")
    return function.identity


def dot(first: Value, second: Value) -> Value:
    """The sum of the products of two vectors, which can then share a pass with what makes them."""
    a, b = unshaped(first), unshaped(second)
    if a.shape != b.shape:
        a, b = (viewed(own, lambda x: x.reshape(-1)) for own in (first, second))
    return reduced(np.add, mapped(np.multiply, a.dtype, a, b), tuple(range(len(a.shape))))
