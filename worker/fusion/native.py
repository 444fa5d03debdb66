"""Running a group as one loop of machine code."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from graphspan.graph.op import Array
from graphspan.wire.memory.pool import BufferPool
from graphspan.worker.codegen.instructions import Group
from graphspan.worker.fusion import elementary, llvm_source, machine_code
from graphspan.worker.fusion.fused import HostFused
from graphspan.worker.fusion.layout import Dims, Layout
from graphspan.worker.fusion.llvm_types import STORAGES
from graphspan.worker.fusion.loop import CACHE_LINE, Loop
from graphspan.worker.fusion.lowering import loop_dtype, lower
from graphspan.worker.fusion.symbols import Primitive, UnsuitableError
from graphspan.worker.fusion.tiles import Tiled, Totals

_BLOCK_BYTES = 4096
# A row that is reduced has to be one block. Some versions of NumPy sum a longer one in parts.
MAX_ROW = 8192
# Along a shorter last axis, the loop would spend its time finding rows.
_MIN_ROW = 8
# On fewer elements, a call of NumPy's exp or tanh is quicker than our own.
_MIN_APPROXIMATED = 64


class Native(HostFused):
    """For inputs with these `strides`, which are aligned. Making one compiles it.

    If `exact`, it gives the bits of `tiled`, or without that, those of the nodes one by one.
    """

    def __init__(
        self,
        group: Group,
        layout: Layout,
        pool: BufferPool,
        shared: Collection[int],
        strides: Sequence[Dims],
        tiled: Tiled | None,
        exact: bool,
    ) -> None:
        super().__init__(group, layout, pool, shared)
        foreign = STORAGES.keys() - (() if machine_code.converts_float16() else {"float16"})
        self._dtype = dtype = loop_dtype(group, layout, foreign).numpy
        self._spans = tiled.spans() if tiled and layout.totals else [(0, layout.size)]
        self._totals = [member for member in layout.fused if member[0] in layout.totals]
        primitives = _primitives(group, layout, exact, dtype, foreign)
        operands = layout.operands()
        self._scalars = [value for value in operands if math.prod(layout.shapes[value]) == 1]
        self._early = [value for value in operands if value >= len(strides)]
        self._arrays = [value for value in operands if math.prod(layout.shapes[value]) > 1]
        self._arrays += [value for value in self.results if value not in layout.totals]
        # What a total takes is stored a tile at a time, unless it is a result as well.
        self._summed = list({operand for _, _, [operand] in self._totals} - {*self._arrays})

        by_rows = any(primitive.name.startswith("row_") for primitive in primitives)
        types = {value: group.dtypes[value] for value in self._arrays + self._summed}
        steps = {value: _steps(layout, value, strides, types[value].numpy) for value in types}
        dims, steps = _collapsed(layout.full, steps, by_rows)
        columns = dims[-1]
        if (
            not all(map(_is_row_major, layout.shapes, strides))
            or any(own[-1] not in (0, types[value].size) for value, own in steps.items())
            or any(types[value].numpy != dtype for value in self._summed)
            or (by_rows and not 1 < columns <= MAX_ROW)
            or (columns < _MIN_ROW and layout.size > _MIN_ROW * columns)
        ):
            raise UnsuitableError
        width = columns if by_rows else min(columns, _BLOCK_BYTES // dtype.itemsize)
        others = {value: own.name for value, own in types.items() if own.numpy != dtype}
        self._loop = Loop(primitives, dtype, dims, width, steps, self._scalars, exact, others)

    def fill(self, values: dict[int, Array]) -> None:
        for value in self._early:
            values[value] = _dense(values[value])
        addresses = [values[value].ctypes.data for value in self._arrays]
        scalars = [values[value].item() for value in self._scalars]
        scratch = np.empty(self._loop.buffer_bytes + CACHE_LINE, np.uint8)
        buffers = (scratch.ctypes.data + CACHE_LINE - 1) & -CACHE_LINE
        if self._totals:
            self._fill_with_totals(values, addresses, scalars, buffers)
        else:
            self._loop.run(0, self.size, addresses, scalars, buffers)

    def _fill_with_totals(
        self, values: dict[int, Array], addresses: list[int], scalars: list[float], buffers: int
    ) -> None:
        """A total is left to its node's kernel, on the same tiles as without the loop."""
        tiles = {value: np.empty(self._spans[0][1], self._dtype) for value in self._summed}
        firsts = [tile.ctypes.data for tile in tiles.values()]
        totals, shape = Totals(self.layout), (1,) * (len(self.layout.full) - 1) + (-1,)
        for start, stop in self._spans:
            shifted = [(first - start * self._dtype.itemsize) % 2**64 for first in firsts]
            self._loop.run(start, stop, addresses + shifted, scalars, buffers)
            for value, op, [operand] in self._totals:
                own = tiles[operand] if operand in tiles else values[operand].reshape(-1)[start:]
                totals.add(value, op.kernel(np, own[: stop - start].reshape(shape)), stop - start)
        totals.finish(values)


def _primitives(
    group: Group, layout: Layout, exact: bool, dtype: np.dtype[Any], foreign: Collection[str]
) -> list[Primitive]:
    if dtype.itemsize == 8:
        return lower(group, layout, llvm_source.PRIMITIVES)
    primitives = lower(group, layout, {*llvm_source.PRIMITIVES, "erf"}, foreign)
    return elementary.expanded(primitives, exact or layout.size < _MIN_APPROXIMATED)


def _dense(array: Array) -> Array:
    return array if array.flags.c_contiguous else array.copy()


def _is_row_major(shape: Dims, strides: Dims) -> bool:
    """NumPy lays a result out like its operands, and how a sum rounds depends on that."""
    own = [stride for length, stride in zip(shape, strides, strict=True) if length > 1]
    return all(outer > inner for outer, inner in zip(own, [*own[1:], 0], strict=False))


def _steps(layout: Layout, value: int, strides: Sequence[Dims], dtype: np.dtype[Any]) -> list[int]:
    """The bytes between a value's elements along each axis of `full`; 0 where it is broadcast."""
    shape, rank = layout.shapes[value], len(layout.full)
    if value < len(strides):
        own = strides[value]
    else:
        whole = layout.margins[value].shape if value in layout.margins else shape
        own = tuple(math.prod(whole[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))
    steps = [stride * (length > 1) for length, stride in zip(shape, own, strict=True)]
    missing = [0] * (rank - len(shape))
    # A fused value lacks an axis only if it is a reduction of the last.
    is_fused = any(value == made for made, _, _ in layout.fused)
    return steps + missing if is_fused else missing + steps


def _collapsed(
    full: Dims, steps: Mapping[int, Sequence[int]], by_rows: bool
) -> tuple[list[int], dict[int, list[int]]]:
    """The shape with every two axes joined that can be, and each array's steps over that."""
    dims: list[int] = []
    joined: dict[int, list[int]] = {value: [] for value in steps}
    for axis, length in enumerate(full):
        is_row = by_rows and axis == len(full) - 1
        if length == 1 and not is_row:
            continue
        if is_row or not dims or any(joined[v][-1] != steps[v][axis] * length for v in steps):
            dims.append(1)
        dims[-1] *= length
        for value, own in joined.items():
            own[len(dims) - 1 :] = [steps[value][axis]]
    return (dims, joined) if dims else ([1], {value: [0] for value in steps})
