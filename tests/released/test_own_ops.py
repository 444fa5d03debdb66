"""An op that a user wrote against a release keeps working, whatever names it chose."""

from pathlib import Path

from graphspan.graph.op import OPS
from graphspan.ops.catalogue import load_all_ops

FIRST_RELEASE = Path(__file__).parent / "80b4f77"


def test_a_new_op_takes_no_name_that_a_users_op_may_have():
    """If this fails, start the op's type with `gs.`."""
    load_all_ops()
    own = {name for name, op in OPS.items() if op.__module__.startswith("graphspan.")}
    released = set((FIRST_RELEASE / "op_types.txt").read_text().split())
    assert {name for name in own if not name.startswith(("gs.", "_"))} == released
