"""NumPy's functions that reduce, sort, count or interpolate."""

from graphspan.numpy.statistics import (
    moments,
    reductions,
)
from graphspan.numpy.statistics.moments import *
from graphspan.numpy.statistics.reductions import *

__all__: list[str] = []
__all__ += moments.__all__
__all__ += reductions.__all__
