"""Updating a large weight from its gradient's factors, so that a device needs no room for both."""

import collections
from collections.abc import Sequence

from graphspan.graph.node import Node
from graphspan.ops.base.core import NoOp
from graphspan.ops.distributed.products import ApplyProduct
from graphspan.protocol.settings import is_cpu

_MIN_GRADIENT_BYTES = 16 << 20
# The factors are kept until the update, so they must be this many times smaller.
_MIN_SAVING = 4


def merge_products(nodes: Sequence[Node]) -> list[Node]:
    """The product's node stays without its work, for those that wait for it."""
    by_id = {node.id: node for node in nodes}
    uses = collections.Counter(ref for node in nodes for ref in node.inputs)
    for node in nodes:
        if not node.op.updates_variables or uses[node.inputs[-1]] > 1:
            continue
        source = by_id[node.inputs[-1][0]]
        is_beside = (source.device, source.region) == (node.device, node.region)
        if not is_beside or not is_cpu(node.device):
            continue
        if (op := ApplyProduct.of(node.op, source.op)) is None:
            continue
        [gradient] = source.outputs
        sizes = [by_id[own].outputs[index].nbytes for own, index in source.inputs]
        least = max(_MIN_GRADIENT_BYTES, _MIN_SAVING * sum(filter(None, sizes)))
        if gradient.rank != 2 or None in sizes or (gradient.nbytes or 0) < least:
            continue
        waits = tuple(dict.fromkeys([*source.controls, *[own for own, _ in source.inputs]]))
        by_id[source.id] = source._replace(op=NoOp(), inputs=(), controls=waits, outputs=())
        inputs, controls = (*node.inputs[:-1], *source.inputs), (*node.controls, source.id)
        by_id[node.id] = node._replace(op=op, inputs=inputs, controls=controls)
    return list(by_id.values())
