"""LLVM's text for a `Nest`: loops that keep each element in a register from step to step.

A step that has no form there is the same call, on the same tile, as without machine code. Each
element joins the same one of a total's running results. So it can take over at any time.
"""

import functools
import itertools
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

import numpy as np

from graphspan.native.library import LANES
from graphspan.worker.executor.expressions import functions
from graphspan.worker.executor.llvm_steps import Text, has_form, type_of
from graphspan.worker.executor.nests import Buffer, Nest, Place
from graphspan.worker.executor.tiles import Call, Register, tile_axis, tile_width
from graphspan.worker.fusion.loop import CACHE_LINE

_TOTAL = f"<{LANES} x double>"
_MAX_CALLS = 128
# Elements that lie apart are loaded one by one, so a longer vector only makes more code.
_STRIDED_WIDTH = 4

_Operand = Place | Register
_Pointers = dict[_Operand, str]
# The names that the totals' running results have now.
_Totals = dict[_Operand, str]
_Body = Callable[[_Pointers, _Totals], _Totals]


class Stage(NamedTuple):
    """Calls that follow each other. If they are fused, they are one loop."""

    is_fused: bool
    calls: Sequence[Call]


def stages_of(nest: Nest, calls: Sequence[Call]) -> list[Stage]:
    """There are none if the calls are too many to compile."""
    axis = tile_axis(nest)

    def can_fuse(call: Call) -> bool:
        function, operands = call
        # NumPy's loop sums a tile in an order of its own.
        is_sum = isinstance(function, np.ufunc) and not _stride(operands[-1], axis)
        return not is_sum and has_form(function, [x.dtype for x in operands])

    stages = [Stage(key, [*own]) for key, own in itertools.groupby(calls, can_fuse)]
    return stages if len(calls) <= _MAX_CALLS else []


def source_of(nest: Nest, stages: Sequence[Stage], streamed: Container[Buffer]) -> str:
    """Its function `run` takes a pointer to each operand of each call.

    The `streamed` buffers begin at cache lines, and are best written past the cache.
    """
    return _Writer(nest, stages, streamed).source


def _stride(x: _Operand, axis: int) -> int:
    """Along the axis of a vector or a tile."""
    return x.strides[axis] if isinstance(x, Place) else x.dtype.itemsize


def _is_total(call: Call) -> bool:
    return isinstance(call.function, str) and call.function.startswith("total_")


def _has_whole_lines(nest: Nest, place: Place, axis: int) -> bool:
    """Whether each whole vector of it begins at a cache line."""
    to_next_part = place.strides[0] * nest.shape[0] * (nest.parts > 1)
    moves = place.offset, to_next_part, *place.strides[:-1], place.strides[axis] * LANES
    return axis == len(nest.shape) - 1 and not any(move % CACHE_LINE for move in moves)


def _passed_on(stages: Sequence[Stage]) -> set[Register]:
    """The registers that these stages read before they write them."""
    found: set[Register] = set()
    for _, (*inputs, result) in reversed([call for stage in stages for call in stage.calls]):
        found = found - {result} | {x for x in inputs if isinstance(x, Register)}
    return found


class _Writer(Text):
    def __init__(self, nest: Nest, stages: Sequence[Stage], streamed: Container[Buffer]) -> None:
        super().__init__()
        self._shape, self._stages, self._label = nest.shape, stages, "entry"
        calls = [call for stage in stages for call in stage.calls]
        operands = [x for call in calls for x in call.operands]
        pointers: _Pointers = {}
        for x in dict.fromkeys(operands):
            slot = self.let(f"getelementptr ptr, ptr %operands, i64 {operands.index(x)}")
            pointers[x] = self.let(f"load ptr, ptr {slot}")
        homes = {call.operands[0]: pointers[call.operands[0]] for call in calls if _is_total(call)}
        totals = {x: self.let(f"load {_TOTAL}, ptr {home}, align 8") for x, home in homes.items()}
        # The axis of its vectors. A total goes in the order of the tiles.
        self._along, last = tile_axis(nest), len(nest.shape) - 1
        is_one_loop = [stage.is_fused for stage in stages] == [True]
        is_one_loop &= self._along == last or not totals
        if is_one_loop and all(_stride(call.operands[-1], last) for call in calls):
            self._along = last
        self._joined = {target for _, target, joins in nest.stores if joins}
        plain = {store.target for store in nest.stores} - self._joined
        self._streamed = {
            x for x in plain if x.buffer in streamed and _has_whole_lines(nest, x, self._along)
        }
        row = functools.partial(self._row, 0, nest.shape[self._along], self._along + 1)
        tiles = functools.partial(self._tiles, tile_width(nest, calls))
        totals = self._axes(range(self._along), row if is_one_loop else tiles, pointers, totals)
        self.lines += [f"store {_TOTAL} {totals[x]}, ptr {homes[x]}, align 8" for x in homes]
        # Nothing else orders such stores before the message that announces them.
        self.lines += ["fence seq_cst"] * bool(self._streamed)
        head = ["!0 = !{i32 1}", "define void @run(ptr %operands) nounwind {", "entry:"]
        head += "%arguments = alloca [4 x ptr]", "%length = alloca i64"
        self.source = "\n".join([*sorted(self.declared), *head, *self.lines, "ret void", "}"])

    def _repeat(
        self, axis: int, count: int, step: int, body: _Body, pointers: _Pointers, totals: _Totals
    ) -> _Totals:
        """Run the body so many times, moving along the axis by `step` elements."""
        if count < 2:
            return body(pointers, totals) if count else totals
        before, label = self._label, self.new_name()
        self.lines += f"br label %{label}", f"{label}:"
        self._label, head = label, len(self.lines)
        index, inner = f"%{self.new_name()}", {x: f"%{self.new_name()}" for x in totals}
        after = body(self._moved(pointers, axis, index, step), inner)
        following = self.let(f"add nuw nsw i64 {index}, 1")
        phis = [(index, "i64", "0", following)]
        phis += [(inner[x], _TOTAL, totals[x], after[x]) for x in totals]
        self.lines[head:head] = [
            f"{name} = phi {kind} [{first}, %{before}], [{later}, %{self._label}]"
            for name, kind, first, later in phis
        ]
        more, self._label = self.let(f"icmp ult i64 {following}, {count}"), f"after{label}"
        self.lines += f"br i1 {more}, label %{label}, label %{self._label}", f"{self._label}:"
        return after

    def _moved(self, pointers: _Pointers, axis: int, index: str, step: int) -> _Pointers:
        """The axis -1 is that of a tile, along which registers move too."""
        moved = dict(pointers)
        for x, pointer in pointers.items():
            stride = _stride(x, self._along if axis < 0 else axis) * step
            if stride and (axis < 0 or isinstance(x, Place)):
                offset = self.let(f"mul nsw i64 {index}, {stride}")
                moved[x] = self.let(f"getelementptr i8, ptr {pointer}, i64 {offset}")
        return moved

    def _axes(self, axes: range, body: _Body, pointers: _Pointers, totals: _Totals) -> _Totals:
        if not axes:
            return body(pointers, totals)
        inner = functools.partial(self._axes, axes[1:], body)
        return self._repeat(axes[0], self._shape[axes[0]], 1, inner, pointers, totals)

    def _tiles(self, width: int, pointers: _Pointers, totals: _Totals) -> _Totals:
        axis, rest = self._along, range(self._along + 1, len(self._shape))
        count, left = divmod(self._shape[axis], width)
        whole = functools.partial(self._axes, rest, functools.partial(self._tile, width))
        totals = self._repeat(axis, count, width, whole, pointers, totals)
        if not left:
            return totals
        moved = self._moved(pointers, axis, str(count), width)
        return self._axes(rest, functools.partial(self._tile, left), moved, totals)

    def _tile(self, length: int, pointers: _Pointers, totals: _Totals) -> _Totals:
        for position, stage in enumerate(self._stages):
            if stage.is_fused:
                totals = self._row(position, length, len(self._shape), pointers, totals)
            for call in () if stage.is_fused else stage.calls:
                self._call(call, length, pointers)
        return totals

    def _call(self, call: Call, length: int, pointers: _Pointers) -> None:
        strides = [_stride(x, self._along) for x in call.operands]
        table, words = f'@"{strides}"', ", ".join([f"i64 {own}" for own in strides])
        self.declared.add(f"{table} = private constant [{len(strides)} x i64] [{words}]")
        for position, x in enumerate(call.operands):
            slot = self.let(f"getelementptr ptr, ptr %arguments, i64 {position}")
            self.lines.append(f"store ptr {pointers[x]}, ptr {slot}")
        loop = functions.inner_loop(call.function, [x.dtype for x in call.operands])
        function, context, auxiliary = (f"inttoptr (i64 {own} to ptr)" for own in loop)
        arguments = f"ptr {context}, ptr %arguments, ptr %length, ptr {table}, ptr {auxiliary}"
        self.lines += f"store i64 {length}, ptr %length", f"call i32 {function}({arguments})"

    def _row(
        self, position: int, length: int, inner_axis: int, pointers: _Pointers, totals: _Totals
    ) -> _Totals:
        """A stage on whole vectors, and then on ever shorter ones, around the inner axes."""
        calls, kept = self._stages[position].calls, _passed_on(self._stages[position + 1 :])
        stored = kept | _passed_on(self._stages[position : position + 1])
        used = dict.fromkeys([x for call in calls for x in call.operands if x not in totals])
        pointers = {x: pointers[x] for x in used if isinstance(x, Place) or x in stored}
        scalars = {
            x: self.let(f"load {type_of(x.dtype)}, ptr {pointers[x]}, align 1")
            for x in used
            if isinstance(x, Place) and not any(x.strides[self._along :])
        }
        most, rest = LANES, range(inner_axis, len(self._shape))
        # Each join waits for the last, which a long vector makes up for.
        joins = any(call.operands[-1] in self._joined for call in calls)
        if not joins and any(_stride(x, self._along) not in (0, x.dtype.itemsize) for x in used):
            most = _STRIDED_WIDTH

        def vectors(width: int, lane: int) -> _Body:
            body = functools.partial(self._vector, calls, kept, scalars, width, lane)
            return functools.partial(self._axes, rest, body)

        totals = self._repeat(-1, length // most, most, vectors(most, 0), pointers, totals)
        done = length // most * most
        while done < length:
            width = 1 << ((length - done).bit_length() - 1)
            totals = vectors(width, done % LANES)(self._moved(pointers, -1, str(done), 1), totals)
            done += width
        return totals

    def _vector(
        self,
        calls: Sequence[Call],
        kept: set[Register],
        scalars: dict[Place, str],
        width: int,
        lane: int,
        pointers: _Pointers,
        totals: _Totals,
    ) -> _Totals:
        known: dict[_Operand, str] = {}
        results: dict[_Operand, str] = {}
        totals = dict(totals)

        def read(x: _Operand) -> str:
            if x not in known and isinstance(x, Place) and x in scalars:
                known[x] = self.repeated(scalars[x], x.dtype, width)
            elif x not in known:
                known[x] = self._load(x, pointers[x], width)
            return known[x]

        for call in calls:
            function, (*inputs, to) = call
            if _is_total(call):
                x = inputs[1]
                totals[to] = self.join(str(function), totals[to], read(x), x.dtype, width, lane)
            else:
                vectors = [*map(read, inputs)]
                known[to] = self.step(function, vectors, inputs[0].dtype, to.dtype, width)
                results[to] = known[to]
        for x, vector in results.items():
            if isinstance(x, Place) or x in kept:
                self._store(x, pointers[x], width, vector)
        return totals

    def _load(self, x: _Operand, pointer: str, width: int) -> str:
        element, kind, vector = type_of(x.dtype), type_of(x.dtype, width), "poison"
        if (stride := _stride(x, self._along)) == x.dtype.itemsize:
            return self.let(f"load {kind}, ptr {pointer}, align 1")
        for lane in range(width):
            at = self.let(f"getelementptr i8, ptr {pointer}, i64 {lane * stride}")
            own = self.let(f"load {element}, ptr {at}, align 1")
            vector = self.let(f"insertelement {kind} {vector}, {element} {own}, i64 {lane}")
        return vector

    def _store(self, x: _Operand, pointer: str, width: int, vector: str) -> None:
        value = f"{type_of(x.dtype, width)} {vector}"
        if (stride := _stride(x, self._along)) == x.dtype.itemsize:
            streams = width == LANES and x in self._streamed
            how = f"{CACHE_LINE}, !nontemporal !0" if streams else "1"
            self.lines.append(f"store {value}, ptr {pointer}, align {how}")
            return
        for lane in range(width):
            at = self.let(f"getelementptr i8, ptr {pointer}, i64 {lane * stride}")
            own = self.let(f"extractelement {value}, i64 {lane}")
            self.lines.append(f"store {type_of(x.dtype)} {own}, ptr {at}, align 1")
