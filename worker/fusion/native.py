"""Running a group on the native loop of `interpreter`, and deciding when to load that."""

import functools
import logging
import math
import threading
import time
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from graphspan.graph.op import Array
from graphspan.wire.pool import BufferPool
from graphspan.worker.fusion import opcodes
from graphspan.worker.fusion.fused import HostFused
from graphspan.worker.fusion.groups import Group
from graphspan.worker.fusion.layout import Layout
from graphspan.worker.fusion.lowering import Primitive, lower
from graphspan.worker.fusion.own_loop import OwnLoop, loop_source, own_loop

logger = logging.getLogger(__name__)

_TILE_BYTES = 4096
_CACHE_LINE = 64
# A row that is reduced has to be one tile.
_MAX_ROW = 1 << 14
# Along a shorter last axis, the loop would spend its time finding rows.
_MIN_ROW = 16

# What a call into NumPy costs; what the native loop gains on each element of each node, and loses
# on one that it hands to the C library; and what entering it costs, and again for each array.
_CALL_S, _GAIN_S, _LOSS_S = 4e-7, 1.5e-10, 1e-8
_ENTRY_S, _ARRAY_S = 4e-6, 1.5e-6
_NOT_VECTORISED = {"f": {"log", "sin", "cos"}, "d": {"log", "sin", "cos", "tanh"}}
_TOTALS = {"total_sum", "total_mean"}

# The loop is loaded once it would have saved this long.
REPAYS_AFTER_S = 0.25


class Loader:
    """The loop for one dtype. It loads on a thread of its own, so that no step waits for it."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.run: Any = None
        self._dtype = dtype
        self._missed_s = 0.0
        self._started = threading.Lock()  # Taken once, and never released.

    def miss(self, gain_s: float) -> None:
        """Note a group that ran without the loop."""
        self._missed_s += gain_s
        if self._missed_s >= REPAYS_AFTER_S and self._started.acquire(blocking=False):
            threading.Thread(target=self.load, name="graphspan-numba", daemon=True).start()

    def load(self) -> None:
        """Block until the loop is there, or has failed to load, which only costs speed."""
        try:
            from graphspan.worker.fusion import interpreter

            self.run = self.run or interpreter.compiled(self._dtype)
        except Exception as error:
            logger.warning("ON_2 runs as ON_1, since numba failed: %s", error)


loader_for = functools.cache(Loader)


def native(
    group: Group, layout: Layout, pool: BufferPool, shared: Collection[int]
) -> "Native | None":
    """None unless the loop can run the group, and is likely to be faster."""
    primitives = lower(group, layout)
    if primitives is None:
        return None
    names = [primitive.name for primitive in primitives]
    if not all(name in _TOTALS or hasattr(opcodes, name.upper()) for name in names):
        return None
    fused = Native(group, layout, pool, shared, primitives)
    return fused if fused.gain_s > 0 else None


class Native(HostFused):
    """Call it only once its `loader` has the loop."""

    def __init__(
        self,
        group: Group,
        layout: Layout,
        pool: BufferPool,
        shared: Collection[int],
        primitives: Sequence[Primitive],
    ) -> None:
        super().__init__(group, layout, pool, shared)
        self._dtype = dtype = group.dtypes[layout.fused[0][0]].numpy
        self.loader = loader_for(dtype)
        self._operands = operands = layout.operands()
        self._scalars = [value for value in operands if math.prod(layout.shapes[value]) == 1]
        self._loaded = [value for value in operands if math.prod(layout.shapes[value]) > 1]
        self._stored = [value for value in self.results if value not in layout.totals]
        self._totals = [
            (p.result, layout.size if p.name == "total_mean" else 1)
            for p in primitives
            if p.name in _TOTALS
        ]
        by_rows = any(primitive.name.startswith("row_") for primitive in primitives)
        self._dims, self._strides = _collapse(layout, self._loaded, by_rows)
        columns, tile_size = int(self._dims[-1]), _TILE_BYTES // dtype.itemsize
        self._width = columns if by_rows else math.ceil(columns / math.ceil(columns / tile_size))
        self._height = min(max(1, tile_size // self._width), layout.size // columns)
        if self._width < columns:
            self._height = 1
        self._assemble(primitives)
        self._own = self._own_loop(primitives)
        slow = sum(p.name in _NOT_VECTORISED[dtype.char] for p in primitives)
        self.gain_s = (
            len(layout.fused) * (_CALL_S + layout.size * _GAIN_S)
            - slow * layout.size * _LOSS_S
            - (_ENTRY_S + _ARRAY_S * len(self._loaded + self._stored))
        )
        if self._width > _MAX_ROW or (columns < _MIN_ROW and layout.size > _MIN_ROW * columns):
            self.gain_s = 0

    def _own_loop(self, primitives: Sequence[Primitive]) -> OwnLoop | None:
        whole = all(self.layout.shapes[value] == self.layout.full for value in self._stored)
        if not (whole and self.is_large and math.prod(self._dims[:-2]) == 1):
            return None
        varies = self._strides[:, -2:].astype(bool).tolist()
        self._matrices = np.where(varies, self._dims[-2:], 1).tolist()
        self._matrices += [self._dims[-2:].tolist()] * len(self._stored)
        loaded = [(v, down, across) for v, (down, across) in zip(self._loaded, varies, strict=True)]
        source = loop_source(primitives, self._scalars, loaded, self._stored)
        return own_loop(source, self._dtype, len(loaded), len(self._stored)) if source else None

    def _assemble(self, primitives: Sequence[Primitive]) -> None:
        arrays = {value: index for index, value in enumerate(self._loaded + self._stored)}
        scalars = {value: index for index, value in enumerate(self._scalars)}
        totals = {value: index for index, (value, _) in enumerate(self._totals)}
        last_use = {operand: at for at, p in enumerate(primitives) for operand in p.operands}
        code: list[tuple[int, int, int, int]] = []
        constants = [0.0] * len(scalars)
        held: dict[int, int] = {}
        idle: list[int] = []

        def put(kind: int, value: int, a: int, b: int = 0) -> None:
            # Never an operand's register: a loop whose arrays overlap does not vectorise.
            held[value] = idle.pop() if idle else len(held)
            code.append((kind, held[value], a, b))

        for at, (name, result, operands, constant) in enumerate(primitives):
            for value in operands:
                if value not in held:
                    loads = value in arrays
                    put(
                        opcodes.LOAD if loads else opcodes.FILL,
                        value,
                        (arrays if loads else scalars)[value],
                    )
            if name == "fill":
                put(opcodes.FILL, result, len(constants))
                constants.append(constant)
            elif name in _TOTALS:
                code.append((opcodes.TOTAL_SUM, 0, held[operands[0]], totals[result]))
            else:
                put(getattr(opcodes, name.upper()), result, *[held[value] for value in operands])
            if result in arrays:
                whole = self.layout.shapes[result] == self.layout.full
                store = opcodes.STORE if whole else opcodes.STORE_ROWS
                code.append((store, 0, held[result], arrays[result]))
            done = [value for value in {*operands, result} if last_use.get(value, at) == at]
            idle += [held.pop(value) for value in done if value in held]
        self._code = np.array(code, np.int64)
        self._constants = np.array(constants, self._dtype)
        # An odd number of cache lines, so that the registers do not all map to the same sets.
        lines = math.ceil(self._height * self._width * self._dtype.itemsize / _CACHE_LINE) | 1
        self._registers = len(idle), lines * _CACHE_LINE // self._dtype.itemsize

    def fill(self, values: dict[int, Array]) -> None:
        arrays = [_dense(values[value], self._dtype) for value in self._loaded]
        arrays += [values[value] for value in self._stored]
        constants = self._constants.copy()
        constants[: len(self._scalars)] = [values[value].item() for value in self._scalars]
        own, start = self._own, time.perf_counter()
        if own is not None and own.run is not None:
            matrices = map(np.ndarray.reshape, arrays, self._matrices)
            own.run(*self._matrices[-1], constants, *matrices)
            return
        addresses = np.array([array.__array_interface__["data"][0] for array in arrays], np.int64)
        totals = np.zeros(len(self._totals))
        self.loader.run(
            *(self._code, constants, addresses, self._strides, self._dims),
            *(self._height, self._width, np.empty(self._registers, self._dtype), totals),
        )
        for (value, count), total in zip(self._totals, totals.tolist(), strict=True):
            values[value][...] = total / count
        if own is not None:
            own.miss(time.perf_counter() - start)


def _dense(array: Array, dtype: np.dtype[Any]) -> Array:
    """The array as the loop takes it to be, which knows only an address."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.aligned else array.copy()


def _collapse(layout: Layout, loaded: Sequence[int], by_rows: bool) -> tuple[Array, Array]:
    """The full shape with every two axes joined that can be, and each array's strides over it."""
    shapes = [layout.padded(value) for value in loaded]
    dims, varies = [1], [[True] * len(shapes)]
    for axis, length in enumerate(layout.full):
        own = [shape[axis] > 1 for shape in shapes]
        if (by_rows and axis == len(layout.full) - 1) or (length > 1 and own != varies[-1]):
            dims.append(length)
            varies.append(own)
        else:
            dims[-1] *= length
    if len(dims) == 1:
        dims, varies = [1, *dims], varies * 2
    varying = np.array(varies, bool).reshape(len(dims), len(shapes)).T
    lengths = np.where(varying, dims, 1)
    strides = np.cumprod(lengths[:, ::-1], 1)[:, ::-1] // lengths * varying
    return np.array(dims, np.int64), np.ascontiguousarray(strides, np.int64)
