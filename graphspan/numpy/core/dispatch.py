"""How a NumPy function finds its form for Arrays, or else runs in NumPy."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import numpy as np

from graphspan.graph import hooks
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.fallback import run_in_numpy
from graphspan.numpy.core.operands import UnsupportedError, apply, as_array
from graphspan.numpy.core.reshaping import broadcast_to
from graphspan.numpy.deferred.options import options, warn_of_fetch
from graphspan.numpy.deferred.traces import working_in
from graphspan.ops.math.elementwise.selection import SelectV2

_F = TypeVar("_F", bound=Callable[..., Any])

# By NumPy's function, or by its ufunc if that has core dimensions.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}


def implements(*originals: Any) -> Callable[[_F], _F]:
    """Make this the form of NumPy's functions for Arrays. Its parameters have NumPy's names.

    It needs only those that it supports. Given any other, or if it raises `UnsupportedError` before
    it has written anything, the first of `originals` runs on fetched data. If it has no `out`, that
    keyword gets its result. New Arrays within it belong to the session of its arguments.
    """

    def register(function: _F) -> _F:
        signature = inspect.signature(function)
        takes_out = "out" in signature.parameters

        def call(original: Any, /, *args: Any, **kwargs: Any) -> Any:
            like = kwargs.pop("like", None)
            first = _first_array((*args, *kwargs.values(), like))
            own = kwargs if takes_out else {k: v for k, v in kwargs.items() if k != "out"}
            with working_in(None if first is None else first._session):
                try:
                    result = function(*args, **own)
                except TypeError as error:
                    if not isinstance(error, UnsupportedError) and _fits(signature, args, own):
                        raise
                    if original is None:
                        raise
                else:
                    out = None if takes_out else kwargs.get("out")
                    return result if out is None else deliver(result, out)
                return run_in_numpy(name_of(original), original, args, kwargs)

        FUNCTIONS.update({original: functools.partial(call, original) for original in originals})

        @functools.wraps(function)
        def public(*args: Any, **kwargs: Any) -> Any:
            return call(next(iter(originals), None), *args, **kwargs)

        return cast(_F, public)

    return register


def _fits(signature: inspect.Signature, args: Any, kwargs: Any) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _first_array(values: Iterable[Any]) -> Array | None:
    for value in values:
        if type(value) in (list, tuple) and value and type(value[0]) not in (int, float):
            value = _first_array(value)
        if type(value) is Array and value._session is not None:
            return value
    return None


def name_of(function: Any) -> str:
    """As a user would write it."""
    module = getattr(function, "__module__", None) or "numpy"
    return f"{module}.{function.__name__}"


def deliver(result: Array, out: Any, where: Any = True, casting: Any = "same_kind") -> Any:
    """Write a result to an `out` argument, and return that. A NumPy array has it fetched."""
    if isinstance(out, tuple) and len(out) == 1:
        [out] = out
    if not isinstance(out, Array | np.ndarray):
        raise TypeError("return arrays must be of ArrayType")
    if result.shape != out.shape and np.broadcast_shapes(result.shape, out.shape) != out.shape:
        raise ValueError(
            f"non-broadcastable output operand with shape {out.shape} doesn't match the broadcast "
            f"shape {result.shape}"
        )
    if result.dtype != out.dtype and not np.can_cast(result.dtype, out.dtype, casting):
        np.copyto(np.empty(0, out.dtype), np.empty(0, result.dtype), casting)
    if isinstance(out, np.ndarray):
        warn_of_fetch(result.nbytes, "writing an Array's result into")
        mask = where if where is True else np.asarray(where)
        np.copyto(out, result._export(), "unsafe", mask)
    elif where is not True:
        picks = broadcast_to(as_array(where), out.shape)
        chosen = result.astype(out.dtype)
        is_large = out.nbytes >= options.split_bytes
        out._update(lambda: apply(SelectV2(), picks, chosen, out)._read(), is_large or not out.ndim)
    elif result.dtype == out.dtype:
        out._write(result._read(), replaces=True)
    else:
        out._write(result.astype(out.dtype)._read(), replaces=True)
    return out


def call_function(array: Array, function: Any, args: Any, kwargs: Any) -> Any:
    """`Array.__array_function__`. With `like=`, the array is none of the arguments."""
    with working_in(array._session):
        if (own := FUNCTIONS.get(function)) is not None:
            return own(*args, **kwargs)
        return run_in_numpy(name_of(function), function, args, kwargs)


hooks.arrays["function"] = call_function
