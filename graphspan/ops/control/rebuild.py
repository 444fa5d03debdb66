"""Building a computation again with other inputs, since a node never changes once it is made."""

import dataclasses
from collections.abc import Iterable, Mapping

from graphspan.graph.op import Op
from graphspan.graph.region import BODY, CONDITION, Region
from graphspan.graph.tensor import Operation, Tensor
from graphspan.ops.control.control_flow import Exit, Merge, NextIteration, While


def rebuild(
    nodes: Iterable[Operation], replacements: Mapping[Tensor, Tensor]
) -> dict[Operation, Operation]:
    """Copy `nodes` into the current name scope, and map each to its copy.

    The copies use `replacements` for the values of those tensors; an op that takes a variable
    itself keeps it. With any node of a branch or loop, `nodes` must hold its If or While node.
    """
    copies: dict[Operation, Operation] = {}
    regions: dict[tuple[Operation, int], Region] = {}

    def copy_of(tensor: Tensor) -> Tensor:
        if tensor.op in copies:
            return copies[tensor.op].outputs[tensor.value_index]
        return replacements.get(tensor, tensor)

    def region_of(owner: Operation, index: int) -> Region:
        if (owner, index) not in regions:
            is_body = isinstance(owner._op, While) and index == BODY
            condition = region_of(owner, CONDITION) if is_body else None
            regions[owner, index] = Region(copies[owner], index, condition)
        return regions[owner, index]

    for node in sorted(nodes, key=lambda node: node._id):
        kept = node._op.variable_inputs
        inputs = [*node.inputs[:kept], *map(copy_of, node.inputs[kept:])]
        with node.graph._scopes.set(
            region=None
            if node._region is None
            else region_of(node._region.owner, node._region.index),
            controls=tuple(copies.get(other, other) for other in node.control_inputs),
            colocate=tuple(copies.get(other, other) for other in node._colocate),
            devices=(node.device,),
        ):
            copy = node.graph._add(_renumbered(node, copies), inputs, node.name, from_regions=True)
        copy._origin = node._origin
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            new.set_shape(old.shape)
        copies[node] = copy
    return copies


def _renumbered(node: Operation, copies: Mapping[Operation, Operation]) -> Op:
    """The node's op, with any node id among its attributes changed to that of the copy."""
    op, nodes = node._op, node.graph._nodes
    if isinstance(op, Merge | Exit):
        return dataclasses.replace(op, owner=copies[nodes[op.owner]]._id)
    if isinstance(op, NextIteration):
        return NextIteration(copies[nodes[op.variable]]._id)
    return op
