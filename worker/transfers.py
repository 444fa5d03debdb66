"""The statements that move tensors: Send, Recv and Fetch."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphspan.graph.node import Node
from graphspan.graph.op import Array
from graphspan.graph.spec import Spec
from graphspan.protocol.partition import Fetch, Recv, Send
from graphspan.wire.buffers import shareable_segment
from graphspan.wire.frames import Arrays
from graphspan.wire.pool import SMALL_BYTES, BufferPool
from graphspan.worker.function import Names, Statement
from graphspan.worker.kernels import LEAVE_LOOP
from graphspan.worker.source import Source


class Outlet(NamedTuple):
    """The way to another device, or to the master."""

    # The tensor leaves this process, and so has to lie in one piece.
    remote: bool
    shares_memory: bool
    # (step id, key, the tensor or none, `more`)
    send: Callable[[int, Any, Arrays, bool], None] | None = None
    # Another Send to the same device follows before the partition can wait. See `Link.send`.
    more: bool = False


def sends_with_more_to_come(nodes: Sequence[Node]) -> set[int]:
    """The Send nodes of one arm that another for the same device follows, with no Recv between."""
    found = set()
    ahead: set[str] = set()
    for node in reversed(nodes):
        if isinstance(node.op, Recv):
            ahead.clear()
        elif isinstance(node.op, Send):
            if node.op.to in ahead:
                found.add(node.id)
            ahead.add(node.op.to)
    return found


def recv_statement(node: Node, counters: Sequence[str]) -> Statement:
    """`counters` name the iteration counts of the enclosing loops, outermost first."""
    op = node.op
    assert isinstance(op, Recv)
    key = _key(op.edge, counters)

    def render(names: Names) -> Iterator[str]:
        lines = [f"if {key} not in inbox: yield {key}"]
        lines.append(
            f"{names.outputs[0]} = inbox.pop({key})" if node.outputs else f"del inbox[{key}]"
        )
        return _every(op.every, counters, lines)

    return Statement(node, (), [(node.id, 0)] if node.outputs else [], render)


def control_send_statement(
    node: Node, outlet: Outlet, counters: Sequence[str], source: Source
) -> Statement:
    """A Send without a tensor."""
    op = node.op
    assert isinstance(op, Send)
    key = _key(op.edge, counters)
    line = f"{source.refer('s', outlet.send)}(step.id, {key}, (), {outlet.more})"
    return Statement(node, (), (), lambda names: _every(op.every, counters, [line]))


def send_statement(
    exits: Sequence[tuple[Node, Outlet]],
    spec: Spec,
    counters: Sequence[str],
    source: Source,
    pool: BufferPool,
) -> Statement:
    """Send and Fetch nodes of one tensor. If it has to be copied to leave, that is done once."""
    size = spec.size
    small = size is not None and size * spec.dtype.size <= SMALL_BYTES
    staged = not small and any(outlet.remote for _, outlet in exits)
    shared = any(outlet.shares_memory for _, outlet in exits)

    def must_copy(value: Array) -> bool:
        if value.nbytes <= SMALL_BYTES or value.dtype.hasobject:
            return False
        return shareable_segment(value) is None if shared else not value.flags.c_contiguous

    def copy(value: Array) -> Array:
        out = pool.empty(value.shape, value.dtype, shared=shared)
        np.copyto(out, value)
        return out

    def render(names: Names) -> Iterator[str]:
        [value] = names.inputs
        if staged:
            yield f"staged = {value}"
            yield f"if {source.refer('m', must_copy)}(staged):"
            yield f"    {LEAVE_LOOP}"
            yield f"    staged = {source.refer('p', copy)}(staged)"
        for node, outlet in exits:
            # A device of this process gets the tensor itself, whatever the others' transport.
            sent = "staged" if staged and outlet.remote else value
            if isinstance(node.op, Fetch):
                yield f"step.fetches[{int(node.op.index)}] = {sent}"
            else:
                assert isinstance(node.op, Send)
                key = _key(node.op.edge, counters)
                yield f"{source.refer('s', outlet.send)}(step.id, {key}, ({sent},), {outlet.more})"
        if staged:
            yield "del staged"

    return Statement(exits[0][0], exits[0][0].inputs, (), render)


def _key(edge: int, counters: Sequence[str]) -> str:
    return f"({int(edge)}, {', '.join(counters)})" if counters else str(int(edge))


def _every(period: int, counters: Sequence[str], lines: list[str]) -> Iterator[str]:
    if period == 1:
        yield from lines
    else:
        yield f"if {counters[-1]} % {int(period)} == {int(period) - 1}:"
        yield from (f"    {line}" for line in lines)
