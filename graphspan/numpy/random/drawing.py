"""Running a method of a generator: on the workers where that pays, and otherwise in NumPy."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphspan.graph.types.dtypes import as_dtype
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import deliver
from graphspan.numpy.core.fallback import run_in_numpy
from graphspan.numpy.core.operands import (
    PYTHON_NUMBERS,
    UnsupportedError,
    apply_all,
    as_array,
    is_held,
)
from graphspan.numpy.deferred.options import options
from graphspan.numpy.deferred.traces import current
from graphspan.numpy.deferred.values import Dims
from graphspan.numpy.functions.arguments import made_on, new_shape
from graphspan.numpy.random.state import State
from graphspan.ops.numpy.draws import Draw
from graphspan.ops.random.generators import METHODS, OPTIONS, Kind, kind_of, new_source
from graphspan.sharding.boxes import whole_box


def draw(state: State, method: str, /, *args: Any, device: Any = None, **kwargs: Any) -> Any:
    """What NumPy's method returns, with Arrays for its arrays."""
    given = dict(zip(METHODS.get(method, ()), args, strict=False)) | kwargs
    if method in METHODS and len(given) == len(args) + len(kwargs):
        size = given.get("x", given.get("size"))
        if device is not None or is_for_workers(state, size, *given.values()):
            with contextlib.suppress(UnsupportedError):
                return _on_workers(state, method, given, device)
    result = in_numpy(state, method, *args, **kwargs)
    return result if device is None else made_on(device, as_array, result)


def is_for_workers(state: State, size: Any, *parameters: Any) -> bool:
    """A small draw from what the client knows takes far less time there than a step would."""
    if not state.is_known or any(type(parameter) is Array for parameter in parameters):
        return True
    return size is not None and 8 * math.prod(new_shape(size)) >= options.split_bytes


def in_numpy(state: State, method: str, /, *args: Any, **kwargs: Any) -> Any:
    """Draw on the client, and upload the result."""
    given = *args, *kwargs.values()
    with state.on_client() as source:
        if any(type(own) is Array for own in given):
            name = f"numpy.random.{type(source).__name__}.{method}"
            return run_in_numpy(name, getattr(source, method), args, kwargs)
        result = getattr(source, method)(*args, **kwargs)
    is_new = type(result) is np.ndarray and not any(result is own for own in given)
    return as_array(result) if is_new and is_held(result.dtype) else result


def _on_workers(state: State, method: str, given: Mapping[str, Any], device: Any) -> Any:
    size, out = given.get("size"), given.get("out")
    parameters = {
        name: as_array(value)
        for name, value in given.items()
        if name not in (*OPTIONS, "size", "out") and value is not None
    }
    if out is not None:
        if size is not None or type(out) is not Array or not out.flags.c_contiguous:
            raise UnsupportedError
        size = out.shape
    shape = _shape(method, size, parameters)
    if not state.can_travel or 0 in shape:
        raise UnsupportedError
    dtype, python_type = _trial(kind := kind_of(state.source), method, given, parameters)
    if out is not None and out.dtype != dtype:
        raise UnsupportedError
    chosen = [(name, _option(name, given[name])) for name in sorted(given.keys() & OPTIONS)]
    op = Draw(kind, method, (*parameters,), (*chosen,), as_dtype(dtype), shape, whole_box(shape))
    states = []

    def make() -> Array:
        result, after = apply_all(op, Array._of(current(state).value), *parameters.values())
        states.append(after._read())
        return result

    with state.lock:
        result = made_on(device, make)
        current(state).value = states.pop()
    if size is None and not shape:
        if state.is_known:
            return result.item() if python_type else result._fetch()[()]
        result._is_scalar, result._python_type = True, python_type
    return result if out is None else deliver(result, out)


def _shape(method: str, size: Any, parameters: Mapping[str, Array]) -> Dims:
    if method == "permutation":
        return new_shape(parameters["x"])
    shapes = [] if method == "choice" else [x.shape for x in parameters.values()]
    if size is None:
        return np.broadcast_shapes(*shapes)
    if np.broadcast_shapes(shape := new_shape(size), *shapes) != shape:
        raise ValueError(f"the size {shape} is not compatible with parameters of shapes {shapes}")
    return shape


def _trial(
    kind: Kind, method: str, given: Mapping[str, Any], parameters: Mapping[str, Array]
) -> tuple[np.dtype[Any], type | None]:
    """Let NumPy check what is known here, and tell the dtype and the Python type of an element."""
    if method in ("choice", "permutation"):
        return np.dtype(int), int
    call = getattr(new_source(kind), method)
    plain = {name: own for name, own in given.items() if name not in ("size", "out")}
    is_known = not any(x.ndim or type(given[name]) is Array for name, x in parameters.items())
    if is_known:
        element = call(**plain)
        dtype = np.dtype(given.get("dtype", type(element)))
        return dtype, type(element) if type(element) in PYTHON_NUMBERS else None
    dtype = call(**plain | {name: np.empty(0, x.dtype) for name, x in parameters.items()}).dtype
    return dtype, None if method == "integers" else type(dtype.type().item())


def _option(name: str, value: Any) -> str | bool:
    if name == "dtype":
        return str(np.dtype(value).name)
    return str(value) if name == "method" else bool(value)
