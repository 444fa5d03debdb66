"""Generated attributes and whole generated programs give what they give without annotations."""

import zlib

import numpy as np
import pytest
from support import drawn_ops, sharded_programs


def seeds(quick, slow):
    return [*quick, *(pytest.param(seed, marks=pytest.mark.slow) for seed in slow)]


def check(seed, build):
    sharded, plain, log = sharded_programs.outcomes(seed, build)
    for actual, expected in zip(sharded, plain, strict=True):
        np.testing.assert_allclose(actual, expected, 1e-7, 1e-8, strict=True, err_msg=str(log))


@pytest.mark.parametrize("seed", seeds(range(2), range(2, 10)))
@pytest.mark.parametrize("name", drawn_ops.OPS)
def test_an_op_and_its_gradients_agree(name, seed):
    check(zlib.crc32(name.encode()) + seed, lambda program: program.one_op(name))


# In 53, a loop's gradient starts from the rows that another has joined.
@pytest.mark.parametrize("seed", seeds([*range(10), 53], range(10, 40)))
def test_a_program_agrees(seed):
    check(seed, lambda program: program.many_ops(3 + seed % 6))
