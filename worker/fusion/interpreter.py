"""One native loop that runs any group's instructions, on tiles that fit the level 1 cache.

So a group costs no compiling: numba compiles this once for each dtype, and keeps it on disk.
"""

import hashlib
import inspect
import math
import sys
import types
from typing import Any

import numba
from numba.extending import intrinsic

from graphspan.ops.erf import POLYNOMIAL
from graphspan.worker.fusion import elementary
from graphspan.worker.fusion import opcodes as op
from graphspan.worker.fusion.elementary import erf, exp, tanh


@intrinsic
def _pointer(context: Any, like: Any, address: Any) -> Any:
    """A pointer to elements of the array's type. Unlike a view, it costs no reference count."""
    result = numba.types.CPointer(like.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[1], context.get_value_type(result))

    return result(like, numba.int64), generate


@numba.njit(fastmath={"reassoc"})
def _sum(x: Any, start: int, count: int) -> Any:
    total = x[start]
    for i in range(start + 1, start + count):
        total += x[i]
    return total


@numba.njit(forceinline=True)
def _larger(x: Any, y: Any) -> Any:
    return x if (x > y) | (x != x) else y


@numba.njit
def _max(x: Any, scratch: Any, start: int, count: int) -> Any:
    """By halves, since a running maximum that passes NaN on does not vectorise."""
    half = count // 2
    for i in range(start, start + half):
        scratch[i] = _larger(x[i], x[i + half])
    result = x[start + count - 1]
    while half > 4:
        result = _larger(result, scratch[start + half - 1])
        half //= 2
        for i in range(start, start + half):
            scratch[i] = _larger(scratch[i], scratch[i + half])
    for i in range(start, start + half):
        result = _larger(result, scratch[i])
    return result


@numba.njit(forceinline=True)
def _fill(out: Any, start: int, count: int, value: Any) -> None:
    for i in range(start, start + count):
        out[i] = value


@numba.njit(forceinline=True, error_model="numpy")
def _row_offset(dims: Any, strides: Any, array: int, row: int) -> int:
    offset = 0
    for axis in range(len(dims) - 2, 0, -1):
        offset += row % dims[axis] * strides[array, axis]
        row //= dims[axis]
    return offset + row * strides[array, 0]  # type: ignore[no-any-return]


def _run(
    code: Any,
    constants: Any,
    addresses: Any,
    strides: Any,
    dims: Any,
    height: int,
    width: int,
    registers: Any,
    totals: Any,
) -> None:
    """`dims` has two axes or more; `strides` count elements. A tile is rows, or part of one."""
    size, columns, rows = registers.itemsize, dims[-1], 1
    for length in dims[:-1]:
        rows *= length
    base, pitch = numba.int64(registers.ctypes.data), registers.strides[0]
    for top in range(0, rows, height):
        tall = min(height, rows - top)
        for left in range(0, columns, width):
            wide = min(width, columns - left)
            n = tall * wide
            for at in range(len(code)):
                kind, a, b = code[at, 0], code[at, 2], code[at, 3]
                out = _pointer(registers, base + code[at, 1] * pitch)
                x, y = _pointer(registers, base + a * pitch), _pointer(registers, base + b * pitch)
                if kind == op.LOAD:
                    step = strides[a, -1]
                    for row in range(tall):
                        offset = _row_offset(dims, strides, a, top + row) + left * step
                        source = _pointer(registers, addresses[a] + offset * size)
                        target = _pointer(registers, base + code[at, 1] * pitch + row * wide * size)
                        if step:
                            for i in range(wide):
                                target[i] = source[i]
                        else:
                            _fill(target, 0, wide, source[0])
                elif kind == op.FILL:
                    _fill(out, 0, n, constants[a])
                elif kind == op.STORE:
                    target = _pointer(registers, addresses[b] + (top * columns + left) * size)
                    for i in range(n):
                        target[i] = x[i]
                elif kind == op.STORE_ROWS:
                    target = _pointer(registers, addresses[b] + top * size)
                    for row in range(tall):
                        target[row] = x[row * wide]
                elif kind == op.TOTAL_SUM:
                    totals[b] += _sum(x, 0, n)
                elif kind == op.ROW_SUM:
                    for start in range(0, n, wide):
                        _fill(out, start, wide, _sum(x, start, wide))
                elif kind == op.ROW_MEAN:
                    for start in range(0, n, wide):
                        _fill(out, start, wide, _sum(x, start, wide) / wide)
                elif kind == op.ROW_MAX:
                    for start in range(0, n, wide):
                        _fill(out, start, wide, _max(x, out, start, wide))
                else:
                    _elementwise(kind, out, x, y, n)


@numba.njit(forceinline=True, error_model="numpy")
def _elementwise(kind: int, out: Any, x: Any, y: Any, n: int) -> None:
    if kind == op.ADD:
        for i in range(n):
            out[i] = x[i] + y[i]
    elif kind == op.SUBTRACT:
        for i in range(n):
            out[i] = x[i] - y[i]
    elif kind == op.MULTIPLY:
        for i in range(n):
            out[i] = x[i] * y[i]
    elif kind == op.DIVIDE:
        for i in range(n):
            out[i] = x[i] / y[i]
    elif kind == op.MAXIMUM:
        for i in range(n):
            out[i] = _larger(x[i], y[i])
    elif kind == op.MINIMUM:
        for i in range(n):
            out[i] = -_larger(-x[i], -y[i])
    elif kind == op.NEGATIVE:
        for i in range(n):
            out[i] = -x[i]
    elif kind == op.ABSOLUTE:
        for i in range(n):
            out[i] = abs(x[i])
    elif kind == op.SQRT:
        for i in range(n):
            out[i] = math.sqrt(x[i])
    elif kind == op.EXP:
        for i in range(n):
            out[i] = exp(x[i])
    elif kind == op.LOG:
        for i in range(n):
            out[i] = math.log(x[i])
    elif kind == op.TANH:
        for i in range(n):
            out[i] = tanh(x[i])
    elif kind == op.ERF:
        for i in range(n):
            out[i] = erf(x[i])
    elif kind == op.SIN:
        for i in range(n):
            out[i] = math.sin(x[i])
    elif kind == op.COS:
        for i in range(n):
            out[i] = math.cos(x[i])


def _named_for_the_cache(dtype: Any) -> Any:
    """`_run`, under a name that stands for all that goes into its machine code.

    numba names its files after the function, and watches only this file's time and size. Two
    processes that save different dtypes under one name could also overwrite each other's code.
    """
    sources = [inspect.getsource(module) for module in (sys.modules[__name__], elementary, op)]
    digest = hashlib.sha256(repr((sources, POLYNOMIAL)).encode()).hexdigest()
    function = types.FunctionType(_run.__code__, globals())
    function.__qualname__ = f"_run_{dtype.name}_{digest[:16]}"
    return function


def compiled(dtype: Any) -> Any:
    """The loop for one dtype. It takes seconds the first time on a machine."""
    number, whole = numba.from_dtype(dtype), numba.int64
    vector, matrix = whole[::1], whole[:, ::1]
    arguments = matrix, number[::1], vector, matrix, vector, whole, whole, number[:, ::1]
    signature = numba.void(*arguments, numba.float64[::1])
    try:
        function = _named_for_the_cache(dtype)
        return numba.njit(signature, nogil=True, error_model="numpy", cache=True)(function)
    except Exception:  # The cache cannot be written, or is corrupt. Any other error comes again.
        return numba.njit(signature, nogil=True, error_model="numpy")(_run)
