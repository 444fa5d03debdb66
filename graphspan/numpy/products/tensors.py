"""Products of arrays of any rank."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import UnsupportedError, as_array
from graphspan.numpy.core.reshaping import ravel, reshape
from graphspan.numpy.functions.arguments import along
from graphspan.numpy.products.contractions import LETTERS, contract
from graphspan.numpy.products.matrices import factors, into, product

__all__ = ["cross", "dot", "inner", "kron", "outer", "tensordot", "trace"]


@implements(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    """As `numpy.dot`."""
    a, b = factors(a, b)
    if not a.ndim or not b.ndim:
        result = a * b
    elif a.ndim == 1 or b.ndim <= 2:
        result = product(a, b)
    else:
        result = tensordot(a, b, (-1, -2))
    if getattr(out, "dtype", result.dtype) != result.dtype:
        raise ValueError(f"output array is not acceptable: it must hold {result.dtype}")
    return into(out, result)


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Array:
    """As `numpy.inner`."""
    a, b = factors(a, b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    """As `numpy.outer`."""
    return into(out, ravel(as_array(a))[:, None] * ravel(as_array(b)))


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    """As `numpy.tensordot`."""
    a, b = factors(a, b)
    if not isinstance(axes, Iterable):
        axes = range(-operator.index(axes), 0), range(axes)
    of_a, of_b = axes
    of_a, of_b = normalize_axis_tuple(of_a, a.ndim), normalize_axis_tuple(of_b, b.ndim)
    if [a.shape[axis] for axis in of_a] != [b.shape[axis] for axis in of_b]:
        raise ValueError(f"shape-mismatch for sum: axes {of_a} of {a.shape}, {of_b} of {b.shape}")
    if a.ndim + b.ndim > len(LETTERS):
        raise UnsupportedError("the operands have too many axes")
    if len(of_a) == 1 and max(a.ndim, b.ndim) <= 2:
        return product(a if of_a[0] else a.T, b.T if of_b[0] else b)
    left, paired = LETTERS[: a.ndim], dict(zip(of_b, of_a, strict=True))
    right = "".join(LETTERS[paired.get(axis, a.ndim + axis)] for axis in range(b.ndim))
    free = "".join(label for label in left + right if (label in left) != (label in right))
    return contract([a, b], [left, right], free)


@implements(np.kron)
def kron(a: Any, b: Any) -> Array:
    """As `numpy.kron`."""
    a, b = as_array(a), as_array(b)
    rank = max(a.ndim, b.ndim)
    left, right = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    a = reshape(a, [length for n in left for length in (n, 1)])
    b = reshape(b, [length for n in right for length in (1, n)])
    return Array._of(reshape(a * b, [*map(operator.mul, left, right)])._read())


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    """As `numpy.cross`."""
    a, b = factors(a, b)
    if axis is not None:
        axisa = axisb = axisc = axis
    if not a.ndim or not b.ndim:
        raise ValueError("At least one array has zero dimension")
    u, v = _components(a, axisa), _components(b, axisb)
    # NumPy decides whether it takes vectors of two components, and warns of them.
    is_scalar = not np.cross(np.zeros(len(u), a.dtype), np.zeros(len(v), a.dtype)).ndim

    def minor(i: int, j: int) -> Array:
        if i >= len(u) or j >= len(v):
            return -(u[j] * v[i])
        return u[i] * v[j] - u[j] * v[i] if j < len(u) and i < len(v) else u[i] * v[j]

    if is_scalar:
        return minor(0, 1)
    stacked: Any = np.stack([minor(1, 2), minor(2, 0), minor(0, 1)], -1)
    moved: Any = np.moveaxis(stacked, -1, axisc)
    return as_array(moved)


def _components(x: Array, axis: int) -> list[Array]:
    axis = normalize_axis_index(axis, x.ndim)
    if x.shape[axis] not in (2, 3):
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    return [x[along(axis, index)] for index in range(x.shape[axis])]


@implements(np.trace)
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    """As `numpy.trace`."""
    return np.add.reduce(as_array(a).diagonal(offset, axis1, axis2), -1, dtype, out)
