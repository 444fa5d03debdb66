"""Random programs with views and updates leave every variable as NumPy does."""

import numpy as np
import pytest
from support.arrays import assert_same, shardings
from support.numpy_programs import random_program, variables

import graphspan as gs
import graphspan.numpy as gnp

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")

SEEDS = [*range(40), *[pytest.param(seed, marks=pytest.mark.slow) for seed in range(40, 1500)]]


def run(lines, scope):
    for line, error in lines:
        if error is None:
            exec(line, scope)
            continue
        kind = next(
            k for k in (IndexError, TypeError, ValueError, Exception) if isinstance(error, k)
        )
        with pytest.raises(kind):
            exec(line, scope)
    return variables(scope)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_gives_numpys_variables(session, monkeypatch, seed):
    with np.errstate(all="ignore"):
        inputs, lines, expected = random_program(seed, 25)
    print(*[f"{k}: {v.dtype}{v.shape}" for k, v in inputs.items()], *lines, sep="\n")
    monkeypatch.setattr(gnp.options, "split_bytes", [0, 64, 1 << 20][seed % 3])
    given = {}
    for name, array in inputs.items():
        choices = shardings(array.ndim)
        given[name] = session.put(array, choices[seed % len(choices)])

    def program(arrays):
        return run(lines, {"np": np, "put": gnp.asarray, **arrays})

    with np.errstate(all="ignore"):
        actual = (gs.jit(program) if seed % 4 == 3 else program)(given)
    assert_same(actual, expected)
