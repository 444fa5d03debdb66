"""Each op gives the results, and the gradients, that TensorFlow gave for it."""

import pytest
from support.tensorflow_graphs import DATA, check_op_case, op_cases

CASES = op_cases(DATA)


@pytest.mark.parametrize("name", CASES)
def test_an_op_gives_tensorflows_results(name):
    check_op_case(CASES[name])
