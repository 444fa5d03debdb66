"""exp, tanh and erf for numba's loops. For float32 they neither branch nor call, so vectorise."""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, overload

from graphspan.ops.erf import POLYNOMIAL

_F = np.float32
_LOG2_E = _F(1 / math.log(2))
# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH = _F(355 / 512)
_LN2_LOW = _F(math.log(2) - 355 / 512)
# Adding this rounds to a whole number, which is left in the sum's lowest bits.
_ROUNDER = _F(3 << 22)
_C2, _C3, _C4, _C5, _C6, _C7 = (_F(1 / math.factorial(n)) for n in range(2, 8))
_E6, _E5, _E4, _E3, _E2, _E1, _E0 = map(_F, POLYNOMIAL)

_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy", "forceinline": True}
_inline = numba.njit(**_OPTIONS)


@intrinsic
def _power_of_two(context: Any, rounded: Any) -> Any:
    """2 ** n, given `n + _ROUNDER`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(32)
        exponent = builder.add(builder.bitcast(arguments[0], word), word(127))
        return builder.bitcast(builder.shl(exponent, word(23)), ir.FloatType())

    return numba.float32(numba.float32), generate


@_inline
def _split(x: Any) -> Any:
    """n and q with exp(x) = 2 ** n * (1 + q), by Taylor's series on half an octave either way."""
    n = (x * _LOG2_E + _ROUNDER) - _ROUNDER
    r = (x - n * _LN2_HIGH) - n * _LN2_LOW
    return n, r + r * r * (_C2 + r * (_C3 + r * (_C4 + r * (_C5 + r * (_C6 + r * _C7)))))


def _exp32(x: Any) -> Any:
    x = _F(-110) if x < _F(-110) else x  # Comparisons that leave a NaN as it is.
    n, q = _split(_F(90) if x > _F(90) else x)
    # In two factors, since 2 ** n may be out of range where the result is not.
    half = n * _F(0.5) + _ROUNDER
    return (q + _F(1)) * _power_of_two(half) * _power_of_two(n - (half - _ROUNDER) + _ROUNDER)


def _tanh32(x: Any) -> Any:
    doubled = abs(x + x)
    n, q = _split(_F(20) if doubled > _F(20) else doubled)
    scale = _power_of_two(n + _ROUNDER)
    less_one = scale * q + (scale - _F(1))
    return math.copysign(less_one / (less_one + _F(2)), x)


def _erf32(x: Any) -> Any:
    s = x * x
    return tanh(x * (_E0 + s * (_E1 + s * (_E2 + s * (_E3 + s * (_E4 + s * (_E5 + s * _E6)))))))


def _by_width(narrow: Any, wide: Any) -> Any:
    def function(x: float) -> Any:
        return wide(x)

    @overload(function, jit_options=_OPTIONS, strict=False)
    def choose(x: Any) -> Any:
        return narrow if x == numba.float32 else lambda x: wide(x)

    return function


exp = _by_width(_exp32, math.exp)
tanh = _by_width(_tanh32, math.tanh)
erf = _by_width(_erf32, math.erf)
