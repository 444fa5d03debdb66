"""Everything that a client can ask of the master, apart from running a step."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from graphspan import errors
from graphspan.master.passes.prune import Signature
from graphspan.master.placing.locations import VariableLocator
from graphspan.master.planning.planner import Planner
from graphspan.master.plans import MasterSession, PlanKey
from graphspan.master.registry import PlanRegistry
from graphspan.master.steps import Steps
from graphspan.master.tasks import RemoteTask
from graphspan.placement.rules.devices import DeviceSet
from graphspan.protocol import messages
from graphspan.protocol.codec import decode_nodes
from graphspan.protocol.collector import collector_paused
from graphspan.protocol.placement import FeedShapes, Profile
from graphspan.protocol.settings import SessionSettings, default_task
from graphspan.wire import limits
from graphspan.wire.framing.frames import Arrays, Message, ProtocolError, unpacked
from graphspan.wire.framing.link import Link
from graphspan.wire.loop.event_loop import Coroutine, Loop, outcome_of, wait_for
from graphspan.wire.loop.threads import WorkThread
from graphspan.wire.memory.pool import BufferPool


class _Reply(NamedTuple):
    results: tuple[Any, ...] = ()
    arrays: Arrays = ()
    kind: int = messages.OK


class Requests:
    """Used only on the loop. A handler returns its reply, or is a `Coroutine` if it has to wait."""

    def __init__(
        self,
        loop: Loop,
        pool: BufferPool,
        tasks: Mapping[str, RemoteTask],
        steps: Steps,
        plans: PlanRegistry,
        planning: WorkThread,
        locator: VariableLocator,
    ) -> None:
        self._loop = loop
        self._pool = pool
        self._tasks = tasks
        self._devices = [device for task in tasks.values() for device in task.devices]
        self._steps = steps
        self._plans = plans
        self._planning = planning
        self._locator = locator
        self._sessions: dict[int, MasterSession] = {}
        self._openers: dict[MasterSession, Link] = {}
        self._handlers: dict[int, Callable[..., _Reply | Coroutine[_Reply]]] = {
            messages.OPEN: self._open,
            messages.CLOSE: self._close,
            messages.EXTEND: self._extend,
            messages.PREPARE: self._prepare,
            messages.UPLOAD: self._upload,
            messages.DESCRIBE: self._describe,
            messages.EXPLAIN: self._explain,
            messages.CLOCKS: self._clocks,
            messages.CLOCK: lambda client: _Reply((time.perf_counter(),)),
            messages.LIST_DEVICES: self._list_devices,
            messages.RESET: self._reset,
            messages.STATUS: self._status,
            messages.VARIABLES: self._variables,
        }

    def serve(self, client: Link, message: Message, arrays: list[Any]) -> None:
        """Handle one request, and reply when it is done."""
        if message[0] not in self._handlers:
            raise ProtocolError(f"unknown message {message[0]!r}")
        self._loop.spawn(
            self._answer(client, self._handlers[message[0]], *message[1:], *map(unpacked, arrays))
        )

    def _answer(
        self, client: Link, handler: Callable[..., _Reply | Coroutine[_Reply]], *args: Any
    ) -> Coroutine[None]:
        try:
            reply = yield from outcome_of(handler, client, *args)
            client.send((reply.kind, *reply.results), reply.arrays, False)
        except Exception as error:
            client.send((messages.FAILED, messages.encode_error(error)))
            # The traceback and the future that carried it refer to each other, and to the arrays.
            error.__traceback__ = None

    def close_sessions_of(self, client: Link) -> None:
        """End the sessions that were opened over this link."""
        for session, opener in list(self._openers.items()):
            if opener is client:
                self._close(client, session.id)

    def _session(self, session_id: int) -> MasterSession:
        if session_id not in self._sessions:
            raise errors.AbortedError(message="the master no longer has this session")
        return self._sessions[session_id]

    def _open(
        self,
        client: Link,
        fields: tuple[Any, ...],
        former_id: int | None,
        former_master: int | None = None,
        locations: Sequence[tuple[int, str]] = (),
    ) -> _Reply:
        if len(self._sessions) >= limits.MAX_SESSIONS:
            raise limits.refusal(
                "open sessions on this cluster",
                limits.MAX_SESSIONS,
                "close those that you no longer use",
            )
        settings = SessionSettings(*fields)
        task = settings.default_task or default_task(self._tasks)
        if task not in self._tasks:
            raise errors.InvalidArgumentError(
                message=f"the target names {task}, but the cluster has {', '.join(self._tasks)}"
            )
        devices = DeviceSet(self._devices, task, settings.device_filters)
        # This master knows better than a session that it has lost: its variables may have moved.
        kept = () if former_master == self._locator.incarnation else locations
        planner = Planner(devices, settings, self._locator, kept)
        session = MasterSession(
            settings, planner, None if former_id in self._sessions else former_id
        )
        self._sessions[session.id] = session
        self._openers[session] = client
        return _Reply((session.id, self._locator.incarnation))

    def _close(self, client: Link, session_id: int) -> _Reply:
        session = self._session(session_id)
        del self._sessions[session_id], self._openers[session]
        session.closed = True
        self._planning.put(session.planner.close)
        closed = errors.CancelledError(message="the session was closed")
        self._plans.drop_where(lambda plan: plan.session is session, closed)
        for task in self._tasks.values():
            task.tell((messages.DROP_SESSION, session_id))
        self._pool.trim()
        return _Reply()

    def _extend(
        self, client: Link, session_id: int, complete: bool, data: Any
    ) -> Coroutine[_Reply]:
        planner = self._session(session_id).planner

        @collector_paused()
        def extend() -> None:
            planner.extend(decode_nodes(data), complete)

        yield self._planning.submit(extend)
        return _Reply()

    def _prepare(
        self, client: Link, session_id: int, key: Any, shapes: FeedShapes
    ) -> Coroutine[_Reply]:
        session = self._session(session_id)
        plan = yield from self._plans.prepare(session, PlanKey.decode(*key), shapes)
        return _Reply((plan.id, list(plan.missing), plan.one_shots, plan.locations))

    def _upload(self, client: Link, *part: Any) -> Coroutine[_Reply]:
        yield from self._plans.upload(*part)
        return _Reply()

    def _describe(self, client: Link, session_id: int, *key: Any) -> Coroutine[_Reply]:
        plan = yield from self._plans.prepare(self._session(session_id), PlanKey.decode(*key))
        return _Reply(arrays=list(plan.encoded.values()))

    def _explain(
        self, client: Link, session_id: int, signature: Any, shapes: FeedShapes, profile: Any
    ) -> Coroutine[_Reply]:
        preview = collector_paused()(self._session(session_id).planner.preview)
        return _Reply(
            (yield self._planning.submit(preview, Signature(*signature), shapes, Profile(*profile)))
        )

    def _clocks(self, client: Link, plan_id: int, describe: bool) -> Coroutine[_Reply]:
        plan = self._plans.registered.get(plan_id)
        if plan is None:
            return _Reply(kind=messages.STALE)
        offsets = yield from wait_for([self._loop.spawn(t.clock_offset()) for t in plan.tasks])
        by_task = {task.name: offset for task, offset in zip(plan.tasks, offsets, strict=True)}
        return _Reply((by_task,), list(plan.encoded.values()) if describe else ())

    def _list_devices(self, client: Link, session_id: int | None) -> _Reply:
        if session_id is None:
            return _Reply((self._devices,))
        return _Reply((self._session(session_id).planner.devices.names,))

    def _reset(self, client: Link, containers: tuple[str, ...]) -> Coroutine[_Reply]:
        yield from wait_for(self._ask_live_tasks(messages.CLEAR, containers).values())
        yield self._planning.submit(self._locator.forget, containers)
        return _Reply()

    def _status(self, client: Link, ask_workers: bool) -> Coroutine[_Reply]:
        import psutil  # Not with `import graphspan`, which has to be quick.

        tasks = [(t.name, t.address, t.pid, t.link is not None) for t in self._tasks.values()]
        held = (yield from self._answers(messages.COUNT)) if ask_workers else {}
        held["restarts"] = {name: task.restarts for name, task in self._tasks.items()}
        held["master"] = {
            "memory_bytes": psutil.Process().memory_info().rss,
            "sessions": len(self._sessions),
            "plans": len(self._plans.registered),
            "steps": len(self._steps.open),
            "leases": sum(task.link.lease_count for task in self._tasks.values() if task.link),
        }
        return _Reply((os.getpid(), tasks, held))

    def _variables(
        self, client: Link, session_id: int | None, names: Any, free: bool
    ) -> Coroutine[_Reply]:
        private = session_id is not None and self._session(session_id).settings.isolate
        owner = session_id if private else None
        rows = yield from self._answers(messages.VARIABLES, owner, names, free)
        return _Reply(([(task, *row) for task, own in rows.items() for row in own],))

    def _answers(self, kind: int, *args: Any) -> Coroutine[dict[str, Any]]:
        """The answer of each task that is up, and stays up until it has answered."""
        answers = {}
        for name, answer in self._ask_live_tasks(kind, *args).items():
            with contextlib.suppress(errors.UnavailableError):
                answers[name] = yield answer
        return answers

    def _ask_live_tasks(self, kind: int, *args: Any) -> dict[str, Future[Any]]:
        return {name: task.ask(kind, *args) for name, task in self._tasks.items() if task.link}
