"""Computing equal nodes once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan.graph.node import Node
from graphspan.master.passes.optimize.draft import fetched_ids
from graphspan.ops.base.core import Const, Identity
from graphspan.protocol.partition import Fetch


def merge_duplicates(nodes: Sequence[Node]) -> list[Node]:
    """Let the first of several equal nodes serve the users of all.

    A later one that is fetched stays under its name, where it can as an Identity of the first.
    """
    fetched = fetched_ids(nodes)
    first: dict[object, int] = {}
    merged: dict[int, int] = {}
    result = []
    for node in nodes:
        kind = type(node.op)
        if merged and kind is not Fetch:
            node = _rewired(node, merged)
        if kind is Const or node.op.is_pure:
            attrs = node.op.attrs()
            key = (
                kind,
                _attribute_key(tuple(attrs.values())) if attrs else None,
                tuple(sorted(node.inputs)) if node.op.is_commutative else node.inputs,
                frozenset(node.controls) if node.controls else None,
                node.device,
                node.region,
                node.exact,
            )
            original = first.setdefault(key, node.id)
            if original != node.id:
                merged[node.id] = original
                if node.id not in fetched:
                    continue
                if kind is not Const and len(node.outputs) == 1:
                    node = node._replace(op=Identity(), inputs=((original, 0),), controls=())
        result.append(node)
    return result


def _rewired(node: Node, merged: dict[int, int]) -> Node:
    for source, _ in node.inputs:
        if source in merged:
            inputs = [(merged.get(source, source), output) for source, output in node.inputs]
            node = node._replace(inputs=tuple(inputs))
            break
    if node.controls:
        controls = dict.fromkeys([merged.get(control, control) for control in node.controls])
        node = node._replace(controls=tuple(controls))
    return node


def _attribute_key(value: Any) -> object:
    """Unlike `==`, this tells 0.0 from -0.0, and 1 from 1.0 and True."""
    if type(value) is int or value is None:
        return value
    if isinstance(value, tuple):
        return tuple(map(_attribute_key, value))
    if isinstance(value, np.ndarray):
        content = tuple(value.flat) if value.dtype.hasobject else value.tobytes()
        return value.dtype, value.shape, content
    if isinstance(value, complex):
        return complex, _attribute_key((value.real, value.imag))
    return type(value), value.hex() if isinstance(value, float) else value
