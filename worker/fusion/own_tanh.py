"""A float32 tanh for large tensors that a native loop can compute without calling NumPy.

NumPy's looks up tables, and can take most of a group's time. Which nodes get this one follows from
the graph and the shapes alone, never from how they happen to be ordered, grouped or run.
"""

from collections.abc import Sequence

from graphspan.graph import dtypes
from graphspan.graph.node import Node
from graphspan.graph.op import Array, ArrayModule, Op
from graphspan.ops.activations import BiasAdd
from graphspan.ops.elementwise import Elementwise, Unary
from graphspan.ops.s_curve import SCurve
from graphspan.ops.transcendental import Tanh

# Its t is sinh. This is a minimax fit on [0, 10], for a relative error of 4e-9 in the result.
TANH = SCurve(
    (2.286859e-10, 2.3296936e-08, 2.7738608e-06, 0.00019833476, 0.008333461, 0.16666661, 1.0), 10.0
)
# On fewer elements, NumPy's one call beats the twenty that this takes without a loop.
MIN_SIZE = 1 << 18


class OwnTanh(Unary):
    """What a `SizedTanh` is for a large tensor, and for every tile of one."""

    type = "_OwnTanh"

    def kernel(self, xp: ArrayModule, x: Array, *, out: Array = None) -> Array:
        return TANH(xp, x, out)


class SizedTanh(Unary):
    """Stands for a `Tanh` whose tensor may be large."""

    type = Tanh.type

    def kernel(self, xp: ArrayModule, x: Array, *, out: Array = None) -> Array:
        return TANH(xp, x, out) if x.size >= MIN_SIZE else xp.tanh(x, out=out)

    @staticmethod
    def at_size(size: int) -> Op:
        """The op that gives the same bits on any part of a tensor of this size."""
        return OwnTanh() if size >= MIN_SIZE else Tanh()


def with_own_tanh(nodes: Sequence[Node]) -> list[Node]:
    """A CPU's partition, with `SizedTanh` where one follows a node that it can be fused with."""
    elementwise = {node.id for node in nodes if isinstance(node.op, (Elementwise, BiasAdd))}

    def is_replaced(node: Node) -> bool:
        if type(node.op) is not Tanh or node.inputs[0][0] not in elementwise:
            return False
        [spec] = node.outputs
        return spec.dtype is dtypes.float32 and (spec.size is None or spec.size >= MIN_SIZE)

    return [node._replace(op=SizedTanh()) if is_replaced(node) else node for node in nodes]
