"""Making Arrays of what a function is given, and applying ops to them."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphspan._bfloat16 import is_bfloat16
from graphspan.graph import hooks
from graphspan.graph.op import Op
from graphspan.graph.types import dtypes
from graphspan.graph.user_code import warn
from graphspan.numpy.core import memory_order
from graphspan.numpy.core.array import Array
from graphspan.numpy.deferred.programs import primitive_of
from graphspan.numpy.deferred.recording import default_session, evaluate, record
from graphspan.numpy.deferred.runtime import runtime_of
from graphspan.numpy.deferred.traces import context, current, using
from graphspan.numpy.deferred.values import Dims, Value, on_client
from graphspan.ops.array.casting import Cast
from graphspan.ops.base.core import Identity, Pack
from graphspan.ops.distributed.sharded import ShardOp
from graphspan.ops.math.elementwise.complex_numbers import Real
from graphspan.ops.numpy.iota import Iota
from graphspan.ops.numpy.ufuncs import FitInteger
from graphspan.session.session import Session
from graphspan.session.steps.stored import Stored
from graphspan.sharding.boxes import even_bounds
from graphspan.sharding.mesh import Sharding, as_sharding

PYTHON_NUMBERS = int, float, complex
_DTYPES = frozenset(dtype.numpy for dtype in dtypes.NUMPY_NUMBERS)
# A NumPy array up to this size is copied, and goes with the step that needs it.
_MAX_FED_BYTES = 256 << 10


class UnsupportedError(TypeError):
    """Arrays cannot do this. A NumPy function that raises it is run by NumPy instead."""


def is_held(dtype: np.dtype[Any]) -> bool:
    """Whether an Array can have this dtype."""
    return dtype in _DTYPES or is_bfloat16(dtype)


def checked_dtype(dtype: Any) -> np.dtype[Any]:
    """NumPy's reading of it. Raises UnsupportedError unless an Array can have it."""
    found: np.dtype[Any] = np.dtype(getattr(dtype, "numpy", dtype))
    if not is_held(native := found if found.isnative else found.newbyteorder("=")):
        raise UnsupportedError(f"an Array holds numbers or bools of up to 128 bits, not {found}")
    return dtypes.as_dtype(native).numpy


def as_array(value: Any, dtype: Any = None) -> Array:
    """An Array itself, unless it has another dtype; or else an Array of a copy."""
    if isinstance(value, Array):
        return value if dtype is None else cast(value, checked_dtype(dtype))
    if isinstance(value, list | tuple) and _holds_array(value):
        items = [as_array(item, dtype) for item in value]
        if len({item.shape for item in items}) > 1:
            raise ValueError("setting an array element with a sequence of inhomogeneous shape")
        common = np.result_type(*[item.dtype for item in items])
        return apply(Pack(0), *[cast(item, common) for item in items])
    array = host_array(value, dtype)
    if array.nbytes > _MAX_FED_BYTES:
        made = upload(array, default_session(), None)
    else:
        made = on_client(array.copy())
    axes = memory_order.axes_by_stride(array.strides) if array.ndim > 1 else ()
    result = Array._of(made, memory_order.strides_for(array.shape, axes))
    result._is_scalar &= not isinstance(value, np.ndarray)
    return result


def on_workers(value: Any, dtype: Any = None) -> Array:
    """`as_array`, for an Array that the user will keep. Only a scalar stays on the client."""
    array = as_array(value, dtype)
    if array is not value and (made := array._buffer.value).is_on_client:
        made.session = default_session()
        if array.ndim:
            array._buffer.value = placed(made, None)
    return array


def _holds_array(items: Sequence[Any]) -> bool:
    kinds = set(map(type, items))
    if Array in kinds or kinds.isdisjoint((list, tuple)):
        return Array in kinds
    return any(isinstance(item, list | tuple) and _holds_array(item) for item in items)


def host_array(value: Any, dtype: Any = None) -> NDArray[Any]:
    """`np.asarray`, for what an Array can hold."""
    if isinstance(value, np.ma.MaskedArray | np.matrix):
        raise UnsupportedError(f"an Array cannot act as a {type(value).__name__}")
    array = np.asarray(value, None if dtype is None else checked_dtype(dtype))
    return array.astype(checked_dtype(array.dtype), copy=False)


def upload(array: NDArray[Any], session: Session, sharding: Sharding | None) -> Value:
    """Copy an array to the workers now, also while a function is traced."""
    with using(None):
        return evaluate(placed(on_client(array, session), sharding), alone=True)


def placed(value: Value, sharding: Sharding | None) -> Value:
    """The value, laid out so; or with None, as its size suggests."""
    if sharding is None:
        return record((Identity, ()), (value,), [value.kind])[0]
    as_sharding(sharding)._check_fits(value.kind[1], "the array")
    return record((ShardOp, (sharding._encoded(),)), (value,), [value.kind])[0]


def apply_all(op: Op | functools.partial[Any], *inputs: Array) -> list[Array]:
    """Record an op; or a function of tensors, with its first arguments, which must be hashable.

    Each distinct op has a plan of its own, so pass the numbers that may change as inputs.
    """
    return [Array._of(v) for v in record(primitive_of(op), tuple([x._read() for x in inputs]))]


def apply(op: Op | functools.partial[Any], *inputs: Array) -> Array:
    """`apply_all`, for one result."""
    return apply_all(op, *inputs)[0]


def checked_now(result: Array) -> Array:
    """Run the work at once where that can be done, for an error that programs expect to catch."""
    return result if context.trace is not None else result.block_until_ready()


def cast_value(array: Array, dtype: np.dtype[Any]) -> Value:
    """What it holds, as NumPy casts that with no regard to safety."""
    value = array._read()
    if array._dtype == dtype:
        return value
    if array._dtype.kind == "c" and dtype.kind not in "cb":
        text = "Casting complex values to real discards the imaginary part"
        warn(text, np.exceptions.ComplexWarning)
        if not value.is_on_client:
            value = record((Real, ()), (value,))[0]
    if value.is_on_client and array._python_type is None:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return on_client(value.data.astype(dtype), value.session)
    is_narrowed = array._python_type is int and dtype.kind in "iu"
    op = FitInteger if is_narrowed else Cast
    return record((op, (dtypes.as_dtype(dtype),)), (value,), [(dtype, array._shape)])[0]


def cast(array: Array, dtype: Any) -> Array:
    """Itself, if it has that dtype."""
    return array if array._dtype == dtype else astype(array, dtype, "K", "unsafe", True)


def astype(array: Array, dtype: Any, order: str, casting: Any, copy: bool) -> Array:
    """`Array.astype`."""
    dtype = checked_dtype(dtype)
    if not np.can_cast(array._dtype, dtype, casting):
        np.empty(0, array._dtype).astype(dtype, casting=casting)
    is_plain = order == "K" and not array._is_permuted
    axes = () if is_plain else memory_order.axes_like(array._ghost, order)
    is_laid_out = order not in ("C", "F") or array.flags[order]
    if not copy and dtype == array._dtype and is_laid_out:
        return array
    result = Array._of(cast_value(array, dtype), memory_order.strides_for(array._shape, axes))
    result._is_scalar = array._is_scalar
    return result


def promoted(*operands: Any) -> list[Array]:
    """Arrays of the one dtype that NumPy gives these together. Python's numbers only follow."""
    given = [x if type(x) in PYTHON_NUMBERS else as_array(x) for x in operands]
    dtype = result_type(*given)
    return [as_array(x, dtype) for x in given]


def result_type(*operands: Any) -> np.dtype[Any]:
    """`np.result_type`."""
    return np.result_type(*map(_stand_in, operands))


def _stand_in(operand: Any) -> Any:
    if isinstance(operand, Array):
        return operand._dtype if operand._python_type is None else operand._python_type()
    return operand


def laid_out(result: Array, *operands: Array) -> Array:
    """A new Array, marked as lying in memory as a ufunc's result for these operands would."""
    if result.ndim > 1 and any(operand._is_permuted for operand in operands):
        axes = memory_order.axes_of_result([operand._ghost for operand in operands])
        return in_order(result, axes)
    return result


def in_order(result: Array, axes: Sequence[int]) -> Array:
    """A new Array, marked as lying in memory with these axes from slowest to fastest."""
    return Array._of(result._read(), memory_order.strides_for(result._shape, axes))


def iota(start: int, stop: int) -> Array:
    """The integers between these, as int64."""
    return apply(Iota(start, max(start, stop)))


def block_bounds(array: Array, axis: int) -> Dims:
    """Where an axis is cut, from 0 to its length; or if that is not known, where it may well be.

    An op that works block by block gives the same for any bounds, and moves nothing for these.
    """
    data, length, window = current(array._buffer).value.data, array._shape[axis], array._window
    count = runtime_of(array._session or default_session()).mesh.size
    if type(data) is Stored and data.place.axes:
        count, source = len(data.place.devices), window.axes[axis]
        for cut in data.place.cuts if array._view in ((), (window,)) else ():
            ends = [stop for _, stop in cut.ranges or ()]
            if cut.axis == source and window.entries[source] == range(ends[-1]):
                return 0, *ends
    return even_bounds(length, count)


hooks.arrays["astype"] = astype
