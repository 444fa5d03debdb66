"""What a task offers to pipelines elsewhere: its pipelines' elements, and ops on its variables."""

import contextlib
import functools
import secrets
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgpack
import numpy as np

from graphspan import errors
from graphspan.graph.node import Node
from graphspan.graph.op import Array
from graphspan.ops.io.datasets import Item, Items
from graphspan.protocol import messages
from graphspan.protocol.codec import decode_nodes
from graphspan.protocol.requests import Answer, ErrorRecord
from graphspan.protocol.typed import decode, unknown
from graphspan.wire.address import Address
from graphspan.wire.framing.frames import Arrays, Message
from graphspan.wire.framing.link import Link
from graphspan.wire.loop.event_loop import Loop
from graphspan.wire.loop.threads import WorkThread
from graphspan.worker.codegen.kernels import apply_to_variables, explain
from graphspan.worker.memory.variables import Variable
from graphspan.worker.waiting import Scope, Stopped, Threads


class Ticket(NamedTuple):
    """Names something that a task has exported."""

    task: str
    address: tuple[str, int] | None
    export: int

    def encode(self) -> Array:
        """As a tensor."""
        return np.frombuffer(msgpack.packb(self), np.uint8)

    @classmethod
    def decode(cls, tensor: Array) -> "Ticket":
        """The reverse of `encode`."""
        return cls(*msgpack.unpackb(tensor.tobytes(), use_list=False))


class DatasetExport(NamedTuple):
    """A pipeline that other devices can make passes over."""

    begin: Callable[[Scope], Items]


class VariableExport(NamedTuple):
    """A variable, and the threads of its session on which others' ops run."""

    variable: Variable
    threads: Threads


class _Pass:
    """One pass over an exported pipeline, on a thread that makes one item for each request."""

    def __init__(self, export: int, begin: Callable[[Scope], Items]) -> None:
        self.export = export
        self._scope = Scope()
        self._items = begin(self._scope)
        self._thread = WorkThread("graphspan-stream")

    def pull(self, answer: Callable[[Item], None]) -> None:
        self._thread.put(lambda: answer(self._next()))

    def _next(self) -> Item:
        with contextlib.suppress(Stopped):
            if self._scope.alive:
                return next(self._items, ())
        return _withdrawn()

    def close(self) -> None:
        self._scope.close()
        self._thread.put(self._items.close)
        self._thread.stop()


class Exports:
    """The answering side of one task."""

    def __init__(self, loop: Loop, task: str) -> None:
        self.task = task
        # Where other tasks reach this one.
        self.address: Address | None = None
        self._loop = loop
        self._exports: dict[int, DatasetExport | VariableExport] = {}
        self._passes: dict[tuple[Link, int], _Pass] = {}
        self._links: set[Link] = set()

    @property
    def stream_count(self) -> int:
        """How many passes others have open."""
        return len(self._passes)

    @property
    def lease_count(self) -> int:
        """How many elements in shared memory others still hold."""
        return sum(link.lease_count for link in self._links)

    def add(self, export: DatasetExport | VariableExport) -> Ticket:
        """Offer something until it is withdrawn. Safe on any thread."""
        ticket = Ticket(self.task, self.address, secrets.randbits(63))
        self._exports[ticket.export] = export
        return ticket

    def withdraw(self, ticket: Ticket) -> None:
        """End an export, and all passes over it. Safe on any thread."""
        del self._exports[ticket.export]
        self._loop.call_soon(self._end_passes, lambda _, own: own.export == ticket.export)

    def apply(self, node: Node, exports: Sequence[int], inputs: Sequence[Array]) -> Item:
        """Run a node on exported variables, on this thread."""
        found = [self._exports.get(export) for export in exports]
        variables = [export.variable for export in found if isinstance(export, VariableExport)]
        if len(variables) != node.op.variable_inputs:
            return _withdrawn()
        try:
            return apply_to_variables(node, variables, inputs)
        except Exception as error:
            return explain(error, node, self.task)

    def accept(self, link: Link) -> None:
        """Answer the requests on a link. Only on the loop."""
        self._links.add(link)
        link.on_message = functools.partial(self._on_request, link)
        link.on_close = functools.partial(self._on_lost, link)

    def close(self) -> None:
        """End all passes now, for a loop that is about to stop."""
        self._end_passes(lambda asker, own: True)

    def _on_lost(self, link: Link) -> None:
        self._links.discard(link)
        self._end_passes(lambda asker, _: asker is link)

    def _end_passes(self, doomed: Callable[[Link, _Pass], bool]) -> None:
        for key, own in list(self._passes.items()):
            if doomed(key[0], own):
                self._passes.pop(key).close()

    def _on_request(self, link: Link, message: Message, arrays: list[Any]) -> None:
        match decode(message, arrays):
            case messages.Pull() as pull:
                self._pull(link, pull)
            case messages.Apply() as apply:
                self._apply_for_peer(link, apply)
            case messages.EndStream(stream=stream):
                if (own := self._passes.pop((link, stream), None)) is not None:
                    own.close()
            case _:
                raise unknown(message)

    def _pull(self, link: Link, request: messages.Pull) -> None:
        found, key = self._exports.get(request.export), (link, request.stream)
        if not isinstance(found, DatasetExport):
            _answer(link, request, _withdrawn())
            return
        if key not in self._passes:
            self._passes[key] = _Pass(request.export, found.begin)
        self._passes[key].pull(functools.partial(_answer, link, request))

    def _apply_for_peer(self, link: Link, request: messages.Apply) -> None:
        exports = request.exports
        if not isinstance(found := self._exports.get(exports[0]), VariableExport):
            _answer(link, request, _withdrawn())
            return
        [node], inputs = decode_nodes(request.arrays[0]), request.arrays[1:]
        found.threads.submit(lambda: _answer(link, request, self.apply(node, exports, inputs)))


def _answer(link: Link, request: messages.Pull | messages.Apply, item: Item) -> None:
    try:
        if isinstance(item, errors.OpError):
            Answer(request.id, error=ErrorRecord.of(item)).send(link)
        else:
            Answer(request.id, arrays=in_one_piece(item)).send(link, request.share)
    except MemoryError as error:
        Answer(request.id, error=ErrorRecord.of(error)).send(link)


def in_one_piece(arrays: Arrays) -> list[Array]:
    """Done here, so that the event loop never has to copy."""
    return [np.asarray(array, order="C") for array in arrays]


def _withdrawn() -> errors.OpError:
    return errors.CancelledError(
        message="the iterator was initialised again, or its session was closed, during this step"
    )
