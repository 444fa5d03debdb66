"""Automatic placement goes by what a user's op declares."""

import numpy as np
import pytest
from support.described import Described, used, worker, workers
from support.user_ops import define_op

import graphspan as gs


def slow(op, inputs, outputs):
    return gs.Op.cost(op, inputs, outputs)._replace(flops=10**10)


@pytest.mark.parametrize(
    ("traits", "tasks"), [({}, 1), ({"cost": slow}, 2), ({"cost": slow, "is_movable": False}, 1)]
)
def test_costly_nodes_run_side_by_side_if_they_may_move(request, traits, tasks):
    op = define_op(request, np.abs, **traits)
    ends = [op(gs.placeholder(gs.float32, [2])) for _ in range(2)]
    assert used(Described(workers(2)).explain(ends)) == set(map(worker, range(tasks)))
