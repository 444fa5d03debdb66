"""A float32 tanh that a native loop computes faster than it could call NumPy's.

NumPy's looks up tables, and can take most of a large group's time. Which nodes get ours follows
from the partition and the shapes alone, never from how its nodes happen to be grouped or run.
"""

from collections.abc import Sequence

from graphspan.graph.node import Node
from graphspan.graph.op import Array, ArrayModule
from graphspan.graph.types import dtypes
from graphspan.ops.math.elementwise.base import Unary
from graphspan.ops.math.elementwise.s_curve import SCurve
from graphspan.ops.math.elementwise.transcendental import Tanh

# Its t is sinh. This is a minimax fit on [0, 10], for a relative error of 4e-9 in the result.
TANH = SCurve(
    (2.286859e-10, 2.3296936e-08, 2.7738608e-06, 0.00019833476, 0.008333461, 0.16666661, 1.0), 10.0
)
# On fewer elements, NumPy's one call beats the twenty that this takes without a loop.
MIN_SIZE = 1 << 18


class _OwnTanh(Unary):
    type = "_OwnTanh"

    def kernel(self, xp: ArrayModule, x: Array, *, out: Array = None) -> Array:
        return TANH(xp, x, out)


class StandIn(Unary):
    """Takes the place of a Tanh, under its name, and chooses a function by the tensor's size."""

    type = Tanh.type
    _numpys, _own = Tanh(), _OwnTanh()

    def at_size(self, size: int) -> Unary:
        """The op that gives the same bits on any part of a tensor of this size."""
        return self._own if size >= MIN_SIZE else self._numpys

    def kernel(self, xp: ArrayModule, x: Array, *, out: Array = None) -> Array:
        return self.at_size(x.size).kernel(xp, x, out=out)


def with_own_functions(nodes: Sequence[Node]) -> list[Node]:
    """A CPU's partition, with a `StandIn` wherever one is likely to be in a loop."""
    # Elementwise ops that keep their operands' buffers, which leaves out casts and selections.
    elementwise = {node.id for node in nodes if node.op.in_place and node.op.mixed_axes(2) == ()}
    stand_in = StandIn()
    return [
        node._replace(op=stand_in) if _may_gain(node) and node.inputs[0][0] in elementwise else node
        for node in nodes
    ]


def _may_gain(node: Node) -> bool:
    if node.op.kernel_ufunc != Tanh.kernel_ufunc or node.outputs[0].dtype is not dtypes.float32:
        return False
    size = node.outputs[0].size
    return size is None or size >= MIN_SIZE
