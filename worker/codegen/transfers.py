"""The lines that take a tensor out of a CPU's partition, and the keys of transfers."""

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
from graphspan.worker.codegen.kernels import SMALL_WORK
from graphspan.worker.codegen.polled import Key, PolledRecv, PolledSend
from graphspan.worker.codegen.source import LEAVE_LOOP, Names, tuple_of
from graphspan.worker.fifos import Receiver, Sender


class Outlet(NamedTuple):
    """The way to another device, or to the master."""

    # The tensor leaves this process, and so has to lie in one piece.
    remote: bool
    shares_memory: bool
    # (step id, key, the tensor or none, `more`)
    send: Callable[[int, Any, Arrays, bool], None] | None = None
    # Another Send to the same device follows before the partition can wait. See `Link.send`.
    more: bool = False
    # What a small tensor may take instead, and the plan that it then has to name.
    fifo: Sender | None = None
    plan_id: int = 0


class Inlet(NamedTuple):
    """The FIFO from another task, and the plan that the tensors in it name."""

    fifo: Receiver
    plan_id: int


# The Send and Fetch nodes of one tensor.
Exits = Sequence[tuple[Node, Outlet]]


def by_precision(exits: Exits) -> tuple[Exits, Exits]:
    """Those that send the tensor as bfloat16, and the others."""
    narrowed = {node.id for node, _ in exits if isinstance(node.op, Send) and node.op.bfloat16}
    return [e for e in exits if e[0].id in narrowed], [e for e in exits if e[0].id not in narrowed]


def control_lines(node: Node, outlet: Outlet, names: Names) -> Iterator[str]:
    """For a Send without a tensor."""
    assert isinstance(node.op, Send)
    return every(node.op.every, names, [_leave(node, outlet, None, names)])


def tensor_lines(exits: Exits, spec: Spec, names: Names, pool: BufferPool) -> Iterator[str]:
    """If the tensor has to be copied to leave, that is done once."""
    small = spec.nbytes is not None and spec.nbytes <= SMALL_BYTES
    [value], (narrowed, exact) = names.inputs, by_precision(exits)
    if narrowed:
        if not small:
            yield f"if {value}.size >= {SMALL_WORK}:"
            yield f"    {LEAVE_LOOP}"
        yield f"staged = {names.refer('n', Staging(narrowed, pool).narrow)}({value})"
        yield from (_leave(node, outlet, spec, names, "staged") for node, outlet in narrowed)
        yield "del staged"
    staged = not small and any(outlet.remote for _, outlet in exact)
    if staged:
        staging = names.refer("p", Staging(exact, pool))
        yield f"staged = {value}"
        yield f"if {staging}.must_copy(staged):"
        yield f"    if staged.size >= {SMALL_WORK}:"
        yield f"        {LEAVE_LOOP}"
        yield f"    staged = {staging}.copy(staged)"
    for node, outlet in exact:
        # A device of this process gets the tensor itself, whatever the others' transport.
        yield _leave(node, outlet, spec, names, "staged" if staged and outlet.remote else value)
    if staged:
        yield "del staged"


def _leave(node: Node, outlet: Outlet, spec: Spec | None, names: Names, *value: str) -> str:
    if isinstance(node.op, Fetch):
        return f"step.fetches[{int(node.op.index)}] = {value[0]}"
    assert isinstance(node.op, Send)
    if node.op.polled and outlet.fifo is not None and outlet.send is not None:
        edge, iteration = _polled_key(node.op.edge, names)
        send = PolledSend(outlet.fifo, outlet.plan_id, edge, spec, outlet.send).send
        arguments = ", ".join([iteration, str(outlet.more), *value])
        return f"{names.refer('s', send)}(run, step.id, {arguments})"
    key = key_of(node.op.edge, names.counters)
    return f"{names.refer('s', outlet.send)}(step.id, {key}, {tuple_of(value)}, {outlet.more})"


def recv_lines(node: Node, inlet: Inlet | None, names: Names) -> Iterator[str]:
    """With an `inlet`, they poll that before they wait."""
    op, out = node.op, "".join(names.outputs)
    assert isinstance(op, Recv)
    if inlet is None:
        key = key_of(op.edge, names.counters)
        take = f"{out} = inbox.pop({key})" if out else f"del inbox[{key}]"
        yield from every(op.every, names, [f"if {key} not in inbox: yield {key}", take])
        return
    edge, iteration = _polled_key(op.edge, names)
    recv = names.refer("r", PolledRecv(*inlet, edge, node.outputs[0] if out else None))
    poll = f"{recv}.poll(run, step, {iteration})"
    wait = f"yield from {recv}.wait(step, {iteration})"
    if out:
        yield f"{out} = {poll}"
        yield f"if {out} is None: {out} = {wait}"
    else:
        yield from every(op.every, names, [f"if not {poll}: {wait}"])


def _polled_key(edge: int, names: Names) -> tuple[Key, str]:
    """With the text of its iteration. A polled transfer is in one loop at most."""
    return ((edge,), names.counters[0]) if names.counters else (edge, "0")


class Staging:
    """Puts a tensor in the form in which it leaves through some outlets."""

    def __init__(self, exits: Exits, pool: BufferPool) -> None:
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


def key_of(edge: int, counters: Sequence[str]) -> str:
    """The text of a transfer's key."""
    return f"({int(edge)}, {', '.join(counters)})" if counters else str(int(edge))


def every(period: int, names: Names, lines: list[str]) -> Iterator[str]:
    """The lines, to run in every so-many-th iteration of the innermost loop."""
    if period == 1:
        yield from lines
    else:
        yield f"if {names.counters[-1]} % {int(period)} == {int(period) - 1}:"
        yield from (f"    {line}" for line in lines)
