"""Runs the executor's tests on another build of the core: with_core.py LIBRARY [arguments]"""

import functools
import sys

import pytest

from graphspan.native import library

if __name__ == "__main__":
    library.load = functools.partial(lambda load, path: load(sys.argv[1]), library.load)
    sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "tests/worker/executor", *sys.argv[2:]]))
