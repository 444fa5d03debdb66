"""Giving a TensorArray its elements' shape from the start, so that it can be split."""

import collections
from collections.abc import Mapping, Sequence

from graphspan.graph.node import Node, Ref
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.arguments import Ints, all_known
from graphspan.ops.control.control_flow import Exit, LoopVariable, Merge
from graphspan.ops.control.tensor_array import Write, starts_blank, starts_with


def shape_tensor_arrays(nodes: Sequence[Node], specs: Mapping[Ref, Spec]) -> list[Node] | None:
    """For each blank array whose writes all have one known shape. None if there is none."""
    origins: dict[Ref, int] = {}
    written: dict[int, set[Ints | None]] = collections.defaultdict(set)
    for node in nodes:
        op = node.op
        if starts_blank(op, specs.get((node.id, 0))):
            origins[node.id, 0] = node.id
        elif op.is_identity or isinstance(op, LoopVariable | Merge | Exit | Write):
            flows = node.inputs if isinstance(op, Merge) else node.inputs[:1]
            for origin in (origins[ref] for ref in flows if ref in origins):
                origins[node.id, 0] = origin
                if isinstance(op, Write):
                    written[origin].add(_flow_shape(specs[origin, 0], node, specs))
    shapes = {origin: own.pop() for origin, own in written.items() if len(own) == 1}
    if not any(shapes.values()):
        return None
    return [
        node._replace(op=starts_with(shapes[node.id]), inputs=node.inputs[:1])
        if shapes.get(node.id)
        else node
        for node in nodes
    ]


def _flow_shape(blank: Spec, write: Node, specs: Mapping[Ref, Spec]) -> Ints | None:
    _, indices, rows, *length = (specs[ref] for ref in write.inputs)
    if length or blank.shape is None or rows.shape is None or indices.rank is None:
        return None
    count = blank.shape[0]
    return all_known((count, *rows.shape[indices.rank :])) if count else None
