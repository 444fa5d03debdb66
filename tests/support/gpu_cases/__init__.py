"""Expressions that must give on a GPU what they give on the CPU. Each file here adds some.

Every gradient case is one already, so these are for ops that no such case reaches. `build` gets a
placeholder for each array. It may make variables, which are initialised before its step.
"""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class GpuCase(NamedTuple):
    build: Callable[..., Any]
    arrays: tuple[np.ndarray, ...]
    # Only dtypes and shapes are compared.
    random: bool = False


CASES: dict[str, GpuCase] = {}
REJECTED: dict[str, GpuCase] = {}


def case(name, build, *arrays, random=False):
    assert name not in CASES
    CASES[name] = GpuCase(build, arrays, random)


def rejected(name, build, *arrays):
    """The step must raise InvalidArgumentError on both, as for an index that is out of range."""
    assert name not in REJECTED
    REJECTED[name] = GpuCase(build, arrays)


for module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(module.name)
