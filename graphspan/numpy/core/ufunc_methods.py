"""`Array.__array_ufunc__` and the operators; and `reduce`, `accumulate`, `outer` and `at`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from graphspan._bfloat16 import kind_of
from graphspan.graph import hooks
from graphspan.graph.types.dtypes import as_dtype
from graphspan.numpy.core import memory_order, python_numbers, ufuncs
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import FUNCTIONS, deliver, name_of
from graphspan.numpy.core.fallback import run_in_numpy
from graphspan.numpy.core.indexing import as_indices, put
from graphspan.numpy.core.operands import (
    PYTHON_NUMBERS,
    UnsupportedError,
    apply,
    as_array,
    cast,
    checked_dtype,
    in_order,
    laid_out,
)
from graphspan.numpy.core.reshaping import broadcast_to, reshape
from graphspan.numpy.core.subscripts import read_subscript
from graphspan.numpy.deferred.traces import working_in
from graphspan.ops.math.elementwise.selection import SelectV2
from graphspan.ops.math.reductions import All, AnyOp, Max, Min, Prod, Reduction, Sum
from graphspan.ops.math.scans import Cumprod, Cumsum, Scan
from graphspan.ops.numpy.ufuncs import Ufunc, UfuncAccumulate, UfuncReduce

_REDUCTIONS: dict[np.ufunc, type[Reduction]] = {
    **{np.add: Sum, np.multiply: Prod, np.maximum: Max, np.minimum: Min},
    **{np.logical_and: All, np.logical_or: AnyOp},
}
_SCANS: dict[np.ufunc, type[Scan]] = {np.add: Cumsum, np.multiply: Cumprod}
# What these come to on bools, or on integers.
_ON_BOOLS: dict[Any, np.ufunc] = {
    **dict.fromkeys([np.add, np.maximum, np.fmax, np.bitwise_or], np.logical_or),
    **dict.fromkeys([np.multiply, np.minimum, np.fmin, np.bitwise_and], np.logical_and),
}
_ON_INTEGERS: dict[Any, np.ufunc] = {np.fmax: np.maximum, np.fmin: np.minimum}
_NONE: Any = np._NoValue


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = _NONE,
    where: Any = True,
) -> Any:
    """`ufunc.reduce`."""
    x, target = as_array(array), _only(out)
    if ufuncs.op_for(ufunc) is not Ufunc:
        raise UnsupportedError(f"the workers cannot reduce with {ufunc.__name__}")
    if dtype is None and target is not None and target.dtype != x.dtype:
        raise UnsupportedError("the dtype of out= would decide the loop")
    # NumPy checks the arguments, and says what the result's dtype is.
    tiny = np.ones([min(n, 1) for n in x.shape], x.dtype)
    given: Any = (
        {} if initial is _NONE else {"initial": 0 if isinstance(initial, Array) else initial}
    )
    mask = True if where is True else np.ones((), bool)
    dtype = checked_dtype(ufunc.reduce(tiny, axis, dtype, where=mask, **given).dtype)
    axes = (
        tuple(range(x.ndim)) if axis is None or not x.ndim else normalize_axis_tuple(axis, x.ndim)
    )
    ufunc = {"b": _ON_BOOLS, "i": _ON_INTEGERS, "u": _ON_INTEGERS}.get(dtype.kind, {}).get(
        ufunc, ufunc
    )
    start = None if initial is _NONE or initial is None else as_array(initial, dtype)
    is_ordered = ufunc.identity is None and ufunc not in (np.maximum, np.minimum, np.fmax, np.fmin)
    if is_ordered and (start is not None or where is not True):
        raise UnsupportedError(f"{ufunc.__name__}.reduce takes no initial= or where= here")
    if where is not True:
        neutral = start if ufunc.identity is None else ufunc.reduce(np.ones(0, dtype), dtype=dtype)
        x = apply(
            SelectV2(), broadcast_to(as_array(where), x.shape), cast(x, dtype), as_array(neutral)
        )
    if start is not None and not math.prod(x.shape[a] for a in axes):
        shape = [1 if a in axes else n for a, n in enumerate(x.shape) if keepdims or a not in axes]
        result = broadcast_to(start, shape).copy()
    else:
        result = _reduced(ufunc, x, axes, dtype, bool(keepdims))
        result = result if start is None else ufuncs.call(ufunc, (start, result))
    return result if target is None else _into(result, target)


def _reduced(
    ufunc: np.ufunc, x: Array, axes: tuple[int, ...], dtype: np.dtype[Any], keep_dims: bool
) -> Array:
    op = _REDUCTIONS.get(ufunc)
    # A cast of integers would be a whole copy, which NumPy's own kernel does without.
    if (
        op is not None
        and kind_of(dtype) in op.kinds
        and (kind_of(dtype) in "bfc" or dtype == x.dtype)
    ):
        result = apply(op(axes, keep_dims), cast(x, dtype))
    else:
        result = apply(UfuncReduce(ufunc.__name__, as_dtype(dtype), axes, keep_dims), x)
    if x._is_permuted and result.ndim > 1:
        kept = [axis for axis in range(x.ndim) if keep_dims or axis not in axes]
        order = memory_order.axes_of_result([x._ghost])
        result = in_order(result, [kept.index(axis) for axis in order if axis in kept])
    return result


def _only(out: Any) -> Any:
    return out[0] if isinstance(out, tuple) else out


def _into(result: Array, out: Any) -> Any:
    if result.shape != out.shape:
        raise ValueError(f"the result has the shape {result.shape}, but out has {out.shape}")
    return deliver(result, out, casting="unsafe")


def accumulate(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    """`ufunc.accumulate`."""
    x, target = as_array(array), _only(out)
    if ufuncs.op_for(ufunc) is not Ufunc:
        raise UnsupportedError(f"the workers cannot accumulate with {ufunc.__name__}")
    dtype = target.dtype if dtype is None and target is not None else dtype
    dtype = checked_dtype(ufunc.accumulate(np.ones([1] * x.ndim, x.dtype), axis, dtype).dtype)
    axis, scan = normalize_axis_index(axis or 0, x.ndim), _SCANS.get(ufunc)
    is_scan = scan is not None and dtype.kind != "b"
    op = scan(axis, False, False) if scan and is_scan else UfuncAccumulate(ufunc.__name__, axis)
    result = laid_out(apply(op, cast(x, dtype)), x)
    return result if target is None else _into(result, target)


def outer(ufunc: np.ufunc, a: Any, b: Any, /, **options: Any) -> Any:
    """`ufunc.outer`."""
    a, b = as_array(a), as_array(b)
    return ufuncs.call(ufunc, (reshape(a, (*a.shape, *[1] * b.ndim)), b), **options)


def at(ufunc: np.ufunc, array: Any, indices: Any, *operands: Any) -> None:
    """`ufunc.at`."""
    if not isinstance(array, Array) or ufuncs.op_for(ufunc) is not Ufunc:
        raise UnsupportedError("only NumPy's ufuncs update an Array on the workers")
    ufunc.at(np.ones(1, array.dtype), [], *[np.ones((), array.dtype) for _ in operands])
    values = [as_array(operand) for operand in operands]
    given = array.dtype, *[value.dtype for value in values], None
    loop = ufunc.resolve_dtypes(given, casting="unsafe")
    # The values are cast to the Array's dtype first, which must change no more than rounding.
    kinds = {kind_of(own) for own in (*loop, array.dtype)}
    wraps_alike = kinds <= {"i", "u"} and ufunc in (np.add, np.subtract, np.multiply)
    if not (set(loop) == {array.dtype} or kinds in ({"f"}, {"c"}) or wraps_alike):
        raise UnsupportedError(f"{ufunc.__name__}.at would need another dtype")
    put(as_indices(read_subscript(array, indices)), values[0] if values else 0, ufunc.__name__)


_METHODS: dict[str, Any] = {"reduce": reduce, "accumulate": accumulate, "outer": outer, "at": at}


def call_ufunc(array: Array, ufunc: np.ufunc, method: str, inputs: Any, options: Any) -> Any:
    """`Array.__array_ufunc__`."""
    if not all(map(_is_ours, (*inputs, *options.get("out", ())))):
        return NotImplemented
    with working_in(array._session):
        try:
            if ufunc in FUNCTIONS and method == "__call__":
                return FUNCTIONS[ufunc](*inputs, **options)
            if ufunc.signature is None and method == "__call__":
                return ufuncs.call(ufunc, inputs, **options)
            if ufunc.signature is None and method in _METHODS:
                return _METHODS[method](ufunc, *inputs, **options)
        except UnsupportedError:
            pass
        name = name_of(ufunc) if hasattr(np, ufunc.__name__) else ufunc.__name__
        name += "" if method == "__call__" else f".{method}"
        return run_in_numpy(name, getattr(ufunc, method), inputs, options)


def _is_ours(value: Any) -> bool:
    """Whether it is not another library's array, which may know how to take an Array."""
    kind = type(value)
    return kind is Array or not hasattr(kind, "__array_ufunc__") or isinstance(value, np.ndarray)


def operator(ufunc: np.ufunc, operands: Sequence[Any], out: Array | None) -> Any:
    """One of Python's operators, in place if there is an `out`."""
    outs = None if out is None else (out,)
    if ufunc.signature is None and _PLAIN.issuperset(map(type, operands)):
        if all(map(python_numbers.is_python_number, operands)):
            return python_numbers.compute(ufunc, operands)
        if ufunc is np.power and type(operands[1]) is int and operands[1] == 2:
            ufunc, operands = np.square, operands[:1]  # As in NumPy: bools then give int8.
        return ufuncs.call(ufunc, operands, outs)
    array = next(x for x in operands if type(x) is Array)
    other = operands[0] if operands[-1] is array else operands[-1]
    is_count = array._is_scalar and array.dtype.kind in "iu"
    if ufunc is np.multiply and is_count and isinstance(other, list | tuple | str | bytes):
        return other * array.__index__()
    if ufunc in (np.equal, np.not_equal) and isinstance(other, str | bytes):
        unequal = as_array(ufunc is np.not_equal)
        return broadcast_to(unequal, array.shape).copy() if array.ndim else unequal
    if len(operands) == 2 and hooks.arrays["is_sparse_product"](ufunc, *operands):
        return hooks.arrays["sparse_product"](*operands)
    if any(hasattr(x, "__array_priority__") and not isinstance(x, _NUMPY) for x in operands):
        return NotImplemented
    return call_ufunc(array, ufunc, "__call__", operands, {"out": outs} if outs else {})


_PLAIN, _NUMPY = {Array, bool, *PYTHON_NUMBERS}, (np.ndarray, np.generic)

hooks.arrays.update(ufunc=call_ufunc, operator=operator)
