"""`numpy.linalg` for Arrays."""

from numpy.linalg import LinAlgError

from graphspan.numpy.linalg import decompositions, multiplying, norms, solving
from graphspan.numpy.linalg.decompositions import *
from graphspan.numpy.linalg.multiplying import *
from graphspan.numpy.linalg.norms import *
from graphspan.numpy.linalg.solving import *

__all__ = ["LinAlgError"]
__all__ += decompositions.__all__
__all__ += multiplying.__all__
__all__ += norms.__all__
__all__ += solving.__all__
