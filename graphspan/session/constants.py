"""Keeping large constants out of the graph that the master gets."""

import hashlib
from typing import Any

from numpy.typing import NDArray

from graphspan.graph.node import Node
from graphspan.graph.tensor import Operation
from graphspan.ops.core import Const
from graphspan.protocol.partition import LargeConst
from graphspan.wire.pool import SMALL_BYTES


def can_be_folded(node: Operation, max_bytes: int) -> bool:
    """Whether this is a constant that the master needs, to fold a node that uses it."""
    if not isinstance(node._op, Const) or node._op.value.nbytes > max_bytes:
        return False
    return any(
        not (user._op.stateful or user._op.constant_time)
        and all(isinstance(t.op._op, Const) and t.device in ("", user.device) for t in user.inputs)
        for user in node.outputs[0].consumers()
    )


def by_reference(node: Node, values: dict[bytes, NDArray[Any]]) -> Node:
    """If `node` is a large constant, add its value to `values` and return a reference to that."""
    if not isinstance(node.op, Const):
        return node
    value, dtype = node.op.value, node.outputs[0].dtype
    strings = value.reshape(-1).tolist() if value.dtype.hasobject else []
    if value.nbytes + sum(map(len, strings)) <= SMALL_BYTES:
        return node
    hasher = hashlib.sha256(repr((dtype.name, value.shape, [*map(len, strings)])).encode())
    hasher.update(b"".join(strings) if strings else value.data)
    values[hasher.digest()] = value
    return node._replace(op=LargeConst(hasher.digest(), dtype, value.shape))
