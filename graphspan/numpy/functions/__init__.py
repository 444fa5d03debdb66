"""NumPy's functions that make, convert and rearrange Arrays."""

from graphspan.numpy.functions import (
    axes,
    creation,
    dtypes,
    editing,
    elementwise,
    grids,
    joining,
    matrices,
    padding,
    picking,
    putting,
    ranges,
    strided,
)
from graphspan.numpy.functions.axes import *
from graphspan.numpy.functions.creation import *
from graphspan.numpy.functions.dtypes import *
from graphspan.numpy.functions.editing import *
from graphspan.numpy.functions.elementwise import *
from graphspan.numpy.functions.grids import *
from graphspan.numpy.functions.joining import *
from graphspan.numpy.functions.matrices import *
from graphspan.numpy.functions.padding import *
from graphspan.numpy.functions.picking import *
from graphspan.numpy.functions.putting import *
from graphspan.numpy.functions.ranges import *
from graphspan.numpy.functions.strided import *

__all__: list[str] = []
__all__ += axes.__all__
__all__ += creation.__all__
__all__ += dtypes.__all__
__all__ += editing.__all__
__all__ += elementwise.__all__
__all__ += grids.__all__
__all__ += joining.__all__
__all__ += matrices.__all__
__all__ += padding.__all__
__all__ += picking.__all__
__all__ += putting.__all__
__all__ += ranges.__all__
__all__ += strided.__all__
