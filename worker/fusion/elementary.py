"""float32 erf, tanh and exp as arithmetic, which a loop does without leaving its registers."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

from graphspan.ops.math.elementwise.erf import ERF
from graphspan.ops.math.elementwise.s_curve import KNEE, SCurve
from graphspan.worker.fusion.lowering import Emit, Primitive, Program
from graphspan.worker.fusion.own_functions import TANH

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this rounds to a whole number, which is left in the sum's lowest bits.
_ROUNDER = float(3 << 22)
_TAYLOR = [1 / math.factorial(n) for n in range(7, 1, -1)]


def _horner(emit: Emit, x: int, coefficients: Sequence[float]) -> int:
    total = emit("add", emit("multiply", x, coefficients[0]), coefficients[1])
    for coefficient in coefficients[2:]:
        total = emit("add", emit("multiply", total, x), coefficient)
    return total


def _clipped(emit: Emit, x: int, low: float, high: float) -> int:
    return emit("minimum", high, emit("maximum", low, x))


def _s_curve(curve: SCurve, emit: Emit, x: int) -> int:
    x = _clipped(emit, x, -curve.limit, curve.limit)
    t = emit("multiply", _horner(emit, emit("multiply", x, x), curve.polynomial), x)
    squared = emit("add", emit("multiply", t, t), 1.0)
    s = emit("sqrt", squared)
    distance = emit("divide", 1.0, emit("add", squared, emit("multiply", s, emit("absolute", t))))
    beyond = emit("maximum", 0.0, emit("subtract", 1 - KNEE, distance))
    beyond = emit("multiply", beyond, _clipped(emit, t, -1.0, 1.0))
    return emit("add", _clipped(emit, emit("divide", t, s), -KNEE, KNEE), beyond)


def _split(emit: Emit, x: int) -> tuple[int, int]:
    """n and q with exp(x) = 2 ** n * (1 + q), by Taylor's series on half an octave either way."""
    n = emit("subtract", emit("add", emit("multiply", x, 1 / math.log(2)), _ROUNDER), _ROUNDER)
    r = emit("subtract", x, emit("multiply", n, _LN2_HIGH))
    r = emit("subtract", r, emit("multiply", n, _LN2_LOW))
    return n, emit("add", r, emit("multiply", emit("multiply", r, r), _horner(emit, r, _TAYLOR)))


def _power_of_two(emit: Emit, n: int) -> int:
    return emit("as_exponent", emit("add", n, _ROUNDER))


def _exp(emit: Emit, x: int) -> int:
    n, q = _split(emit, _clipped(emit, x, -110.0, 90.0))
    # In two factors, since 2 ** n may be out of range where the result is not.
    half = emit("subtract", emit("add", emit("multiply", n, 0.5), _ROUNDER), _ROUNDER)
    partial = emit("multiply", emit("add", q, 1.0), _power_of_two(emit, half))
    return emit("multiply", partial, _power_of_two(emit, emit("subtract", n, half)))


# These take the steps of their ops' kernels. The others round otherwise than NumPy does.
_EXACT = {"erf": functools.partial(_s_curve, ERF), "own_tanh": functools.partial(_s_curve, TANH)}
_ALL: dict[str, Callable[[Emit, int], int]] = {**_EXACT, "tanh": _EXACT["own_tanh"], "exp": _exp}


def expanded(primitives: Sequence[Primitive], exact: bool) -> list[Primitive]:
    """float32 primitives, with arithmetic in the place of each function that has a rule."""
    rules = _EXACT if exact else _ALL
    program = Program(itertools.count(-1, -1))
    for primitive in primitives:
        if primitive.name in rules:
            rules[primitive.name](program.emit, *primitive.operands)
            program.name_last(primitive.result)
        else:
            program.primitives.append(primitive)
    return program.primitives
