"""Curves through samples: straight between each two, or one polynomial near them all."""

from typing import Any

import numpy as np

from graphspan._bfloat16 import float_info
from graphspan.graph.user_code import warn
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import UnsupportedError, apply_all, as_array, cast
from graphspan.numpy.deferred.traces import context
from graphspan.numpy.functions.joining import concatenate
from graphspan.numpy.functions.picking import where
from graphspan.numpy.statistics.calculus import diff
from graphspan.numpy.statistics.results import finished
from graphspan.numpy.statistics.sorting import searchsorted
from graphspan.ops.numpy.sorting import SortAlong

__all__ = ["interp", "polyfit"]

_DOUBLE = np.dtype(np.float64)


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    """As `numpy.interp`."""
    x, xp, fp = as_array(x), as_array(xp), as_array(fp)
    if xp.ndim != 1 or xp.shape != fp.shape:
        raise ValueError("xp and fp must be vectors of the same length")
    if not xp.size or "c" in (x.dtype.kind, xp.dtype.kind):
        raise UnsupportedError("no samples, or complex coordinates")
    dtype = np.result_type(fp.dtype, _DOUBLE)
    x, xp, fp = cast(x, _DOUBLE), cast(xp, _DOUBLE), cast(fp, dtype)
    if period is not None:
        if not isinstance(period, Array) and period == 0:
            raise ValueError("period must be a non-zero value")
        period, left, right = abs(period), None, None
        x, (xp, fp) = x % period, apply_all(SortAlong(0), xp % period, fp)
        xp = concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = concatenate([fp[-1:], fp, fp[:1]])
    found = fp[0] if xp.size == 1 else _on_segments(x, xp, fp)
    found = where(x < xp[0], fp[0] if left is None else as_array(left, dtype), found)
    return finished(where(x > xp[-1], fp[-1] if right is None else as_array(right, dtype), found))


def _on_segments(x: Array, xp: Array, fp: Array) -> Any:
    if fp.dtype.kind == "c":  # An infinity in one component must not reach the other.
        found = cast(_on_segments(x, xp, fp.real), fp.dtype)
        found.imag = _on_segments(x, xp, fp.imag)
        return found
    at, widths = searchsorted(xp[1:-1], x, "right"), diff(xp)
    # No point lies within a segment that has no width, but its slope would spoil the gradient.
    slope = (diff(fp) / where(widths == 0, 1, widths))[at]
    x0, x1, f0, f1 = xp[:-1][at], xp[1:][at], fp[:-1][at], fp[1:][at]
    # Where an end is infinite, the line from the other end may still be a number.
    line, back = slope * (x - x0) + f0, slope * (x - x1) + f1
    back = where(np.isnan(back) & (f0 == f1) & (x == x), f0, back)
    line = where(np.isnan(line), where(x == x0, f0, back), line)
    return where(x == xp[-1], f1, line)


@implements(np.polyfit)
def polyfit(x: Any, y: Any, deg: Any, rcond: Any = None, *, w: Any = None) -> Any:
    """As `numpy.polyfit`, for the coefficients alone."""
    x, y, count = as_array(x) + 0.0, as_array(y) + 0.0, int(deg) + 1
    w = None if w is None else as_array(w)
    fits = x.ndim == 1 and y.ndim in (1, 2) and len(x) == len(y) > 0
    if count < 1 or not fits or (w is not None and w.shape != x.shape):
        raise UnsupportedError("NumPy says what is wrong with these")
    rcond = len(x) * float_info(x.dtype).eps if rcond is None else rcond
    basis = cast(x, np.result_type(x.dtype, int))[:, None] ** np.arange(count)[::-1]
    if w is not None:
        basis, y = basis * w[:, None], (y.T * w).T
    # Columns of one length make the problem as well conditioned as scaling can.
    lengths = (basis * basis).sum(0) ** 0.5
    scaled, _, rank, _ = np.linalg.lstsq(basis / lengths, y, rcond)
    if context.trace is None and rank != count:
        warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning)
    return (scaled.T / lengths).T
