"""The one rule for adding many numbers up: in which type, and in which order.

Type: a float narrower than float32 is accumulated in float32, and rounded once, at the end.

Order: a float32 accumulator takes at most `MAX_CHAIN` terms one after another, since each is
rounded to the precision of the total so far. A longer sum is a tree of shorter ones. Where the
order is given, as in a running sum or a scatter, the accumulator is float64 instead.

Each part of a complex number is treated as the float that it is.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphspan._bfloat16 import is_bfloat16, kind_of
from graphspan.graph.op import Array, ArrayModule
from graphspan.ops.base.arguments import Ints
from graphspan.ops.base.conversions import convert_natively, converted
from graphspan.ops.base.rules import normalize_axes

_SINGLE = np.dtype(np.float32)
# The accumulators whose chains must be short, and what stands in for each where they cannot be.
_DOUBLED: dict[np.dtype[Any], np.dtype[Any]] = {
    _SINGLE: np.dtype(np.float64),
    np.dtype(np.complex64): np.dtype(np.complex128),
}

# A chain of this many terms is off by about 1e-5 of their magnitudes at worst.
MAX_CHAIN = 1024
# How many terms a node of a tree takes.
_FAN_IN = 256
# BLAS spreads a sum over several accumulators, so its chains may be longer.
MAX_BLAS_CHAIN, _BLAS_RUN = 1 << 16, 1 << 13


def additive_zero(dtype: np.dtype[Any]) -> Any:
    """What changes no number when it is added, not even the sign of a zero; or no string."""
    if dtype.kind == "O":
        return np.array(b"", object)
    return np.negative(np.zeros((), dtype)) if kind_of(dtype) in "fc" else dtype.type(0)


def is_narrow_float(dtype: np.dtype[Any]) -> bool:
    """Whether `dtype` is float16 or bfloat16, which are not their own accumulator."""
    return dtype.itemsize == 2 and kind_of(dtype) == "f"


def accumulator(dtype: np.dtype[Any], chain: int = 1) -> np.dtype[Any]:
    """The dtype in which to add up `chain` numbers of `dtype`, one after another."""
    wide = _SINGLE if is_narrow_float(dtype) else dtype
    return _DOUBLED.get(wide, wide) if chain > MAX_CHAIN else wide


def widened(x: Array, chain: int = 1) -> Array:
    """`x` in its `accumulator`: a new array, or `x` itself."""
    wide = accumulator(x.dtype, chain)
    return x if wide is x.dtype else converted(x, wide)


def sortable(x: Array) -> Array:
    """`x`, or if it is bfloat16, which CuPy cannot sort, the same numbers as float32."""
    return widened(x) if is_bfloat16(x.dtype) else x


def narrowed(wide: Array, dtype: np.dtype[Any], out: Array = None) -> Array:
    """An accumulator's value as `dtype`, in `out` if there is one."""
    if out is None:
        return wide if wide.dtype is dtype else converted(wide, dtype)
    if out is not wide and not convert_natively(wide, out):
        out[...] = wide
    return out


def wide_sum(xp: ArrayModule, x: Array, axes: Ints | None, keepdims: bool = False) -> Array:
    """The sum along `axes`, or all of them, in the accumulator's dtype."""
    wide = accumulator(x.dtype)
    if x.size > MAX_CHAIN and wide in _DOUBLED:
        while chained := _long_chain(x.shape, x.strides, axes):
            x = _partial_sums(xp, x, chained)
    return xp.add.reduce(x, axes, wide, None, keepdims)


def sum_along(xp: ArrayModule, x: Array, axes: Ints | None, keepdims: bool = False) -> Array:
    """`wide_sum`, rounded to the dtype of `x`."""
    if x.size <= MAX_CHAIN and x.dtype is _SINGLE:
        return xp.add.reduce(x, axes, None, None, keepdims)
    return narrowed(wide_sum(xp, x, axes, keepdims), x.dtype)


@functools.lru_cache(1024)
def _long_chain(shape: Ints, strides: Ints, axes: Ints | None) -> Ints:
    """The axes along which a reduction adds term after term, outermost first, if that is too many.

    NumPy and CuPy use a tree only for the innermost run of evenly spaced elements.
    """
    summed = range(len(shape)) if axes is None else normalize_axes(axes, len(shape))
    order = [axis for axis, length in enumerate(shape) if length > 1]
    order.sort(key=lambda axis: -abs(strides[axis]))
    span = None
    while order and order[-1] in summed and span in (None, strides[order[-1]]):
        inner = order.pop()
        span = strides[inner] * shape[inner]
    chained = tuple([axis for axis in order if axis in summed])
    return chained if math.prod([shape[axis] for axis in chained]) > MAX_CHAIN else ()


def _partial_sums(xp: ArrayModule, x: Array, chained: Ints) -> Array:
    """One level of the tree: a shorter array of the same rank, which has the same sums.

    It adds up whole slabs, and so is quick even if the rows are short.
    """
    count, pieces = 0, _FAN_IN
    while x.shape[chained[count]] <= pieces:
        pieces //= x.shape[chained[count]]
        count += 1
    whole, cut = chained[:count], chained[count]
    lead, length = (slice(None),) * cut, x.shape[cut] // pieces
    even, rest = x[(*lead, slice(pieces * length))], x[(*lead, slice(pieces * length, None))]
    slabs = even.reshape(*x.shape[:cut], pieces, length, *x.shape[cut + 1 :])
    axes = (cut, *[axis + (axis > cut) for axis in whole])
    wide = accumulator(x.dtype)
    sums = xp.add.reduce(slabs, axes, wide, None, True)[(*lead, 0)]
    if rest.size:
        first = sums[(*lead, slice(1))]
        first += xp.add.reduce(rest, (cut, *whole), wide, None, True)
    return sums


def sum_terms(xp: ArrayModule, terms: Sequence[Array], out: Array = None) -> Array:
    """The sum of arrays of one shape and dtype. `out` must not be one of them."""
    if len(terms) == 2:
        return xp.add(terms[0], terms[1], out=out)
    dtype = terms[0].dtype
    if len(terms) <= MAX_CHAIN and not is_narrow_float(dtype):
        return _chain(xp, terms[0], terms[1:], out)
    runs = (terms[start : start + _FAN_IN] for start in range(0, len(terms), _FAN_IN))
    sums = (_chain(xp, widened(run[0]), run[1:], None) for run in runs)
    return narrowed(_chain(xp, next(sums), sums, None), dtype, out)


def _chain(xp: ArrayModule, total: Array, terms: Iterable[Array], out: Array) -> Array:
    for term in terms:
        total = xp.add(total, term, out=out)
        out = total if getattr(total, "ndim", 0) else out  # Not a scalar, nor a loop's symbol.
    return total


def dot_products(xp: ArrayModule, a: Array, b: Array, out: Array = None) -> Array:
    """`xp.matmul` of float or complex arrays of rank 2 or more.

    BLAS sums a product of matrices in blocks, and cuBLAS any product. But a product with a vector
    is a few chains as long as the inner axis, so that is cut up here.
    """
    terms = a.shape[-1]
    is_long = terms > MAX_BLAS_CHAIN and terms == b.shape[-2] and 1 in (a.shape[-2], b.shape[-1])
    if not is_long or xp is not np or a.dtype not in _DOUBLED:
        return xp.matmul(a, b, out=out)
    runs = terms // _BLAS_RUN
    even = runs * _BLAS_RUN
    left = a[..., :even].reshape(*a.shape[:-1], runs, _BLAS_RUN).swapaxes(-2, -3)
    right = b[..., :even, :].reshape(*b.shape[:-2], runs, _BLAS_RUN, b.shape[-1])
    return np.add(wide_sum(np, left @ right, (-3,)), a[..., even:] @ b[..., even:, :], out=out)
