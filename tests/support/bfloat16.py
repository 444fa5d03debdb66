"""Running an expression in bfloat16, against the same numbers in a wider type."""

import zlib

import ml_dtypes
import numpy as np
import pytest
from support import gpu_cases, op_gradient_cases
from support.op_checks import as_list, fed

import graphspan as gs

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(BFLOAT16)


def assert_close(actual, expected, tolerance=2**-7):
    """`actual` is bfloat16, and is off by at most this share of the largest number."""
    assert actual.dtype == BFLOAT16
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual.astype(expected.dtype), expected, 0, tolerance * largest)


def results(build, arrays, dtype, gpus=0):
    arrays = [x.astype(BFLOAT16).astype(dtype) if x.dtype.kind == "f" else x for x in arrays]
    with (
        fed(arrays) as (inputs, feeds),
        gs.Session(config=gs.ConfigProto(device_count={"GPU": gpus})) as session,
    ):
        outputs = as_list(build(inputs, feeds))
        session.run(gs.variables_initializer(gs.global_variables() + gs.local_variables()), feeds)
        tensors = [x for x in outputs if not isinstance(x, gs.Operation)]
        values = list(map(np.asarray, session.run(outputs, feeds)[: len(tensors)]))
    for tensor, value in zip(tensors, values, strict=True):
        assert tensor.dtype is gs.string or value.dtype == tensor.dtype.numpy
    return values


def _with_gradients(example):
    def build(inputs, feeds):
        slopes = op_gradient_cases.derivatives(example, inputs, feeds)[2][0]
        return [*as_list(example.build(*inputs[: len(example.arrays)])), *slopes]

    return build, op_gradient_cases.with_weights(example)


def check_case(name, gpus=0):
    """A gradient case with its first derivatives, or a GPU case."""
    if (example := gpu_cases.CASES.get(name.removeprefix("gpu-"))) and name.startswith("gpu-"):
        build, arrays = lambda inputs, _: example.build(*inputs), example.arrays
    else:
        build, arrays = _with_gradients(op_gradient_cases.CASES[name])
    exact = results(build, arrays, np.float32)
    for actual, expected in zip(results(build, arrays, BFLOAT16, gpus), exact, strict=True):
        assert actual.shape == expected.shape
        if actual.dtype.kind in "fcV" and not (example and example.random):
            wide = np.complex128
            largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
            np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), 0, largest / 16)
        elif not (example and example.random):
            np.testing.assert_array_equal(actual, expected)


def cases(step):
    """Every case that takes floats of any width. The default run takes about one in `step`."""
    names = [*{name.partition("-(")[0]: name for name in op_gradient_cases.CASES}.values()]
    for name, example in gpu_cases.CASES.items():
        if any(x.dtype.kind == "f" for x in example.arrays) and not name.startswith(_OWN_DTYPE):
            names.append(f"gpu-{name}")
    return [
        pytest.param(name, marks=[pytest.mark.slow] * bool(zlib.crc32(name.encode()) % step))
        for name in names
    ]


# These make variables of a dtype of their own, or take only float32.
_OWN_DTYPE = "assign", "scatter_", "sgd", "momentum", "adam", "mean_gradient", "mean_rows", "cache"

OPTIMIZERS = [
    lambda: gs.train.GradientDescentOptimizer(0.1),
    lambda: gs.train.MomentumOptimizer(0.1, 0.9, use_nesterov=True),
    lambda: gs.train.AdamOptimizer(0.1),
    lambda: gs.train.AdamWOptimizer(0.1, weight_decay=0.1),
    lambda: gs.train.AdagradOptimizer(0.1),
    lambda: gs.train.RMSPropOptimizer(0.1, 0.999, centered=True),
    lambda: gs.train.AdadeltaOptimizer(100.0, 0.999),
    lambda: gs.train.FtrlOptimizer(0.1, l1_regularization_strength=0.01),
]


def check_optimizer(make, sparse, gpus=0):
    """Four steps from the same weights, of which a sparse gradient has some rows twice."""

    def trained(dtype, config):
        with gs.Graph().as_default(), gs.Session(config=config) as session:
            weights = gs.Variable(numbers(6, 4).astype(dtype) / 8)
            used = gs.gather(weights, [0, 2, 2]) if sparse else weights
            step = make().minimize(gs.reduce_sum(gs.sin(used)))
            session.run(gs.global_variables_initializer())
            for _ in range(4):
                session.run(step)
            return session.run(weights)

    narrow = trained(BFLOAT16, gs.ConfigProto(device_count={"GPU": gpus}))
    assert_close(narrow, trained(np.float64, None), 2**-6)
