"""float32 erf, tanh and exp as arithmetic, which a loop does without leaving its registers."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from graphspan.graph.op import Array, ArrayModule
from graphspan.ops.math.elementwise.erf import ERF
from graphspan.ops.math.elementwise.s_curve import SCurve
from graphspan.worker.fusion.own_functions import TANH
from graphspan.worker.fusion.symbols import XP, Primitive, Symbol, Trace

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this rounds to a whole number, which is left in the sum's lowest bits.
_ROUNDER = float(3 << 22)
_TAYLOR = [1 / math.factorial(n) for n in range(7, 1, -1)]


def _exp(xp: ArrayModule, x: Array) -> Array:
    """`2 ** n * exp(r)`, by Taylor's series for an r within half an octave either way."""
    x = x.clip(-110, 90)
    n = x * (1 / math.log(2)) + _ROUNDER - _ROUNDER
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    series = _TAYLOR[0]
    for coefficient in _TAYLOR[1:]:
        series = series * r + coefficient
    # In two factors, since 2 ** n may be out of range where the result is not.
    half = n * 0.5 + _ROUNDER - _ROUNDER
    first, second = (x.trace.emit("as_exponent", k + _ROUNDER) for k in (half, n - half))
    return (r + r * r * series + 1) * first * second


_Rules = dict[str, Callable[[ArrayModule, Array], Array] | SCurve]
_EXACT: _Rules = {"erf": ERF}
# The others round otherwise than NumPy does.
_ALL: _Rules = {**_EXACT, "tanh": TANH, "exp": _exp}


def expanded(primitives: Sequence[Primitive], exact: bool) -> list[Primitive]:
    """float32 primitives, with arithmetic in the place of each function that has a rule."""
    rules = _EXACT if exact else _ALL
    trace = Trace(np.dtype(np.float32), itertools.count(-1, -1))
    for primitive in primitives:
        if rule := rules.get(primitive.name):
            trace.finish(rule(XP, Symbol(trace, *primitive.operands)), primitive.result)
        else:
            trace.primitives.append(primitive)
    return trace.primitives
