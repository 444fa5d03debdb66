"""Making a result inside the buffer of the pad or halo exchange that will surround it.

That node then writes only the margins. So an iteration of a stencil is one pass over its data.
"""

import collections
import math
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from graphspan.graph.node import Node, Ref
from graphspan.graph.op import Array, Op
from graphspan.graph.types.spec import Spec
from graphspan.ops.control.control_flow import Exit, LoopVariable, NextIteration, loop_updates
from graphspan.sharding.boxes import Box, key_of, shape_of, whole_box
from graphspan.wire.memory.buffers import MAX_PADDED
from graphspan.wire.memory.pool import BufferPool
from graphspan.worker.codegen.instructions import Opcode, opcode_of
from graphspan.worker.codegen.kernels import SMALL_WORK

# A kernel is slower on shorter runs of neighbouring elements.
_MIN_RUN = 256


class Margins:
    """For a node whose result of `shape` has its input at `position` in the box `inside`."""

    def __init__(
        self, shape: tuple[int, ...], inside: Box, position: int, input_shapes: Sequence[Any]
    ) -> None:
        self.shape, self.inner_shape = shape, shape_of(inside)
        self._key, self._position, self._input_shapes = key_of(inside), position, [*input_shapes]
        # The buffers whose margins are free, by the id of the array inside, while that is alive.
        self._free: dict[int, tuple[weakref.ref[Any], Array]] = {}

    def empty(self, pool: BufferPool, dtype: Any, shared: bool) -> Array:
        """An array of `inner_shape`, with room around it."""
        buffer = pool.empty(self.shape, dtype, shared=shared)
        inner = buffer[self._key]
        key, free = id(inner), self._free
        free[key] = weakref.ref(inner, lambda _: free.pop(key, None)), buffer
        return inner

    def claim(self, *inputs: Array) -> Array | None:
        """The buffer for the node's result, if the input lies in it. Only one caller gets that.

        NumPy skips the copy of an array onto itself, so the kernel need not know.
        """
        found = self._free.pop(id(inputs[self._position]), None)
        return found[1] if found and [x.shape for x in inputs] == self._input_shapes else None


def find_margins(
    nodes: Sequence[Node], specs: Mapping[Ref, Spec]
) -> dict[Ref, tuple[int, Margins]]:
    """The results that gain by having margins, each with the id of the node that fills those."""
    wanted = [(node, own) for node in nodes if (own := _margins_of(node, specs))]
    if not wanted:
        return {}
    by_id, updates = {node.id: node for node in nodes}, loop_updates(nodes)
    users: dict[Ref, list[Node]] = collections.defaultdict(list)
    for node in nodes:
        for ref in node.inputs:
            users[ref].append(node)
    found: dict[Ref, tuple[int, Margins]] = {}
    for node, (ref, margins) in wanted:
        passed = set()
        while ref not in passed and (ref[0] in updates or by_id[ref[0]].op.is_identity):
            passed.add(ref)
            ref = updates.get(ref[0], by_id[ref[0]]).inputs[0]
        if by_id[ref[0]].op.kernel_ufunc and _ignore_strides(ref, users):
            found.setdefault(ref, (node.id, margins))
    return found


def _only_copies(op: Op) -> bool:
    return type(op).copied_boxes is not Op.copied_boxes


def _margins_of(node: Node, specs: Mapping[Ref, Spec]) -> tuple[Ref, Margins] | None:
    op = node.op
    if not _only_copies(op) or type(op).result_shape is Op.result_shape:
        return None
    [result], given = node.outputs, [specs[ref] for ref in node.inputs]
    if result.size is None or result.size < SMALL_WORK or any(x.size is None for x in given):
        return None
    shape: Any = result.shape
    shapes: list[Any] = [spec.shape for spec in given]
    for position, source, target in op.copied_boxes(*shapes):
        inner = shapes[position]
        if source == whole_box(inner) and math.prod(inner) * MAX_PADDED >= result.size:
            last = max((axis for axis, n in enumerate(inner) if n != shape[axis]), default=0)
            if math.prod(inner[last:]) >= _MIN_RUN:
                return node.inputs[position], Margins(shape, target, position, shapes)
    return None


def _ignore_strides(made: Ref, users: Mapping[Ref, Sequence[Node]]) -> bool:
    """Whether all its users are as quick, and give the same bits, with gaps between its rows."""
    pending, seen = [made], set()
    while pending:
        if (ref := pending.pop()) in seen:
            continue
        seen.add(ref)
        for user in users.get(ref, ()):
            op = user.op
            if isinstance(op, NextIteration):
                pending.append((op.variable, 0))
            elif isinstance(op, LoopVariable | Exit) or op.is_identity:
                pending.append((user.id, 0))
            elif _only_copies(op):
                pending += [(user.id, 0)] * op.constant_time
            elif not (op.kernel_ufunc or op.stores_last_input or opcode_of(op) is Opcode.SEND):
                return False
    return True
