"""float32 functions that a native loop computes faster than it could call NumPy's.

NumPy's tanh looks up tables, and can take most of a large group's time. In a long chain of tiny
tensors, entering NumPy's tanh, sin and cos does. Which nodes get ours follows from the partition
and the shapes alone, never from how its nodes happen to be ordered, grouped or run.
"""

from collections.abc import Sequence

import numpy as np

from graphspan.graph.node import Node
from graphspan.graph.op import Array, ArrayModule
from graphspan.graph.types import dtypes
from graphspan.ops.math.elementwise.base import Elementwise, Unary
from graphspan.ops.math.elementwise.s_curve import SCurve
from graphspan.ops.math.elementwise.transcendental import Cos, Sin, Tanh
from graphspan.ops.nn.activations import BiasAdd

# Its t is sinh. This is a minimax fit on [0, 10], for a relative error of 4e-9 in the result.
TANH = SCurve(
    (2.286859e-10, 2.3296936e-08, 2.7738608e-06, 0.00019833476, 0.008333461, 0.16666661, 1.0), 10.0
)
# On fewer elements, NumPy's one call beats the twenty that this takes without a loop.
MIN_SIZE = 1 << 18
# On more elements, NumPy's vectors of float32 beat ours of float64.
_MAX_TINY = 16
# A shorter chain of tiny tensors gets no loop.
_MIN_CHAIN = 32


class _OwnTanh(Unary):
    type = "_OwnTanh"

    def kernel(self, xp: ArrayModule, x: Array, *, out: Array = None) -> Array:
        return TANH(xp, x, out)


class _Rounded(Unary):
    """The function in float64, rounded once."""

    def __init__(self, function: np.ufunc) -> None:
        self._function = function
        self.type = f"_Rounded{function.__name__.title()}"  # type: ignore[misc]

    def kernel(self, xp: ArrayModule, x: Array, *, out: Array = None) -> Array:
        wide = self._function(x.astype(np.float64))
        if out is None:
            return wide.astype(np.float32)
        out[...] = wide
        return out


class StandIn(Unary):
    """Takes the place of `op`, under its name, and chooses a function by the tensor's size."""

    def __init__(self, op: Unary, in_chain: bool) -> None:
        self._tiny = _Rounded(getattr(np, str(op.ufunc))) if in_chain else op
        self._middling = op
        self._large = _OwnTanh() if isinstance(op, Tanh) else op
        self.type = op.type  # type: ignore[misc]

    def at_size(self, size: int) -> Unary:
        """The op that gives the same bits on any part of a tensor of this size."""
        if size <= _MAX_TINY:
            return self._tiny
        return self._large if size >= MIN_SIZE else self._middling

    def kernel(self, xp: ArrayModule, x: Array, *, out: Array = None) -> Array:
        return self.at_size(x.size).kernel(xp, x, out=out)


_STAND_INS = {
    (op.type, in_chain): StandIn(op, in_chain)
    for op in (Tanh(), Sin(), Cos())
    for in_chain in (False, True)
}


def with_own_functions(nodes: Sequence[Node]) -> list[Node]:
    """A CPU's partition, with a `StandIn` wherever one is likely to be in a loop."""
    # The most elementwise nodes in a row that end with each one.
    depths: dict[int, int] = {}
    replaced = []
    for node in nodes:
        op = node.op
        if isinstance(op, (Elementwise, BiasAdd)):
            depth = depths[node.id] = 1 + max([depths.get(source, 0) for source, _ in node.inputs])
            [spec] = node.outputs
            if depth > 1 and type(op) in (Tanh, Sin, Cos) and spec.dtype is dtypes.float32:
                size, in_chain = spec.size, depth >= _MIN_CHAIN
                is_tiny = in_chain and (size is None or size <= _MAX_TINY)
                if is_tiny or (isinstance(op, Tanh) and (size is None or size >= MIN_SIZE)):
                    node = node._replace(op=_STAND_INS[op.type, in_chain])
        replaced.append(node)
    return replaced
