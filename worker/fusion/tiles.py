"""Running a group's own NumPy kernels on one cache-sized tile after another, uncompiled."""

import functools
import itertools
import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from graphspan.graph.op import Array, Kernel, Op
from graphspan.wire.memory.pool import BufferPool
from graphspan.worker.codegen.instructions import Group
from graphspan.worker.fusion.fused import HostFused
from graphspan.worker.fusion.layout import Layout

# A few of these fit a level 2 cache, and each takes several times as long as a call into NumPy.
TILE_BYTES = 128 << 10
# A tensor of fewer tiles is in the cache anyway.
MIN_TILES = 8
# NumPy copies an operand that is strided or broadcast through its buffer, unless a row fills that.
# From this length on, a call for each row is quicker than the copy.
_LONG_ROW = 256

# What joins the results of each `Op.kernel_reduction` on two tiles.
_JOINS: dict[str | None, np.ufunc] = {
    "sum": np.add,
    "mean": np.add,
    "max": np.maximum,
    "min": np.minimum,
}


def least_bytes() -> int:
    """No smaller tensor is cut into tiles."""
    return MIN_TILES * TILE_BYTES


def tiled(
    group: Group, layout: Layout, pool: BufferPool, shared: Collection[int]
) -> "Tiled | None":
    """None unless tiles pay."""
    tile_size = TILE_BYTES // max(dtype.size for dtype in group.dtypes)
    full, axis = layout.full, 0
    if layout.size < MIN_TILES * tile_size or not layout.free_axes:
        return None
    while axis + 1 < layout.free_axes and math.prod(full[axis + 1 :]) > tile_size:
        axis += 1
    row_size = math.prod(full[axis + 1 :])
    if row_size > MIN_TILES * tile_size:
        return None
    count = math.ceil(full[axis] / max(1, tile_size // row_size))
    return Tiled(group, layout, pool, shared, axis, math.ceil(full[axis] / count))


class Tiled(HostFused):
    """A tile has `height` places along `axis`, one along earlier axes, and all of the later."""

    def __init__(
        self,
        group: Group,
        layout: Layout,
        pool: BufferPool,
        shared: Collection[int],
        axis: int,
        height: int,
    ) -> None:
        super().__init__(group, layout, pool, shared)
        self._axis, self._height = axis, height
        self._calls = [(value, _kernel(op), operands) for value, op, operands in layout.fused]
        # The values that differ from tile to tile, each with the axes along which it does.
        self._cut = [
            (value, axes)
            for value in layout.operands()
            if (axes := self._varying_axes(value)) is not None
        ]
        self._written = [value for value in self.results if value not in layout.totals]
        self._scratch, self._scratch_of = self._share_scratch()
        # The buffer's size can change how a sum rounds.
        self._unbuffered = layout.full[-1] >= _LONG_ROW and all(
            op.kernel_ufunc for _, op, _ in layout.fused
        )

    def _varying_axes(self, value: int) -> list[int | None] | None:
        """For each of the value's own axes up to `axis`: that of `full`, or None if broadcast."""
        shape, missing = (
            self.layout.shapes[value],
            len(self.layout.full) - len(self.layout.shapes[value]),
        )
        axes = [a if shape[a - missing] > 1 else None for a in range(missing, self._axis + 1)]
        return axes if any(axis is not None for axis in axes) else None

    def _share_scratch(self) -> tuple[list[tuple[Any, ...]], dict[int, int]]:
        """The shape and dtype of each buffer, and the buffer of each value that needs one."""
        layout = self.layout
        forms: list[tuple[Any, ...]] = []
        index_of: dict[int, int] = {}
        last_use = {operand: value for value, _, operands in layout.fused for operand in operands}
        idle: list[int] = []
        for value, op, operands in layout.fused:
            freed = [index_of[v] for v in set(operands) if v in index_of and last_use[v] == value]
            if value not in self.results and _takes_out(op):
                later = layout.shapes[value][self._axis + 1 :]
                form = (1,) * self._axis + (self._height, *later), self.group.dtypes[value].numpy
                usable = [i for i in freed * op.in_place + idle[::-1] if forms[i] == form]
                index_of[value] = usable[0] if usable else len(forms)
                forms += [form] * (not usable)
            idle = [index for index in idle + freed if index != index_of.get(value)]
        return forms, index_of

    def _tiles(self) -> Iterator[tuple[slice, ...]]:
        full, height = self.layout.full, self._height
        earlier = [[slice(i, i + 1) for i in range(length)] for length in full[: self._axis]]
        length = full[self._axis]
        along = [slice(start, min(start + height, length)) for start in range(0, length, height)]
        return itertools.product(*earlier, along)

    def spans(self) -> list[tuple[int, int]]:
        """Where each tile starts and stops, in the flattened shape."""
        row_size = math.prod(self.layout.full[self._axis + 1 :])
        sizes = [(index[-1].stop - index[-1].start) * row_size for index in self._tiles()]
        return list(itertools.pairwise(itertools.accumulate(sizes, initial=0)))

    def fill(self, values: dict[int, Array]) -> None:
        with np.errstate():  # It restores the buffer's size.
            if self._unbuffered:
                np.setbufsize(_LONG_ROW)
            self._fill(values)

    def _fill(self, values: dict[int, Array]) -> None:
        buffers = [np.empty(*form) for form in self._scratch]
        totals, row_size = Totals(self.layout), math.prod(self.layout.full[self._axis + 1 :])
        tile, outs, height, everything = dict(values), {}, 0, slice(None)
        for index in self._tiles():
            if index[-1].stop - index[-1].start != height:
                height = index[-1].stop - index[-1].start
                views = [
                    buffer[(0,) * self._axis][:height][(None,) * self._axis] for buffer in buffers
                ]
                outs = {value: views[buffer] for value, buffer in self._scratch_of.items()}
            for value, axes in self._cut:
                tile[value] = values[value][*[everything if a is None else index[a] for a in axes]]
            for value in self._written:
                outs[value] = values[value][index]
            for value, kernel, operands in self._calls:
                tile[value] = kernel(*[tile[operand] for operand in operands], out=outs.get(value))
            for value in self.layout.totals:
                totals.add(value, tile[value], height * row_size)
        totals.finish(values)


class Totals:
    """Combines, in float64, what the nodes that reduce everything gave for each tile."""

    def __init__(self, layout: Layout) -> None:
        self._size = layout.size
        self._kinds = {v: op.kernel_reduction for v, op, _ in layout.fused if v in layout.totals}
        self._parts: dict[int, list[float]] = {value: [] for value in self._kinds}

    def add(self, value: int, result: Array, size: int) -> None:
        """Take the result for the next tile, which has `size` elements."""
        weight = size / self._size if self._kinds[value] == "mean" else 1
        self._parts[value].append(result.item() * weight)

    def finish(self, values: dict[int, Array]) -> None:
        """Write each total into its array."""
        for value, kind in self._kinds.items():
            values[value][...] = _JOINS[kind].reduce(self._parts[value], initial=None)


def _kernel(op: Op) -> Kernel:
    """The op's kernel, in a form that takes `out=`."""
    if op.kernel_ufunc:
        ufunc: Kernel = getattr(np, op.kernel_ufunc)
        return ufunc
    return functools.partial(type(op).kernel if _takes_out(op) else _copy_result, op, np)


def _takes_out(op: Op) -> bool:
    return type(op).result_shape is not Op.result_shape


def _copy_result(op: Op, xp: Any, *inputs: Array, out: Array | None) -> Array:
    result = op.kernel(xp, *inputs)
    if out is not None:
        out[...] = result
    return result
