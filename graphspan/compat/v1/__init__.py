"""Every name of `graphspan`, for programs that say `import tensorflow.compat.v1 as tf`."""

import sys
from typing import TYPE_CHECKING

# That of the TensorFlow whose names these are.
__version__ = "1.15.0"

if TYPE_CHECKING:
    from graphspan import *  # noqa: F403
else:
    # Like those of `graphspan`, the names are imported at their first use.
    def __getattr__(name):
        return getattr(sys.modules["graphspan"], name)

    def __dir__():
        return dir(sys.modules["graphspan"])
