"""Which tensors a gradient flows through."""

import collections
from collections.abc import Collection, Iterable, Sequence

from graphspan.graph.region import Region, scopes_of, sees
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.walks import downstream, upstream
from graphspan.ops.base.core import StopGradient
from graphspan.ops.control.ancestry import next_iteration
from graphspan.ops.control.control_flow import LoopVariable, While
from graphspan.ops.control.stacks import FromStack


def differentiable_inputs(tensor: Tensor, caller: Region | None) -> list[Tensor]:
    """The float or complex tensors that `tensor` varies with, as seen from the region `caller`."""
    node = tensor.op
    inputs = node.inputs
    if isinstance(node._op, StopGradient) or node._op.updates_variables:
        return []
    if isinstance(node._op, FromStack):
        source, output = node._op.saved
        inputs += (node.graph._nodes[source].outputs[output],)
    if isinstance(node._op, LoopVariable):
        if sees(caller, node):
            return []  # Inside a loop, the gradient is that of one iteration.
        inputs += tuple(end.outputs[0] for end in next_iteration(node))
    return [source for source in inputs if source.dtype.is_inexact]


def tensors_between(
    xs: Sequence[Tensor], ys: Sequence[Tensor], stops: Collection[Tensor], caller: Region | None
) -> set[Tensor]:
    """The tensors on a differentiable path from one of `xs` to one of `ys`, both ends included."""
    users = upstream(
        (y for y in ys if y.dtype.is_inexact),
        lambda tensor: () if tensor in stops else differentiable_inputs(tensor, caller),
    )
    return downstream(xs, users)


def nodes_by_loop(
    tensors: Iterable[Tensor], caller: Region | None
) -> dict[Operation | None, list[Operation]]:
    """The nodes, last first, under their innermost While node that is not around `caller`."""
    around = set(scopes_of(caller))
    result = collections.defaultdict(list)
    for node in _last_first({tensor.op for tensor in tensors}):
        owners = (region.owner for region in scopes_of(node._region) if region not in around)
        result[next((owner for owner in owners if isinstance(owner._op, While)), None)].append(node)
    return result


def _last_first(nodes: set[Operation]) -> list[Operation]:
    """Each after its users. One that only prepares a weight, as a cast does, comes right after.

    So the weight's gradient is complete, and can travel, while earlier layers work on theirs.
    """
    ordered = sorted(nodes, key=lambda node: node._id)
    weights = {node for node in nodes if node._op.is_variable}
    for node in ordered:
        sources = [tensor.op for tensor in node.inputs if tensor.dtype.is_inexact]
        if len(sources) == 1 and sources[0] in weights and node._op.is_pure and not node._region:
            weights.add(node)
    turns = {node: node._id for node in ordered}
    for node in reversed(ordered):
        if node in weights and not node._op.is_variable:
            users = [user for out in node.outputs for user in out.consumers() if user in nodes]
            if users and not any(user._region for user in users):
                turns[node] = min(turns[user] for user in users)
    return sorted(ordered, key=turns.__getitem__)[::-1]
