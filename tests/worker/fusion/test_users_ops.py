"""A user's op is fused as ours are, and a wrong loop form changes no result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.fusion import OFF, ON_1, ON_2, assert_same_bits, awkward, run_at
from support.users_ops import WITHOUT_LOOP, Mistaken, Spread, with_loop

import graphspan as gs

pytestmark = pytest.mark.usefixtures("users_ops")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [[None, None, 40], None])
def test_it_joins_a_group_and_gets_a_loop_with_the_same_bits(ran, compiled, dtype, shape):
    x, scale = gs.placeholder(dtype, shape), gs.placeholder(dtype, [40])
    fetches = with_loop(x, scale)
    feeds = {x: awkward((3, 50, 40), dtype), scale: np.linspace(-2, 2, 40)}
    plain = run_at(OFF, fetches, feeds)
    assert_same_bits(run_at(ON_1, fetches, feeds), plain)
    assert ran == {"Tiled": 1}
    compiled()
    assert_same_bits(run_at(ON_1, fetches, feeds), plain)
    assert_allclose(run_at(ON_2, fetches, feeds)[0], plain[0], 1e-5, 1e-5)
    assert ran == {"Tiled": 1, "Native": 2}


@pytest.mark.parametrize("level", [ON_1, ON_2])
@pytest.mark.parametrize("name", WITHOUT_LOOP)
def test_with_no_loop_form_or_a_wrong_one_it_stays_on_tiles(ran, compiled, name, level):
    x = gs.placeholder(gs.float32, [None, 40])
    y, feeds = WITHOUT_LOOP[name](x), {x: awkward((150, 40), np.float32)}
    compiled()
    run_at(level, gs.apply_op(Mistaken(2), x + 1), feeds)
    assert ran == {"Native": 1}
    assert_same_bits([run_at(level, y, feeds)], [run_at(OFF, y, feeds)])
    assert ran == {"Native": 1, "Tiled": 1}


def test_a_result_without_its_last_axis_broadcasts_as_it_does_unfused(either_path):
    x = gs.placeholder(gs.float32)
    y, feeds = x - gs.apply_op(Spread(), x + 1), {x: np.random.default_rng(0).normal(size=(64, 64))}
    assert_same_bits([run_at(ON_1, y, feeds)], [run_at(OFF, y, feeds)])
