"""The values and distributions that initializers give."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphspan as gs

FILTER = [3, 3, 40, 80]
FAN_IN, FAN_OUT = 360, 720
UNIFORM_PEAK, TRUNCATED_PEAK = math.sqrt(3), 2 / 0.8796


@pytest.mark.parametrize(
    ("initializer", "expected"),
    [
        (gs.zeros_initializer(), [[0, 0], [0, 0]]),
        (gs.ones_initializer(), [[1, 1], [1, 1]]),
        (gs.constant_initializer(7), [[7, 7], [7, 7]]),
        (gs.constant_initializer([1, 2]), [[1, 2], [2, 2]]),
        (gs.constant_initializer(np.eye(2)), [[1, 0], [0, 1]]),
        (lambda shape, dtype, partition_info: gs.fill(shape, 4), [[4, 4], [4, 4]]),
    ],
)
def test_fixed_values(sess, initializer, expected):
    v = gs.get_variable("v", [2, 2], gs.int32, initializer)
    v.initializer.run()
    assert_array_equal(v.eval(), np.array(expected, np.int32), strict=True)


@pytest.mark.parametrize(
    ("initializer", "variance", "peak"),
    [
        (None, 2 / (FAN_IN + FAN_OUT), UNIFORM_PEAK),
        (gs.glorot_normal_initializer(), 2 / (FAN_IN + FAN_OUT), TRUNCATED_PEAK),
        (gs.initializers.he_normal(), 2 / FAN_IN, TRUNCATED_PEAK),
        (gs.initializers.he_uniform(), 2 / FAN_IN, UNIFORM_PEAK),
        (gs.variance_scaling_initializer(3, "fan_out", "untruncated_normal"), 3 / FAN_OUT, None),
        (gs.random_uniform_initializer(-3, 3), 3, UNIFORM_PEAK),
        (gs.random_normal_initializer(stddev=2), 4, None),
        (gs.truncated_normal_initializer(stddev=2), 4 * 0.8796**2, TRUNCATED_PEAK),
    ],
)
def test_random_values_have_their_variance_and_bounds(sess, initializer, variance, peak):
    gs.set_random_seed(1)
    v = gs.get_variable("v", FILTER, initializer=initializer)
    v.initializer.run()
    standardized = v.eval() / math.sqrt(variance)
    assert (standardized.mean(), standardized.std()) == pytest.approx((0, 1), abs=0.02)
    largest = np.abs(standardized).max()
    assert largest > 3 if peak is None else largest == pytest.approx(peak, abs=0.01)


def test_an_initializers_seed_repeats_its_values(sess):
    a, b, c = (gs.glorot_uniform_initializer(seed)([5]).eval() for seed in (1, 1, 2))
    assert_array_equal(a, b)
    assert not np.array_equal(a, c)


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda: gs.constant_initializer(gs.constant(1)), TypeError),
        (lambda: gs.constant_initializer([1, 2, 3])([2]), ValueError),
        (lambda: gs.constant_initializer([1], verify_shape=True)([2]), TypeError),
        (lambda: gs.random_normal_initializer()([2], gs.int32), TypeError),
        (lambda: gs.variance_scaling_initializer(scale=0), ValueError),
        (lambda: gs.variance_scaling_initializer(mode="sideways"), ValueError),
        (lambda: gs.variance_scaling_initializer(distribution="cauchy"), ValueError),
    ],
)
def test_bad_arguments_are_rejected(sess, build, error):
    with pytest.raises(error):
        build()
