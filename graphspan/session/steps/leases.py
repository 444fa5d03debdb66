"""Running a plan's steps on its tasks directly, under a lease from the master."""

import contextlib
import socket
import time
from typing import Any

from graphspan import errors
from graphspan.protocol import admin, messages
from graphspan.protocol.client import GRACE_S, MasterClient
from graphspan.protocol.messages import SPREAD, Gathered, PlanId, Spread
from graphspan.protocol.relays import STEPS_IN_A_LEASE, can_relay
from graphspan.protocol.requests import Answer
from graphspan.protocol.typed import decode
from graphspan.wire.address import Address
from graphspan.wire.framing.link import Channel
from graphspan.wire.transports.socket_channel import SocketChannel
from graphspan.wire.transports.split_channel import SplitChannel

# Taking a lease costs about what this many steps save.
STEPS_BEFORE_LEASE = 32
# Of one session. Each holds up to three connections.
MAX_LEASES = 8
# For each answer while a lease is taken. A firewall may give none, and a step is waiting.
PATIENCE_S = 0.25
# A step with less time left than this does not risk it on taking a lease.
_LONGEST_TAKING_S = 2.0
_UNREACHABLE_S = 60.0
_MAX_COUNTED_PLANS = 1024
# The master is told how long one step in so many seconds took, for the metrics.
_TIMED_EVERY_S = 0.1


class Lease:
    """One thread at a time runs one step at a time. After any failure it must be closed."""

    def __init__(self, client: MasterClient, plan_id: PlanId) -> None:
        self._client = client
        self._plan_id = plan_id
        self._next_timed_s = 0.0
        # The master's first. It ends the lease, on every task, when that one closes.
        self._channels: list[Channel] = []

    def take(self, feed_count: int) -> bool:
        """Return whether the master grants it. Raises OpError if the master is lost."""
        request, deadline = messages.TakeLease(self._plan_id), time.monotonic() + PATIENCE_S
        try:
            terms = self._client.ask(request, deadline, keep=self._channels)
        except (errors.DeadlineExceededError, errors.ResourceExhaustedError):
            return False
        if terms is not None:
            self._terms = terms
            self._reorders_feeds = terms.feeds != tuple(range(feed_count))
            self._steps = iter(range(terms.first_step, terms.first_step + STEPS_IN_A_LEASE))
        return terms is not None

    def connect(self) -> None:
        """Raises OpError or OSError if one of its two tasks cannot be reached."""
        terms, [master] = self._terms, self._channels
        assert isinstance(master, SocketChannel)
        sock = master.socket
        if sock.family != socket.AF_UNIX and sock.getsockname()[:2] != terms.origin:
            raise ConnectionError("the master is behind a tunnel, which steps must not bypass")
        self._master = master
        self._entry = exit = self._attach(terms.entry_address)
        if terms.exit != terms.entry:
            exit = self._attach(terms.exit_address)
        self._split = SplitChannel(master, self._entry, exit)

    def _attach(self, address: Address) -> SocketChannel:
        channel = self._client.open_task_channel(address, PATIENCE_S, self._channels)
        request = messages.Attach(self._plan_id, self._terms.first_step)
        channel.call(request.encode(), (), PATIENCE_S)
        return channel

    def run(self, feeds: list[Any], deadline: float | None) -> list[Any] | None:
        """Return the step's results, or None if the lease has ended and the step did not start."""
        step_id = next(self._steps, None)
        if step_id is None or not self._split.is_intact():
            return None
        start: Spread = SPREAD, self._plan_id, step_id
        if self._reorders_feeds:
            feeds = [feeds[index] for index in self._terms.feeds]
        began_s = time.perf_counter()
        try:
            try:
                reply = self._split.call(start, feeds, deadline)
            except TimeoutError:
                if deadline is None:
                    raise
                reply = None
            if reply is None:
                raise self._failure(deadline)
        except OSError as error:
            raise self._client.explain(error, deadline) from None
        if began_s > self._next_timed_s:
            self._report_time(began_s)
        gathered: Gathered
        gathered, arrays = reply
        if len(arrays) < 2:
            return arrays
        results = arrays.copy()
        for position, index in enumerate(gathered[4]):
            results[index] = arrays[position]
        return results

    def _report_time(self, began_s: float) -> None:
        self._next_timed_s = began_s + _TIMED_EVERY_S
        with contextlib.suppress(OSError):
            self._master.send(admin.Timed(time.perf_counter() - began_s).encode(), (), None)

    def _failure(self, deadline: float | None) -> errors.OpError:
        """Have the master stop the step on every task, and wait for its verdict."""
        request = messages.EndLease(self._terms.first_step)
        if self._split.lost is not None:
            channel, error = self._split.lost
            task = self._terms.entry if channel is self._entry else self._terms.exit
            request.lost = task, str(error.strerror or error)
        with contextlib.suppress(OSError):  # The verdict may be here already.
            self._master.send(request.encode(), (), None)
        deadline = None if deadline is None else deadline + GRACE_S
        while not isinstance(answer := decode(self._master.receive(deadline)[0]), Answer):
            pass
        assert answer.error is not None
        return answer.error.exception()

    def close(self) -> None:
        """End it, and any step that is running. Never waits."""
        while self._channels:
            self._client.discard(self._channels.pop(0))


class Leases:
    """One session's. Safe on any number of threads, and in a signal handler."""

    def __init__(self, client: MasterClient) -> None:
        self._client = client
        self._held: set[PlanId] = set()
        # Those that no step is using, the least recently used first.
        self._idle: dict[PlanId, Lease] = {}
        # How many steps of each plan could have used a lease, but had none.
        self._counts: dict[PlanId, int] = {}
        self._unreachable_until = 0.0

    def run(self, plan_id: PlanId, feeds: list[Any], deadline: float | None) -> list[Any] | None:
        """Return a step's results, or None if it has not started and must go through the master."""
        if self._client.closed or not can_relay(feeds):
            return None
        if deadline is not None and deadline <= time.monotonic():
            return None
        lease = self._idle.pop(plan_id, None)
        if lease is None and not self._is_due(plan_id, deadline):
            return None
        keep = False
        try:
            if lease is None:
                lease = Lease(self._client, plan_id)
                if not self._take(plan_id, lease, len(feeds)):
                    return None
            results = lease.run(feeds, deadline)
            keep = results is not None and can_relay(results)
            return results
        finally:
            if keep and lease is not None:
                self._idle[plan_id] = lease
                if self._client.closed:
                    self.close()
            else:
                self._end(plan_id, lease)

    def note_results(self, plan_id: PlanId, results: list[Any]) -> None:
        """A step has run through the master. Large fetches travel better that way."""
        if not can_relay(results):
            self._counts.pop(plan_id, None)

    def _is_due(self, plan_id: PlanId, deadline: float | None) -> bool:
        """Only at powers of two, so that refusals and leases that do not last cost ever less."""
        if plan_id in self._held:
            return False
        if len(self._counts) >= _MAX_COUNTED_PLANS:
            self._counts.clear()
        count = self._counts.get(plan_id, 0)
        is_due = count >= STEPS_BEFORE_LEASE and not count & (count - 1)
        if is_due and deadline is not None and deadline < time.monotonic() + _LONGEST_TAKING_S:
            return False
        self._counts[plan_id] = count + 1
        return is_due and time.monotonic() >= self._unreachable_until

    def _take(self, plan_id: PlanId, lease: Lease, feed_count: int) -> bool:
        self._held.add(plan_id)
        if not lease.take(feed_count):
            return False
        try:
            lease.connect()
        except (errors.OpError, OSError):
            self._unreachable_until = time.monotonic() + _UNREACHABLE_S
            return False
        for own in list(self._idle)[: max(len(self._held) - MAX_LEASES, 0)]:
            self._end_idle(own)
        return True

    def _end_idle(self, plan_id: PlanId) -> None:
        if (lease := self._idle.pop(plan_id, None)) is not None:
            self._end(plan_id, lease)

    def _end(self, plan_id: PlanId, lease: Lease | None) -> None:
        if lease is not None:
            lease.close()
        self._held.discard(plan_id)

    def close(self) -> None:
        """End the leases that no step is using. Never waits."""
        for plan_id in list(self._idle):
            self._end_idle(plan_id)
