"""NumPy's functions and the Array API's, for Arrays that live on the workers of a session.

`import graphspan.numpy as np` makes a program's arrays on the workers of the innermost open
`with Session()`, or else in this process. A name that is not listed here is NumPy's own. Ufuncs
take Arrays as they are; any other function then runs in NumPy on fetched data, with a warning.
"""

import sys as _sys
from typing import Any as _Any

import numpy as _numpy

from graphspan.graph import hooks as _hooks
from graphspan.numpy import fft, linalg, random
from graphspan.numpy import functions as _functions
from graphspan.numpy import io as _io
from graphspan.numpy import products as _products
from graphspan.numpy import statistics as _statistics
from graphspan.numpy.core import placing as _placing  # noqa: F401
from graphspan.numpy.core import ufunc_methods as _ufunc_methods  # noqa: F401
from graphspan.numpy.deferred.options import TransferWarning, options
from graphspan.numpy.functions import *
from graphspan.numpy.io import *
from graphspan.numpy.products import *
from graphspan.numpy.statistics import *
from graphspan.numpy.transforms import control as _control  # noqa: F401

__all__ = ["TransferWarning", "fft", "linalg", "options", "random"]
__all__ += _functions.__all__
__all__ += _io.__all__
__all__ += _products.__all__
__all__ += _statistics.__all__

_API_VERSIONS = "2021.12", "2022.12", "2023.12", "2024.12", "2025.12"
__array_api_version__ = _API_VERSIONS[-1]


def __getattr__(name: str) -> _Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_numpy, name)


def _namespace(api_version: str | None) -> _Any:
    if api_version not in (None, *_API_VERSIONS):
        raise ValueError(f"api_version must be one of {_API_VERSIONS}; got {api_version!r}")
    return _sys.modules[__name__]


_hooks.arrays["namespace"] = _namespace
