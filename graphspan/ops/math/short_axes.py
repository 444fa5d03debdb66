"""`argmin` and `argmax` over a short outer axis, where NumPy pays a call for each result."""

import math

import numpy as np

from graphspan.graph.op import Array

_MAX_LENGTH, _MIN_RESULTS = 255, 1024


def has_short_axis(x: Array, axis: int) -> bool:
    """Whether `find_extreme` beats NumPy's own."""
    if not isinstance(x, np.ndarray) or x.dtype.char not in "bhilBHILfd":
        return False
    later = math.prod(x.shape[axis + 1 :])
    return x.size > 0 and x.shape[axis] <= _MAX_LENGTH and later >= _MIN_RESULTS


def find_extreme(x: Array, axis: int, method: str) -> Array:
    """What the array method "argmin" or "argmax" gives, in any integer dtype."""
    planes = np.ascontiguousarray(np.moveaxis(x, axis, 0))
    length, shape = len(planes), planes.shape[1:]
    planes = planes.reshape(length, -1)
    best = planes.min(0) if method == "argmin" else planes.max(0)
    # A match scores its distance from the end, so that the first of several wins.
    scores = (planes == best).view(np.uint8)
    scores *= np.arange(length, 0, -1, dtype=np.uint8)[:, None]
    found = scores.max(0)
    if not found.all():  # A NaN matches nothing.
        return getattr(x, method)(axis)
    return (length - found).reshape(shape)
