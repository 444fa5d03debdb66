"""LLVM's text for one step on vectors. It has only those that are defined to the bit."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan.native.library import LANES
from graphspan.worker.executor.expressions.values import Function

_DType = np.dtype[Any]

_ARITHMETIC = {"add": "add", "subtract": "sub", "multiply": "mul", "square": "mul"}
_INTRINSICS = {"sqrt": "sqrt", "absolute": "fabs", "copysign": "copysign"}
# For floats, and for signed integers.
_COMPARISONS = {
    **{"less": ("olt", "slt"), "less_equal": ("ole", "sle"), "equal": ("oeq", "eq")},
    **{"greater": ("ogt", "sgt"), "greater_equal": ("oge", "sge"), "not_equal": ("une", "ne")},
}
_EXTREMES = {"maximum": "greater", "minimum": "less"}
_BITWISE = {f"bitwise_{name}": name for name in ("and", "or", "xor")}
_LOGIC = _BITWISE | {f"logical_{name}": name for name in _BITWISE.values()}
_ON_FLOATS = {*_ARITHMETIC, *_INTRINSICS, *_COMPARISONS, "negative", "divide", "reciprocal"}
_ON_INTEGERS = {*_ARITHMETIC, *_COMPARISONS, *_EXTREMES, *_BITWISE}
# What changes no running result, as the bits of a double.
_NEUTRAL = {
    "total_add": "0x8000000000000000",
    "total_maximum": "0xFFF0000000000000",
    "total_minimum": "0x7FF0000000000000",
}
_DOUBLE = np.dtype(np.float64)


def type_of(dtype: _DType, width: int = 0) -> str:
    """That of an element, or of a vector of them."""
    element = {"f": "float", "d": "double"}.get(dtype.char) or f"i{8 * dtype.itemsize}"
    return f"<{width} x {element}>" if width else element


def _name(function: Function) -> str:
    return function if isinstance(function, str) else function.__name__


@functools.cache
def _gives_second_zero(name: str, dtype: _DType) -> bool:
    """Whether NumPy's maximum or minimum of two zeros is the second here, as ours is."""
    ufunc, shapes = getattr(np, name), [(n, m) for n in range(1, 2 * LANES + 9) for m in (n, ())]
    return all(
        (np.signbit(ufunc(first, second)) == np.signbit(second)).all()
        for (n, m), zero in itertools.product(shapes, (0.0, -0.0))
        for first, second in itertools.permutations(
            [np.full(n, zero, dtype), np.full(m, -zero, dtype)]
        )
    )


def has_form(function: Function, dtypes: Sequence[_DType]) -> bool:
    """For inputs and an output of these dtypes."""
    name, (given, *_, result) = _name(function), dtypes
    if name in ("copy", "where", *_NEUTRAL):
        return True
    if name == "cast":
        return given.kind + result.kind in ("bf", "bi", "bu", "ii", "if", "ff")
    if len(set(dtypes[:-1])) > 1:
        return False
    if given.char in "fd":
        return _gives_second_zero(name, given) if name in _EXTREMES else name in _ON_FLOATS
    return name in {"b": _LOGIC, "i": _ON_INTEGERS}.get(given.kind, ())


class Text:
    """The lines of a function. Each method adds some, and returns the name of their result."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declared: set[str] = set()
        self._numbers = itertools.count()

    def new_name(self) -> str:
        return f"v{next(self._numbers)}"

    def let(self, expression: str) -> str:
        name = f"%{self.new_name()}"
        self.lines.append(f"{name} = {expression}")
        return name

    def repeated(self, element: str, dtype: _DType, width: int) -> str:
        kind = type_of(dtype, width)
        first = self.let(f"insertelement {kind} poison, {type_of(dtype)} {element}, i64 0")
        return self._shuffle(kind, first, "poison", [0] * width)

    def _shuffle(self, kind: str, first: str, second: str, order: Sequence[int]) -> str:
        mask = f"<{len(order)} x i32> <{', '.join([f'i32 {at}' for at in order])}>"
        return self.let(f"shufflevector {kind} {first}, {kind} {second}, {mask}")

    def step(
        self, function: Function, inputs: Sequence[str], given: _DType, result: _DType, width: int
    ) -> str:
        """`given` is the dtype of the first input."""
        name, x, y, kind = _name(function), inputs[0], inputs[-1], type_of(result, width)
        prefix = "f" * (given.kind == "f")
        if name == "copy":
            return x
        if given.kind == "b":
            return self._from_bools(name, inputs, result, width)
        if name == "cast":
            return self._cast(x, given, result, width)
        if name in _EXTREMES:
            return self._extreme(name, x, y, given, width)
        if name in _COMPARISONS:
            test = self._compare(name, x, y, given, width)
            return self.let(f"zext <{width} x i1> {test} to {kind}")
        if name in _INTRINSICS:
            called = f"@llvm.{_INTRINSICS[name]}.v{width}f{8 * result.itemsize}"
            self.declared.add(f"declare {kind} {called}({', '.join([kind] * len(inputs))})")
            return self.let(f"call {kind} {called}({', '.join([f'{kind} {x}' for x in inputs])})")
        if name == "negative":
            return self.let(f"fneg {kind} {x}")
        if name == "reciprocal":
            x = self.repeated("1.0", result, width)
        how = _BITWISE.get(name) or prefix + _ARITHMETIC.get(name, "div")
        return self.let(f"{how} {kind} {x}, {y}")

    def join(self, function: str, total: str, x: str, given: _DType, width: int, lane: int) -> str:
        """As the core's `total_` loops do. The first element joins the running result `lane`."""
        x = self._cast(x, given, _DOUBLE, width)
        if width < LANES:
            neutral = f"<{', '.join([f'double {_NEUTRAL[function]}'] * width)}>"
            order = [at - lane if 0 <= at - lane < width else width for at in range(LANES)]
            x = self._shuffle(type_of(_DOUBLE, width), x, neutral, order)
        if function == "total_add":
            return self.let(f"fadd {type_of(_DOUBLE, LANES)} {total}, {x}")
        return self._extreme(function.removeprefix("total_"), x, total, _DOUBLE, LANES)

    def _cast(self, x: str, given: _DType, result: _DType, width: int) -> str:
        if given == result:
            return x
        ways = ("fptrunc", "fpext") if given.kind == "f" else ("trunc", "sext")
        how = ways[result.itemsize > given.itemsize] if given.kind == result.kind else "sitofp"
        return self.let(f"{how} {type_of(given, width)} {x} to {type_of(result, width)}")

    def _from_bools(self, name: str, inputs: Sequence[str], result: _DType, width: int) -> str:
        bits, kind = f"<{width} x i1>", type_of(result, width)
        test = self.let(f"icmp ne <{width} x i8> {inputs[0]}, zeroinitializer")
        if name == "where":
            return self.let(f"select {bits} {test}, {kind} {inputs[1]}, {kind} {inputs[2]}")
        if name != "cast":
            other = self.let(f"icmp ne <{width} x i8> {inputs[1]}, zeroinitializer")
            test = self.let(f"{_LOGIC[name]} {bits} {test}, {other}")
        return self.let(f"{'uitofp' if result.kind == 'f' else 'zext'} {bits} {test} to {kind}")

    def _compare(self, name: str, x: str, y: str, dtype: _DType, width: int) -> str:
        floats, integers = _COMPARISONS[name]
        how = f"fcmp {floats}" if dtype.kind == "f" else f"icmp {integers}"
        return self.let(f"{how} {type_of(dtype, width)} {x}, {y}")

    def _extreme(self, name: str, x: str, y: str, dtype: _DType, width: int) -> str:
        """It passes NaN on, and of two zeros gives the second."""
        kind, wins = type_of(dtype, width), self._compare(_EXTREMES[name], x, y, dtype, width)
        if dtype.kind == "f":
            is_nan = self.let(f"fcmp uno {kind} {x}, {x}")
            wins = self.let(f"or <{width} x i1> {wins}, {is_nan}")
        return self.let(f"select <{width} x i1> {wins}, {kind} {x}, {kind} {y}")
