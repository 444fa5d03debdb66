"""Reading, writing and showing Arrays."""

from graphspan.numpy.io import display
from graphspan.numpy.io.display import *

__all__: list[str] = []
__all__ += display.__all__
