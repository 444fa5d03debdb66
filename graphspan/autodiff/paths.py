"""Which tensors a gradient flows through."""

from collections.abc import Collection, Sequence

from graphspan.graph.arm import Arm, sees
from graphspan.graph.tensor import Tensor
from graphspan.ops.ancestry import downstream, next_iteration, upstream
from graphspan.ops.control_flow import LoopVariable
from graphspan.ops.core import StopGradient


def differentiable_inputs(tensor: Tensor, caller: Arm | None) -> list[Tensor]:
    """The floating-point tensors that `tensor` varies with, as seen from the arm `caller`."""
    node = tensor.op
    inputs = node.inputs
    if isinstance(node._op, StopGradient) or node._op.updates_variables:
        return []
    if isinstance(node._op, LoopVariable):
        if sees(caller, node):
            return []  # Inside a loop, the gradient is that of one iteration.
        # Follow the back edge, so that what only the body uses is an error and not "unconnected".
        inputs += tuple(end.outputs[0] for end in next_iteration(node))
    return [source for source in inputs if source.dtype.is_floating]


def tensors_between(
    xs: Sequence[Tensor], ys: Sequence[Tensor], stops: Collection[Tensor], caller: Arm | None
) -> set[Tensor]:
    """The tensors on a floating-point path from one of `xs` to one of `ys`, both ends included."""
    users = upstream(
        (y for y in ys if y.dtype.is_floating),
        lambda tensor: () if tensor in stops else differentiable_inputs(tensor, caller),
    )
    return downstream(xs, users)
