"""A tensor of the step, as the parts that the expansion has made of it."""

from collections.abc import Sequence

from graphspan.graph.node import Node, RegionId
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.core import Const
from graphspan.protocol.partition import Feed, LargeConst
from graphspan.sharding.layout import Layout
from graphspan.sharding.rules import Part

# Stands for a length that is not known: that to which these axes of some values broadcast.
Length = frozenset[tuple["Value", int]]


class Value:
    """One of the step's tensors, as `parts`: one for each device of the layout, or else one."""

    def __init__(
        self, node: Node, spec: Spec, layout: Layout | None, parts: Sequence[Part]
    ) -> None:
        self.node, self.spec, self.layout, self.parts = node, spec, layout, parts
        # The same tensor in other layouts, by the region in which it has them.
        self.forms: dict[tuple[Layout, RegionId | None], Sequence[Part]] = {}
        # A layout with a halo wide enough for all its users, so that one exchange serves them.
        self.hull: Layout | None = None
        # For each axis that is cut at an unknown length: what is the same for equal lengths.
        self.lengths: dict[int, Length] = {}
        # The constant or feed that it is the parts of, from which any other layout comes for free.
        self.origin: Value | None = None

    def length(self, axis: int) -> Length:
        """What stands for the length of an axis."""
        return self.lengths.get(axis) or frozenset([(self, axis)])

    @property
    def is_free(self) -> bool:
        """Whether it is a constant or a feed, whose pieces any device can have."""
        op, is_bare = self.node.op, not self.node.controls and self.layout is None
        return is_bare and isinstance(op, Const | LargeConst | Feed)
