"""The subgraphs of branches and loops, while a graph is being built."""

from collections.abc import Callable, Iterator

from graphspan.graph.node import MAX_NESTING
from graphspan.graph.tensor import Operation, Tensor

# The regions of an If node, and of a While node.
ELSE, THEN = 0, 1
CONDITION, BODY = 0, 1


class Region:
    """One subgraph of an If or While node, its `owner`.

    Nodes stay in the one flat graph and only name their region. So a graph only ever grows, also
    when a gradient adds outputs to a branch that has already run.
    """

    def __init__(self, owner: Operation, index: int, condition: "Region | None" = None) -> None:
        self.owner = owner
        self.index = index
        self.parent = owner._region
        self.depth: int = 1 if self.parent is None else self.parent.depth + 1
        if self.depth > MAX_NESTING:
            raise ValueError(f"cond and while_loop can be nested {MAX_NESTING} deep at most")
        # A loop's body also sees the tensors of its condition.
        self._sees = condition or self.parent
        # Returns a stand-in for a tensor that this region cannot see, or None. Gradients set this
        # to reach the values of the forward branch.
        self.reach: Callable[[Tensor], Tensor | None] | None = None


def scopes_of(region: Region | None) -> Iterator[Region]:
    """Yield `region` and every other region whose tensors it can use, innermost first."""
    while region is not None:
        yield region
        region = region._sees


def sees(region: Region | None, node: Operation) -> bool:
    """Whether a node in `region`, or at the top level for None, can depend on `node`."""
    return node._region is None or node._region is region or node._region in scopes_of(region)
