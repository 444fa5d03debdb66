"""Keeping static shapes that nothing checks from the Recvs in loops.

A native loop plans its memory by the shapes of its Recvs, and cannot leave it in mid-iteration. It
checks its own inputs, but not those of the devices that send to it.
"""

from collections.abc import Iterable, Sequence

from graphspan.graph.inference import reliable_outputs
from graphspan.graph.node import Node, Ref
from graphspan.graph.types.spec import Spec, common_shape
from graphspan.graph.walks import upstream
from graphspan.ops.control.control_flow import enclosing_loop, loop_updates
from graphspan.ops.state.variable_ops import Assign
from graphspan.protocol.partition import Feed, Partition, Recv, Send


def drop_claims(
    partitions: Sequence[Partition], nodes: Sequence[Node], graph: Iterable[Node]
) -> list[Partition]:
    """`nodes` is what was partitioned, and `graph` has all the session's nodes."""
    by_id = {node.id: node for node in nodes}
    sent = {
        node.op.edge: node.inputs[0]
        for _, own in partitions
        for node in own
        if isinstance(node.op, Send) and node.inputs and enclosing_loop(node, by_id) is not None
    }
    if not sent:
        return list(partitions)
    reshaped = {
        node.inputs[0][0]
        for node in graph
        if isinstance(node.op, Assign) and not node.op.validate_shape
    }
    claims = _claims([source for source, _ in sent.values()], by_id, reshaped)

    def checked(node: Node) -> Node:
        if isinstance(node.op, Recv) and sent.get(node.op.edge) in claims:
            return node._replace(outputs=(_unknown(node.outputs[0]),))
        return node

    return [Partition(device, tuple(map(checked, own))) for device, own in partitions]


def _claims(roots: Sequence[int], by_id: dict[int, Node], reshaped: set[int]) -> set[Ref]:
    """The tensors, among those that the roots follow from, that may break their static shapes."""
    updates = loop_updates(by_id.values())

    def inputs_of(node_id: int) -> Sequence[Ref]:
        following = [(updates[node_id].id, 0)] if node_id in updates else []
        return [*by_id[node_id].inputs, *following]

    needed = upstream(roots, lambda node_id: [source for source, _ in inputs_of(node_id)])
    claims: set[Ref] = set()
    specs: dict[Ref, Spec] = {}
    # A loop variable is taken to have its static shape, until one of its values turns out a claim.
    doubtful = {node_id for node_id in needed if by_id[node_id].user_id in reshaped}
    while True:
        for node in [own for own in by_id.values() if own.id in needed]:
            inputs = [
                specs.get(ref) or _unknown(by_id[ref[0]].outputs[ref[1]]) for ref in node.inputs
            ]
            found = None if node.id in doubtful else _outputs(node, inputs)
            for index, declared in enumerate(node.outputs):
                specs[node.id, index] = spec = found[index] if found else _unknown(declared)
                if common_shape(spec.shape, declared.shape) != declared.shape:
                    claims.add((node.id, index))
        broken = {own for own in updates if own in needed and claims & {*inputs_of(own)}}
        if broken <= doubtful:
            return claims
        doubtful |= broken


def _unknown(spec: Spec) -> Spec:
    return Spec(spec.dtype, None)


def _outputs(node: Node, inputs: list[Spec]) -> list[Spec] | None:
    if isinstance(node.op, Feed):  # The client checks it.
        return [Spec(spec.dtype, spec.shape) for spec in node.outputs]
    return inputs if node.op.is_identity and node.op.is_pure else reliable_outputs(node.op, inputs)
