"""bfloat16 tensors are made, stored and moved as any others are."""

import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphspan as gs

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def numbers(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(BFLOAT16)


@pytest.mark.parametrize("name", ["bfloat16", ml_dtypes.bfloat16, BFLOAT16, gs.dtypes.bfloat16])
def test_every_spelling_names_the_one_dtype(name):
    assert pickle.loads(pickle.dumps(gs.as_dtype(name))) is gs.bfloat16


def test_it_is_a_float_of_two_bytes_with_the_range_of_float32():
    dtype = gs.bfloat16
    assert (dtype.is_floating, dtype.size, dtype.as_numpy_dtype) == (True, 2, ml_dtypes.bfloat16)
    assert float(dtype.max) == -float(dtype.min) == (2 - 2**-7) * 2.0**127


def test_a_program_without_bfloat16_does_not_wait_for_ml_dtypes():
    program = """
import sys, graphspan as gs, graphspan.numpy
gs.Session().run(gs.reduce_sum(gs.ones([2], gs.float16)))
print(gs.bfloat16, "ml_dtypes" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "bfloat16 False\n"


def test_constants_feeds_and_casts_round_to_the_nearest_even():
    given, expected = [1 + 2**-8, 1 + 3 * 2**-8, 1e38], [1, 1 + 2**-6, 150 * 2.0**119]
    x = gs.placeholder(gs.bfloat16)
    tensors = x, gs.constant(given, gs.bfloat16), gs.cast(gs.constant(given), gs.bfloat16)
    for result in gs.Session().run(tensors, {x: given}):
        assert_array_equal(result, np.array(expected, BFLOAT16), strict=True)


def test_an_array_of_it_feeds_a_wider_placeholder():
    x = gs.placeholder(gs.float32)
    assert_array_equal(gs.Session().run(x, {x: numbers(3)}), numbers(3).astype("f4"), strict=True)


@pytest.mark.parametrize("rows", [5, 700])
def test_a_sharded_variable_is_assigned_gathered_and_widened(cluster_session, rows):
    value, picked = numbers(rows, 300), [4, 0, 3]
    table = gs.Variable(value, sharding=gs.Mesh({"rows": 2}).split("rows"))
    fed = gs.placeholder(gs.bfloat16, value.shape)
    flat = gs.cast(gs.reshape(gs.gather(table, picked), [-1]), gs.float32)
    cluster_session.run(table.initializer)
    assert_array_equal(cluster_session.run(table), value, strict=True)
    cluster_session.run(table.assign(fed), {fed: -value})
    assert_array_equal(cluster_session.run(flat), -value[picked].astype("f4").ravel(), strict=True)


def test_a_variable_of_it_is_saved_and_restored(tmp_path):
    weights = gs.get_variable("weights", [300, 200], gs.bfloat16, gs.random_normal_initializer())
    saver, session, other = gs.train.Saver(), gs.Session(), gs.Session()
    session.run(weights.initializer)
    saver.restore(other, saver.save(session, tmp_path / "model"))
    assert session.run(weights).dtype == BFLOAT16
    assert_array_equal(other.run(weights), session.run(weights), strict=True)
