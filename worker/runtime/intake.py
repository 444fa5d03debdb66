"""Deciding when to take the large tensors that other tasks offer.

One that a partition waits for is always taken, so this cannot deadlock. The others are taken ahead
of need, oldest first, while they fit under one cap for the whole task.
"""

from typing import TYPE_CHECKING, Any

from graphspan.wire.framing.link import Offer
from graphspan.wire.loop.event_loop import Loop

if TYPE_CHECKING:
    from graphspan.worker.runtime.run import TaskStep

MAX_UNASKED_BYTES = 128 << 20
_SHARES_OF_A_LIMIT = 8

_Transfer = tuple["TaskStep", Any]


class Intake:
    """Used only on the loop, but for `wake`."""

    def __init__(self, loop: Loop, memory_limit: int | None) -> None:
        self._cap = MAX_UNASKED_BYTES
        if memory_limit is not None:
            self._cap = min(self._cap, memory_limit // _SHARES_OF_A_LIMIT)
        self._loop = loop
        self._offers: dict[_Transfer, Offer] = {}  # Oldest first.
        self._unasked: dict[_Transfer, int] = {}
        self._on_the_way: set[_Transfer] = set()

    @property
    def unasked_bytes(self) -> int:
        """What has been taken ahead of need, and is not used yet."""
        for transfer in list(self._unasked):
            step, key = transfer
            if not step.alive or not (key in step.inbox or transfer in self._on_the_way):
                del self._unasked[transfer]
                self._on_the_way.discard(transfer)
        return sum(self._unasked.values())

    def consider(self, step: "TaskStep", key: Any, offer: Offer) -> None:
        """Take an offer now, or keep it."""
        step.intake = self  # Before the look at `waiting`, which a device's thread may be changing.
        if key in step.waiting:
            offer.accept()
        else:
            self._offers[step, key] = offer
            self._fill()

    def note_arrival(self, step: "TaskStep", key: Any) -> None:
        """A tensor has come for a step that has had offers."""
        self._on_the_way.discard((step, key))

    def wake(self, step: "TaskStep") -> None:
        """A step that has had offers has begun to wait, or has ended. Safe on any thread."""
        self._loop.call_soon(self._review, step)

    def _review(self, step: "TaskStep") -> None:
        if not step.alive:
            for transfer in [transfer for transfer in self._offers if transfer[0] is step]:
                self._offers.pop(transfer).decline()
        for key in list(step.waiting):
            if (offer := self._offers.pop((step, key), None)) is not None:
                offer.accept()
        self._fill()

    def _fill(self) -> None:
        room = self._cap - self.unasked_bytes
        while self._offers:
            transfer, offer = next(iter(self._offers.items()))
            if offer.nbytes > room:
                return
            room -= offer.nbytes
            self._unasked[transfer] = offer.nbytes
            self._on_the_way.add(transfer)
            self._offers.pop(transfer).accept()
