"""The gradient for a complex tensor holds the slopes along its two parts, as in TensorFlow."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.op_checks import complex_sample, evaluate, fed

import graphspan as gs

STEP = 1e-6


def looped(z):
    def body(count, w):
        return count + 1, gs.sin(w) * gs.conj(z) * 0.3 + z

    return gs.while_loop(lambda count, _: count < 3, body, [0, z])[1]


def branched(z):
    def pick(flag):
        return gs.cond(flag, lambda: z * z, lambda: gs.exp(gs.conj(z)))

    return pick(gs.real(z[0]) > 0) + 2j * pick(gs.real(z[0]) <= 0)


@pytest.mark.parametrize(
    "build",
    [gs.exp, gs.abs, gs.angle, gs.imag, looped, branched, lambda z: gs.scan(gs.multiply, z)],
)
def test_gradients_match_finite_differences_along_both_parts(build):
    with fed([value := complex_sample(3) / 2]) as ([z], _), gs.Session() as session:
        y = build(z)
        weights = complex_sample(3, seed=1) if y.dtype.is_complex else np.arange(1.0, 4.0)

        def slope(step):
            above, below = (session.run(y, {z: value + STEP * s}) for s in (step, -step))
            return np.vdot(weights, above - below).real / (2 * STEP)

        expected = [complex(slope(unit), slope(1j * unit)) for unit in np.eye(3)]
        assert_allclose(session.run(gs.gradients(y, z, weights)[0], {z: value}), expected, 1e-6)


def test_the_gradient_of_a_gather_stays_sparse():
    with fed([value := complex_sample(4)]) as ([z], feeds), gs.Session() as session:
        [slices] = session.run(gs.gradients(gs.abs(gs.gather(z, [3, 1])) ** 2, z), feeds)
    assert slices.indices.tolist() == [3, 1]
    assert_allclose(slices.values, 2 * value[[3, 1]])


@pytest.mark.parametrize("function", [gs.abs, gs.angle])
def test_the_slope_at_zero_is_zero(function):
    zeros = np.zeros(2, np.complex64)
    assert_array_equal(evaluate(lambda z: gs.gradients(function(z), z)[0], zeros), zeros)
