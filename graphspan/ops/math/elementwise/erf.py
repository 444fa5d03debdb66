"""The error function, which NumPy lacks."""

import functools
import math
from typing import Any

import numpy as np

from graphspan.graph.op import Array, ArrayModule, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.ops.base.arguments import Gradients, apply
from graphspan.ops.math.elementwise.base import Unary
from graphspan.ops.math.elementwise.s_curve import SCurve
from graphspan.ops.math.elementwise.transcendental import exp

_SLOPE_AT_ZERO = 2 / math.sqrt(math.pi)

# A minimax fit on [0, 4], for a relative error of 4e-8 in the result.
_POLYNOMIAL = (
    2.1881253e-07,
    -1.5930996e-06,
    2.5124975e-05,
    9.333964e-05,
    0.0014601885,
    0.012589803,
    0.08048029,
    0.3422197,
    1.1283792,
)
ERF = SCurve(_POLYNOMIAL, 4.0)
# float64 expands around the nearest of evenly spaced points. Beyond the last, erf rounds to 1.
_POINTS_PER_UNIT = 256
_LAST_POINT = 6


@register_op("Erf")
class Erf(Unary):
    def kernel(self, xp: ArrayModule, x: Array, *, out: Array = None) -> Array:
        if x.dtype == np.float64:
            return xp.copysign(_erf_of_magnitude(xp, x), x, out=out)
        return ERF(xp, x, out)

    def loop_form(self, xp: ArrayModule, x: Array) -> Array:
        return xp.erf(x)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        x = node.inputs[0]
        return [dy * _SLOPE_AT_ZERO * exp(-x * x)]


@functools.cache
def _erf_at_points() -> Array:
    count = _LAST_POINT * _POINTS_PER_UNIT + 1
    return np.array([math.erf(index / _POINTS_PER_UNIT) for index in range(count)])


def _erf_of_magnitude(xp: ArrayModule, x: Array) -> Array:
    """Five terms of the Taylor series, whose coefficients are Hermite polynomials."""
    magnitude = xp.minimum(xp.absolute(x), _LAST_POINT)
    index = xp.rint(xp.fmin(magnitude, _LAST_POINT) * _POINTS_PER_UNIT)  # fmin drops a NaN.
    a = index / _POINTS_PER_UNIT
    h, a2 = magnitude - a, a * a
    tail = (2 * a2 - 1) / 3 + h * (a * (3 - 2 * a2) / 6 + h * (a2 * (4 * a2 - 12) + 3) / 30)
    rise = _SLOPE_AT_ZERO * xp.exp(-a2) * h * (1 + h * (h * tail - a))
    return xp.asarray(_erf_at_points()).take(index.astype(np.int64)) + rise


def erf(x: Any, name: str | None = None) -> Tensor:
    """The Gauss error function of each element."""
    return apply(Erf(), name, x=x)
