"""Turning array code into a list of primitives, by running it on symbols."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from graphspan.graph.op import Array
from graphspan.ops.math.elementwise.erf import Erf


class UnsuitableError(Exception):
    """There is no loop for this, or none that would be faster and give the same bits."""


class Primitive(NamedTuple):
    """`result = name(*operands)`, for each element of the full shape.

    Most names are those of NumPy's ufuncs. "fill" gives `constant`. A "row_" primitive reduces the
    last axis, and gives that result at every place along it. Maxima and minima pass NaN on.
    """

    name: str
    result: int
    operands: tuple[int, ...] = ()
    constant: float = 0.0


class Trace:
    """What has been done with some symbols of one dtype. `numbers` numbers the results."""

    def __init__(self, dtype: np.dtype[Any], numbers: Iterator[int]) -> None:
        self.dtype = dtype
        self.primitives: list[Primitive] = []
        self._numbers = numbers

    def emit(self, name: str, *operands: Any, constant: float = 0.0) -> "Symbol":
        """Add a primitive of symbols and numbers."""
        values = [
            (x if isinstance(x, Symbol) else self.emit("fill", constant=float(x))).value
            for x in operands
        ]
        self.primitives.append(Primitive(name, next(self._numbers), tuple(values), constant))
        return Symbol(self, self.primitives[-1].result)

    def finish(self, result: "Symbol", value: int) -> None:
        """Let the primitive that made `result` make `value` instead, and drop those after it."""
        while self.primitives[-1].result != result.value:
            self.primitives.pop()
        self.primitives[-1] = self.primitives[-1]._replace(result=value)


class Symbol(NDArrayOperatorsMixin):
    """Stands for an array that has no shape and no values. `value` is what it holds now."""

    def __init__(self, trace: Trace, value: int) -> None:
        self.trace, self.value, self.dtype = trace, value, trace.dtype

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, *inputs: Any, **options: Any) -> "Symbol":
        if how != "__call__" or options.keys() - {"out"}:
            raise UnsuitableError(f"a loop can only call {ufunc.__name__}, with no option but out")
        if ufunc is np.square or (ufunc is np.power and np.isscalar(inputs[1]) and inputs[1] == 2):
            ufunc, inputs = np.multiply, inputs[:1] * 2
        elif ufunc is np.reciprocal:
            ufunc, inputs = np.divide, (1, *inputs)
        return self.trace.emit(ufunc.__name__, *inputs)._into(*options.get("out", [None]))

    def _into(self, out: "Symbol | None") -> "Symbol":
        if out is not None:
            out.value = self.value
        return self if out is None else out

    def __setitem__(self, index: Any, other: "Symbol") -> None:
        if index is not ...:
            raise UnsuitableError("a loop cannot index")
        self.value = other.value

    def __bool__(self) -> bool:
        raise UnsuitableError("a loop cannot branch on a value")

    def astype(self, dtype: Any, copy: bool = True) -> "Symbol":
        if dtype != self.dtype:
            raise UnsuitableError("a loop has one dtype")
        return Symbol(self.trace, self.value)

    def clip(self, low: float, high: float, out: "Symbol | None" = None) -> "Symbol":
        raised = self.trace.emit("maximum", low, self)
        return (raised if high == math.inf else self.trace.emit("minimum", high, raised))._into(out)

    def _reduce(self, name: str, axis: int, keepdims: bool = False, **options: Any) -> "Symbol":
        if axis != -1 or any(option is not None for option in options.values()):
            raise UnsuitableError("a loop can only reduce axis -1, with no option but keepdims")
        return self.trace.emit(name, self)

    sum = functools.partialmethod(_reduce, "row_sum")
    mean = functools.partialmethod(_reduce, "row_mean")
    max = functools.partialmethod(_reduce, "row_max")
    min = functools.partialmethod(_reduce, "row_min")


class _LoopModule:
    """The `xp` of a loop form: NumPy, and `erf`. It takes symbols and arrays alike."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def erf(self, x: Array) -> Array:
        return x.trace.emit("erf", x) if isinstance(x, Symbol) else Erf().kernel(np, x)


XP = _LoopModule()
