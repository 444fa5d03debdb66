"""Machine code for the float32 tanh, sin and cos that are NumPy's float64 ones, rounded once.

A short series gives a float64 that is close enough to tell how NumPy's would round. For the rare
element where it cannot tell, NumPy is asked.
"""

import ctypes
import functools
import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan.worker.fusion import machine_code
from graphspan.worker.fusion.numpy_loops import caller_source

# Several times the relative error of each series, up to its limit.
_DOUBT = 2.0**-36
_LIMITS = {"tanh": 10.0, "sin": 1024.0, "cos": 1024.0}
# pi in two parts. The first has so few bits that its product with a count of half turns is exact.
_PI_HIGH = round(math.pi * 2**30 - 0.5) / 2**30
_PI_LOW = math.pi - _PI_HIGH + math.sin(math.pi)
# Adding this rounds to a whole number, which is left in the sum's lowest bits.
_ROUNDER = float(3 << 51)
_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in range(9)]
_LAMBERT_TERMS = 22

# Takes {lanes} elements at a time for as long as it can, and then goes on to %{after}.
_LOOP = """
{p}test:
%{p}i = phi i64 [{start}, %{before}], [%{p}next, %{p}sure], [%{p}next, %{p}unsure]
%{p}next = add i64 %{p}i, {lanes}
%{p}fits = icmp ule i64 %{p}next, %n
br i1 %{p}fits, label %{p}body, label %{after}
{p}body:
%{p}from = getelementptr float, ptr %in, i64 %{p}i
%{p}to = getelementptr float, ptr %out, i64 %{p}i
%{p}narrow = load {narrow}, ptr %{p}from, align 4
%{p}x = fpext {narrow} %{p}narrow to {wide}
{series}
%{p}low = fptrunc {wide} {low} to {narrow}
%{p}high = fptrunc {wide} {high} to {narrow}
%{p}same = fcmp oeq {narrow} %{p}low, %{p}high
%{p}near = fcmp ole {wide} {square}, {limit}
%{p}good = and <{lanes} x i1> %{p}same, %{p}near
%{p}mask = bitcast <{lanes} x i1> %{p}good to i{lanes}
%{p}all = icmp eq i{lanes} %{p}mask, -1
br i1 %{p}all, label %{p}sure, label %{p}unsure
{p}sure:
store {narrow} %{p}low, ptr %{p}to, align 4
br label %{p}test
{p}unsure:
store {wide} %{p}x, ptr %cell, align 8
call void @numpy.{name}(ptr %cell, ptr %cell, i64 {lanes})
%{p}asked = load {wide}, ptr %cell, align 8
%{p}rounded = fptrunc {wide} %{p}asked to {narrow}
store {narrow} %{p}rounded, ptr %{p}to, align 4
br label %{p}test"""


class _Series:
    """Writes float64 arithmetic on vectors. A value is a name, or a float for a constant."""

    def __init__(self, prefix: str, lanes: int) -> None:
        self.lines: list[str] = []
        self.type, self._prefix, self._lanes = f"<{lanes} x double>", prefix, lanes

    def spelt(self, value: str | float) -> str:
        if isinstance(value, str):
            return value
        element = f"double 0x{struct.pack('>d', value).hex()}"
        return f"<{', '.join([element] * self._lanes)}>"

    def _line(self, instruction: str) -> str:
        name = f"%{self._prefix}{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def do(self, opcode: str, x: str | float, y: str | float) -> str:
        return self._line(f"f{opcode} contract {self.type} {self.spelt(x)}, {self.spelt(y)}")

    def polynomial(self, x: str, coefficients: Sequence[str | float]) -> str | float:
        """Lowest power first. In pairs, since a chain's time is the latency of its steps."""
        if len(coefficients) == 1:
            return coefficients[0]
        pairs = zip(coefficients[::2], coefficients[1::2], strict=False)
        halved = [self.do("add", self.do("mul", x, odd), even) for even, odd in pairs]
        return self.polynomial(self.do("mul", x, x), [*halved, *coefficients[2 * len(halved) :]])

    def tanh(self, x: str) -> str:
        """By Lambert's continued fraction, x / (1 + x² / (3 + x² / (5 + ...)))."""
        square = np.polynomial.Polynomial([0, 1])
        above, below = square**0, square**0 * (2 * _LAMBERT_TERMS - 1)
        for odd in range(2 * _LAMBERT_TERMS - 3, 0, -2):
            above, below = below, odd * below + square * above
        squared = self.do("mul", x, x)
        p, q = (self.polynomial(squared, part.coef.real.tolist()) for part in (above, below))
        return self.do("div", self.do("mul", x, p), q)

    def sine(self, x: str, is_cosine: bool) -> str:
        """By Taylor's series for the sine, around the nearest zero."""
        turns = self.do("mul", x, 1 / math.pi)
        whole = self.do("add", self.do("add", turns, 0.5) if is_cosine else turns, _ROUNDER)
        zero = self.do("sub", whole, _ROUNDER)
        zero = self.do("sub", zero, 0.5) if is_cosine else zero
        rest = self.do("sub", x, self.do("mul", zero, _PI_HIGH))
        rest = self.do("sub", rest, self.do("mul", zero, _PI_LOW))
        bits = f"<{self._lanes} x i64>"
        count, signless = (self._line(f"bitcast {self.type} {v} to {bits}") for v in (whole, rest))
        sign = self._line(f"shl {bits} {count}, <{', '.join(['i64 63'] * self._lanes)}>")
        flipped = self._line(f"xor {bits} {signless}, {sign}")
        signed = self._line(f"bitcast {bits} {flipped} to {self.type}")
        return self.do("mul", signed, self.polynomial(self.do("mul", rest, rest), _SINE))


def _loop(name: str, prefix: str, lanes: int, **places: str) -> str:
    series, x = _Series(prefix, lanes), f"%{prefix}x"
    y = series.tanh(x) if name == "tanh" else series.sine(x, name == "cos")
    low, high = (series.do("mul", y, 1 + doubt) for doubt in (-_DOUBT, _DOUBT))
    values = {"low": low, "high": high, "square": series.do("mul", x, x)}
    values |= {"limit": series.spelt(_LIMITS[name] ** 2), "series": "\n".join(series.lines)}
    types = {"narrow": f"<{lanes} x float>", "wide": series.type}
    return _LOOP.format(name=name, p=prefix, lanes=lanes, **values, **types, **places)


@functools.cache
def _function(name: str) -> Any:
    lines = [
        caller_source(name, np.dtype(np.float64)),
        "define void @run(ptr %in, ptr %out, i64 %n) nounwind {",
        "entry:\n%cell = alloca [4 x double]\nbr label %four.test",
        _loop(name, "four.", 4, start="0", before="entry", after="one.test"),
        _loop(name, "one.", 1, start="%four.i", before="four.test", after="done"),
        "done:\nret void\n}",
    ]
    return machine_code.compiled("\n".join(lines))


def address_of(name: str) -> int:
    """Of a function `(in, out, count)` that is never freed. The first call compiles it."""
    return int(ctypes.cast(_function(name), ctypes.c_void_p).value or 0)
