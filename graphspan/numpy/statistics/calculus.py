"""Differences, integrals and convolutions of samples."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from graphspan._bfloat16 import kind_of
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import (
    PYTHON_NUMBERS,
    UnsupportedError,
    apply,
    as_array,
    cast,
    laid_out,
)
from graphspan.numpy.core.reshaping import broadcast_to, reshape
from graphspan.numpy.functions.arguments import NOT_GIVEN, along, xp
from graphspan.numpy.statistics.results import axes_of, kept_shape
from graphspan.ops.numpy.signals import Correlate

__all__ = ["convolve", "correlate", "diff", "ediff1d", "gradient", "trapezoid"]

_DOUBLE = np.dtype(np.float64)


def _rows(x: Array, axis: int, start: int | None, stop: int | None) -> Array:
    return x[along(axis, slice(start, stop))]


def _lying_along(vector: Array, axis: int, rank: int) -> Array:
    return reshape(vector, [vector.size if at == axis else 1 for at in range(rank)])


@implements(np.diff)
def diff(
    a: Any, n: Any = 1, axis: Any = -1, prepend: Any = NOT_GIVEN, append: Any = NOT_GIVEN
) -> Any:
    """As `numpy.diff`. As in the Array API, None adds nothing."""
    x = as_array(a)
    if n == 0:
        return x
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n!r}")
    if not x.ndim:
        raise ValueError("diff requires input that is at least one dimensional")
    axis = normalize_axis_index(axis, x.ndim)
    parts = [
        as_array(own) for own in (prepend, x, append) if own is not NOT_GIVEN and own is not None
    ]
    if len(parts) > 1:
        edge = kept_shape(x, (axis,), True)
        x = xp.concatenate([own if own.ndim else broadcast_to(own, edge) for own in parts], axis)
    subtract = xp.not_equal if x.dtype == bool else xp.subtract
    for _ in range(n):
        x = subtract(_rows(x, axis, 1, None), _rows(x, axis, None, -1))
    return x


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    """As `numpy.ediff1d`."""
    x = reshape(as_array(ary), -1)
    parts = [as_array(own) for own in (to_begin, x[1:] - x[:-1], to_end) if own is not None]
    if not all(np.can_cast(own.dtype, x.dtype, "same_kind") for own in parts):
        raise TypeError(f"to_begin and to_end must have the same kind of dtype as {x.dtype}")
    return xp.concatenate([cast(reshape(own, own.size), x.dtype) for own in parts])


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    """As `numpy.gradient`."""
    y = as_array(f)
    axes = axes_of(y, axis)
    spacings = [own if type(own) in PYTHON_NUMBERS else as_array(own) for own in varargs or [1.0]]
    if len(spacings) == 1 and not getattr(spacings[0], "ndim", 0):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    if edge_order < 1 or y.dtype == bool:
        raise UnsupportedError("a gradient of bools, or of no order")
    y = y if kind_of(y.dtype) in "fc" else cast(y, _DOUBLE)
    slopes = [_slope(y, at, own, edge_order) for at, own in zip(axes, spacings, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slope(y: Array, axis: int, spacing: Any, edge_order: int) -> Array:
    if y.shape[axis] <= edge_order:
        raise ValueError(f"a gradient needs at least edge_order + 1 elements along axis {axis}")
    slopes = _by_coordinates if getattr(spacing, "ndim", 0) else _by_step
    parts = slopes(y, axis, spacing, edge_order)
    return laid_out(xp.concatenate([cast(part, y.dtype) for part in parts], axis), y)


def _by_step(y: Array, axis: int, step: Any, edge_order: int) -> tuple[Array, Array, Array]:
    """The slopes at the first sample, at the inner ones, and at the last."""

    def at_end(*places: int) -> Any:
        end, *inner = (_rows(y, axis, at, at + 1 or None) for at in places[: edge_order + 1])
        rise = inner[0] - end if edge_order == 1 else 2 * inner[0] - 1.5 * end - 0.5 * inner[1]
        return rise / step

    inside = (_rows(y, axis, 2, None) - _rows(y, axis, None, -2)) / (2.0 * step)
    return at_end(0, 1, 2), inside, 0 - at_end(-1, -2, -3)


def _by_coordinates(y: Array, axis: int, x: Array, edge_order: int) -> tuple[Array, Array, Array]:
    """As `_by_step`, from the parabola through each three samples."""
    if x.shape != (y.shape[axis],):
        raise ValueError(f"distances must be a scalar, or have the length of axis {axis}")
    steps = _lying_along(diff(x if kind_of(x.dtype) in "fc" else cast(x, _DOUBLE)), axis, y.ndim)
    before, after = _rows(steps, axis, None, -1), _rows(steps, axis, 1, None)
    trios = [before, after, *[_rows(y, axis, at, at - 2 or None) for at in range(3)]]
    # As in NumPy, a sample has no effect on its own slope if all steps are equal, even as NaN.
    is_even = (steps == _rows(steps, axis, None, 1)).all()
    inside = xp.where(is_even, (trios[4] - trios[2]) / (2 * after), _on_parabola(0, *trios))
    if edge_order == 1:
        first = diff(_rows(y, axis, None, 2), axis=axis) / _rows(steps, axis, None, 1)
        last = diff(_rows(y, axis, -2, None), axis=axis) / _rows(steps, axis, -1, None)
        return first, inside, last
    head, tail = ([_rows(own, axis, *end) for own in trios] for end in [(None, 1), (-1, None)])
    return _on_parabola(-head[0], *head), inside, _on_parabola(tail[1], *tail)


def _on_parabola(at: Any, before: Array, after: Array, *heights: Array) -> Any:
    """The slope of the one through three heights, at `-before`, 0 and `after`."""
    span, twice = before + after, 2 * at
    first = heights[0] * ((twice - after) / (before * span))
    second = heights[1] * ((after - before - twice) / (before * after))
    return first + second + heights[2] * ((twice + before) / (after * span))


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    """As `numpy.trapezoid`."""
    heights = as_array(y)
    at = normalize_axis_index(axis, heights.ndim)
    if x is not None:
        x = as_array(x)
        dx = _lying_along(diff(x), at, heights.ndim) if x.ndim == 1 else diff(x, axis=axis)
    return (dx * (_rows(heights, at, 1, None) + _rows(heights, at, None, -1)) / 2.0).sum(axis)


def _vectors(a: Any, v: Any, mode: Any) -> tuple[Array, Array]:
    x, kernel = as_array(a), as_array(v)
    if mode not in ("full", "same", "valid"):
        raise UnsupportedError(f"the mode {mode!r}")
    if not (x.size and kernel.size) or x.ndim != 1 or kernel.ndim != 1:
        raise ValueError(f"both must be vectors with elements; got {x.shape} and {kernel.shape}")
    dtype = np.promote_types(x.dtype, kernel.dtype)
    return cast(x, dtype), cast(kernel, dtype)


def _slid(x: Array, kernel: Array, mode: str, is_late: bool = False) -> Array:
    """The correlation of a vector with one no longer. An even kernel has two middles to choose."""
    reach = kernel.size - 1
    lead = {"valid": 0, "same": (reach + (not is_late)) // 2, "full": reach}[mode]
    length = x.size + {"valid": -reach, "same": 0, "full": reach}[mode]
    return apply(Correlate(-lead, length), x, kernel)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Array:
    """As `numpy.convolve`."""
    a, v = (own if own.ndim else own[None] for own in map(as_array, (a, v)))
    x, kernel = _vectors(a, v, mode)
    x, kernel = (kernel, x) if kernel.size > x.size else (x, kernel)
    return _slid(x, kernel[::-1], mode)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Array:
    """As `numpy.correlate`."""
    x, kernel = _vectors(a, v, mode)
    if kernel.size > x.size:
        return _slid(kernel.conj()[::-1], x[::-1], mode, is_late=True)
    return _slid(x, kernel.conj(), mode)
