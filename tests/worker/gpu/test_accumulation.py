"""A GPU accumulates by the same rule as a CPU."""

import numpy as np
import pytest
from support import long_sums


@pytest.mark.parametrize("name", long_sums.FLOAT32)
def test_float32_is_close_to_float64(gpu, name):
    long_sums.check(name, np.float32, device="/device:GPU:0")


@pytest.mark.parametrize("name", long_sums.FLOAT16)
def test_float16_is_close_to_float64(gpu, name):
    long_sums.check(name, np.float16, device="/device:GPU:0")
