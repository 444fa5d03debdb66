"""Keeping large constants out of the graph that the master gets."""

import hashlib
from typing import Any

from numpy.typing import NDArray

from graphspan.graph.node import Node
from graphspan.ops.core import Const
from graphspan.protocol.partition import LargeConst
from graphspan.wire.pool import SMALL_BYTES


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
