"""A result that a pad will surround is made inside the pad's buffer, and nobody can tell."""

import numpy as np
import pytest
from support.fusion import assert_same_bits, run_at
from support.op_checks import sample

import graphspan as gs
from graphspan.worker.memory.margins import Margins

PLATE = sample(260, 300)
LEVELS = gs.OptimizerOptions.ON_1, gs.OptimizerOptions.OFF


@pytest.fixture
def claimed(monkeypatch):
    """For each time that a node looked for a buffer, whether it got one."""
    outcomes, original = [], Margins.claim

    def claim(self, *inputs):
        outcomes.append((buffer := original(self, *inputs)) is not None)
        return buffer

    monkeypatch.setattr(Margins, "claim", claim)
    return outcomes


def same_as_unfused(fetches, feeds):
    for actual, expected in zip(*[run_at(level, fetches, feeds) for level in LEVELS], strict=True):
        assert_same_bits(actual, expected)


def smoothed(x, edge):
    u = gs.pad(x, [[1, 1], [1, 1]], constant_values=edge)
    return (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) * 0.125 + x * 0.5


def test_only_a_python_loops_first_iteration_copies(either_path, claimed, monkeypatch):
    monkeypatch.setattr("graphspan.native.library.core", lambda: None)
    x = gs.placeholder(gs.float64, PLATE.shape)
    _, y = gs.while_loop(lambda i, _: i < 3, lambda i, u: (i + 1, smoothed(u, 2)), (0, x))
    same_as_unfused([y], {x: PLATE})
    assert claimed == [False, True, True]


def test_two_pads_never_share_their_margins(either_path, claimed):
    x = gs.placeholder(gs.float64, PLATE.shape)
    y = x * 2 + 1
    pads = [gs.pad(y, [[1, 1], [1, 1]], constant_values=edge) * 3 - 1 for edge in (4, 5)]
    same_as_unfused([*pads, y], {x: PLATE})
    assert claimed == [True]


def test_a_value_that_is_summed_keeps_its_rows_together(either_path, claimed):
    x = gs.placeholder(gs.float64, PLATE.shape)
    y = x * 2 + 1
    same_as_unfused([smoothed(y, 0), gs.reduce_sum(y, 0)], {x: PLATE})
    assert claimed == []


def test_a_shape_that_was_claimed_wrongly_is_padded_as_it_is(either_path, claimed):
    x = gs.placeholder(gs.float64)
    y = x * 2 + 1
    y.set_shape(PLATE.shape)
    [padded] = run_at(LEVELS[0], [gs.pad(y, [[1, 1], [1, 1]])], {x: PLATE.T.copy()})
    assert_same_bits(padded, np.pad(PLATE.T * 2 + 1, 1))
    assert claimed == [False]
