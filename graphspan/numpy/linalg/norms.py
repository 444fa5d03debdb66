"""Norms, condition numbers and ranks."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.linalg import LinAlgError

from graphspan._bfloat16 import float_info, kind_of
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import as_array, cast
from graphspan.numpy.deferred.values import Dims
from graphspan.numpy.linalg.decompositions import svd, svdvals
from graphspan.numpy.linalg.matrices import detached, identity_like, inexact, square, stacked
from graphspan.numpy.linalg.solving import inv, slogdet
from graphspan.numpy.products.contractions import LETTERS, contract

__all__ = ["cond", "matrix_norm", "matrix_rank", "norm", "vector_norm"]


def _floating(x: Any) -> Array:
    array = as_array(x)
    return array if kind_of(array.dtype) in "fc" else cast(array, np.float64)


def _largest(x: Array, axis: Any) -> Any:
    """Of numbers that are not negative, so 0 if there are none."""
    return x.max(axis) if x.size else x.max(axis, initial=0)


def _of_vectors(x: Array, order: Any, axes: Dims) -> Any:
    if order is None or order == 2:
        if x.ndim == len(axes) == 1 and kind_of(x.dtype) == "f":
            return np.sqrt(x @ x)
        first = x.ndim - len(axes)
        if kind_of(x.dtype) == "f" and not x._is_permuted and axes and min(axes) == first:
            term = LETTERS[: x.ndim]
            return np.sqrt(contract([x, x], [term, term], term[:first]))
        return np.sqrt((x * x if kind_of(x.dtype) == "f" else x.real**2 + x.imag**2).sum(axes))
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order '{order}' for vectors")
    if order == 0:
        return cast(x != 0, float_info(x.dtype).dtype).sum(axes)
    if order in (np.inf, -np.inf):
        return _largest(abs(x), axes) if order > 0 else abs(x).min(axes)
    if order == 1:
        return abs(x).sum(axes)
    return (abs(x) ** float(order)).sum(axes) ** (1 / float(order))


def _of_matrices(x: Array, order: Any, axes: Dims) -> Any:
    if order in (None, "fro", "f"):
        return _of_vectors(x, 2, axes)
    x = x._transposed([*[axis for axis in range(x.ndim) if axis not in axes], *axes])
    if order == "nuc":
        return svdvals(x).sum(-1)
    if order in (2, -2):
        sizes = svdvals(x)
    elif order in (1, -1, np.inf, -np.inf):
        sizes = abs(x).sum(-2 if order in (1, -1) else -1)
    else:
        raise ValueError("Invalid norm order for matrices.")
    return _largest(sizes, -1) if order > 0 else sizes.min(-1)


def _shaped(result: Array, x: Array, axes: Dims, keepdims: bool) -> Array:
    if not keepdims:
        return result
    return detached(result.reshape([1 if at in axes else n for at, n in enumerate(x.shape)]))


def _axes(x: Array, axis: Any) -> Dims:
    if axis is None:
        return tuple(range(x.ndim))
    return normalize_axis_tuple(axis if isinstance(axis, tuple) else operator.index(axis), x.ndim)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    """As `numpy.linalg.norm`."""
    x = _floating(x)
    axes = _axes(x, axis)
    if len(axes) == 1 or (axis is None and ord is None):
        return _shaped(_of_vectors(x, ord, axes), x, axes, keepdims)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    return _shaped(_of_matrices(x, ord, axes), x, axes, keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    """As `numpy.linalg.vector_norm`."""
    x = _floating(x)
    axes = _axes(x, axis)
    return _shaped(_of_vectors(x, ord, axes), x, axes, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    """As `numpy.linalg.matrix_norm`."""
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Array:
    """As `numpy.linalg.cond`."""
    [x] = inexact(stacked(x))
    if 0 in x.shape[-2:]:
        raise LinAlgError("cond is not defined on empty arrays")
    if p in (None, 2, -2):
        s = svdvals(x)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        is_singular = slogdet(square(x)).sign == 0
        inverse = inv(np.where(is_singular[..., None, None], identity_like(x), x))
        ratio = np.where(is_singular, np.nan, matrix_norm(x, ord=p) * matrix_norm(inverse, ord=p))
    return detached(as_array(np.where(np.isnan(ratio) & ~np.isnan(x).any((-2, -1)), np.inf, ratio)))


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    """As `numpy.linalg.matrix_rank`."""
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    x = as_array(A)
    if x.ndim < 2:
        return cast((x != 0).any(), np.int64)
    s = svd(x, compute_uv=False, hermitian=hermitian)
    if tol is None:
        rtol = max(x.shape[-2:]) * float_info(s.dtype).eps if rtol is None else rtol
        return (s > s[..., :1] * as_array(rtol)[..., None]).sum(-1)
    return (s > as_array(tol)[..., None]).sum(-1)
