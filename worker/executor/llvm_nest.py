"""LLVM's text for a `Nest`: one loop that keeps each element in a register.

It takes only steps that IEEE 754 defines to the bit, and joins each element into the same one of a
total's running results as the tiles do. So it can take over from them at any time.
"""

import functools
import itertools
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from graphspan.native.library import LANES
from graphspan.worker.executor.nests import Buffer, Nest, Place, Step
from graphspan.worker.executor.tiles import tile_axis
from graphspan.worker.fusion.loop import CACHE_LINE

_TYPES = {"f": "float", "d": "double", "?": "i8"}
_ARITHMETIC = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_INTRINSICS = {"sqrt": "sqrt", "absolute": "fabs"}
_COMPARISONS = {
    **{"less": "olt", "less_equal": "ole", "greater": "ogt", "greater_equal": "oge"},
    **{"equal": "oeq", "not_equal": "une"},
}
_ON_FLOATS = {*_ARITHMETIC, *_INTRINSICS, *_COMPARISONS, "negative", "square"}
_EXTREMES = {"maximum": "ogt", "minimum": "olt"}
_LOGIC = {
    f"{kind}_{name}": name for kind in ("logical", "bitwise") for name in ("and", "or", "xor")
}
# What changes no running result, as the bits of a double.
_NEUTRAL = {
    "total_add": "0x8000000000000000",
    "total_maximum": "0xFFF0000000000000",
    "total_minimum": "0x7FF0000000000000",
}
_TOTAL = f"<{LANES} x double>"
_MAX_STEPS = 128

# The names that the totals' running results have now.
_Totals = list[str]


def _name(step: Step) -> str:
    return step.function if isinstance(step.function, str) else step.function.__name__


def _dtype(nest: Nest, x: Place | int) -> np.dtype[Any]:
    return nest.steps[x].dtype if isinstance(x, int) else x.dtype


@functools.cache
def _gives_second_zero(name: str, dtype: np.dtype[Any]) -> bool:
    """Whether NumPy's maximum or minimum of two zeros is the second here, as ours is."""
    ufunc, shapes = getattr(np, name), [(n, m) for n in range(1, 2 * LANES + 9) for m in (n, ())]
    return all(
        (np.signbit(ufunc(first, second)) == np.signbit(second)).all()
        for (n, m), zero in itertools.product(shapes, (0.0, -0.0))
        for first, second in itertools.permutations(
            [np.full(n, zero, dtype), np.full(m, -zero, dtype)]
        )
    )


def _has_form(name: str, given: np.dtype[Any], result: np.dtype[Any]) -> bool:
    if not {given.char, result.char} <= _TYPES.keys():
        return False
    if name in ("copy", "where", "cast"):
        return name != "cast" or result.kind == "f"
    if given.kind == "b":
        return name in _LOGIC
    return _gives_second_zero(name, given) if name in _EXTREMES else name in _ON_FLOATS


def can_compile(nest: Nest) -> bool:
    """Whether its steps have a form here, and its rows lie in one piece."""
    if not all(_has_form(_name(s), _dtype(nest, s.inputs[0]), s.dtype) for s in nest.steps):
        return False
    plain = [store.target for store in nest.stores if store.function not in _NEUTRAL]
    return (
        len(nest.steps) <= _MAX_STEPS
        and tile_axis(nest.shape) == len(nest.shape) - 1
        and not any(isinstance(store.function, np.ufunc) for store in nest.stores)
        and all(x.strides[-1] in (0, x.dtype.itemsize) for x in nest.reads())
        and all(x.strides[-1] == x.dtype.itemsize for x in plain)
    )


def source_of(nest: Nest, operands: Sequence[Place | None], streamed: Container[Buffer]) -> str:
    """Its function `run` takes a pointer to each of `operands`.

    The `streamed` buffers begin at cache lines, and are best written past the cache.
    """
    return _Writer(nest, operands, streamed).text


def _has_whole_lines(nest: Nest, place: Place) -> bool:
    """Whether each whole vector of it begins at a cache line."""
    to_next_part = place.strides[0] * nest.shape[0] * (nest.parts > 1)
    moves = place.offset, to_next_part, *place.strides[:-1], place.strides[-1] * LANES
    return not any(move % CACHE_LINE for move in moves)


class _Writer:
    def __init__(
        self, nest: Nest, operands: Sequence[Place | None], streamed: Container[Buffer]
    ) -> None:
        targets = [store.target for store in nest.stores]
        self._streamed = {x for x in targets if x.buffer in streamed and _has_whole_lines(nest, x)}
        self._nest, self._numbers = nest, itertools.count()
        self._lines, self._label = ["entry:"], "entry"
        self._declared: set[str] = set()
        self._totals = [store for store in nest.stores if store.function]
        pointers = {}
        for place in dict.fromkeys([*nest.reads(), *targets]):
            slot = self._let(f"getelementptr ptr, ptr %operands, i64 {operands.index(place)}")
            pointers[place] = self._let(f"load ptr, ptr {slot}")
        homes = [pointers[store.target] for store in self._totals]
        totals = self._axis(
            0, pointers, [self._let(f"load {_TOTAL}, ptr {x}, align 8") for x in homes]
        )
        for total, home in zip(totals, homes, strict=True):
            self._lines.append(f"store {_TOTAL} {total}, ptr {home}, align 8")
        # Nothing else orders such stores before the message that announces them.
        self._lines += ["fence seq_cst"] * bool(self._streamed)
        self._declared.add("!0 = !{i32 1}")
        head = "define void @run(ptr %operands) nounwind {"
        self.text = "\n".join([*sorted(self._declared), head, *self._lines, "ret void", "}"])

    def _let(self, expression: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {expression}")
        return name

    def _repeat(
        self, count: int, totals: _Totals, body: Callable[[str, _Totals], _Totals]
    ) -> _Totals:
        if count < 2:
            return body("0", totals) if count else totals
        before, label = self._label, f"loop{next(self._numbers)}"
        self._lines += f"br label %{label}", f"{label}:"
        self._label, head = label, len(self._lines)
        index, *inner = names = [f"%v{next(self._numbers)}" for _ in range(len(totals) + 1)]
        after = body(index, inner)
        following = self._let(f"add nuw nsw i64 {index}, 1")
        phis = zip(
            names,
            ["i64", *[_TOTAL] * len(totals)],
            ["0", *totals],
            [following, *after],
            strict=True,
        )
        self._lines[head:head] = [
            f"{name} = phi {kind} [{first}, %{before}], [{later}, %{self._label}]"
            for name, kind, first, later in phis
        ]
        more, self._label = self._let(f"icmp ult i64 {following}, {count}"), f"after{label}"
        self._lines += f"br i1 {more}, label %{label}, label %{self._label}", f"{self._label}:"
        return after

    def _moved(
        self, pointers: dict[Place, str], axis: int, index: str, scale: int
    ) -> dict[Place, str]:
        moved = dict(pointers)
        for place, pointer in pointers.items():
            if stride := place.strides[axis] * scale:
                offset = self._let(f"mul nsw i64 {index}, {stride}")
                moved[place] = self._let(f"getelementptr i8, ptr {pointer}, i64 {offset}")
        return moved

    def _axis(self, axis: int, pointers: dict[Place, str], totals: _Totals) -> _Totals:
        if axis == len(self._nest.shape) - 1:
            return self._row(pointers, totals)

        def body(index: str, inner: _Totals) -> _Totals:
            return self._axis(axis + 1, self._moved(pointers, axis, index, 1), inner)

        return self._repeat(self._nest.shape[axis], totals, body)

    def _row(self, pointers: dict[Place, str], totals: _Totals) -> _Totals:
        """Whole vectors, and then ever shorter ones for the rest."""
        length = self._nest.shape[-1]
        scalars = {
            place: self._let(f"load {_TYPES[place.dtype.char]}, ptr {pointers[place]}")
            for place in dict.fromkeys(self._nest.reads())
            if not place.strides[-1]
        }

        def body(index: str, inner: _Totals) -> _Totals:
            return self._vector(self._moved(pointers, -1, index, LANES), scalars, LANES, 0, inner)

        totals = self._repeat(length // LANES, totals, body)
        done = length // LANES * LANES
        while done < length:
            width = 1 << ((length - done).bit_length() - 1)
            moved = self._moved(pointers, -1, str(done), 1)
            totals = self._vector(moved, scalars, width, done % LANES, totals)
            done += width
        return totals

    def _vector(
        self,
        pointers: dict[Place, str],
        scalars: dict[Place, str],
        width: int,
        lane: int,
        totals: _Totals,
    ) -> _Totals:
        nest, results = self._nest, list[str]()

        def kind(dtype: np.dtype[Any]) -> str:
            return f"<{width} x {_TYPES[dtype.char]}>"

        @functools.cache
        def load(place: Place) -> str:
            own = kind(place.dtype)
            if place not in scalars:
                return self._let(f"load {own}, ptr {pointers[place]}, align 1")
            scalar = f"{_TYPES[place.dtype.char]} {scalars[place]}"
            first = self._let(f"insertelement {own} poison, {scalar}, i64 0")
            return self._shuffle(own, first, "poison", [0] * width)

        for step in nest.steps:
            inputs = [results[x] if isinstance(x, int) else load(x) for x in step.inputs]
            given = kind(_dtype(nest, step.inputs[0]))
            results.append(self._step(_name(step), inputs, given, kind(step.dtype), width))
        for step_at, target, function in nest.stores:
            if not function:
                value = f"{kind(target.dtype)} {results[step_at]}"
                streams = width == LANES and target in self._streamed
                how = f"{CACHE_LINE}, !nontemporal !0" if streams else "1"
                self._lines.append(f"store {value}, ptr {pointers[target]}, align {how}")
        joined, wide = [], f"<{width} x double>"
        for total, (step_at, _, function) in zip(totals, self._totals, strict=True):
            x = self._step("cast", [results[step_at]], kind(nest.steps[step_at].dtype), wide, width)
            if width < LANES:
                neutral = f"<{', '.join([f'double {_NEUTRAL[str(function)]}'] * width)}>"
                order = [at - lane if 0 <= at - lane < width else width for at in range(LANES)]
                x = self._shuffle(wide, x, neutral, order)
            joined.append(self._join(str(function), total, x))
        return joined

    def _shuffle(self, kind: str, first: str, second: str, order: Sequence[int]) -> str:
        mask = f"<{len(order)} x i32> <{', '.join([f'i32 {at}' for at in order])}>"
        return self._let(f"shufflevector {kind} {first}, {kind} {second}, {mask}")

    def _step(self, name: str, inputs: Sequence[str], given: str, kind: str, width: int) -> str:
        x, y = inputs[0], inputs[-1]
        if name == "copy" or (name == "cast" and given == kind):
            return x
        if "i8" in given:
            return self._from_bools(name, inputs, given, kind, width)
        if name in _EXTREMES:
            return self._extreme(name, kind, width, x, y)
        if name == "cast":
            return self._let(f"{'fpext' if 'double' in kind else 'fptrunc'} {given} {x} to {kind}")
        if name == "negative":
            return self._let(f"fneg {kind} {x}")
        if name in _COMPARISONS:
            test = self._let(f"fcmp {_COMPARISONS[name]} {given} {x}, {y}")
            return self._let(f"zext <{width} x i1> {test} to {kind}")
        if name in _INTRINSICS:
            function = f"@llvm.{_INTRINSICS[name]}.v{width}f{64 if 'double' in kind else 32}"
            self._declared.add(f"declare {kind} {function}({kind})")
            return self._let(f"call {kind} {function}({kind} {x})")
        return self._let(f"{_ARITHMETIC['multiply' if name == 'square' else name]} {kind} {x}, {y}")

    def _from_bools(
        self, name: str, inputs: Sequence[str], given: str, kind: str, width: int
    ) -> str:
        bits = f"<{width} x i1>"
        test = self._let(f"icmp ne {given} {inputs[0]}, zeroinitializer")
        if name == "where":
            return self._let(f"select {bits} {test}, {kind} {inputs[1]}, {kind} {inputs[2]}")
        if name == "cast":
            return self._let(f"uitofp {bits} {test} to {kind}")
        other = self._let(f"icmp ne {given} {inputs[1]}, zeroinitializer")
        joined = self._let(f"{_LOGIC[name]} {bits} {test}, {other}")
        return self._let(f"zext {bits} {joined} to {kind}")

    def _extreme(self, name: str, kind: str, width: int, x: str, y: str) -> str:
        """It passes NaN on, and of two zeros gives the second."""
        wins = self._let(f"fcmp {_EXTREMES[name]} {kind} {x}, {y}")
        is_nan = self._let(f"fcmp uno {kind} {x}, {x}")
        either = self._let(f"or <{width} x i1> {wins}, {is_nan}")
        return self._let(f"select <{width} x i1> {either}, {kind} {x}, {kind} {y}")

    def _join(self, function: str, total: str, x: str) -> str:
        """As the core's `total_` loops do."""
        if function == "total_add":
            return self._let(f"fadd {_TOTAL} {total}, {x}")
        return self._extreme(function.removeprefix("total_"), _TOTAL, LANES, x, total)
