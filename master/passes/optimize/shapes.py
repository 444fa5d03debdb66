"""Answering questions about shapes, and dropping changes of shape that change nothing."""

from collections.abc import Mapping, Sequence

import numpy as np

from graphspan.graph.node import Node, Ref
from graphspan.graph.types.spec import Spec, common_shape
from graphspan.master.passes.optimize.certain import certain_specs
from graphspan.master.passes.optimize.draft import Draft
from graphspan.master.passes.optimize.kinds import is_at_hand
from graphspan.ops.array.broadcast import BroadcastTo
from graphspan.ops.array.rearranging import Tile
from graphspan.ops.array.shapes import EnsureShape, Rank, Reshape, ShapeOp, Size, Squeeze
from graphspan.ops.base.core import Const, Identity

_MEASURES = frozenset({ShapeOp, Size, Rank})
# Each gives its first input back if the result has that input's shape.
_RESHAPERS = frozenset({Reshape, BroadcastTo, Squeeze, Tile, EnsureShape})
_CANDIDATES = _MEASURES | _RESHAPERS


def simplify_shapes(nodes: Sequence[Node]) -> list[Node]:
    """Make a constant of each measure of a certain shape, and an Identity of each idle reshape.

    A measured tensor is still computed, and waited for: it may fail, or follow an effect.
    """
    candidates = [node for node in nodes if type(node.op) in _CANDIDATES]
    if not candidates:
        return list(nodes)
    specs = certain_specs(nodes, [(node.id, 0) for node in candidates])
    draft = Draft(nodes)
    for node in candidates:
        if type(node.op) in _MEASURES:
            result = specs[node.id, 0]
            if result.has_value and is_at_hand(draft.source(node.inputs[0]), node):
                value = np.array(result.value)
                value.flags.writeable = False
                draft.replace(node, Const(value))
        elif _changes_nothing(node, specs) and all(
            is_at_hand(draft.source(ref), node) for ref in node.inputs[1:]
        ):
            draft.replace(node, Identity(), node.inputs[:1])
    return draft.finish()


def _changes_nothing(node: Node, specs: Mapping[Ref, Spec]) -> bool:
    x, *arguments = (specs[ref] for ref in node.inputs)
    if isinstance(node.op, EnsureShape):
        return common_shape(x.shape, node.op.shape) == node.op.shape
    same = x.size is not None and x.shape == specs[node.id, 0].shape
    return same and all(argument.has_value for argument in arguments)
