"""Random Arrays with the values of `numpy.random`, of which each worker draws its own part.

Functions such as `rand` and `seed` share their state with NumPy's own.
"""

from typing import Any as _Any

import numpy as _numpy

from graphspan.numpy.random.generators import Generator, RandomState, default_rng

__all__ = ["Generator", "RandomState", "default_rng"]

_shared = RandomState._around(_numpy.random.mtrand._rand)
_ALIASES = {"ranf": "random_sample", "sample": "random_sample"}


def __getattr__(name: str) -> _Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_shared, _ALIASES.get(name, name), None) or getattr(_numpy.random, name)
