"""What the tests of variables, gradients and optimizers share."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphspan as gs

CPU0, CPU1 = "/device:CPU:0", "/device:CPU:1"


@pytest.fixture
def sess():
    """The default session, with two CPU devices, on a fresh default graph."""
    config = gs.ConfigProto(device_count={"CPU": 2})
    with gs.Graph().as_default(), gs.Session(config=config) as session:
        yield session


def check_gradient(session, y, x, feed, gradient=None):
    """Compare the gradient of `sum(y)` for the fed float64 `x` with central differences.

    Returns the gradient's tensor.
    """
    if gradient is None:
        [gradient] = gs.gradients(y, x, unconnected_gradients="zero")
    point = np.asarray(feed[x], np.float64)
    expected = np.zeros(point.shape)
    for index in np.ndindex(point.shape):
        step = np.zeros(point.shape)
        step[index] = 1e-6
        above, below = (session.run(y, {**feed, x: point + s}).sum() for s in (step, -step))
        expected[index] = (above - below) / 2e-6
    assert_allclose(session.run(gradient, feed), expected, rtol=1e-5, atol=1e-6, strict=True)
    return gradient
