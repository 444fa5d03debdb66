"""Letting ops read float16 and bfloat16 as they are stored, in the place of a cast to float32."""

from collections.abc import Sequence

from graphspan.graph.node import Node
from graphspan.graph.op import Op
from graphspan.graph.types import dtypes
from graphspan.master.passes.optimize.draft import Draft
from graphspan.protocol.settings import is_cpu

_NARROW = dtypes.float16, dtypes.bfloat16


def absorb_casts(nodes: Sequence[Node]) -> list[Node]:
    """A cast goes if nothing else uses it. A GPU's products need operands of one dtype."""
    users = [node for node in nodes if type(node.op).on_narrow_input is not Op.on_narrow_input]
    if not users:
        return list(nodes)
    draft = Draft(nodes)
    for node in users:
        source = draft.source(node.inputs[-1])
        is_beside = (source.device, source.region) == (node.device, node.region)
        if not source.op.is_cast or not is_beside or not is_cpu(node.device):
            continue
        [stored] = source.inputs
        spec = draft.source(stored).outputs[stored[1]]
        is_widened = spec.dtype in _NARROW and source.outputs[0].dtype is dtypes.float32
        if is_widened and (op := node.op.on_narrow_input(spec)):
            draft.replace(node, op, [*node.inputs[:-1], stored], [source.id])
    return draft.finish()
