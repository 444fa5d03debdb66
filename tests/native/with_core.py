"""Runs the core's tests on another build of it: with_core.py LIBRARY [arguments]"""

import functools
import sys

import pytest

from graphspan.native import library

TESTS = "tests/ops/nn/test_decoder_ops.py", "tests/worker/executor", "tests/native/test_narrow.py"
# Its tasks would not load that build, and Ray starts neither emulated nor under ThreadSanitizer.
ON_RAY = "tests/ops/nn/test_decoder_ops.py::test_the_cache_counts_against_the_memory_limit"

if __name__ == "__main__":
    library.load = functools.partial(lambda load, path: load(sys.argv[1]), library.load)
    sys.exit(
        pytest.main(["-q", "-p", "no:cacheprovider", "--deselect", ON_RAY, *TESTS, *sys.argv[2:]])
    )
