"""The cells and image functions, against the TensorFlow that TENSORFLOW_PYTHON can import."""

import os
import subprocess

import pytest
from support.tensorflow_names import assert_as_in_tensorflow, cases


@pytest.mark.slow
@pytest.mark.skipif("TENSORFLOW_PYTHON" not in os.environ, reason="needs TENSORFLOW_PYTHON")
def test_every_case_gives_what_tensorflow_gives_today(tmp_path):
    subprocess.run([os.environ["TENSORFLOW_PYTHON"], cases.__file__, tmp_path], check=True)
    for name in cases.CASES:
        assert_as_in_tensorflow(name, tmp_path)
