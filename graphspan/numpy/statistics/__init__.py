"""NumPy's functions that reduce, sort, count or interpolate."""

from graphspan.numpy.statistics import (
    calculus,
    fitting,
    histograms,
    moments,
    nans,
    quantiles,
    reductions,
    sets,
    sorting,
)
from graphspan.numpy.statistics.calculus import *
from graphspan.numpy.statistics.fitting import *
from graphspan.numpy.statistics.histograms import *
from graphspan.numpy.statistics.moments import *
from graphspan.numpy.statistics.nans import *
from graphspan.numpy.statistics.quantiles import *
from graphspan.numpy.statistics.reductions import *
from graphspan.numpy.statistics.sets import *
from graphspan.numpy.statistics.sorting import *

__all__: list[str] = []
__all__ += calculus.__all__
__all__ += fitting.__all__
__all__ += histograms.__all__
__all__ += moments.__all__
__all__ += nans.__all__
__all__ += quantiles.__all__
__all__ += reductions.__all__
__all__ += sets.__all__
__all__ += sorting.__all__
