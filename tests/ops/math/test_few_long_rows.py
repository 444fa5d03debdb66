"""The fast paths that k-means takes give what the plain ones give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphspan as gs

pytestmark = pytest.mark.usefixtures("fresh_graph")


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint8])
@pytest.mark.parametrize(
    ("shape", "axis"), [((7, 2000), 0), ((255, 1024), 0), ((256, 1024), 0), ((2, 3, 40, 30), 1)]
)
def test_the_first_extreme_along_a_short_axis_wins(dtype, shape, axis):
    x = np.random.default_rng(0).integers(0, 200, shape).astype(dtype) // 4
    found = gs.Session().run([gs.argmin(x, axis), gs.argmax(x, axis)])
    assert_array_equal(found, np.array([x.argmin(axis), x.argmax(axis)]), strict=True)


def test_a_nan_along_a_short_axis_is_found():
    x = np.ones((4, 2000))
    x[2, 5] = np.nan
    assert_array_equal(gs.Session().run(gs.argmin(x, 0)), x.argmin(0), strict=True)


@pytest.mark.parametrize("odd", [1.0, np.inf, np.nan])
@pytest.mark.parametrize("count", [3, 8, 9])
def test_an_odd_value_stays_in_its_own_segment(odd, count):
    rng = np.random.default_rng(0)
    data, ids = rng.normal(size=(30_000, 4)), rng.integers(count, size=30_000)
    data[7, 1] = odd
    expected = np.zeros((count, 4))
    np.add.at(expected, ids, data)
    assert_allclose(gs.Session().run(gs.unsorted_segment_sum(data, ids, count)), expected)
