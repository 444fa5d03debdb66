"""A group's fused nodes as a list of primitives, for the back ends that have their own kernels."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from graphspan.worker.fusion.groups import Group
from graphspan.worker.fusion.layout import Layout, mixed_axes


class Primitive(NamedTuple):
    """`result = name(*operands)`, for each element of the full shape.

    "fill" gives `constant`. A "row_" primitive reduces the last axis, and gives that result at
    every place along it. A "total_" one reduces everything, and nothing uses its result. Maxima and
    minima pass NaN on. Values beyond those of the group are temporaries.
    """

    name: str
    result: int
    operands: tuple[int, ...] = ()
    constant: float = 0.0


class Program:
    """Primitives as they are written. `temporaries` numbers their results."""

    def __init__(self, temporaries: Iterator[int]) -> None:
        self.primitives: list[Primitive] = []
        self._temporaries = temporaries

    def emit(self, name: str, *operands: float) -> int:
        """Add a primitive, and return its result. A float among the operands is a constant."""
        values = [x if isinstance(x, int) else self._add("fill", (), x) for x in operands]
        return self._add(name, tuple(values))

    def _add(self, name: str, operands: tuple[int, ...], constant: float = 0.0) -> int:
        self.primitives.append(Primitive(name, next(self._temporaries), operands, constant))
        return self.primitives[-1].result

    def name_last(self, value: int) -> None:
        """Let the last primitive make this value, and not a temporary."""
        self.primitives[-1] = self.primitives[-1]._replace(result=value)


Emit = Callable[..., int]

_SAME = {
    **{"AddV2": "add", "BiasAdd": "add", "Sub": "subtract", "Mul": "multiply", "RealDiv": "divide"},
    **{"Maximum": "maximum", "Minimum": "minimum", "Neg": "negative", "Abs": "absolute"},
    **{name: name.lower() for name in ("Sqrt", "Exp", "Log", "Tanh", "Erf", "Sin", "Cos")},
    "_OwnTanh": "own_tanh",
}


def _square(emit: Emit, x: int) -> int:
    return emit("multiply", x, x)


def _shifted(emit: Emit, x: int) -> int:
    return emit("subtract", x, emit("row_max", x))


def _normalized(emit: Emit, x: int) -> int:
    return emit("divide", x, emit("row_sum", x))


def _less_log_total(emit: Emit, x: int) -> int:
    return emit("subtract", x, emit("log", emit("row_sum", emit("exp", x))))


# Each rule takes the steps of its op's kernel, in their order, and so can give its bits.
_RULES: dict[str, Callable[..., int]] = {
    "AddN": lambda emit, x, *rest: functools.reduce(functools.partial(emit, "add"), rest, x),
    "LogSoftmax": lambda emit, x: _less_log_total(emit, _shifted(emit, x)),
    "Reciprocal": lambda emit, x: emit("divide", 1.0, x),
    "Relu": lambda emit, x: emit("maximum", 0.0, x),
    "Relu6": lambda emit, x: emit("minimum", 6.0, emit("maximum", 0.0, x)),
    "Rsqrt": lambda emit, x: emit("divide", 1.0, emit("sqrt", x)),
    "Sigmoid": lambda emit, x: emit(
        "divide", 1.0, emit("add", emit("exp", emit("negative", x)), 1.0)
    ),
    "Softmax": lambda emit, x: _normalized(emit, emit("exp", _shifted(emit, x))),
    "Square": _square,
    "SquaredDifference": lambda emit, x, y: _square(emit, emit("subtract", x, y)),
}
_REDUCTIONS = {"Sum": "sum", "Mean": "mean", "Max": "max", "Min": "min"}


def lower(group: Group, layout: Layout) -> list[Primitive] | None:
    """None unless all is float32, or all float64, and every fused node has a rule."""
    used = {group.dtypes[v] for value, _, operands in layout.fused for v in (value, *operands)}
    if len(used) > 1 or used.pop().numpy.char not in "fd":
        return None
    program = Program(itertools.count(len(layout.shapes)))
    emit = program.emit
    rank = len(layout.full)
    for value, op, operands in layout.fused:
        total = value in layout.totals
        axes = () if total else mixed_axes(op, rank)
        if axes and (axes != (rank - 1,) or layout.shapes[operands[0]] != layout.full):
            return None
        if op.type in _SAME:
            emit(_SAME[op.type], *operands)
        elif op.type in _REDUCTIONS and (total or axes):
            emit(("total_" if total else "row_") + _REDUCTIONS[op.type], *operands)
        elif op.type not in _RULES or _RULES[op.type](emit, *operands) in operands:
            return None
        program.name_last(value)
    return program.primitives
