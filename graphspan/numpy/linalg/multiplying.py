"""Chains of products, and the forms that the Array API gives to NumPy's other products."""

import operator
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from graphspan.numpy import products
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import UnsupportedError, as_array
from graphspan.numpy.core.reshaping import broadcast_to
from graphspan.numpy.linalg.matrices import identity_like, square
from graphspan.numpy.linalg.solving import inv
from graphspan.numpy.products.contractions import LETTERS

__all__ = [
    *["cross", "diagonal", "matmul", "matrix_power", "matrix_transpose"],
    *["multi_dot", "outer", "tensordot", "trace", "vecdot"],
]


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Array:
    """As `numpy.linalg.matrix_power`."""
    x, count = square(a), operator.index(n)
    if not count:
        return broadcast_to(identity_like(x), x.shape).copy()
    result = x = x if count > 0 else inv(x)
    for bit in f"{abs(count):b}"[1:]:
        result = result @ result @ x if bit == "1" else result @ result
    return result


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    """As `numpy.linalg.multi_dot`."""
    given = [as_array(array) for array in arrays]
    if len(given) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(given) == 2:
        return products.dot(given[0], given[1], out)
    if len(given) >= len(LETTERS):
        raise UnsupportedError("there are too many matrices")
    terms = [LETTERS[at : at + 2] for at in range(len(given))]
    terms[0], terms[-1] = terms[0][given[0].ndim == 1 :], terms[-1][: 1 + (given[-1].ndim != 1)]
    for array, term, before in zip(given, terms, [None, *given], strict=False):
        if array.ndim != len(term):
            raise LinAlgError(
                f"{array.ndim}-dimensional array given. Array must be two-dimensional"
            )
        if before is not None and before.shape[-1] != array.shape[0]:
            raise ValueError(f"shapes {before.shape} and {array.shape} not aligned")
    return products.einsum(f"{','.join(terms)}->{terms[0][:-1]}{terms[-1][1:]}", *given, out=out)


@implements(np.linalg.cross)
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    """As `numpy.linalg.cross`."""
    a, b = as_array(x1), as_array(x2)
    if a.shape[axis] != 3 or b.shape[axis] != 3:
        raise ValueError("Both input arrays must be (arrays of) 3-dimensional vectors")
    return products.cross(a, b, axis=axis)


@implements(np.linalg.outer)
def outer(x1: Any, x2: Any, /) -> Any:
    """As `numpy.linalg.outer`."""
    a, b = as_array(x1), as_array(x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"Input arrays must be one-dimensional; got {a.shape} and {b.shape}")
    return products.outer(a, b)


@implements(np.linalg.diagonal)
def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    """As `numpy.linalg.diagonal`."""
    return as_array(x).diagonal(offset, -2, -1)


@implements(np.linalg.trace)
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    """As `numpy.linalg.trace`."""
    return products.trace(x, offset, -2, -1, dtype)


@implements(np.linalg.matmul)
def matmul(x1: Any, x2: Any, /) -> Any:
    """As `numpy.linalg.matmul`."""
    return products.matmul(x1, x2)


@implements(np.linalg.tensordot)
def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Array:
    """As `numpy.linalg.tensordot`."""
    return products.tensordot(x1, x2, axes)


@implements(np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    """As `numpy.linalg.vecdot`."""
    return products.vecdot(x1, x2, axis=axis)


@implements(np.linalg.matrix_transpose)
def matrix_transpose(x: Any, /) -> Array:
    """As `numpy.linalg.matrix_transpose`."""
    return as_array(x).mT
