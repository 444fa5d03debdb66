"""Every name of `graphspan`, for programs that say `import tensorflow.compat.v1 as tf`."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphspan import *  # noqa: F403
else:
    # Like those of `graphspan`, the names are imported at their first use.
    def __getattr__(name):
        return getattr(sys.modules["graphspan"], name)

    def __dir__():
        return dir(sys.modules["graphspan"])


# Programs compare it, to choose among TensorFlow's names.
__version__ = VERSION = "1.15.0"
