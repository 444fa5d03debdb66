"""A GPU computes in bfloat16, also where CuPy does not."""

import pytest
from support import bfloat16, long_sums


@pytest.mark.parametrize("name", bfloat16.cases(step=11))
def test_results_and_gradients_are_those_of_float32(gpu, name):
    bfloat16.check_case(name, gpus=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", long_sums.FLOAT16)
def test_long_sums_are_close_to_float64(gpu, name):
    long_sums.check(name, bfloat16.BFLOAT16, device="/device:GPU:0")


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("make", bfloat16.OPTIMIZERS)
def test_an_optimizer_takes_the_steps_that_it_takes_in_float64(gpu, make, sparse):
    bfloat16.check_optimizer(make, sparse, gpus=1)
