"""Stencils: sums of slices of one tensor."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.fusion import OFF, ON_1, run_at

import graphspan as gs
from graphspan.worker.fusion import tiles

pytestmark = pytest.mark.usefixtures("fresh_graph")


def stencil(u, scale):
    inner = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] - u[1:-1, 2:]) * u[0, 1:-1]
    return [inner / u[1:-1, :1] + scale * u[1:-1, 1:-1], inner]


def test_slices_between_sums_do_not_end_a_group(monkeypatch):
    sizes, fill = [], tiles.Tiled.fill

    def counting(self, values):
        sizes.append(len(self.layout.fused))
        fill(self, values)

    monkeypatch.setattr(tiles.Tiled, "fill", counting)
    u, value = gs.placeholder(gs.float64, [402, 402]), np.random.default_rng(0).random((402, 402))
    assert_array_equal(run_at(ON_1, stencil(u, 0.3), {u: value}), stencil(value, 0.3))
    assert sizes == [7]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_stencils_loop_reads_the_slices_where_they_are(ran, compiled, dtype):
    u = gs.placeholder(dtype, [None, None])
    fetches, feeds = stencil(u, 0.3), {u: np.random.default_rng(0).random((150, 203))}
    compiled()
    assert_array_equal(run_at(ON_1, fetches, feeds), run_at(OFF, fetches, feeds), strict=True)
    assert ran == {"Native": 1}
