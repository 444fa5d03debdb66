"""NumPy's functions that make, convert and rearrange Arrays."""

from graphspan.numpy.functions import axes, creation, dtypes, elementwise, joining, picking, ranges
from graphspan.numpy.functions.axes import *
from graphspan.numpy.functions.creation import *
from graphspan.numpy.functions.dtypes import *
from graphspan.numpy.functions.elementwise import *
from graphspan.numpy.functions.joining import *
from graphspan.numpy.functions.picking import *
from graphspan.numpy.functions.ranges import *

__all__: list[str] = []
__all__ += axes.__all__
__all__ += creation.__all__
__all__ += dtypes.__all__
__all__ += elementwise.__all__
__all__ += joining.__all__
__all__ += picking.__all__
__all__ += ranges.__all__
