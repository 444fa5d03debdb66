"""Which nodes the passes may touch."""

from collections.abc import Iterable

from graphspan.graph.node import Node
from graphspan.graph.op import Op
from graphspan.ops.base.core import Identity, PassThrough, PlaceholderWithDefault, StopGradient
from graphspan.protocol.partition import Fetch

# The pass-through ops that mean nothing more once a step is pruned. The others hold loops together.
IDENTITIES = frozenset({Identity, PlaceholderWithDefault, StopGradient})


def is_pure(op: type[Op]) -> bool:
    """Whether the op is just a kernel, whose result depends on its inputs and attributes alone."""
    if issubclass(op, PassThrough):
        return op in IDENTITIES
    has_kernel = op.kernel is not Op.kernel or op.bind is not Op.bind
    return has_kernel and not op.stateful and not op.variable_inputs


def is_at_hand(source: Node, user: Node) -> bool:
    """Whether `user` gets the outputs of `source` without a transfer."""
    return source.device == user.device or not source.device


def fetched_ids(nodes: Iterable[Node]) -> set[int]:
    """The nodes with an output that the step returns."""
    return {node.inputs[0][0] for node in nodes if type(node.op) is Fetch}
