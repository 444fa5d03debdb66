"""Calling the kernels for narrow types. The layouts and numbers here are those of `narrow.h`.

The callers check that shapes and dtypes agree. A decoder makes hundreds of calls for each token, so
a job is packed in one go.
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
_GROUP = 32

_DOTS, _PANELS, _BLOCKS, _INTEGERS = range(4)
# By NumPy's character codes, since bfloat16's dtype needs an import. An int32 result counts as
# float32, which is as wide.
_TYPES = {char: number for number, char in enumerate("feEBb")} | {"i": 0}
_CODES = {8: _TYPES["B"], 4: _TYPES["b"] + 1}
_JOB = struct.Struct("19q").pack
_ATTENTION = struct.Struct("9qd5q").pack
# An array's first field is the address of its data, and `ndarray.ctypes` takes a microsecond.
_DATA = object.__basicsize__
_NONE = 0, 0
_SINGLE = np.dtype(np.float32)


def _dense(x: Array) -> Array:
    flags = x.flags
    return x if flags.c_contiguous and flags.aligned and x.ndim else np.array(x, order="C")


def _operand(x: Array) -> tuple[int, int]:
    """The caller keeps the array alive."""
    return id(x) + _DATA, _TYPES[x.dtype.char]


def _block_method(block_size: int, rounds: bool) -> int:
    return _BLOCKS if rounds and block_size >= _GROUP else _DOTS


class Kernels:
    """The kernels for one instruction set. They release the GIL, and use the process's threads.

    Each `out` must be C-contiguous.
    """

    def __init__(self, core: ctypes.CDLL, instruction_set: int) -> None:
        self.instruction_set = instruction_set
        self._multiply, self._attend = core.gs_multiply, core.gs_attend
        self._quantize, self._convert = core.gs_quantize, core.gs_convert

    def _product(self, method: int, x: Array, out: Array, size: int, operands: Any) -> Array:
        """`operands` has the words of `weights`, `scales`, `zeros` and `x_zeros`."""
        x, columns = _dense(x), out.shape[-1]
        rows = columns and out.size // columns
        head = method, self.instruction_set, kernel_threads(), rows, x.shape[-1], columns, size
        if not self._multiply(_JOB(*head + _operand(x) + _operand(out) + operands)):
            raise MemoryError("a matrix product found no memory for its rows")
        return out

    def floats(self, x: Array, weights: Array, transposed: bool, out: Array) -> Array:
        """Fill `out` with the float32 `x` times a float16 or bfloat16 matrix, or its transpose."""
        if not weights.flags.c_contiguous and weights.flags.f_contiguous:
            weights, transposed = weights.T, not transposed
        weights = _dense(weights)
        method = _DOTS if transposed else _PANELS
        return self._product(method, x, out, 0, _operand(weights) + _NONE * 3)

    def halves(self, x: Array, weights: Array, out: Array) -> Array:
        """`floats`, with vector instructions, where all three have one 16-bit dtype."""
        weights = _dense(weights)
        return self._product(_PANELS, x, out, 0, _operand(weights) + _NONE * 3)

    def blocks(
        self, x: Array, codes: Array, scales: Array, zeros: Array | None, bits: int, rounds: bool
    ) -> Array:
        """The float32 `x` times the transpose of a matrix in blocks. If it `rounds`, `x` is."""
        codes, scales = _dense(codes), _dense(scales)
        zeros = zeros if zeros is None else _dense(zeros)
        columns, _, size = codes.shape
        size *= 8 // bits
        own = id(codes) + _DATA, _CODES[bits], id(scales) + _DATA, _TYPES[scales.dtype.char]
        rest = _NONE * 2 if zeros is None else _operand(zeros) + _NONE
        out = np.empty((*x.shape[:-1], columns), _SINGLE)
        return self._product(_block_method(size, rounds), x, out, size, own + rest)

    def floats_job(self, shape: Sequence[int], dtype: np.dtype[Any]) -> library.Job:
        """`floats` of a transposed matrix, for a native loop. `shape` is (rows, depth, columns)."""
        return self._job(_DOTS, shape, 0, [_TYPES[dtype.char]])

    def blocks_job(
        self, shape: Sequence[int], block_size: int, bits: int, rounds: bool, *dtypes: np.dtype[Any]
    ) -> library.Job:
        """The same for `blocks`. `dtypes` are those of the inputs after the codes."""
        types = [_CODES[bits], *[_TYPES[own.char] for own in dtypes]]
        return self._job(_block_method(block_size, rounds), shape, block_size, types)

    def _job(
        self, method: int, shape: Sequence[int], block_size: int, types: Sequence[int]
    ) -> library.Job:
        head = method, self.instruction_set, 0, *shape, block_size
        operands = [word for own in (0, 0, *types, 0, 0, 0)[:6] for word in (0, own)]
        x, out, *others = range(len(head), len(head) + 4 + 2 * len(types), 2)
        address = ctypes.cast(self._multiply, ctypes.c_void_p).value or 0
        return library.Job(address, [*head, *operands], 2, [x, *others, out])

    def integers(self, x: Array, weights: Array, x_zeros: Array, zeros: Array, out: Array) -> Array:
        """Fill the int32 `out`. Each row of `x` and column of `weights` has a zero point."""
        weights, x_zeros, zeros = _dense(weights), _dense(x_zeros), _dense(zeros)
        operands = _operand(weights) + _NONE + _operand(zeros) + _operand(x_zeros)
        return self._product(_INTEGERS, x, out, 0, operands)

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
        weights, (rows, depth), size = _dense(weights), weights.shape, codes.shape[-1] * 8 // bits
        head = 0, self.instruction_set, kernel_threads(), 0, depth, rows, size
        results = id(codes) + _DATA, _CODES[bits], *_operand(scales)
        return bool(self._quantize(_JOB(*head, *_operand(weights), *_NONE, *results, *_NONE * 2)))

    def convert(self, x: Array, out: Array) -> Array:
        """Fill `out` from `x`. One is float32, and the other has 16 bits."""
        x, head = _dense(x), (0, self.instruction_set, 1, 0, x.size, 0, 0)
        self._convert(_JOB(*head, *_operand(x), *_operand(out), *_NONE * 4))
        return out


@functools.cache
def kernels() -> Kernels | None:
    """The best for this processor, or None without the native core."""
    core = library.core()
    return None if core is None else Kernels(core, core.gs_instruction_set())
