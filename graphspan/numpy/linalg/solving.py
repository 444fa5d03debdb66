"""Linear systems, inverses and determinants."""

import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import (
    UnsupportedError,
    apply,
    apply_all,
    as_array,
    cast,
    checked_now,
)
from graphspan.numpy.functions.arguments import NOT_GIVEN
from graphspan.numpy.linalg.decompositions import warn_if_barely_tall
from graphspan.numpy.linalg.matrices import (
    detached,
    inexact,
    mirrored,
    result_class,
    square,
    stacked,
)
from graphspan.ops.numpy.algebra.lapack import Determinant, Inverse, LogDeterminant, Solve
from graphspan.ops.numpy.algebra.least_squares import LeastSquares, PseudoInverse

__all__ = ["det", "inv", "lstsq", "pinv", "slogdet", "solve", "tensorinv", "tensorsolve"]

_SlogdetResult = result_class(np.linalg.slogdet)
_EPSILON = float(np.finfo(np.float64).eps)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Array:
    """As `numpy.linalg.solve`."""
    a, b = inexact(square(a), b)
    if b.ndim == 1:
        return checked_now(detached(apply(Solve(False), a, b[:, None])[..., 0]))
    return checked_now(apply(Solve(False), a, b))


@implements(np.linalg.inv)
def inv(a: Any) -> Array:
    """As `numpy.linalg.inv`."""
    return checked_now(apply(Inverse(False), *inexact(square(a))))


@implements(np.linalg.det)
def det(a: Any) -> Array:
    """As `numpy.linalg.det`."""
    return apply(Determinant(), *inexact(square(a)))


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    """As `numpy.linalg.slogdet`."""
    return _SlogdetResult(*apply_all(LogDeterminant(), *inexact(square(a))))


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = NOT_GIVEN) -> Array:
    """As `numpy.linalg.pinv`. A tall or a wide matrix stays split."""
    if rcond is not None and rtol is not NOT_GIVEN:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if not (given := stacked(a)).size:
        return given.mT.copy()
    [x] = inexact(mirrored(given) if hermitian else given)
    if rcond is None:
        rcond = max(x.shape[-2:]) * np.finfo(x.dtype).eps if rtol is None else rtol
    cutoff = as_array(1e-15 if rcond is NOT_GIVEN else rcond, np.float64)
    if np.broadcast_shapes(cutoff.shape, x.shape[:-2]) != x.shape[:-2]:
        raise UnsupportedError("there are more tolerances than matrices")
    warn_if_barely_tall(x if x.shape[-2] > x.shape[-1] else x.mT)
    return checked_now(apply(PseudoInverse(), x, cutoff))


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Array, Array, Array, Array]:
    """As `numpy.linalg.lstsq`. A tall or a wide matrix stays split."""
    a, given = inexact(a, b)
    b = given[:, None] if given.ndim == 1 else given
    if a.ndim != 2 or b.ndim != 2:
        rank = b.ndim if a.ndim == 2 else a.ndim
        raise LinAlgError(f"{rank}-dimensional array given. Array must be two-dimensional")
    if len(a) != len(b):
        raise LinAlgError("Incompatible dimensions")
    dtype, real, (rows, columns) = a.dtype, np.finfo(a.dtype).dtype, a.shape
    a, b = (cast(x, np.promote_types(dtype, np.float64)) for x in (a, b))
    cutoff = as_array(_EPSILON * max(a.shape) if rcond is None else rcond, np.float64)
    # LAPACK takes its own precision for a cutoff that makes no sense.
    cutoff = as_array(np.where((cutoff > 0) & (cutoff < 1), cutoff, _EPSILON / 2))
    warn_if_barely_tall(a if rows > columns else a.mT)
    x, s = apply_all(LeastSquares(), a, b, cutoff)
    count = cast((s > cutoff * s[:1]).sum(), np.int32)
    residuals = as_array(np.empty(0, real))
    if rows > columns:
        sums = cast((abs(b - a @ x) ** 2).sum(0), real)
        del a, b  # Copies in double precision need not be stored.
        residuals = sums if count._fetch() == columns else residuals
    x = cast(detached(x[:, 0]) if given.ndim == 1 else x, dtype)
    return checked_now(x), residuals, count, cast(s, real)


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Array:
    """As `numpy.linalg.tensorsolve`."""
    a, b = as_array(a), as_array(b)
    if axes is not None:
        a = a.transpose([*[axis for axis in range(a.ndim) if axis not in axes], *axes])
    shape = a.shape[b.ndim - a.ndim :]
    if a.size != math.prod(shape) ** 2:
        raise LinAlgError(
            "Input arrays must satisfy the requirement "
            "prod(a.shape[b.ndim:]) == prod(a.shape[:b.ndim])"
        )
    return solve(a.reshape([math.prod(shape)] * 2), b.reshape(b.size)).reshape(shape)


@implements(np.linalg.tensorinv)
def tensorinv(a: Any, ind: int = 2) -> Array:
    """As `numpy.linalg.tensorinv`."""
    x = as_array(a)
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    return inv(x.reshape(math.prod(x.shape[ind:]), -1)).reshape(x.shape[ind:] + x.shape[:ind])
