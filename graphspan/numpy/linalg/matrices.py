"""Making matrices that LAPACK takes of what a function is given."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from graphspan.numpy.core.array import Array
from graphspan.numpy.core.operands import as_array, cast, iota
from graphspan.ops.base.accumulation import is_narrow_float


def inexact(*operands: Any) -> list[Array]:
    """Arrays of the dtype that NumPy's results have. Integers count as float64."""
    arrays = [as_array(operand) for operand in operands]
    for array in arrays:
        if is_narrow_float(array.dtype):
            raise TypeError(f"array type {array.dtype} is unsupported in linalg")
    common = np.result_type(*[x.dtype if x.dtype.kind in "fc" else np.float64 for x in arrays])
    return [cast(array, common) for array in arrays]


def stacked(a: Any) -> Array:
    """It must have the two axes of a matrix."""
    x = as_array(a)
    if x.ndim < 2:
        raise LinAlgError(
            f"{x.ndim}-dimensional array given. Array must be at least two-dimensional"
        )
    return x


def square(a: Any) -> Array:
    """Its matrices must be square."""
    x = stacked(a)
    if x.shape[-1] != x.shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    return x


def identity_like(a: Array) -> Array:
    """One identity matrix, of the side and dtype of these."""
    indices = iota(0, a.shape[-1])
    return cast(indices[:, None] == indices, a.dtype)


def mirrored(a: Any) -> Array:
    """The Hermitian matrices that have these lower triangles."""
    [x] = inexact(square(a))
    indices = iota(0, x.shape[-1])
    above = np.where(indices[:, None] == indices, x.real, x.mT.conj())
    return as_array(np.where(indices[:, None] > indices, x, above))


def detached(view: Array) -> Array:
    """The same values in an Array of their own, which is a scalar if it has no axes."""
    return Array._of(view._read())


def result_class(function: Any) -> Any:
    """The named tuple that one of NumPy's functions returns. NumPy does not export those."""
    return type(function(np.empty((0, 0))))
