"""One-shot iterators. They have no initializer, so a lost one would quietly begin again."""

from collections.abc import Iterator

from graphspan import errors
from graphspan.graph.node import Node
from graphspan.ops.io.iterators import MakeIterator
from graphspan.protocol.messages import node_error
from graphspan.protocol.partition import TaskPlan


def one_shot_iterators(plan: TaskPlan) -> Iterator[Node]:
    """The nodes of a plan that start one."""
    for _, nodes in plan.partitions:
        yield from (node for node in nodes if isinstance(node.op, MakeIterator) and node.op.once)


def lost_place(node_id: int, cause: str, task: str) -> errors.OpError:
    """The error for using one that `task` no longer has."""
    return node_error(
        errors.FailedPreconditionError,
        node_id,
        f"the one-shot iterator has lost its place: {cause}, so the state on {task} is gone and "
        "must be restored.",
        remedy="make a new iterator or session, and skip what was read.",
    )
