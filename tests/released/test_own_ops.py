"""An op that a user wrote against a release keeps working, whatever names it chose."""

from pathlib import Path

import numpy as np
import pytest

import graphspan as gs
from graphspan.graph.op import OPS
from graphspan.ops.catalogue import load_all_ops
from tests.support.user_ops import define_op

FIRST_RELEASE = Path(__file__).parent / "80b4f77"


def test_a_new_op_takes_no_name_that_a_users_op_may_have():
    """If this fails, start the op's type with `gs.`."""
    load_all_ops()
    own = {name for name, op in OPS.items() if op.__module__.startswith("graphspan.")}
    released = set((FIRST_RELEASE / "op_types.txt").read_text().split())
    assert {name for name in own if not name.startswith(("gs.", "_"))} == released


@pytest.mark.parametrize(
    "name", ["reduction", "ufunc", "elementwise", "pure", "composite", "commutative", "movable"]
)
def test_an_attribute_with_an_everyday_name_is_not_taken_for_a_trait(request, name):
    fields = {name: str, "axis": int}
    running = define_op(request, lambda x: np.cumsum(x, 0), "sum", 0, __annotations__=fields)
    with gs.Graph().as_default(), gs.Session() as session:
        x = gs.placeholder(gs.float64, [1024, 512])
        result = session.run(running(x + 1) * 2, {x: np.zeros(x.shape.as_list())})
    np.testing.assert_array_equal(result[:, 0], 2 * np.arange(1, 1025))
