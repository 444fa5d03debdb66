"""TensorFlow's ways to describe a sliding window, turned into one value for each spatial axis."""

import operator
from typing import Any

import numpy as np

from graphspan.ops.base.arguments import Ints

_SPATIAL = ("W", "HW", "DHW")


def data_format_for(rank: int, channels_last: bool) -> str:
    """The name of a layout, such as "NHWC"."""
    return f"N{_SPATIAL[rank - 1]}C" if channels_last else f"NC{_SPATIAL[rank - 1]}"


def is_channels_last(data_format: str | None, rank: int) -> bool:
    """Read a `data_format` such as "NHWC" for `rank` spatial axes. None is channels last."""
    if not 1 <= rank <= len(_SPATIAL):
        raise ValueError(f"there must be 1 to 3 spatial axes, not {rank}")
    last, first = data_format_for(rank, True), data_format_for(rank, False)
    if rank == 1:
        data_format = {"NHWC": last, "NCHW": first}.get(data_format or "", data_format)
    if data_format not in (None, last, first):
        raise ValueError(f"data_format must be {last!r} or {first!r}; got {data_format!r}")
    return data_format != first


def spatial_ints(value: Any, rank: int, channels_last: bool, what: str) -> Ints:
    """Read one integer for all spatial axes, one for each, or one for each axis of the input."""
    if value is None:
        return (1,) * rank
    try:
        ints = tuple(map(operator.index, value if np.iterable(value) else [value]))
    except TypeError:
        raise TypeError(f"{what} must be an integer or a list of them; got {value!r}") from None
    if len(ints) == rank + 2:
        return _spatial_part(ints, 1, channels_last, what)
    if len(ints) not in (1, rank):
        raise ValueError(f"{what} must have length 1, {rank} or {rank + 2}; got {list(ints)}")
    return ints * (rank // len(ints))


def spatial_padding(padding: Any, rank: int, channels_last: bool) -> Any:
    """Read "SAME", "VALID", or a (before, after) pair for each axis of the input."""
    if isinstance(padding, str) and padding in ("SAME", "VALID"):
        return padding
    if not isinstance(padding, list | tuple | np.ndarray) or np.shape(padding) != (rank + 2, 2):
        raise ValueError(
            f"padding must be 'SAME', 'VALID' or {rank + 2} pairs of integers; got {padding!r}"
        )
    return _spatial_part(tuple(map(tuple, padding)), (0, 0), channels_last, "padding")


def _spatial_part(
    values: tuple[Any, ...], neutral: Any, channels_last: bool, what: str
) -> tuple[Any, ...]:
    if values[0] != neutral or values[-1 if channels_last else 1] != neutral:
        raise ValueError(f"{what} must be {neutral} for the batch and the channels; got {values}")
    return values[1:-1] if channels_last else values[2:]
