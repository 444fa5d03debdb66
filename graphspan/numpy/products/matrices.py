"""Products of matrices and vectors, which reach BLAS on each device's part."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from graphspan.graph.tensor import Tensor
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import deliver, implements
from graphspan.numpy.core.operands import apply, as_array, cast, checked_dtype
from graphspan.numpy.core.reshaping import ravel
from graphspan.ops.array.shapes import ExpandDims, Squeeze
from graphspan.ops.base.core import emit
from graphspan.ops.linalg.matmul import BatchMatMul, MatMul

__all__ = ["matmul", "matvec", "vdot", "vecdot", "vecmat"]


def factors(*operands: Any, dtype: Any = None) -> list[Array]:
    """Arrays of one dtype. In a product, unlike in a ufunc, Python's numbers count in full."""
    arrays = [as_array(operand) for operand in operands]
    own = {array.dtype for array in arrays}
    if dtype is None and len(own) == 1:
        return arrays
    common = checked_dtype(np.result_type(*own) if dtype is None else dtype)
    if not all(np.can_cast(each, common, "same_kind") for each in own):
        raise TypeError(f"cannot cast the operands to {common} by the rule 'same_kind'")
    return [cast(array, common) for array in arrays]


def _check_ranks(name: str, arrays: list[Array], *least: int) -> None:
    for position, (array, rank) in enumerate(zip(arrays, least, strict=True)):
        if array.ndim < rank:
            raise ValueError(
                f"{name}: Input operand {position} does not have enough dimensions "
                f"(has {array.ndim}, requires {rank})"
            )


def _unflipped(x: Array) -> tuple[Array, bool]:
    """The view whose transpose it is, if it is one. BLAS sees `X.T @ X` only by the same memory."""
    is_flipped = x.ndim > 1 and bool(x._view) and 0 <= x._window.axes[-1] < x._window.axes[-2]
    return x.mT if is_flipped else x, is_flipped


def _multiply(flip_a: bool, flip_b: bool, a: Tensor, b: Tensor) -> Tensor:
    added = [axis for axis, x in ((-2, a), (-1, b)) if x.spec.rank == 1]
    a = emit(ExpandDims(0), a) if -2 in added else a
    b = emit(ExpandDims(1), b) if -1 in added else b
    rank = max(len(a.shape), len(b.shape))
    product = emit((MatMul if rank == 2 else BatchMatMul)(flip_a, flip_b), a, b)
    return emit(Squeeze(tuple(rank + axis for axis in added)), product) if added else product


def product(a: Array, b: Array) -> Array:
    """`a @ b`, for arrays of one dtype that are no scalars."""
    inner = b.shape[-min(b.ndim, 2)]
    if a.shape[-1] != inner:
        raise ValueError(
            f"shapes {a.shape} and {b.shape} not aligned: mismatch in the core dimension "
            f"(size {inner} is different from {a.shape[-1]})"
        )
    if a.dtype.kind == "b":
        return cast(product(cast(a, np.float32), cast(b, np.float32)), bool)
    (a, flip_a), (b, flip_b) = _unflipped(a), _unflipped(b)
    return apply(functools.partial(_multiply, flip_a, flip_b), a, b)


def into(out: Any, result: Array) -> Any:
    """The result, or else `out` once it holds that. It is not broadcast."""
    if out is None:
        return result
    target = out[0] if isinstance(out, tuple) else out
    if getattr(target, "shape", result.shape) != result.shape:
        raise ValueError(f"the product has the shape {result.shape}, but out has {target.shape}")
    return deliver(result, target)


@implements(np.matmul)
def matmul(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None) -> Any:
    """As `numpy.matmul`."""
    arrays = factors(x1, x2, dtype=dtype)
    _check_ranks("matmul", arrays, 1, 1)
    return into(out, product(*arrays))


def _with_last(x: Array, axis: int) -> Array:
    axis = normalize_axis_index(axis, x.ndim)
    return x._transposed([*range(axis), *range(axis + 1, x.ndim), axis])


def _without(x: Array, key: Any) -> Array:
    return Array._of(x[key]._read())


@implements(np.vecdot)
def vecdot(x1: Any, x2: Any, /, out: Any = None, *, axis: int = -1, dtype: Any = None) -> Any:
    """As `numpy.vecdot`."""
    arrays = factors(x1, x2, dtype=dtype)
    _check_ranks("vecdot", arrays, 1, 1)
    a, b = _with_last(arrays[0].conj(), axis), _with_last(arrays[1], axis)
    if b.ndim == 1:
        return into(out, product(a, b))
    return into(out, _without(product(a[..., None, :], b[..., None]), np.s_[..., 0, 0]))


@implements(*[np.matvec] if hasattr(np, "matvec") else [])
def matvec(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None) -> Any:
    """As `numpy.matvec`."""
    a, b = arrays = factors(x1, x2, dtype=dtype)
    _check_ranks("matvec", arrays, 2, 1)
    return into(out, _without(product(a, b[..., None]), np.s_[..., 0]))


@implements(*[np.vecmat] if hasattr(np, "vecmat") else [])
def vecmat(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None) -> Any:
    """As `numpy.vecmat`."""
    a, b = arrays = factors(x1, x2, dtype=dtype)
    _check_ranks("vecmat", arrays, 1, 2)
    return into(out, _without(product(a.conj()[..., None, :], b), np.s_[..., 0, :]))


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Array:
    """As `numpy.vdot`."""
    a, b = factors(a, b)
    return product(ravel(a.conj()), ravel(b))
