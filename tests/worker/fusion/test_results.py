"""Fusion changes results only by rounding."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_array_max_ulp
from support.fusion import OFF, ON_1, ON_2, config_at, gelu, layer_norm, random_fusable, run_at

import graphspan as gs


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-11)])
def test_fused_and_plain_agree_on_random_graphs(ran, compiled, dtype, tolerance):
    for seed in reversed(range(120)):
        if seed < 30:
            compiled()
        with gs.Graph().as_default():
            fetches, feeds = random_fusable(seed, dtype)
            untouched = {x: value.copy() for x, value in feeds.items()}
            plain = run_at(OFF, fetches, feeds)
            level = ON_2 if seed < 30 else ON_1
            for actual, expected in zip(run_at(level, fetches, feeds), plain, strict=True):
                scale = tolerance * (1 if np.ndim(expected) == np.ndim(plain[0]) else 100)
                where = f"seed {seed}, level {level}"
                assert_allclose(actual, expected, tolerance, scale, err_msg=where, strict=True)
            for x, value in feeds.items():
                assert_array_equal(value, untouched[x])
    assert ran["Tiled"] > 60
    assert ran["Native"] > 10


@pytest.mark.parametrize("build", [layer_norm, gelu, lambda x: gs.nn.softmax(x / 8 + 1)])
def test_each_pattern_is_one_group_and_by_default_no_bit_changes(ran, compiled, build):
    x = gs.placeholder(gs.float32, [None, None, 40])
    y, feeds = build(x), {x: np.random.default_rng(0).normal(size=(3, 50, 40))}
    plain = run_at(OFF, y, feeds)
    assert not ran
    assert_array_equal(run_at(gs.OptimizerOptions.DEFAULT, y, feeds), plain, strict=True)
    assert ran == {"Tiled": 1}
    compiled()
    assert_array_equal(run_at(gs.OptimizerOptions.DEFAULT, y, feeds), plain, strict=True)
    assert_allclose(run_at(ON_2, y, feeds), plain, atol=1e-6, rtol=1e-6, strict=True)
    assert ran == {"Tiled": 1, "Native": 2}


@pytest.mark.parametrize(
    ("op", "exact"), [(gs.exp, np.exp), (gs.tanh, np.tanh), (gs.erf, np.vectorize(math.erf))]
)
@pytest.mark.parametrize("level", [ON_1, ON_2])
def test_native_functions_are_within_a_few_ulp_over_all_floats(ran, compiled, op, exact, level):
    compiled()
    bits = np.arange(0, 2**32, 40_009).astype(np.uint32).view(np.float32)
    edges = [0, -0.0, np.inf, -np.inf, 88.72, 88.73, -87.4, -103.9, -104.1, 9.1, 1e-45]
    values = np.concatenate([bits, np.float32(edges)])
    x = gs.placeholder(gs.float32, [None])
    actual = run_at(level, -op(-x), {x: -values})
    with np.errstate(all="ignore"):
        expected = -exact(values.astype(np.float64)).astype(np.float32)
    assert ran == {"Native": 1}
    numbers = ~np.isnan(expected)
    assert_array_equal(np.isnan(actual), ~numbers)
    assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))
    assert_array_max_ulp(actual[numbers], expected[numbers], 4)


def test_a_result_overwrites_neither_a_variable_nor_a_tensor_still_needed(ran, either_path):
    start = np.random.default_rng(0).normal(size=(60, 60)).astype(np.float32)
    variable = gs.Variable(start)
    product = variable @ variable
    fetches = [
        gs.tanh(variable * 2),
        gs.tanh(product) + gs.transpose(product),
        -gs.abs(variable @ start),
    ]
    with gs.Session(config=config_at(ON_1)) as session:
        session.run(variable.initializer)
        results = [session.run(fetches), session.run(fetches)]
        assert_array_equal(session.run(variable), start)
    square = start @ start
    for result in results:
        expected = [np.tanh(start * 2), np.tanh(square) + square.T, -abs(square)]
        assert_allclose(result, expected, atol=1e-4)
    assert ran.total() >= 4


def test_groups_inside_a_loop_and_a_branch(ran, either_path):
    x = gs.placeholder(gs.float32, [None, 50])

    def body(i, y):
        return i + 1, gs.cond(i < 2, lambda: gs.tanh(y * x + 1), lambda: layer_norm(y))

    y, feeds = gs.while_loop(lambda i, y: i < 4, body, [0, x])[1], {x: np.eye(50)}
    assert_allclose(run_at(ON_1, y, feeds), run_at(OFF, y, feeds), atol=1e-5)
    assert ran.total() == 4


@pytest.mark.parametrize("shape", [(0, 50), (50, 0), (1, 1), ()])
def test_empty_and_single_tensors(either_path, shape):
    x = gs.placeholder(gs.float32)
    fetches, feeds = [gs.tanh(x + 1), gs.reduce_sum(gs.exp(x))], {x: np.ones(shape)}
    for actual, expected in zip(
        run_at(ON_2, fetches, feeds), run_at(OFF, fetches, feeds), strict=True
    ):
        assert_allclose(actual, expected, 1e-6, strict=True)


def test_steps_at_once_on_unaligned_and_strided_feeds(ran, either_path):
    x = gs.placeholder(gs.float32, [None, 40])
    y, feeds = gelu(layer_norm(x)), []
    for rows in range(100, 112):
        value = np.zeros(rows * 160 + 1, np.uint8)[1:].view(np.float32).reshape(rows, 40)
        value[:] = np.random.default_rng(rows).normal(size=value.shape)
        feeds.append({x: value[::-1] if rows % 2 else value})
    with gs.Session(config=config_at(ON_1)) as session, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feed: session.run(y, feed), feeds))
    assert ran.total() == len(feeds)
    for result, feed in zip(results, feeds, strict=True):
        assert_allclose(result, run_at(OFF, y, feed), atol=1e-5)
