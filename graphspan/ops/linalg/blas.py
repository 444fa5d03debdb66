"""Matrix products of arrays of every dtype through BLAS, which has no narrow types or integers."""

import math
from collections.abc import Callable

import numpy as np

from graphspan._bfloat16 import is_bfloat16
from graphspan.graph.op import Array, ArrayModule
from graphspan.native.narrow.calls import PORTABLE, Kernels, kernels
from graphspan.ops.base.accumulation import accumulator, dot_products, narrowed, widened

# As NumPy's character codes.
BLAS_DTYPES = "fdFD"
# Every whole number up to these is a float32, or a float64.
EXACT_FLOAT32, _EXACT_FLOAT64 = 2**24, 2**53
# Cutting the sums into shorter runs than this, to stay in float32, is slower than float64.
_SHORTEST_RUN = 128
# Below this many multiply-adds, NumPy's own loop beats converting.
_FEW_MULTIPLY_ADDS = 20_000
# With more rows, BLAS on widened slabs beats kernels that have no vector instructions of their own.
_PORTABLE_ROWS = 4
# The vector kernel itself widens more 16-bit rows than this, and rounds their results.
_FEW_ROWS = 6
# The weights of one slab. Few rows want it in the cache, and many rows want a long call of BLAS.
_SHORT_SLAB, _LONG_SLAB = 1 << 16, 1 << 20


def product(xp: ArrayModule, a: Array, b: Array, out: Array = None) -> Array:
    """`xp.matmul` for operands of one dtype and of rank 2 or more. `out` must be C-contiguous.

    Integers come out exactly as integer arithmetic gives them, overflow included. float16 is summed
    in float32.
    """
    if a.dtype.char in BLAS_DTYPES:
        return _float_product(xp, a, b, out)
    if accumulator(a.dtype) != a.dtype:
        if xp is np:
            return _narrow_product(a, b, out)
        if is_bfloat16(a.dtype):
            return narrowed(_float_product(xp, widened(a), widened(b)), a.dtype, out)
        return _float_product(xp, a, b, out)  # CuPy's own product widens float16.
    is_small = max(a.size * b.shape[-1], b.size * a.shape[-2]) < _FEW_MULTIPLY_ADDS
    if is_small or not (a.size and b.size):
        return xp.matmul(a, b, out=out)
    largest_term = _magnitude(a) * _magnitude(b)
    if largest_term * a.shape[-1] <= _EXACT_FLOAT64:
        wide = whole_product(xp, a, b, largest_term, np.int64)
    else:
        wide = _wrapping_product(xp, a, b)
    if out is None:
        return wide.astype(a.dtype, copy=False)
    xp.copyto(out, wide, casting="unsafe")
    return out


def kernels_for(x: Array) -> Kernels | None:
    """The native kernels, unless there are none or BLAS multiplies the rows of `x` faster."""
    native = kernels()
    if native and native.instruction_set == PORTABLE and math.prod(x.shape[:-1]) > _PORTABLE_ROWS:
        return None
    return native


def _narrow_product(a: Array, b: Array, out: Array = None) -> Array:
    if out is None:
        batches = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        out = np.empty((*batches, a.shape[-2], b.shape[-1]), a.dtype)
    is_tall = b.ndim == 2 and a.size > _FEW_ROWS * a.shape[-1]
    if is_tall and b.flags.c_contiguous and (native := kernels_for(a)):
        return native.halves(a, b, out)
    if a.ndim == b.ndim > 2 and len(a) == len(b) > 1:
        step = max(_SHORT_SLAB * len(a) // max(a.size, b.size, out.size, 1), 1)
        if step < len(a):  # A few batches at a time, so that their widened forms stay in the cache.
            for part in (slice(start, start + step) for start in range(0, len(a), step)):
                narrowed(widening_product(widened(a[part]), b[part]), a.dtype, out[part])
            return out
    return narrowed(widening_product(widened(a), b), a.dtype, out)


def widening_product(a: Array, b: Array, out: Array = None) -> Array:
    """`np.matmul` of float32 and 16-bit floats. If `b` is one matrix, it is never widened whole."""
    if math.prod(b.shape[:-2]) != 1:
        return _float_product(np, a, widened(b), out)
    if out is None:
        out = np.empty((1,) * (b.ndim - a.ndim) + a.shape[:-1] + b.shape[-1:], np.float32)
    matrix = b if b.ndim == 2 else b.reshape(b.shape[-2:])
    if native := kernels_for(a):
        return native.floats(a, matrix, False, out)
    return by_slabs(a, lambda columns: widened(matrix[:, columns]), out)


def by_slabs(x: Array, widen: Callable[[slice], Array], out: Array) -> Array:
    """Fill `out` with `x` times a matrix, of which `widen` gives some columns as float32."""
    rows, depth, columns = math.prod(x.shape[:-1]), x.shape[-1], out.shape[-1]
    x, results = x.reshape(rows, depth), out.reshape(rows, columns)
    step = max((_LONG_SLAB if rows > _PORTABLE_ROWS else _SHORT_SLAB) // max(depth, 1), 16)
    for part in (slice(start, start + step) for start in range(0, columns, step)):
        results[:, part] = dot_products(np, x, widen(part))
    return out


def _float_product(xp: ArrayModule, a: Array, b: Array, out: Array = None) -> Array:
    if a.ndim == 2 or math.prod(b.shape[:-2]) != 1:
        return dot_products(xp, a, b, out)
    # One tall product is faster than one for each batch, which would each pack `b` again.
    shape = (1,) * (b.ndim - a.ndim) + a.shape[:-1] + b.shape[-1:]
    out = xp.empty(shape, a.dtype) if out is None else out
    rows = math.prod(shape[:-1])
    tall = a.reshape(rows, a.shape[-1])
    dot_products(xp, tall, b.reshape(b.shape[-2:]), out.reshape(rows, shape[-1]))
    return out


def _magnitude(x: Array) -> int:
    return max(int(x.max()), -int(x.min()))


def whole_product(xp: ArrayModule, a: Array, b: Array, largest_term: int, dtype: type) -> Array:
    """The exact product of whole numbers, as the integer `dtype`. The operands may be floats.

    No product of two elements exceeds `largest_term` in magnitude. If that keeps whole sums within
    `EXACT_FLOAT32`, it need only hold on average. No sum may exceed 2**53.
    """
    terms, longest = a.shape[-1], EXACT_FLOAT32 // max(largest_term, 1)
    if longest < min(terms, _SHORTEST_RUN):
        total = _float_product(xp, a.astype(np.float64), b.astype(np.float64))
        return total.astype(np.int64).astype(dtype, copy=False)
    a, b = a.astype(np.float32, copy=False), b.astype(np.float32, copy=False)
    if terms <= longest:
        return _float_product(xp, a, b).astype(dtype)
    run = math.ceil(terms / math.ceil(terms / longest))
    total = _float_product(xp, a[..., :run], b[..., :run, :]).astype(dtype)
    for start in range(run, terms, run):
        part = slice(start, start + run)
        total += _float_product(xp, a[..., part], b[..., part, :]).astype(dtype)
    return total


def _wrapping_product(xp: ArrayModule, a: Array, b: Array) -> Array:
    """Long multiplication, in digits so narrow that their products sum exactly in float64."""
    bits, width = 8 * a.dtype.itemsize, (53 - a.shape[-1].bit_length()) // 2
    shifts = range(0, bits, width)

    def digits(x: Array) -> list[Array]:
        x = x.astype(np.uint64)
        return [((x >> shift) & (2**width - 1)).astype(np.float64) for shift in shifts]

    total: Array = 0
    b_digits = digits(b)
    for a_shift, a_digit in zip(shifts, digits(a), strict=True):
        for b_shift, b_digit in zip(shifts, b_digits, strict=True):
            if a_shift + b_shift < bits:
                part = _float_product(xp, a_digit, b_digit).astype(np.uint64)
                total = total + (part << (a_shift + b_shift))
    return total
