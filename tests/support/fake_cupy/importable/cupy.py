"""With this folder on its path, a worker process takes the stand-in for CuPy."""

import sys

from support import fake_cupy

sys.modules[__name__] = fake_cupy
