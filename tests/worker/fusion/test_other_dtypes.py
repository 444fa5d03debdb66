"""A float32 loop reads and writes 16-bit floats and small integers, and changes no bit."""

import numpy as np
import pytest
from support.fusion import DEFAULT, OFF, ON_2, assert_same_bits, awkward, gelu, layer_norm, run_at

import graphspan as gs

HALVES = [gs.float16, gs.bfloat16]
PROGRAMS = {
    "one node": lambda x, y: x + y[:1],
    "gelu": lambda x, y: gelu(x * y),
    "layer norm": lambda x, y: layer_norm(x - y[:, :1]),
    "softmax": lambda x, y: gs.nn.softmax(x / 3 + y),
    "casts": lambda x, y: gs.cast(gs.exp(gs.cast(x, gs.float32)), x.dtype) * y,
    "a value for each row": lambda x, y: gs.reduce_max(x * y, -1, keepdims=True) * 0.3,
}


def as_floats(arrays):
    return [np.float32(array) for array in arrays]


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_each_node_is_rounded_to_16_bits(ran, compiled, dtype, program):
    x, y = gs.placeholder(dtype, [None, None]), gs.placeholder(dtype, [None, None])
    with np.errstate(over="ignore"):
        given = [awkward((61, 1031), np.float32, seed).astype(dtype.numpy) for seed in (0, 1)]
    fetch, feeds = program(x, y), dict(zip((x, y), given, strict=True))
    expected, tiled = run_at(OFF, fetch, feeds), run_at(DEFAULT, fetch, feeds)
    compiled()
    actual = run_at(DEFAULT, fetch, feeds)
    assert actual.dtype == dtype.numpy
    assert_same_bits(as_floats([actual, tiled]), as_floats([expected] * 2))
    assert ran["Native"] == 1


@pytest.mark.parametrize("dtype", HALVES)
def test_a_total_of_16_bit_floats_is_rounded_once(compiled, dtype):
    x = gs.placeholder(dtype, [None, 64])
    feeds = {x: np.repeat([[100], [-100]], 5000, 0) * np.ones(64)}
    compiled()
    assert run_at(DEFAULT, gs.reduce_sum(x * 2), feeds) == 0


@pytest.mark.parametrize("dtype", [gs.int8, gs.uint8, gs.int16, gs.uint16, gs.int32])
@pytest.mark.parametrize("level", [DEFAULT, ON_2])
def test_integers_are_dequantized_in_a_loop(ran, compiled, dtype, level):
    x = gs.placeholder(dtype, [None, 515])
    y = gs.cast(x, gs.float32) * 0.25 + gs.cast(x[:, :1], gs.float32)
    feeds = {x: np.random.default_rng(0).integers(dtype.min, dtype.max + 1, (40, 515))}
    expected = run_at(OFF, y, feeds)
    compiled()
    assert_same_bits([run_at(level, y, feeds)], [expected])
    assert ran["Native"] == 1


def test_a_mask_is_read_in_a_loop(ran, compiled):
    x, mask = gs.placeholder(gs.float32, [None, 515]), gs.placeholder(gs.bool, [None, 515])
    y = x * (gs.cast(mask, gs.float32) * 1.25)
    feeds = {x: awkward((40, 515), np.float32, 0), mask: awkward((40, 515), np.float32, 1) > 0}
    expected = run_at(OFF, y, feeds)
    compiled()
    assert_same_bits([run_at(DEFAULT, y, feeds)], [expected])
    assert ran["Native"] == 1


@pytest.mark.parametrize("dtype", [gs.int8, gs.uint8, gs.int16, gs.int32])
def test_floats_are_quantized_in_a_loop_unless_the_result_is_too_wide(ran, compiled, dtype):
    x = gs.placeholder(gs.float32, [None, 515])
    y = gs.cast(gs.clip_by_value(gs.round(x * 8) + 3, dtype.min, min(dtype.max, 2**30)), dtype)
    feeds = {x: np.random.default_rng(0).integers(-900, 900, (40, 515)) / 16}
    expected = run_at(OFF, y, feeds)
    compiled()
    np.testing.assert_array_equal(run_at(DEFAULT, y, feeds), expected, strict=True)
    assert ran["Native"] == (dtype is not gs.int32)
