"""Diagonals and triangles."""

import functools
import operator
from typing import Any

import numpy as np

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.dtypes import DType, as_dtype
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import apply, as_array, checked_dtype, in_order, iota
from graphspan.numpy.deferred.values import Dims
from graphspan.numpy.functions.arguments import (
    as_indices,
    is_fortran,
    known,
    made_on,
    new_shape,
    writable,
)
from graphspan.numpy.functions.padding import pad
from graphspan.numpy.functions.picking import nonzero
from graphspan.numpy.functions.strided import diagonal
from graphspan.ops.array.casting import Cast
from graphspan.ops.array.shapes import ExpandDims
from graphspan.ops.base.core import emit
from graphspan.ops.math.elementwise.selection import SelectV2
from graphspan.ops.numpy.iota import Iota
from graphspan.ops.numpy.ufuncs import Ufunc
from graphspan.sharding.boxes import dense_strides

__all__ = [
    "diag",
    "diag_indices",
    "diag_indices_from",
    "diagflat",
    "eye",
    "fill_diagonal",
    "identity",
    "tri",
    "tril",
    "tril_indices",
    "tril_indices_from",
    "triu",
    "triu_indices",
    "triu_indices_from",
]


def _band(comparison: str, shape: Dims, dtype: DType, k: Tensor) -> Tensor:
    """Where each element's column compares so with its row plus `k`."""
    rows, columns = (emit(Iota(0, length)) for length in shape)
    mask = emit(Ufunc(comparison, dtypes.bool), columns, emit(ExpandDims(1), rows + k))
    return mask if dtype is dtypes.bool else emit(Cast(dtype), mask)


def _kept(comparison: str, shape: Dims, k: Tensor, x: Tensor, zero: Tensor) -> Tensor:
    return emit(SelectV2(), _band(comparison, shape, dtypes.bool, k), x, zero)


def _offset(k: Any) -> Array:
    """An input, so that a loop over the diagonals needs only one plan."""
    if isinstance(k, Array) and not k.ndim:
        return as_indices(k)
    return as_array(min(max(operator.index(k), -(1 << 62)), 1 << 62))


def _pattern(comparison: str, rows: Any, columns: Any, k: Any, dtype: Any) -> Array:
    shape = new_shape((rows, rows if columns is None else columns))
    build = functools.partial(_band, comparison, shape, as_dtype(checked_dtype(dtype)))
    return apply(build, _offset(k))


def _part(comparison: str, shape: Dims, k: Any, x: Array) -> Array:
    return apply(functools.partial(_kept, comparison, shape), _offset(k), x, as_array(0, x.dtype))


@implements(np.eye)
def eye(
    N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C", *, device: Any = None
) -> Array:
    """As `numpy.eye`."""
    result = made_on(device, _pattern, "equal", N, M, k, dtype)
    return in_order(result, (1, 0)) if is_fortran(order) else result


@implements(np.identity)
def identity(n: Any, dtype: Any = None) -> Array:
    """As `numpy.identity`."""
    return eye(n, dtype=dtype)


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    """As `numpy.tri`."""
    return _pattern("less_equal", N, M, k, dtype)


def _triangle(comparison: str, m: Any, k: Any) -> Array:
    if not (x := as_array(m)).ndim:
        raise TypeError("an array of rank 0 has no triangle")
    return _part(comparison, (x.shape * 2)[-2:], k, x)


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> Array:
    """As `numpy.tril`."""
    return _triangle("less_equal", m, k)


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> Array:
    """As `numpy.triu`."""
    return _triangle("greater_equal", m, k)


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> Array:
    """As `numpy.diag`."""
    x, k = as_array(v), operator.index(known(k))
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    by_row = pad(x, (max(-k, 0), max(k, 0)))
    return _part("equal", by_row.shape * 2, k, by_row[:, None])


@implements(np.diagflat)
def diagflat(v: Any, k: Any = 0) -> Array:
    """As `numpy.diagflat`."""
    return diag(as_array(v).ravel(), k)


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    """As `numpy.fill_diagonal`."""
    x = writable(a)
    if x.ndim != 2:
        _check_cube(x)
    step = sum(dense_strides(x.shape))
    x.flat[: x.shape[1] ** 2 if x.ndim == 2 and not wrap else None : step] = val


def _check_cube(x: Array) -> None:
    if x.ndim < 2:
        raise ValueError("array must be at least 2-d")
    if len(set(x.shape)) > 1:
        raise ValueError("All dimensions of input must be of equal length")


@implements()
def diag_indices(n: Any, ndim: int = 2) -> tuple[Array, ...]:
    """As `numpy.diag_indices`."""
    return (iota(0, operator.index(known(n))),) * ndim


@implements(np.diag_indices_from)
def diag_indices_from(arr: Any) -> tuple[Array, ...]:
    """As `numpy.diag_indices_from`."""
    _check_cube(arr)
    return diag_indices(len(arr), arr.ndim)


@implements()
def tril_indices(n: Any, k: Any = 0, m: Any = None) -> tuple[Array, ...]:
    """As `numpy.tril_indices`."""
    return nonzero(_pattern("less_equal", n, m, k, bool))


@implements()
def triu_indices(n: Any, k: Any = 0, m: Any = None) -> tuple[Array, ...]:
    """As `numpy.triu_indices`."""
    return nonzero(_pattern("greater_equal", n, m, k, bool))


def _matrix_shape(arr: Any) -> Dims:
    if arr.ndim != 2:
        raise ValueError("input array must be 2-d")
    return tuple(arr.shape)


@implements(np.tril_indices_from)
def tril_indices_from(arr: Any, k: Any = 0) -> tuple[Array, ...]:
    """As `numpy.tril_indices_from`."""
    rows, columns = _matrix_shape(arr)
    return tril_indices(rows, k, columns)


@implements(np.triu_indices_from)
def triu_indices_from(arr: Any, k: Any = 0) -> tuple[Array, ...]:
    """As `numpy.triu_indices_from`."""
    rows, columns = _matrix_shape(arr)
    return triu_indices(rows, k, columns)
