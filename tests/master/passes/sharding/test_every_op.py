"""Every op gives the unsharded result, on generated meshes and layouts."""

import zlib

import numpy as np
import pytest
from support import gpu_cases, meshes, op_gradient_cases
from support.op_checks import as_list, assert_same, fed

import graphspan as gs

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))]
# Only Arrays make these ops, and an Array's lengths are always known. Their gradients need them.
NEED_LENGTHS = "Correlate", "numpy-slice-at"


def scattered(example, name, seed):
    """The case with its inputs and outputs laid out in some way, and what says how."""
    scatter = meshes.Scatterer(seed, zlib.crc32(name.encode()))

    def build(*inputs):
        given = [*map(scatter, inputs, [array.shape for array in example.arrays])]
        if name.startswith(NEED_LENGTHS):
            given = [*map(gs.ensure_shape, given, [array.shape for array in example.arrays])]
        return list(map(scatter.result, as_list(example.build(*given))))

    return example._replace(build=build), scatter.log


def results(build, arrays):
    with fed(arrays, "rank") as (inputs, feeds):
        fetches = build(inputs, feeds)
        with meshes.session() as session:
            session.run(
                gs.variables_initializer(gs.global_variables() + gs.local_variables()), feeds
            )
            return session.run(fetches, feeds)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", op_gradient_cases.CASES)
def test_values_and_two_derivatives_agree(name, seed):
    example = op_gradient_cases.CASES[name]
    sharded, log = scattered(example, name, seed)
    arrays = op_gradient_cases.with_weights(example)

    def run(case):
        def build(inputs, feeds):
            if "rank" not in example.knowledge:
                for x in inputs:
                    x.set_shape(feeds[x].shape)
            _, functions, (first, second) = op_gradient_cases.derivatives(case, inputs, feeds)
            return [*functions, *first, *second]

        return results(build, arrays)

    for actual, expected in zip(run(sharded), run(example), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-9, 1e-9, strict=True, err_msg=str(log))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", [n for n, case in gpu_cases.CASES.items() if not case.random])
def test_ops_without_gradients_agree(name, seed):
    example = gpu_cases.CASES[name]
    sharded, log = scattered(example, name, seed)
    actual, expected = (
        results(lambda inputs, _, case=case: as_list(case.build(*inputs)), example.arrays)
        for case in (sharded, example)
    )
    print(log)
    for got, want in zip(actual, expected, strict=True):
        assert_same(got, want)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", gpu_cases.REJECTED)
def test_what_fails_unsharded_fails_sharded(name, seed):
    sharded, _ = scattered(gpu_cases.REJECTED[name], name, seed)
    with pytest.raises(gs.errors.InvalidArgumentError):
        results(lambda inputs, _: sharded.build(*inputs), sharded.arrays)
