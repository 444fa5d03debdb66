"""What a pipeline asks of other devices: their pipelines' elements, and ops on their variables.

The asking side dials a link, and the answers come back on it, so both ends hear of its loss. Each
request is a credit for exactly one answer: nothing is sent that was not asked for.
"""

import collections
import functools
import itertools
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from graphspan import errors
from graphspan.graph.node import Node
from graphspan.ops.io.datasets import Item, Items
from graphspan.protocol import messages
from graphspan.protocol.codec import encode_nodes
from graphspan.protocol.requests import Answer
from graphspan.protocol.typed import decode, unknown
from graphspan.wire.address import Address
from graphspan.wire.framing.frames import Arrays, Message
from graphspan.wire.framing.link import Link
from graphspan.wire.loop.event_loop import Coroutine, Loop
from graphspan.wire.transports.in_memory import MemoryLink
from graphspan.worker.codegen.kernels import fresh
from graphspan.worker.data.exports import Exports, Ticket, in_one_piece
from graphspan.worker.peers import Connect, connection_error
from graphspan.worker.waiting import Scope

# Under a prefetch, the source makes one element while the one before it travels.
_CREDITS_AHEAD = 2

_Peer = tuple[str, tuple[str, int] | None, bool]


class Imports:
    """The asking side of one task. The public methods are for a pipeline's threads."""

    def __init__(self, loop: Loop, exports: Exports, connect: Connect | None) -> None:
        self._loop = loop
        self._exports = exports
        self._connect = connect
        self._ids = itertools.count()
        # Only the loop uses these.
        self._links: dict[_Peer, Future[Link]] = {}
        self._live: set[Link] = set()
        self._open: dict[int, tuple[_Peer, Future[Item]]] = {}

    def items(self, ticket: Ticket, share: bool, scope: Scope) -> Items:
        """Make one pass over an exported pipeline. If the link is lost, it fails for ever."""
        peer, stream = (ticket.task, ticket.address, share), next(self._ids)
        credits: collections.deque[Future[Item]] = collections.deque()
        link: Link | None = None
        try:
            link = self._link(peer, scope)
            while True:
                while len(credits) < (_CREDITS_AHEAD if scope.ahead else 1):
                    pull = messages.Pull(ticket.export, stream, share)
                    credits.append(self._ask(peer, link, pull))
                if not (item := scope.result(credits.popleft())):
                    return
                yield item
                del item
        except (errors.UnavailableError, errors.ResourceExhaustedError) as error:
            # To end here would pass for the end of the data.
            while True:
                yield fresh(error)
        finally:
            if link is not None:
                self._loop.call_soon(messages.EndStream(stream).send, link)

    def apply(
        self, node: Node, tickets: Sequence[Ticket], inputs: Arrays, share: bool, scope: Scope
    ) -> Item:
        """Run a node on the task of its variables. Raises UnavailableError."""
        task, address, _ = tickets[0]
        exports = [ticket.export for ticket in tickets]
        if task == self._exports.task:
            return self._exports.apply(node, exports, inputs)
        peer = task, address, share
        arrays = [encode_nodes([node]), *in_one_piece(inputs)]
        link = self._link(peer, scope)
        return scope.result(self._ask(peer, link, messages.Apply(exports, share, arrays=arrays)))

    def _link(self, peer: _Peer, scope: Scope) -> Link:
        found: Future[Future[Link]] = Future()
        self._loop.call_soon(lambda: found.set_result(self._link_on_loop(peer)))
        return scope.result(scope.result(found))

    def _link_on_loop(self, peer: _Peer) -> Future[Link]:
        if peer not in self._links:
            self._links[peer] = self._loop.spawn(self._dial(peer))
        return self._links[peer]

    def _dial(self, peer: _Peer) -> Coroutine[Link]:
        task, address, share = peer
        link: Link
        if task == self._exports.task:
            link = MemoryLink(self._loop)
            self._exports.accept(link.peer)
        else:
            assert self._connect is not None and address is not None
            try:
                link = yield from self._connect(Address(*address), share)
            except errors.OpError as error:
                self._loop.call_soon(self._links.pop, peer)
                if isinstance(error, errors.ResourceExhaustedError):
                    raise connection_error(self._exports.task, task, error) from None
                raise self._unavailable(task) from None
            messages.Streams().send(link)
        link.on_message = self._on_answer
        link.on_close = functools.partial(self._on_lost, peer, link)
        self._live.add(link)
        return link

    def _ask(
        self, peer: _Peer, link: Link, request: messages.Pull | messages.Apply
    ) -> Future[Item]:
        future: Future[Item] = Future()

        def send() -> None:
            if link not in self._live:
                future.set_exception(self._unavailable(peer[0], link.failure))
            else:
                request.id = next(self._ids)
                self._open[request.id] = peer, future
                request.send(link, request.share)

        self._loop.call_soon(send)
        return future

    def _on_answer(self, message: Message, arrays: list[Any]) -> None:
        if not isinstance(answer := decode(message), Answer):
            raise unknown(message)
        _, future = self._open.pop(answer.id)
        future.set_result(tuple(arrays) if answer.error is None else answer.error.exception())

    def _on_lost(self, peer: _Peer, link: Link) -> None:
        self._live.remove(link)
        del self._links[peer]
        for request, (asked, future) in list(self._open.items()):
            if asked == peer:
                del self._open[request]
                future.set_exception(self._unavailable(peer[0], link.failure))

    def _unavailable(self, task: str, cause: str | None = None) -> errors.OpError:
        return errors.UnavailableError(
            message=f"{task} is down or cut off, and a pipeline on {self._exports.task} reads "
            f"from it{f' ({cause})' if cause else ''}.",
            remedy="once the task is back, run the iterator's initializer again; "
            "a one-shot iterator needs a new session.",
        )
