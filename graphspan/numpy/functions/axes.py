"""Views with other shapes or axes."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from graphspan.numpy.core import reshaping
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import as_array
from graphspan.numpy.deferred.values import Dims
from graphspan.numpy.functions.arguments import any_array, known, shaped

__all__ = [
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "expand_dims",
    "flip",
    "fliplr",
    "flipud",
    "imag",
    "matrix_transpose",
    "moveaxis",
    "permute_dims",
    "ravel",
    "real",
    "reshape",
    "rollaxis",
    "rot90",
    "squeeze",
    "swapaxes",
    "transpose",
]


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Array:
    """As `numpy.reshape`."""
    return reshaping.reshape(as_array(a), known(shape), (order or "C").upper(), copy)


@implements(np.ravel)
def ravel(a: Any, order: Any = "C") -> Array:
    """As `numpy.ravel`."""
    return reshaping.ravel(as_array(a), order or "C")


def _permuted(function: Any, a: Any, *args: Any) -> Array:
    """NumPy moves the axes of an array whose strides are their numbers."""
    x = as_array(a)
    numbered = np.lib.stride_tricks.as_strided(shaped(1), x.shape, range(x.ndim))
    order = function(numbered, *known(args)).strides
    return x if x._is_scalar else x._transposed(order)


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Array:
    """As `numpy.transpose`."""
    return _permuted(np.transpose, a, axes)


permute_dims = transpose


@implements(np.matrix_transpose)
def matrix_transpose(x: Any, /) -> Array:
    """As `numpy.matrix_transpose`."""
    return as_array(x).mT


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    """As `numpy.moveaxis`."""
    return _permuted(np.moveaxis, a, source, destination)


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Array:
    """As `numpy.swapaxes`."""
    return _permuted(np.swapaxes, a, axis1, axis2)


@implements(np.rollaxis)
def rollaxis(a: Any, axis: Any, start: Any = 0) -> Array:
    """As `numpy.rollaxis`."""
    return _permuted(np.rollaxis, a, axis, start)


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any = 0) -> Array:
    """As `numpy.expand_dims`."""
    x = as_array(a)
    return x.reshape(np.expand_dims(shaped(x.shape), known(axis)).shape)


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Array:
    """As `numpy.squeeze`."""
    x = as_array(a)
    shape = shaped(x.shape).squeeze(known(axis)).shape
    return x if shape == x.shape else x.reshape(shape)


def _at_least(function: Any, arrays: tuple[Any, ...]) -> Any:
    found = [
        x if (shape := function(shaped(x.shape)).shape) == x.shape else x.reshape(shape)
        for x in map(as_array, arrays)
    ]
    return found[0] if len(found) == 1 else tuple(found)


@implements(np.atleast_1d)
def atleast_1d(*arys: Any) -> Any:
    """As `numpy.atleast_1d`."""
    return _at_least(np.atleast_1d, arys)


@implements(np.atleast_2d)
def atleast_2d(*arys: Any) -> Any:
    """As `numpy.atleast_2d`."""
    return _at_least(np.atleast_2d, arys)


@implements(np.atleast_3d)
def atleast_3d(*arys: Any) -> Any:
    """As `numpy.atleast_3d`."""
    return _at_least(np.atleast_3d, arys)


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Array:
    """As `numpy.broadcast_to`."""
    return reshaping.broadcast_to(as_array(array), known(shape))


def broadcast_shapes(*args: Any) -> Dims:
    """As `numpy.broadcast_shapes`."""
    return np.broadcast_shapes(*known(args))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Array, ...]:
    """As `numpy.broadcast_arrays`. A view that repeats elements cannot be written to."""
    arrays = [*map(any_array, args)]
    shape = np.broadcast_shapes(*[x.shape for x in arrays])
    size = shaped(shape).size
    return tuple(
        x
        if x.shape == shape
        else x.reshape(shape)
        if x.size == size > 0
        else broadcast_to(x, shape)
        for x in arrays
    )


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Array:
    """As `numpy.flip`."""
    x = as_array(m)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(known(axis), x.ndim)
    return x[tuple(slice(None, None, -1 if at in axes else 1) for at in range(x.ndim))]


@implements(np.fliplr)
def fliplr(m: Any) -> Array:
    """As `numpy.fliplr`."""
    return flip(m, 1)


@implements(np.flipud)
def flipud(m: Any) -> Array:
    """As `numpy.flipud`."""
    return flip(m, 0)


@implements(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Array:
    """As `numpy.rot90`."""
    x = as_array(m)[...]
    np.rot90(shaped(x.shape), 0, axes)
    first, second = (normalize_axis_index(axis, x.ndim) for axis in axes)
    for _ in range(operator.index(known(k)) % 4):
        x = swapaxes(flip(x, second), first, second)
    return x


@implements(np.real)
def real(val: Any) -> Array:
    """As `numpy.real`."""
    return as_array(val).real


@implements(np.imag)
def imag(val: Any) -> Array:
    """As `numpy.imag`."""
    return as_array(val).imag
