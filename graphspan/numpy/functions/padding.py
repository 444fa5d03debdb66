"""`pad`. Each margin is made from a slice near an end of its axis, so only those move."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphspan._bfloat16 import kind_of
from graphspan.graph import nest
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import UnsupportedError, apply, as_array
from graphspan.numpy.functions.arguments import along, known, ordered_as, with_length, xp
from graphspan.numpy.functions.axes import broadcast_to, flip
from graphspan.numpy.functions.joining import concatenate
from graphspan.numpy.functions.ranges import linspace
from graphspan.ops.array.padding import Pad

__all__ = ["pad"]

_STATISTICS = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}
# The one option that each mode has, and its default.
_OPTIONS: dict[str, tuple[str, Any]] = {
    "constant": ("constant_values", 0),
    "linear_ramp": ("end_values", 0),
    **dict.fromkeys(["edge", "wrap", "empty"], ("", 0)),
    **dict.fromkeys(["reflect", "symmetric"], ("reflect_type", "even")),
    **dict.fromkeys(_STATISTICS, ("stat_length", None)),
}


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Array:
    """As `numpy.pad`."""
    x = given = as_array(array)
    if callable(mode):
        raise UnsupportedError("the workers cannot call a function to pad with")
    if mode not in _OPTIONS:
        raise ValueError(f"mode '{mode}' is not supported")
    name, default = _OPTIONS[mode]
    if others := kwargs.keys() - {name}:
        raise ValueError(f"unsupported keyword arguments for mode '{mode}': {others}")
    widths, option = _widths(pad_width, x.ndim), kwargs.get(name, default)
    if mode not in ("constant", "empty") and any(map(_extends_nothing, x.shape, widths)):
        raise ValueError("can't extend an empty axis using modes other than 'constant' or 'empty'")
    is_remote = any(isinstance(leaf, Array) for leaf in nest.flatten(option))
    # The op has no gradient for its value, so it takes only plain numbers.
    if mode in ("constant", "empty") and not is_remote and np.size(option) == 1 and x.ndim:
        value = np.empty((), x.dtype)
        value[...] = np.ravel(option)[0]
        x = apply(Pad(widths, "CONSTANT", True), x, as_array(value))
    else:
        option = known(option) if mode in _STATISTICS else option
        options = _pairs(as_array(option) if is_remote else option, x.ndim)
        for axis, pair in enumerate(widths):
            x = _padded(x, axis, pair, mode, options[axis]) if any(pair) else x
    return ordered_as(x, given)


def _extends_nothing(length: int, widths: tuple[int, int]) -> bool:
    return not length and any(widths)


def _pairs(given: Any, rank: int) -> Any:
    """A value for each end of each axis."""
    given = given if isinstance(given, Array) else np.asarray(given)
    is_pair = given.ndim < 3 and given.size == 2 and given.shape != (2, 1)
    return np.broadcast_to(given.ravel() if is_pair else given, (rank, 2))


def _widths(given: Any, rank: int) -> tuple[tuple[int, int], ...]:
    if isinstance(given, Mapping):
        by_axis, given = given, np.zeros((rank, 2), int)
        for axis, width in by_axis.items():
            given[axis] = width
    widths = np.asarray(known(given))
    if widths.dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    if (widths < 0).any():
        raise ValueError("index can't contain negative values")
    return tuple(map(tuple, _pairs(widths, rank).tolist()))


def _padded(x: Array, axis: int, widths: tuple[int, int], mode: Any, options: Any) -> Array:
    length = x.shape[axis]
    if mode in ("wrap", "reflect", "symmetric") and max(widths) > length - (mode == "reflect"):
        if options[0] == "odd":
            raise UnsupportedError("an odd reflection on the workers is no wider than its array")
        return x[along(axis, np.pad(np.arange(length), widths, mode))]
    parts = [x]
    for is_after, width in enumerate(widths):
        if width:
            margin = _margin(x, axis, width, bool(is_after), mode, options[is_after])
            shape = with_length(x.shape, axis, width)
            parts.insert(len(parts) * is_after, broadcast_to(as_array(margin, x.dtype), shape))
    joined: Array = concatenate(parts, axis)
    return joined


def _margin(x: Array, axis: int, width: int, is_after: bool, mode: str, option: Any) -> Any:
    """What goes at one end of the axis, once it is cast and broadcast."""
    length = x.shape[axis]

    def near(count: int, skipped: int = 0, at_end: bool = is_after) -> Array:
        start = length - skipped - count if at_end else skipped
        return x[along(axis, slice(start, start + count))]

    if mode in ("constant", "empty"):
        return as_array(option)
    if mode == "edge":
        return near(1)
    if mode == "wrap":
        return near(width, at_end=not is_after)
    if mode == "linear_ramp":
        ramp = linspace(option, near(1).squeeze(axis), width, False, dtype=x.dtype, axis=axis)
        return flip(ramp, axis) if is_after else ramp
    if mode in _STATISTICS:
        count = length if option is None else min(int(np.round(option)), length)
        if count < 0:
            raise ValueError("index can't contain negative values")
        statistic: Any = _STATISTICS[mode]
        value = statistic(near(count), axis=axis, keepdims=True)
        return xp.rint(value) if x.dtype.kind in "iu" and kind_of(value.dtype) == "f" else value
    mirrored = flip(near(width, int(mode == "reflect")), axis)
    return 2 * near(1) - mirrored if option == "odd" else mirrored
