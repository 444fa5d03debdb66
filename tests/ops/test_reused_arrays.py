"""A small kernel may write over its input only when nobody else can see that."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphspan as gs


@pytest.mark.parametrize("shape", [(), (1,), (5,), (0, 3), (2, 3)])
def test_each_value_of_a_chain_of_ufuncs_stays_intact_for_its_other_users(shape):
    fed = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    original = fed.copy()
    chain, expected = [gs.placeholder(gs.float32, shape)], [fed]
    for name in ("tanh", "sin", "exp", "negative", "square", "sqrt"):
        chain.append(getattr(gs, name)(chain[-1]))
        expected.append(getattr(np, name)(expected[-1]))
    with gs.Session() as session:
        for index in range(len(chain)):
            fetches = [chain[index], chain[-1], chain[-1] - chain[index], gs.is_nan(-chain[index])]
            got = session.run(fetches, {chain[0]: fed})
            assert_array_equal(got[0], expected[index])
            assert_array_equal(got[1], expected[-1])
            assert_array_equal(got[2], expected[-1] - expected[index])
            assert_array_equal(got[3], np.zeros(shape, bool), strict=True)
            assert_array_equal(session.run(chain[-1], {chain[index]: expected[index]}), got[1])
    assert_array_equal(fed, original)


def test_a_value_from_outside_a_loop_is_the_same_in_every_iteration():
    x = gs.placeholder(gs.float32, [2])
    outside = gs.square(x)
    _, total = gs.while_loop(lambda i, _: i < 3, lambda i, s: (i + 1, -outside + s), [0, x * 0])
    assert gs.Session().run(total, {x: [1, 2]}).tolist() == [-3, -12]
