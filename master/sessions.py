"""The open sessions, and the devices that they are given."""

import collections
from collections.abc import Mapping, Sequence
from concurrent.futures import Future

from graphspan import errors
from graphspan._wording import duration
from graphspan.master.placing.locations import VariableLocator
from graphspan.master.planning.planner import Planner
from graphspan.master.plans import MasterSession
from graphspan.master.registry import PlanRegistry
from graphspan.master.tasks import RemoteTask
from graphspan.placement.rules.devices import DeviceSet
from graphspan.protocol import admin, messages
from graphspan.protocol.events import log
from graphspan.protocol.settings import default_task
from graphspan.wire import limits
from graphspan.wire.framing.link import Link
from graphspan.wire.loop.threads import WorkThread
from graphspan.wire.memory.pool import BufferPool


class Sessions:
    """Used only on the loop."""

    def __init__(
        self,
        pool: BufferPool,
        tasks: Mapping[str, RemoteTask],
        plans: PlanRegistry,
        planning: WorkThread,
        locator: VariableLocator,
        isolate: bool,
    ) -> None:
        """With `isolate`, no session shares variables, whatever it asks for."""
        self.by_id: dict[int, MasterSession] = {}
        self.devices: Sequence[str] = [name for task in tasks.values() for name in task.devices]
        self.openers: dict[MasterSession, Link] = {}
        self._pool = pool
        self._tasks = tasks
        self._plans = plans
        self._planning = planning
        self._locator = locator
        self._isolate = isolate
        # Why somebody else closed a session. Its client would otherwise just open it again.
        self._evicted: collections.OrderedDict[int, str] = collections.OrderedDict()

    def get(self, session_id: int) -> MasterSession:
        """Raises AbortedError if its client should open it again, and else CancelledError."""
        self._check_not_evicted(session_id)
        if session_id not in self.by_id:
            raise errors.AbortedError(message="the master no longer has this session")
        return self.by_id[session_id]

    def _check_not_evicted(self, session_id: int | None) -> None:
        if session_id is not None and session_id in self._evicted:
            raise _eviction(self._evicted[session_id])

    def open(self, client: Link, request: messages.Open) -> messages.Opened:
        """See `Open`."""
        former_id, former_master = request.former or (None, None)
        self._check_not_evicted(former_id)
        if len(self.by_id) >= limits.MAX_SESSIONS:
            raise limits.refusal(
                "open sessions on this cluster",
                limits.MAX_SESSIONS,
                "close those that you no longer use; `graphspan sessions` lists them",
            )
        settings = request.settings._replace(isolate=request.settings.isolate or self._isolate)
        task = settings.default_task or default_task(self._tasks)
        if task not in self._tasks:
            raise errors.InvalidArgumentError(
                message=f"the target names {task}, but the cluster has {', '.join(self._tasks)}"
            )
        devices = DeviceSet(self.devices, task, settings.device_filters)
        # This master knows better than a session that it has lost: its variables may have moved.
        kept = () if former_master == self._locator.incarnation else request.locations
        planner = Planner(devices, settings, self._locator, kept)
        session = MasterSession(settings, planner, None if former_id in self.by_id else former_id)
        self.by_id[session.id] = session
        self.openers[session] = client
        log.info("%s opened, from %s", session, client.peer_host)
        return messages.Opened(session.id, self._locator.incarnation)

    def close(self, client: Link, request: messages.Close) -> None:
        """See `Close`."""
        self._end(self.get(request.session), "by its client", _closed())

    def close_those_of(self, client: Link) -> None:
        """End the sessions that were opened over this link."""
        for session, opener in list(self.openers.items()):
            if opener is client:
                self._end(session, "because its client has gone", _closed())

    def evict(self, session: MasterSession, by: str) -> None:
        """Close it against its client's will."""
        self._evicted[session.id] = by
        if len(self._evicted) > limits.MAX_SESSIONS:
            self._evicted.popitem(last=False)
        self._end(session, f"by {by}", _eviction(by))

    def _end(self, session: MasterSession, why: str, error: errors.OpError) -> None:
        del self.by_id[session.id], self.openers[session]
        session.closed = error
        self._planning.put(session.planner.close)
        self._plans.drop_where(lambda plan: plan.session is session, error)
        for task in self._tasks.values():
            task.tell(messages.DropSession(session.id))
        self._pool.trim()
        log.info("%s closed %s, after %s", session, why, duration(session.age_s * 1e6))

    def use_devices(self, devices: Sequence[str]) -> Future[None]:
        """Have every session plan for these from now on, and tell its client."""
        self.devices = devices
        planners = [session.planner for session in self.by_id.values()]

        def use() -> None:
            self._locator.keep_only(devices)
            for planner in planners:
                planner.use_devices(devices)

        for opener in self.openers.values():
            admin.Resized().send(opener)
        return self._planning.submit(use)


def _closed() -> errors.OpError:
    return errors.CancelledError(message="the session was closed")


def _eviction(by: str) -> errors.OpError:
    return errors.CancelledError(
        message=f"the session was closed by {by}.",
        remedy="ask them why. A new Session can be opened, but this one's Arrays and its own "
        "variables are gone.",
    )
