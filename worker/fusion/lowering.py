"""A group's fused nodes as a list of primitives, for the back ends that have their own kernels."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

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


_Emit = Callable[..., int]

_SAME = {
    **{"AddV2": "add", "BiasAdd": "add", "Sub": "subtract", "Mul": "multiply", "RealDiv": "divide"},
    **{"Maximum": "maximum", "Minimum": "minimum", "Neg": "negative", "Abs": "absolute"},
    **{name: name.lower() for name in ("Sqrt", "Exp", "Log", "Tanh", "Erf", "Sin", "Cos")},
}


def _square(emit: _Emit, x: int) -> int:
    return emit("multiply", x, x)


def _shifted(emit: _Emit, x: int) -> int:
    return emit("subtract", x, emit("row_max", x))


def _normalized(emit: _Emit, x: int) -> int:
    return emit("divide", x, emit("row_sum", x))


def _less_log_total(emit: _Emit, x: int) -> int:
    return emit("subtract", x, emit("log", emit("row_sum", emit("exp", x))))


# A float among the operands is a constant.
_RULES: dict[str, Callable[..., int]] = {
    "AddN": lambda emit, x, *rest: functools.reduce(functools.partial(emit, "add"), rest, x),
    "LogSoftmax": lambda emit, x: _less_log_total(emit, _shifted(emit, x)),
    "Reciprocal": lambda emit, x: emit("divide", 1.0, x),
    "Relu": lambda emit, x: emit("maximum", x, 0.0),
    "Relu6": lambda emit, x: emit("minimum", emit("maximum", x, 0.0), 6.0),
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
    primitives: list[Primitive] = []
    temporaries = itertools.count(len(layout.shapes))

    def emit(name: str, *operands: Any) -> int:
        values = tuple([fill(x) if isinstance(x, float) else x for x in operands])
        primitives.append(Primitive(name, next(temporaries), values))
        return primitives[-1].result

    def fill(constant: float) -> int:
        primitives.append(Primitive("fill", next(temporaries), (), constant))
        return primitives[-1].result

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
        primitives[-1] = primitives[-1]._replace(result=value)
    return primitives
