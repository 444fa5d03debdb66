"""Giving a TensorArray its elements' shape from the start, so that it can be split."""

import collections
from collections.abc import Container, Iterator, Mapping, Sequence

import numpy as np

from graphspan.graph.node import Node, Ref
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.graph.walks import upstream
from graphspan.master.passes.decompose import part_of
from graphspan.ops.base.arguments import Ints, all_known
from graphspan.ops.base.core import Const, Identity
from graphspan.ops.control.control_flow import (
    Enter,
    Exit,
    LoopVariable,
    Merge,
    NextIteration,
    loop_updates,
)
from graphspan.ops.control.tensor_array import (
    CheckWritten,
    Read,
    Stack,
    Write,
    starts_blank,
    starts_with,
)

_FLAG = Spec(dtypes.bool, ())


def shape_tensor_arrays(
    nodes: Sequence[Node], specs: Mapping[Ref, Spec], new_ids: Iterator[int]
) -> list[Node] | None:
    """For each blank array whose writes all have one known shape. None if there is none."""
    origins: dict[Ref, int] = {}
    written: dict[int, set[Ints | None]] = collections.defaultdict(set)
    for node in nodes:
        op = node.op
        if starts_blank(op, specs.get((node.id, 0))):
            origins[node.id, 0] = node.id
        elif _carries(node) or isinstance(op, Write):
            flows = node.inputs if isinstance(op, Merge) else node.inputs[:1]
            for origin in (origins[ref] for ref in flows if ref in origins):
                origins[node.id, 0] = origin
                if isinstance(op, Write):
                    written[origin].add(_flow_shape(specs[origin, 0], node, specs))
    shapes = {origin: own.pop() for origin, own in written.items() if len(own) == 1 and all(own)}
    if not shapes:
        return None
    return [
        node._replace(op=starts_with(shapes[node.id]), inputs=node.inputs[:1])
        if node.id in shapes
        else node
        for node in _with_checks(nodes, shapes, new_ids)
    ]


def _carries(node: Node) -> bool:
    return node.op.is_identity or isinstance(node.op, LoopVariable | Merge | Exit | NextIteration)


def _flow_shape(blank: Spec, write: Node, specs: Mapping[Ref, Spec]) -> Ints | None:
    _, indices, rows, *length = (specs[ref] for ref in write.inputs)
    if length or blank.shape is None or rows.shape is None or indices.rank is None:
        return None
    count = blank.shape[0]
    return all_known((count, *rows.shape[indices.rank :])) if count else None


def _with_checks(
    nodes: Sequence[Node], shaped: Mapping[int, object], new_ids: Iterator[int]
) -> list[Node]:
    """The shape of these arrays no longer shows that nothing was written, so a flag does.

    It follows the flow through loops and branches, as far as a read that may come before any write.
    """
    updates = loop_updates(nodes)
    sources, users = collections.defaultdict(list), collections.defaultdict(list)
    for node in filter(_carries, nodes):
        later = [updates[node.id].id] if node.id in updates else []
        sources[node.id] = [*(source for source, _ in node.inputs), *later]
        for source in sources[node.id]:
            users[source].append(node.id)
    unwritten = set(upstream(shaped, users.__getitem__))
    reads = {n.id: n.inputs[0][0] for n in nodes if isinstance(n.op, Read | Stack)}
    reads = {read: flow for read, flow in reads.items() if flow in unwritten}
    # A variable needs its NextIteration node even if the value there is always written.
    carriers = {*unwritten, *(node.id for node in updates.values())} - {*shaped}
    needed = upstream(reads.values(), lambda own: sources[own] if own in carriers else [])
    flags = {node_id: next(new_ids) for node_id in sorted(needed)}
    result = []
    for node in nodes:
        if node.id in reads:
            flag = flags[reads[node.id]], 0
            check = part_of(node, next(new_ids), "check", CheckWritten(), (flag,), ())
            result.append(check)
            node = node._replace(controls=(*node.controls, check.id))
        result.append(node)
        if node.id in flags:
            result.append(_flag(node, flags, carriers, node.id not in shaped))
    return result


def _flag(node: Node, flags: Mapping[int, int], carriers: Container[int], is_written: bool) -> Node:
    op, own = node.op, flags[node.id]
    if node.id not in carriers:
        known = part_of(node, own, "written", Const(np.array(is_written)), (), (_FLAG,))
        return known._replace(controls=(), device="", region=None)
    if isinstance(op, LoopVariable):
        op = LoopVariable(())
    elif isinstance(op, NextIteration):
        op = NextIteration(flags[op.variable])
    elif op.is_identity and not isinstance(op, Enter):
        op = Identity()
    inputs = tuple([(flags[source], 0) for source, _ in node.inputs])
    return part_of(node, own, "written", op, inputs, (_FLAG,))
