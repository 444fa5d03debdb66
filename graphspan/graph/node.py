"""A node as plain data: the form in which graphs travel, and are placed, cut and compiled."""

import re
from typing import NamedTuple

from graphspan.graph.op import Op
from graphspan.graph.types.spec import Spec

# A tensor: the id of its node, and which output.
Ref = tuple[int, int]
# One region of a branch or loop: the id of its If or While node, and 0 or 1.
RegionId = tuple[int, int]

# Planning and compiling recurse over nested branches and loops, though never along the graph.
MAX_NESTING = 100

# How the sharding pass names one device's part of a node, or a node that it adds for one.
_SHARDED_NAME = re.compile(r"(.+?)(?:/_read_\d+)?/_(?:part_(\d+)(?:_\w+)?|[A-Za-z][^/]*_\d+)")


class Node(NamedTuple):
    """One use of an op. In a user's graph, `id` counts up from 0 and every edge points back."""

    id: int
    name: str
    op: Op
    inputs: tuple[Ref, ...] = ()
    controls: tuple[int, ...] = ()
    outputs: tuple[Spec, ...] = ()
    device: str = ""
    colocate: tuple[int, ...] = ()
    region: RegionId | None = None
    # Made under `exact_transfers`.
    exact: bool = False
    # For a node that a pass made out of one of the user's: the id of that one.
    part_of: int | None = None

    @property
    def user_id(self) -> int:
        """The id of the node whose line in the user's code an error should give."""
        return self.id if self.part_of is None else self.part_of

    @property
    def label(self) -> str:
        """How errors name this node."""
        if self.part_of is None or not (made := _SHARDED_NAME.fullmatch(self.name)):
            return f"{self.op.type} {self.name!r}"
        if made[2] is None:
            return f"{self.op.type.lstrip('_')} for {made[1]!r}"
        return f"part {made[2]} of {self.op.type} {made[1]!r}"
