"""Keeping large constants out of the graph that the master gets."""

import hashlib
from typing import Any

from numpy.typing import NDArray

from graphspan.graph.node import Node
from graphspan.graph.tensor import Operation
from graphspan.ops.core import Const
from graphspan.protocol.partition import LargeConst
from graphspan.wire.pool import SMALL_BYTES


def for_master(
    operation: Operation, max_folded_bytes: int, values: dict[bytes, NDArray[Any]]
) -> Node:
    """The node, or for a large constant a reference to its value, which is added to `values`.

    A large constant that the master can fold with, up to `max_folded_bytes`, goes as it is.
    """
    node = operation._as_node()
    if not isinstance(node.op, Const):
        return node
    value, dtype = node.op.value, node.outputs[0].dtype
    strings = value.reshape(-1).tolist() if value.dtype.hasobject else []
    if value.nbytes + sum(map(len, strings)) <= SMALL_BYTES:
        return node
    if value.nbytes <= max_folded_bytes and _has_foldable_user(operation):
        return node
    hasher = hashlib.sha256(repr((dtype.name, value.shape, [*map(len, strings)])).encode())
    hasher.update(b"".join(strings) if strings else value.data)
    digest = hasher.digest()
    values[digest] = value
    return node._replace(op=LargeConst(digest, dtype, value.shape))


def _has_foldable_user(constant: Operation) -> bool:
    return any(
        not (user._op.stateful or user._op.constant_time)
        and all(isinstance(t.op._op, Const) and t.device in ("", user.device) for t in user.inputs)
        for user in constant.outputs[0].consumers()
    )
