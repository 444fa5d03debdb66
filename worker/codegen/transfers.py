"""The statements that move tensors: Send, Recv and Fetch."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphspan.graph.node import Node
from graphspan.graph.op import Array
from graphspan.graph.types.spec import Spec
from graphspan.protocol.partition import Fetch, Recv, Send
from graphspan.wire.framing.bfloat16 import Narrowing, narrow
from graphspan.wire.framing.frames import CHUNK_BYTES, Arrays
from graphspan.wire.memory.buffers import shareable_segment
from graphspan.wire.memory.pool import SMALL_BYTES, BufferPool
from graphspan.worker.codegen.function import Names, Statement
from graphspan.worker.codegen.kernels import LEAVE_LOOP, SMALL_WORK
from graphspan.worker.codegen.source import Source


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
    """The Send nodes of one region that another for the same device follows before any Recv."""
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
        return every(op.every, counters, lines)

    return Statement(node, (), [(node.id, 0)] if node.outputs else [], render)


def control_send_statement(
    node: Node, outlet: Outlet, counters: Sequence[str], source: Source
) -> Statement:
    """A Send without a tensor."""
    op = node.op
    assert isinstance(op, Send)
    key = _key(op.edge, counters)
    line = f"{source.refer('s', outlet.send)}(step.id, {key}, (), {outlet.more})"
    return Statement(node, (), (), lambda names: every(op.every, counters, [line]))


def send_statement(
    exits: Sequence[tuple[Node, Outlet]],
    spec: Spec,
    counters: Sequence[str],
    source: Source,
    pool: BufferPool,
) -> Statement:
    """Send and Fetch nodes of one tensor. If it has to be copied to leave, that is done once."""
    small = spec.nbytes is not None and spec.nbytes <= SMALL_BYTES
    narrowed = [(n, outlet) for n, outlet in exits if isinstance(n.op, Send) and n.op.bfloat16]
    narrowed_ids = {node.id for node, _ in narrowed}
    exact = [(node, outlet) for node, outlet in exits if node.id not in narrowed_ids]

    def leave(node: Node, outlet: Outlet, value: str) -> str:
        if isinstance(node.op, Fetch):
            return f"step.fetches[{int(node.op.index)}] = {value}"
        assert isinstance(node.op, Send)
        key = _key(node.op.edge, counters)
        return f"{source.refer('s', outlet.send)}(step.id, {key}, ({value},), {outlet.more})"

    def render_narrowed(value: str) -> Iterator[str]:
        if not small:
            yield f"if {value}.size >= {SMALL_WORK}:"
            yield f"    {LEAVE_LOOP}"
        yield f"staged = {source.refer('n', Staging(narrowed, pool).narrow)}({value})"
        yield from (leave(node, outlet, "staged") for node, outlet in narrowed)
        yield "del staged"

    def render_exact(value: str) -> Iterator[str]:
        staged = not small and any(outlet.remote for _, outlet in exact)
        if staged:
            staging = source.refer("p", Staging(exact, pool))
            yield f"staged = {value}"
            yield f"if {staging}.must_copy(staged):"
            yield f"    if staged.size >= {SMALL_WORK}:"
            yield f"        {LEAVE_LOOP}"
            yield f"    staged = {staging}.copy(staged)"
        for node, outlet in exact:
            # A device of this process gets the tensor itself, whatever the others' transport.
            yield leave(node, outlet, "staged" if staged and outlet.remote else value)
        if staged:
            yield "del staged"

    def render(names: Names) -> Iterator[str]:
        if narrowed:
            yield from render_narrowed(*names.inputs)
        yield from render_exact(*names.inputs)

    return Statement(exits[0][0], exits[0][0].inputs, (), render)


class Staging:
    """Puts a tensor in the form in which it leaves through some outlets."""

    def __init__(self, exits: Sequence[tuple[Node, Outlet]], pool: BufferPool) -> None:
        self._shared = any(outlet.shares_memory for _, outlet in exits)
        self._pool = pool

    def must_copy(self, value: Array) -> bool:
        if value.nbytes <= SMALL_BYTES or value.dtype.hasobject:
            return False
        return shareable_segment(value) is None if self._shared else not value.flags.c_contiguous

    def copy(self, value: Array) -> Array:
        return self._pool.copy(value, shared=self._shared)

    def narrow(self, value: Array) -> Array:
        out = self._pool.empty(value.shape, np.dtype(np.uint16), shared=self._shared)
        if self._shared or out.nbytes <= CHUNK_BYTES:
            return narrow(value, out)
        return Narrowing(value, out)


def _key(edge: int, counters: Sequence[str]) -> str:
    return f"({int(edge)}, {', '.join(counters)})" if counters else str(int(edge))


def every(period: int, counters: Sequence[str], lines: list[str]) -> Iterator[str]:
    """The lines, to run in every so-many-th iteration of the innermost loop."""
    if period == 1:
        yield from lines
    else:
        yield f"if {counters[-1]} % {int(period)} == {int(period) - 1}:"
        yield from (f"    {line}" for line in lines)
