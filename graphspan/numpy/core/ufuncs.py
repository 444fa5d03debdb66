"""Calling a ufunc on Arrays, with NumPy's own choice of dtypes."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan._bfloat16 import kind_of
from graphspan.graph.op import OPS
from graphspan.graph.types.dtypes import as_dtype
from graphspan.numpy.core import memory_order
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import deliver
from graphspan.numpy.core.operands import (
    PYTHON_NUMBERS,
    UnsupportedError,
    as_array,
    cast_value,
    checked_dtype,
)
from graphspan.numpy.core.subscripts import offset_of
from graphspan.numpy.deferred.recording import record, session_of
from graphspan.numpy.deferred.traces import context
from graphspan.numpy.deferred.values import Dims, Primitive, Value, on_client
from graphspan.ops.catalogue import load_all_ops
from graphspan.ops.math.elementwise.base import Elementwise
from graphspan.ops.numpy.ufuncs import SPECIAL_MODULE, SpecialUfunc, Ufunc

_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
# As NumPy's `**` has them. Each is far quicker than a power.
_POWERS: dict[Any, np.ufunc] = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal, 1: np.positive}


@functools.cache
def _own_ops() -> dict[tuple[np.ufunc, str], type[Elementwise]]:
    """The ops that are a ufunc, by that and a kind of dtype. They have loops and gradients."""
    load_all_ops()
    ops = [op for op in OPS.values() if op.__module__.startswith("graphspan.ops.math.elementwise")]
    return {
        (getattr(np, op.kernel_ufunc), kind): op
        for op in ops
        if issubclass(op, Elementwise) and op.kernel_ufunc
        for kind in op.kinds
        if kind in "fc" or op.kernel_ufunc != "power"  # That may fail on integers.
    }


def op_for(ufunc: np.ufunc) -> type[Ufunc]:
    """Raises UnsupportedError for a ufunc that the workers would not find."""
    if getattr(np, ufunc.__name__, None) is ufunc:
        return Ufunc
    if getattr(sys.modules.get(SPECIAL_MODULE), ufunc.__name__, None) is ufunc:
        return SpecialUfunc
    raise UnsupportedError(f"the workers do not know the ufunc {ufunc.__name__}")


@functools.lru_cache(4096, typed=True)
def _resolve(
    ufunc: np.ufunc, signature: Any, casting: Any, *given: Any
) -> tuple[Sequence[np.dtype[Any]], Sequence[Primitive]]:
    """The dtypes of the loop that NumPy picks, and the primitive for each result."""
    generic, chosen = op_for(ufunc), {} if signature is None else {"signature": signature}
    loop = ufunc.resolve_dtypes(given, casting=casting, **chosen)
    if any(dtype.kind == "O" for dtype in loop) and ufunc in _COMPARISONS:
        loop = ufunc.resolve_dtypes((np.dtype(int),) * 2 + (None,))  # Two Python integers.
    loop = tuple(map(checked_dtype, loop))
    if len(set(loop[: ufunc.nin])) == 1 and (op := _own_ops().get((ufunc, kind_of(loop[0])))):
        return loop, [(op, ())]
    results = enumerate(loop[ufunc.nin :])
    return loop, [(generic, (ufunc.__name__, as_dtype(dtype), at)) for at, dtype in results]


def _type_of(operand: Any) -> Any:
    if type(operand) is not Array:
        return type(operand)
    return operand._python_type if operand._python_type in PYTHON_NUMBERS else operand._dtype


def call(
    ufunc: np.ufunc,
    inputs: Sequence[Any],
    out: Sequence[Any] | None = None,
    *,
    where: Any = True,
    dtype: Any = None,
    signature: Any = None,
    casting: Any = "same_kind",
    order: str = "K",
    subok: bool = True,
) -> Any:
    """An elementwise ufunc's result, or a tuple of them."""
    given = [x if type(x) is Array or type(x) in PYTHON_NUMBERS else as_array(x) for x in inputs]
    if ufunc in _COMPARISONS and context.trace is not None:
        given = _comparable(*given)
    if dtype is not None:
        signature = (None,) * ufunc.nin + (checked_dtype(dtype),) * ufunc.nout
    outs = out or (None,) * ufunc.nout
    wanted = [getattr(own, "dtype", None) for own in outs]
    loop, primitives = _resolve(ufunc, signature, casting, *map(_type_of, given), *wanted)
    is_power = ufunc is np.power and type(given[1]) in (int, float) and kind_of(loop[0]) in "fc"
    if is_power and given[1] in _POWERS:
        ufunc, given, loop = _POWERS[given[1]], given[:1], loop[1:]
        primitives = _resolve(ufunc, None, casting, loop[0], None)[1]
    try:
        values = tuple(map(_operand, given, loop))
    except OverflowError:
        if ufunc not in _COMPARISONS:
            raise
        # The Python integer is beyond all that the other can hold, so any element will do.
        bounded = [x * 0 if type(x) is Array else 1 if x > 0 else -1 for x in given]
        bounded = [x.astype(np.int8) if type(x) is Array else x for x in bounded]
        return call(ufunc, bounded, out, where=where)
    shape = _broadcast([value.kind[1] for value in values])
    results = _results(ufunc, primitives, values, loop[ufunc.nin :], shape)
    strides = _strides(given, shape, order) if len(shape) > 1 else None
    arrays = [Array._of(value, strides) for value in results]
    if context.trace is not None and not shape and loop[0].kind == "i":
        _note_offset(ufunc, given, results[0])
    if out is not None:
        where = as_array(where, bool) if type(where) in (list, tuple) else where
        if where is not True and as_array(where).dtype.kind != "b":
            raise TypeError("Cannot cast array data of where= to dtype('bool') safely")
        pairs = zip(arrays, outs, strict=True)
        arrays = [x if own is None else deliver(x, own, where, "unsafe") for x, own in pairs]
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def _comparable(*given: Any) -> list[Any]:
    """A traced Python integer is compared by its value, also with integers that cannot hold it."""
    if all(type(x) is Array and x._dtype.kind in "iu" for x in given):
        return [x.copy() if x._python_type is int else x for x in given]
    return list(given)


def _operand(given: Any, dtype: np.dtype[Any]) -> Value:
    if type(given) is Array:
        return given._read() if given._dtype is dtype else cast_value(given, dtype)
    return Value((dtype, ()), None, np.array(given, dtype))


def _broadcast(shapes: Sequence[Dims]) -> Dims:
    if len(distinct := set(shapes) - {()}) < 2:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " ".join(str(shape).replace(" ", "") for shape in shapes)
        raise ValueError(f"operands could not be broadcast together with shapes {listed}") from None


def _results(
    ufunc: np.ufunc,
    primitives: Sequence[Primitive],
    values: tuple[Value, ...],
    dtypes: Sequence[np.dtype[Any]],
    shape: Dims,
) -> list[Value]:
    if not shape and all(value.is_on_client for value in values):  # No step is worth it.
        with np.errstate(all="ignore"):
            found = ufunc(*[value.data for value in values])
        session = session_of(values)
        return [on_client(np.asarray(x), session) for x in (found if ufunc.nout > 1 else [found])]
    pairs = zip(primitives, dtypes, strict=True)
    return [record(primitive, values, [(dtype, shape)])[0] for primitive, dtype in pairs]


def _strides(given: Sequence[Any], shape: Dims, order: str) -> Dims | None:
    arrays = [x for x in given if type(x) is Array]
    if order == "A":
        order = "F" if all(x.flags.f_contiguous for x in arrays) else "C"
    if order == "F":
        return memory_order.strides_for(shape, range(len(shape))[::-1])
    if order == "C" or not any(x._is_permuted for x in arrays):
        return None
    return memory_order.strides_for(shape, memory_order.axes_of_result([x._ghost for x in arrays]))


def _note_offset(ufunc: np.ufunc, given: Sequence[Any], result: Value) -> None:
    """So that the slice `i : i + 3` is known to have 3 elements."""
    if ufunc is np.add and type(given[0]) is int:
        given = given[::-1]
    if ufunc in (np.add, np.subtract) and type(given[0]) is Array and type(given[1]) is int:
        base, offset = offset_of(given[0])
        result.facts = {"offset": (base, offset + (given[1] if ufunc is np.add else -given[1]))}
