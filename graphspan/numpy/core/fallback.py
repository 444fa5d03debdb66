"""Running a function that Arrays lack in NumPy, on fetched data, with the same effects."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphspan import errors
from graphspan._wording import size
from graphspan.graph import nest
from graphspan.graph.user_code import warn
from graphspan.numpy.core import memory_order
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.indexing import assign
from graphspan.numpy.core.operands import as_array, is_held
from graphspan.numpy.core.views import Picked
from graphspan.numpy.deferred.options import TransferWarning, options
from graphspan.numpy.deferred.recording import default_session
from graphspan.numpy.deferred.runtime import runtime_of
from graphspan.numpy.deferred.traces import Mark, NeedsValues, context
from graphspan.numpy.deferred.values import also


def run_in_numpy(name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """What it writes to its arguments is written back, and the views that it returns are views."""
    arrays = {id(leaf): leaf for leaf in nest.flatten([args, kwargs]) if isinstance(leaf, Array)}
    nbytes = sum(array.nbytes for array in arrays.values())
    if nbytes >= options.refuse_bytes:
        raise also(errors.UnimplementedError, TypeError)(
            message=f"{name} cannot run on the workers with these arguments, and would have to "
            f"fetch {size(nbytes)}.",
            remedy="call it on np.asarray(array), or raise graphspan.numpy.options.refuse_bytes.",
        )
    if context.trace is not None and any(map(_is_traced, arrays.values())):
        if context.trace.outer is None:
            raise NeedsValues
        raise TypeError(f"{name} cannot run on the workers, so gs.grad cannot differentiate it")
    fetched = {key: _as_numpy_has_it(array) for key, array in arrays.items()}
    before = {key: array.tobytes() for key, array in fetched.items()}
    given = {key: x[()] if arrays[key]._is_scalar else x for key, x in fetched.items()}
    args, kwargs = nest.map_structure(lambda leaf: given.get(id(leaf), leaf), [args, kwargs])
    result = function(*args, **kwargs)
    warned = runtime_of(default_session()).warned
    if name not in warned and any(array.ndim for array in arrays.values()):
        warned.add(name)
        warn(f"{name} cannot run on the workers, so NumPy ran it on fetched data", TransferWarning)
    for key, array in fetched.items():
        if array.tobytes() != before[key]:
            assign(arrays[key], array)
    own = {id(leaf) for leaf in nest.flatten([args, kwargs])}

    def returned(leaf: Any) -> Any:
        if type(leaf) is not np.ndarray or not is_held(leaf.dtype):
            return leaf
        for key, array in fetched.items():
            if np.may_share_memory(leaf, array) or leaf is array:
                return arrays[key] if leaf is array else _as_view(leaf, array, arrays[key])
        return leaf if id(leaf) in own else as_array(leaf)

    return nest.map_structure(returned, result) if _is_plain(result) else returned(result)


def _is_plain(result: Any) -> bool:
    return type(result) in (list, tuple) or hasattr(result, "_fields")


def _is_traced(array: Array) -> bool:
    """Whether its data is unknown, or may have a gradient."""
    is_fixed = array.dtype.kind in "biu" and context.trace and context.trace.outer is not None
    return not is_fixed and type(array._read().data) is Mark


def _as_numpy_has_it(array: Array) -> NDArray[Any]:
    """With such strides that NumPy makes the same choices between a view and a copy."""
    fetched = array._fetch()
    if not array.flags.c_contiguous:
        values, fetched = fetched, memory_order.empty_like(array._ghost, array.dtype)
        fetched[...] = values
    fetched.flags.writeable = array._is_writeable
    return fetched


def _as_view(result: NDArray[Any], fetched: NDArray[Any], array: Array) -> Array:
    """The view of `array` that `result` is of its fetched copy."""
    if result.dtype != array.dtype:
        copy = as_array(result)
        copy._is_writeable = False  # A write would not reach the base.
        return copy
    array = array if array.ndim else array[None]
    places, wanted = _addresses(fetched).reshape(-1), _addresses(result)
    order = np.argsort(places)
    found = np.unravel_index(order[np.searchsorted(places, wanted, sorter=order)], array.shape)
    indices = tuple(as_array(index)._read() for index in found)
    strides = tuple(stride // result.itemsize for stride in result.strides)
    view = array._then(Picked(indices, result.shape, strides), result.shape)
    view._is_permuted = True
    view._is_writeable &= result.flags.writeable
    return view


def _addresses(array: NDArray[Any]) -> NDArray[Any]:
    grids: Any = np.indices(array.shape, sparse=True)
    steps = [grid * stride for grid, stride in zip(grids, array.strides, strict=True)]
    return np.asarray(sum(steps, array.ctypes.data))
