"""Reading, writing and showing Arrays."""

from graphspan.numpy.io import display, files
from graphspan.numpy.io.display import *
from graphspan.numpy.io.files import *

__all__: list[str] = []
__all__ += display.__all__
__all__ += files.__all__
