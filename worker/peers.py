"""The connections over which a worker sends tensors to other tasks."""

import collections
import functools
from collections.abc import Callable, Mapping

from graphspan import errors
from graphspan.protocol.events import log
from graphspan.wire.address import Address
from graphspan.wire.framing.link import Link
from graphspan.wire.loop.event_loop import Coroutine
from graphspan.worker.fifos import Fifos

# (address, whether it may use shared memory) -> the link, once it is open
Connect = Callable[[Address, bool], Coroutine[Link]]


def connection_error(task: str, peer: str, cause: errors.OpError) -> errors.OpError:
    """What a step gets when `Connect` has failed. Only a lack of descriptors is not an outage."""
    exhausted = isinstance(cause, errors.ResourceExhaustedError)
    kind = errors.ResourceExhaustedError if exhausted else errors.UnavailableError
    return kind(message=f"{task} cannot connect to {peer}: {cause._problem}", remedy=cause.remedy)


class Peers:
    """Opens each link when a plan first needs it. Used only on the loop."""

    def __init__(
        self,
        task: str,
        connect: Connect | None,
        fifos: Fifos,
        on_lost: Callable[[str, str | None], None],
    ) -> None:
        """`on_lost` gets the peer, and the link's `failure`."""
        self._task = task
        self._connect = connect
        self._fifos = fifos
        self._on_lost = on_lost
        self._links: dict[tuple[str, Address, bool], Link] = {}
        self._sent_on_lost_links: collections.Counter[str] = collections.Counter()

    @property
    def lease_count(self) -> int:
        """How many of this task's tensors its peers hold in shared memory."""
        return sum(link.lease_count for link in self._links.values())

    def sent_bytes(self) -> collections.Counter[str]:
        """What each peer has been sent so far."""
        totals = self._sent_on_lost_links.copy()
        for (peer, _, _), link in self._links.items():
            totals[peer] += self._sent_on(link)
        return totals

    def _sent_on(self, link: Link) -> int:
        return link.sent_bytes + self._fifos.sent_bytes(link)

    def links_to(
        self, peers: Mapping[str, tuple[str, int] | None], share: bool
    ) -> Coroutine[dict[str, Link]]:
        """Return the link to each of these tasks. Raises what `connection_error` gives."""
        links = {}
        for peer, address in peers.items():
            assert address is not None
            links[peer] = yield from self._link_to(peer, Address(*address), share)
        return links

    def _link_to(self, peer: str, address: Address, share: bool) -> Coroutine[Link]:
        assert self._connect is not None
        key = peer, address, share
        if key not in self._links:
            try:
                link = yield from self._connect(address, share)
            except errors.OpError as error:
                raise connection_error(self._task, peer, error) from None
            if self._links.setdefault(key, link) is link:
                link.on_close = functools.partial(self._lose, key)
                link.ask_first()
                self._fifos.add(link, functools.partial(self._connect, address, share), share)
            else:
                link.close()
        return self._links[key]

    def _lose(self, key: tuple[str, Address, bool]) -> None:
        link = self._links.pop(key)
        self._sent_on_lost_links[key[0]] += self._sent_on(link)
        log.warning("lost the connection to %s: %s", key[0], link.failure or "it was closed")
        self._fifos.remove(link)
        self._on_lost(key[0], link.failure)
