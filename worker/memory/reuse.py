"""Giving an array that is no longer needed to a variable, or to the op that extends it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphspan.graph.node import Node, Ref
from graphspan.graph.op import Array, Kernel, Op
from graphspan.graph.types.spec import Spec, compatible
from graphspan.protocol.partition import Feed, LargeConst, Recv
from graphspan.wire.memory.buffers import ONLY_LOCAL, owns_its_memory
from graphspan.worker.codegen.source import Names

# A buffer that has to grow gets this much more than it needs. Each row is so copied about 8 times.
_GROWTH = 1.125

Empty = Callable[[tuple[int, ...], Any], Array]


def is_spare(name: str, names: Names) -> str:
    """The text of a test for whether this input dies here, and nothing else refers to it."""
    return f"refs({name}) == {ONLY_LOCAL}" if name in names.dying else "False"


def could_hold(spare: Spec, result: Spec) -> bool:
    """Whether the result may fit in that input's array."""
    return spare.dtype is result.dtype and compatible(spare.shape, result.shape)


def given_values(nodes: Sequence[Node]) -> dict[Ref, int]:
    """The fed, received and constant values that are spare for their last user, with its id.

    Whatever delivered them may still refer to them. That is safe, since it only keeps an update
    from writing there. A constant is spare only as an initial value: then its plan is dropped.
    """
    ops = {node.id: node.op for node in nodes}
    digests = {(n.id, 0): n.op.digest for n in nodes if isinstance(n.op, LargeConst)}
    # Equal constants are one array.
    last_uses = {digests.get(ref, ref): (ref, node) for node in nodes for ref in node.inputs}
    return {
        ref: user.id
        for ref, user in last_uses.values()
        if user.op.stores_last_input
        and (
            isinstance(ops[ref[0]], Feed | Recv)
            or (isinstance(ops[ref[0]], LargeConst) and user.op.attrs().get("initializes"))
        )
    }


def stored_buffers(nodes: Sequence[Node], specs: Mapping[Ref, Spec]) -> set[Ref]:
    """The values whose arrays may become variables: as they are, as views, or overwritten."""
    ops = {node.id: node.op for node in nodes}
    found: set[Ref] = set()
    for node in reversed(nodes):
        if node.op.stores_last_input:
            found.add(node.inputs[-1])
        elif (node.id, 0) in found and node.op.in_place:
            found.update(ref for ref in node.inputs if could_hold(specs[ref], node.outputs[0]))
        elif (node.id, 0) in found and node.inputs and node.op.is_view_of(ops[node.inputs[0][0]]):
            found.add(node.inputs[0])
    return found


def growing_call(op: Op, kernel: Kernel, empty: Empty, names: Names) -> str:
    """The line that runs the kernel of an op that extends its first input."""

    def call(spare: bool, rows: Array, *others: Array) -> Array:
        shape = op.result_shape(rows, *others)
        if spare and rows.shape[1:] == shape[1:] and owns_its_memory(rows):
            out = rows if rows.shape == shape else _longer(rows, shape, empty)
        else:
            out = empty(shape, rows.dtype)
        return kernel(rows, *others, out=out)

    arguments = ", ".join([is_spare(names.inputs[0], names), *names.inputs])
    return f"{names.outputs[0]} = {names.refer('b', call)}({arguments})"


def _longer(rows: Array, shape: tuple[int, ...], empty: Empty) -> Array:
    """The first rows of the buffer that `rows` begin, if it has room, or else of one that does."""
    buffer = rows.base
    if not (
        type(buffer) is type(rows)
        and (buffer.dtype, buffer.shape[1:]) == (rows.dtype, shape[1:])
        and buffer.shape >= shape
        and _address(buffer) == _address(rows)
    ):
        capacity = max(shape[0], math.ceil(len(rows) * _GROWTH))
        buffer = empty((capacity, *shape[1:]), rows.dtype)
    return buffer[: shape[0]]


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])
