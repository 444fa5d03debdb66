"""Calling the kernels for narrow types. The layouts and numbers here are those of `narrow.h`.

The callers check that shapes and dtypes agree. A call costs a few microseconds.
"""

import ctypes
import functools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphspan.native import library
from graphspan.native.threads import kernel_threads

Array = NDArray[Any]

PORTABLE, VECTOR = range(2)
# Rows are rounded to integers in groups of this many values, which no block may cut.
GROUP = 32

_FLOATS, _BLOCKS, _INTEGERS = range(3)
# By NumPy's character codes, since bfloat16's dtype needs an import.
_TYPES = {char: number for number, char in enumerate("feEBb")}
_CODES = {8: _TYPES["B"], 4: len(_TYPES)}
_JOB = struct.Struct("20q").pack
_ATTENTION = struct.Struct("9qd5q").pack
# An array's first field is the address of its data, and `ndarray.ctypes` takes a microsecond.
_DATA = object.__basicsize__
_NONE = 0, 0


def _dense(x: Array) -> Array:
    flags = x.flags
    return x if flags.c_contiguous and flags.aligned and x.ndim else np.array(x, order="C")


class Kernels:
    """The kernels for one instruction set. They release the GIL, and use the process's threads."""

    def __init__(self, core: ctypes.CDLL, instruction_set: int) -> None:
        self.instruction_set = instruction_set
        self._multiply, self._attend = core.gs_multiply, core.gs_attend
        self._quantize, self._convert = core.gs_quantize, core.gs_convert

    def _product(
        self, method: int, x: Array, out: Array, transposed: bool, block_size: int, *rest: int
    ) -> Array:
        """`rest` has the operands `weights`, `scales`, `zeros` and `x_zeros`."""
        x, columns = _dense(x), out.shape[-1]
        job = _JOB(
            *(method, self.instruction_set, kernel_threads()),
            *(columns and out.size // columns, x.shape[-1], columns, transposed, block_size),
            *(id(x) + _DATA, _TYPES[x.dtype.char], id(out) + _DATA, 0, *rest),
        )
        if not self._multiply(job):
            raise MemoryError("a matrix product found no memory for its rows")
        return out

    def floats(self, x: Array, weights: Array, out: Array) -> Array:
        """Fill `out` with the float32 `x` times a float16 or bfloat16 matrix, or its view `.T`."""
        transposed = weights.flags.f_contiguous
        weights = _dense(weights.T if transposed else weights)
        own = id(weights) + _DATA, _TYPES[weights.dtype.char]
        return self._product(_FLOATS, x, out, transposed, 0, *own, *_NONE, *_NONE, *_NONE)

    def blocks(
        self, x: Array, codes: Array, scales: Array, zeros: Array | None, bits: int, rounds: bool
    ) -> Array:
        """The float32 `x` times the transpose of a matrix in blocks. If it `rounds`, `x` is."""
        codes, scales = _dense(codes), _dense(scales)
        zeros = zeros if zeros is None else _dense(zeros)
        columns, _, size = codes.shape
        size *= 8 // bits
        return self._product(
            _BLOCKS if rounds and size >= GROUP else _FLOATS,
            *(x, np.empty((*x.shape[:-1], columns), np.float32), True, size),
            *(id(codes) + _DATA, _CODES[bits], id(scales) + _DATA, _TYPES[scales.dtype.char]),
            *(_NONE if zeros is None else (id(zeros) + _DATA, _TYPES[zeros.dtype.char])),
            *_NONE,
        )

    def job(
        self, shape: Sequence[int], block_size: int, bits: int, rounds: bool, *dtypes: np.dtype[Any]
    ) -> library.Job:
        """`blocks` for a native loop, or without a block size, `floats` of a transposed matrix.

        `shape` has the rows, the depth and the columns, and `dtypes` are those of the inputs after
        `x`. Without a block size, `bits` and `rounds` do not matter.
        """
        types = [_TYPES[own.char] for own in dtypes]
        types[0] = _CODES[bits] if block_size else types[0]
        method = _BLOCKS if rounds and block_size >= GROUP else _FLOATS
        head = method, self.instruction_set, 0, *shape, True, block_size
        operands = [word for own in (0, 0, *types, 0, 0, 0)[:6] for word in (0, own)]
        x, out, *others = range(len(head), len(head) + 4 + 2 * len(types), 2)
        address = ctypes.cast(self._multiply, ctypes.c_void_p).value or 0
        return library.Job(address, [*head, *operands], 2, [x, *others, out])

    def integers(self, x: Array, weights: Array, x_zeros: Array, zeros: Array, out: Array) -> Array:
        """Fill the int32 `out`. Each row of `x` and column of `weights` has a zero point."""
        weights, x_zeros, zeros = _dense(weights), _dense(x_zeros), _dense(zeros)
        return self._product(
            *(_INTEGERS, x, out, False, 0, id(weights) + _DATA, _TYPES[weights.dtype.char], *_NONE),
            *(id(zeros) + _DATA, 0, id(x_zeros) + _DATA, _TYPES[x_zeros.dtype.char]),
        )

    def attend(
        self, given: Sequence[Array], room: Array, out: Array, scale: float, *places: int
    ) -> None:
        """See `attention.c`. `given` has the queries, keys and values, and `places` the fields
        `first`, `position` and `row`.
        """
        arrays = *map(_dense, given), room, out
        job = _ATTENTION(
            *(
                self.instruction_set,
                kernel_threads(),
                *out.shape[1:],
                room.shape[2],
                *places,
                scale,
            ),
            *[id(x) + _DATA for x in arrays],
        )
        if not self._attend(job):
            raise MemoryError("attention found no memory for its scores")

    def quantize(self, weights: Array, bits: int, codes: Array, scales: Array) -> bool:
        """Fill `codes` and `scales` from a matrix. False if some block has no finite scale."""
        weights = _dense(weights)
        rows, depth = weights.shape
        job = _JOB(
            *(0, self.instruction_set, kernel_threads(), 0, depth, rows, True),
            *(codes.shape[-1] * 8 // bits, id(weights) + _DATA, _TYPES[weights.dtype.char], *_NONE),
            *(id(codes) + _DATA, _CODES[bits], id(scales) + _DATA, 0, *_NONE, *_NONE),
        )
        return bool(self._quantize(job))

    def convert(self, x: Array, out: Array) -> Array:
        """Fill the C-contiguous `out` from `x`. One is float32, and the other has 16 bits."""
        x = _dense(x)
        job = _JOB(
            *(0, self.instruction_set, 1, 0, x.size, 0, 0, 0),
            *(
                id(x) + _DATA,
                _TYPES[x.dtype.char],
                id(out) + _DATA,
                _TYPES[out.dtype.char],
                *_NONE * 4,
            ),
        )
        self._convert(job)
        return out


@functools.cache
def kernels() -> Kernels | None:
    """The best for this processor, or None without the native core."""
    core = library.core()
    return None if core is None else Kernels(core, core.gs_instruction_set())
