"""Functions that rise from -1 to 1, in float32 steps that IEEE 754 defines to the bit."""

import math
from typing import NamedTuple

import numpy as np

from graphspan.graph.op import Array, ArrayModule

# The temporaries of so many elements stay in the level 2 cache.
_PART = 1 << 15
# Beyond it, `|t|` is above 1.
_KNEE = 0.75


class SCurve(NamedTuple):
    """`t / s`, with `t = x * p(x * x)` and `s = sqrt(1 + t * t)`.

    That quotient is a few ulp off near -1, where GELU adds 1 and keeps only those digits. So the
    part beyond `_KNEE` comes from the distance to 1, which is `1 / (s * s + s * |t|)`.
    """

    # p, highest power first.
    polynomial: tuple[float, ...]
    # From here on, the result is 1.
    limit: float

    def __call__(self, xp: ArrayModule, x: Array, out: Array = None) -> Array:
        """For float32 and narrower. `out` may be `x`."""
        if xp is not np or x.size <= 2 * _PART or not x.flags.c_contiguous:
            return self._at(xp, x, out)
        out = np.empty_like(x) if out is None else out
        if not out.flags.c_contiguous:
            return self._at(xp, x, out)
        given, made = x.reshape(-1), out.reshape(-1)
        for start in range(0, x.size, _PART):
            self._at(xp, given[start : start + _PART], made[start : start + _PART])
        return out

    def _at(self, xp: ArrayModule, x: Array, out: Array) -> Array:
        clipped = x.astype(np.float32, copy=False).clip(-self.limit, self.limit)
        squared = clipped * clipped
        t = squared * self.polynomial[0]
        for coefficient in self.polynomial[1:-1]:
            t += coefficient
            t *= squared
        t += self.polynomial[-1]
        t *= clipped
        squared = t * t
        squared += 1
        s = xp.sqrt(squared)
        squared += s * xp.absolute(t)
        beyond = ((1 - _KNEE) - 1 / squared).clip(0, math.inf)
        beyond *= t.clip(-1, 1)
        return xp.add((t / s).clip(-_KNEE, _KNEE), beyond, out=out).astype(x.dtype, copy=False)
