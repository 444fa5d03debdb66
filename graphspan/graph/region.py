"""The subgraphs of branches and loops, while a graph is being built."""

from collections.abc import Callable, Iterator

from graphspan.graph.node import MAX_NESTING
from graphspan.graph.tensor import Operation, Tensor

# The arms of an If node, and of a While node.
ELSE, THEN = 0, 1
CONDITION, BODY = 0, 1


class Arm:
    """One subgraph of an If or While node, its `owner`.

    Nodes stay in the one flat graph and only name their arm. So a graph only ever grows, also when
    a gradient adds outputs to a branch that has already run.
    """

    def __init__(self, owner: Operation, index: int, condition: "Arm | None" = None) -> None:
        self.owner = owner
        self.index = index
        self.parent = owner._arm
        self.depth: int = 1 if self.parent is None else self.parent.depth + 1
        if self.depth > MAX_NESTING:
            raise ValueError(f"cond and while_loop can be nested {MAX_NESTING} deep at most")
        # A loop's body also sees the tensors of its condition.
        self._sees = condition or self.parent
        # Returns a stand-in for a tensor that this arm cannot see, or None. Gradients set this to
        # reach the values of the forward branch.
        self.reach: Callable[[Tensor], Tensor | None] | None = None


def scopes_of(arm: Arm | None) -> Iterator[Arm]:
    """Yield `arm` and every other arm whose tensors it can use, innermost first."""
    while arm is not None:
        yield arm
        arm = arm._sees


def sees(arm: Arm | None, node: Operation) -> bool:
    """Whether a node in `arm`, or at the top level for None, can depend on `node`."""
    return node._arm is None or node._arm is arm or node._arm in scopes_of(arm)
