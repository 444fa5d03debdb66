"""Joining Arrays, and cutting them into views."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from graphspan.numpy.core import memory_order
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import deliver, implements
from graphspan.numpy.core.operands import (
    PYTHON_NUMBERS,
    apply,
    as_array,
    checked_dtype,
    in_order,
    result_type,
)
from graphspan.numpy.core.reshaping import ravel
from graphspan.numpy.functions.arguments import along, known, shaped
from graphspan.numpy.functions.axes import atleast_1d, atleast_2d, atleast_3d, expand_dims
from graphspan.ops.array.joining import Concat

__all__ = [
    "append",
    "array_split",
    "block",
    "column_stack",
    "concat",
    "concatenate",
    "dsplit",
    "dstack",
    "hsplit",
    "hstack",
    "split",
    "stack",
    "unstack",
    "vsplit",
    "vstack",
]


def _listed(arrays: Any) -> list[Any]:
    if not hasattr(arrays, "__getitem__"):
        raise TypeError("arrays to join must be passed as a sequence, such as a list or a tuple")
    return list(arrays)


@implements(np.concatenate)
def concatenate(
    arrays: Any,
    /,
    axis: Any = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    """As `numpy.concatenate`."""
    if out is not None and dtype is not None:
        raise TypeError("concatenate() only takes `out` or `dtype` as an argument, not both")
    given = [x if type(x) in PYTHON_NUMBERS else as_array(x) for x in _listed(arrays)]
    if not given:
        raise ValueError("need at least one array to concatenate")
    dtype = out.dtype if out is not None else result_type(*given) if dtype is None else dtype
    parts = [x if isinstance(x, Array) else as_array(x, result_type(x, dtype)) for x in given]
    parts, axis = ([*map(ravel, parts)], 0) if axis is None else (parts, known(axis))
    _check_joinable(parts, axis)
    axis = normalize_axis_index(axis, parts[0].ndim)
    cast = [x.astype(checked_dtype(dtype), casting=casting, copy=False) for x in parts]
    cast = [x for x in cast if x.shape[axis]] or cast[:1]
    result = apply(Concat(axis), *cast) if len(cast) > 1 else cast[0].copy()
    if out is None:
        is_permuted = any(x._is_permuted for x in parts)
        return in_order(result, _order_of(parts, axis)) if is_permuted else result
    if out.shape != result.shape:
        raise ValueError("Output array is the wrong shape")
    return deliver(result, out)


def _check_joinable(parts: Sequence[Array], axis: Any) -> None:
    if not parts[0].ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = normalize_axis_index(axis, parts[0].ndim)
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in parts}) > 1:
        np.concatenate([shaped(x.shape) for x in parts], axis)


def _order_of(parts: Sequence[Array], axis: int) -> list[int]:
    """How NumPy would lay the result out, which it is asked with tiny arrays that lie alike."""
    tiny = []
    for x in parts:
        order = memory_order.axes_by_stride(x._ghost.strides)
        tiny.append(
            np.empty([min(x.shape[a], 2) for a in order], bool).transpose(np.argsort(order))
        )
    return memory_order.axes_by_stride(np.concatenate(tiny, axis).strides)


concat = concatenate


@implements(np.stack)
def stack(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    """As `numpy.stack`."""
    parts = [*map(as_array, _listed(arrays))]
    if not parts:
        raise ValueError("need at least one array to stack")
    if len({x.shape for x in parts}) > 1:
        raise ValueError("all input arrays must have the same shape")
    axis = normalize_axis_index(known(axis), parts[0].ndim + 1)
    parts = [expand_dims(x, axis) for x in parts]
    return concatenate(parts, axis, out, dtype=dtype, casting=casting)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    """As `numpy.hstack`."""
    parts = [*map(atleast_1d, _listed(tup))]
    return concatenate(parts, int(bool(parts) and parts[0].ndim > 1), dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    """As `numpy.vstack`."""
    return concatenate([*map(atleast_2d, _listed(tup))], dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Any) -> Any:
    """As `numpy.dstack`."""
    return concatenate([*map(atleast_3d, _listed(tup))], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Any:
    """As `numpy.column_stack`."""
    parts = map(as_array, _listed(tup))
    return concatenate([x if x.ndim > 1 else x.reshape(x.size, 1) for x in parts], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    """As `numpy.append`."""
    return concatenate([as_array(arr), as_array(values)], axis)


@implements(np.block)
def block(arrays: Any) -> Any:
    """As `numpy.block`."""

    def mapped(function: Any, nested: Any) -> Any:
        if type(nested) is list:
            return [mapped(function, item) for item in nested]
        return nested if isinstance(nested, tuple) else function(nested)

    blocks = mapped(as_array, arrays)
    # NumPy checks the nesting.
    rank = np.block(mapped(lambda x: np.ones([1] * x.ndim), blocks)).ndim

    def joined(nested: Any) -> tuple[Array, int]:
        if type(nested) is not list:
            return nested[(*[None] * (rank - nested.ndim), ...)], 0
        parts, depths = zip(*map(joined, nested), strict=True)
        return concatenate(parts, -depths[0] - 1), depths[0] + 1

    result, depth = joined(blocks)
    return result if depth else result.copy()


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    """As `numpy.array_split`."""
    x, cuts = as_array(ary), known(indices_or_sections)
    length = x.shape[axis]
    if not np.ndim(cuts):
        pieces = np.array_split(shaped(length), cuts)
        cuts = [*itertools.accumulate(map(len, pieces[:-1]))]
    bounds = itertools.pairwise([0, *cuts, length])
    return [x[along(axis % x.ndim, slice(*pair))] for pair in bounds]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    """As `numpy.split`."""
    x, cuts = as_array(ary), known(indices_or_sections)
    if not np.ndim(cuts) and x.shape[axis] % cuts:
        raise ValueError("array split does not result in an equal division")
    return array_split(x, cuts, axis)


def _of_rank(name: str, ary: Any, rank: int) -> Array:
    if (x := as_array(ary)).ndim < rank:
        raise ValueError(f"{name} only works on arrays of {rank} or more dimensions")
    return x


@implements(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    """As `numpy.hsplit`."""
    x = _of_rank("hsplit", ary, 1)
    return split(x, indices_or_sections, int(x.ndim > 1))


@implements(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    """As `numpy.vsplit`."""
    return split(_of_rank("vsplit", ary, 2), indices_or_sections, 0)


@implements(np.dsplit)
def dsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    """As `numpy.dsplit`."""
    return split(_of_rank("dsplit", ary, 3), indices_or_sections, 2)


@implements(np.unstack)
def unstack(x: Any, /, *, axis: Any = 0) -> tuple[Array, ...]:
    """As `numpy.unstack`."""
    array = _of_rank("unstack", x, 1)
    axis = normalize_axis_index(axis, array.ndim)
    return tuple(array[along(axis, index)] for index in range(array.shape[axis]))
