"""Keeping large constants out of the graph that the master gets."""

import gc
import hashlib
import math
import socket
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphspan.graph.node import Node
from graphspan.graph.tensor import Operation
from graphspan.ops.base.core import Const
from graphspan.ops.io.external import ExternalConst
from graphspan.protocol.partition import LargeConst
from graphspan.protocol.parts import constant_part, whole_and_box
from graphspan.sharding.boxes import blocks, read_box, shape_of
from graphspan.wire.memory.buffers import bytes_held
from graphspan.wire.memory.pool import SMALL_BYTES

# A constant travels in parts, so that neither the client nor the master has to hold it whole.
_PART_BYTES = 16 << 20

_MAX_UNCOLLECTED_BYTES = 32 << 20
_uncollected_bytes = 0


class HeldConstant(NamedTuple):
    """A large constant, on the client."""

    reference: LargeConst
    # (start, stop) -> those elements of the flattened value
    read: Callable[[int, int], NDArray[Any]]
    nbytes: int

    def parts(self) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yield the index of each part's first element, and the part."""
        size = math.prod(self.reference.shape)
        step = max(_PART_BYTES * size // max(self.nbytes, 1), 1)
        for start in range(0, size, step):
            yield start, self.read(start, min(start + step, size))


def held_as(held: Mapping[bytes, HeldConstant], digest: bytes) -> HeldConstant:
    """The constant that a task asks for, which may be a part of one of those `held`."""
    key, box = whole_and_box(digest)
    whole = held[key]
    if not box:
        return whole
    dtype, dims = whole.reference.dtype.numpy, shape_of(box)
    limit = _PART_BYTES // dtype.itemsize

    def read(start: int, stop: int) -> NDArray[Any]:
        pieces = []
        for first, block in blocks(dims, limit):
            if first < stop and start < first + math.prod(shape_of(block)):
                own = tuple((at + a, at + b) for (at, _), (a, b) in zip(box, block, strict=True))
                values = read_box(
                    whole.read, whole.reference.shape, own, np.empty(shape_of(own), dtype), limit
                )
                pieces.append(values.reshape(-1)[max(start - first, 0) : stop - first])
        return np.concatenate(pieces)

    nbytes = whole.nbytes * math.prod(dims) // math.prod(whole.reference.shape)
    return HeldConstant(constant_part(whole.reference, box), read, nbytes)


def collect_dropped_graphs() -> None:
    """Run the collector, if graphs have taken on much memory since the last time.

    A graph is a cycle of objects. Python counts objects and not their bytes, so it would keep
    gigabytes of the constants of graphs that a notebook has long since replaced.
    """
    global _uncollected_bytes
    if _uncollected_bytes >= _MAX_UNCOLLECTED_BYTES:
        _uncollected_bytes = 0
        gc.collect()


def for_master(
    operation: Operation, max_folded_bytes: int, held: dict[bytes, HeldConstant]
) -> Node:
    """The node, or for a large constant a reference to its value, which is added to `held`.

    A large constant that the master can fold with, up to `max_folded_bytes`, goes as it is.
    """
    global _uncollected_bytes
    node = operation._as_node()
    if isinstance(node.op, Const):
        _uncollected_bytes += bytes_held(node.op.value)
    if isinstance(node.op, ExternalConst):
        constant = _in_file(node.op)
    elif isinstance(node.op, Const) and _stays(operation, node.op.value, max_folded_bytes):
        constant = _in_memory(node.op)
    else:
        return node
    held[constant.reference.digest] = constant
    return node._replace(op=constant.reference)


def _stays(constant: Operation, value: NDArray[Any], max_folded_bytes: int) -> bool:
    if (nbytes := bytes_held(value)) <= SMALL_BYTES:
        return False
    return nbytes > max_folded_bytes or not any(
        user._op.is_pure
        and not user._op.constant_time
        and all(isinstance(t.op._op, Const) and t.device in ("", user.device) for t in user.inputs)
        for user in constant.outputs[0].consumers()
    )


def _strings(value: NDArray[Any]) -> list[bytes]:
    return value.reshape(-1).tolist() if value.dtype.hasobject else []


def _in_memory(op: Const) -> HeldConstant:
    assert op.dtype is not None
    flat, strings = op.value.reshape(-1), _strings(op.value)
    hasher = hashlib.sha256(repr((op.dtype.name, op.value.shape, [*map(len, strings)])).encode())
    hasher.update(b"".join(strings) if strings else flat.view(np.uint8).data)
    reference = LargeConst(hasher.digest(), op.dtype, op.value.shape)
    return HeldConstant(reference, lambda start, stop: flat[start:stop], bytes_held(op.value))


def _in_file(op: ExternalConst) -> HeldConstant:
    # By where the bytes lie: to hash them, all weights would be read, needed or not.
    place = socket.gethostname(), op.path, op.file_id, op.offset, op.dtype.name, op.shape
    digest = hashlib.sha256(ascii(place).encode()).digest()
    nbytes = math.prod(op.shape) * op.dtype.size
    return HeldConstant(LargeConst(digest, op.dtype, op.shape), op.read, nbytes)
