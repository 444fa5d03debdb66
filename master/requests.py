"""Everything that a client can ask of the master, apart from running a step."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Mapping, Sequence
from typing import cast

from graphspan import errors
from graphspan.master.leases import Leases
from graphspan.master.placing.locations import VariableLocator
from graphspan.master.planning.planner import Planner
from graphspan.master.plans import MasterSession
from graphspan.master.registry import PlanRegistry
from graphspan.master.steps import Steps
from graphspan.master.tasks import RemoteTask
from graphspan.placement.rules.devices import DeviceSet
from graphspan.protocol import messages
from graphspan.protocol.codec import decode_nodes
from graphspan.protocol.collector import collector_paused
from graphspan.protocol.messages import Process, TaskPlans
from graphspan.protocol.placement import Preview
from graphspan.protocol.requests import R, Request, Server
from graphspan.protocol.settings import default_task
from graphspan.wire import limits
from graphspan.wire.framing.link import Link
from graphspan.wire.loop.event_loop import Coroutine, Loop, wait_for
from graphspan.wire.loop.threads import WorkThread
from graphspan.wire.memory.pool import BufferPool


class Requests:
    """Used only on the loop."""

    def __init__(
        self,
        loop: Loop,
        pool: BufferPool,
        tasks: Mapping[str, RemoteTask],
        steps: Steps,
        plans: PlanRegistry,
        leases: Leases,
        planning: WorkThread,
        locator: VariableLocator,
    ) -> None:
        self._loop = loop
        self._pool = pool
        self._tasks = tasks
        self._devices = [device for task in tasks.values() for device in task.devices]
        self._steps = steps
        self._plans = plans
        self._leases = leases
        self._planning = planning
        self._locator = locator
        self._sessions: dict[int, MasterSession] = {}
        self._openers: dict[MasterSession, Link] = {}
        self.server = Server(
            loop,
            messages.Open.served_by(self._open),
            messages.Close.served_by(self._close),
            messages.Extend.served_by(self._extend),
            messages.Prepare.served_by(self._prepare),
            messages.Upload.served_by(plans.upload),
            messages.TakeLease.served_by(leases.grant),
            messages.Describe.served_by(self._describe),
            messages.Explain.served_by(self._explain),
            messages.Clocks.served_by(self._clocks),
            messages.Clock.served_by(lambda client, request: time.perf_counter()),
            messages.ListDevices.served_by(self._list_devices),
            messages.OpenSteps.served_by(self._open_steps),
            messages.Reset.served_by(self._reset),
            messages.Status.served_by(self._status),
            messages.Variables.served_by(self._variables),
            messages.FreeArrays.served_by(self._free_arrays),
        )

    def close_sessions_of(self, client: Link) -> None:
        """End the sessions that were opened over this link."""
        for session, opener in list(self._openers.items()):
            if opener is client:
                self._close(client, messages.Close(session.id))

    def _session(self, session_id: int) -> MasterSession:
        if session_id not in self._sessions:
            raise errors.AbortedError(message="the master no longer has this session")
        return self._sessions[session_id]

    def _open(self, client: Link, request: messages.Open) -> messages.Opened:
        if len(self._sessions) >= limits.MAX_SESSIONS:
            raise limits.refusal(
                "open sessions on this cluster",
                limits.MAX_SESSIONS,
                "close those that you no longer use",
            )
        settings = request.settings
        former_id, former_master = request.former or (None, None)
        task = settings.default_task or default_task(self._tasks)
        if task not in self._tasks:
            raise errors.InvalidArgumentError(
                message=f"the target names {task}, but the cluster has {', '.join(self._tasks)}"
            )
        devices = DeviceSet(self._devices, task, settings.device_filters)
        # This master knows better than a session that it has lost: its variables may have moved.
        kept = () if former_master == self._locator.incarnation else request.locations
        planner = Planner(devices, settings, self._locator, kept)
        session = MasterSession(
            settings, planner, None if former_id in self._sessions else former_id
        )
        self._sessions[session.id] = session
        self._openers[session] = client
        return messages.Opened(session.id, self._locator.incarnation)

    def _close(self, client: Link, request: messages.Close) -> None:
        session = self._session(request.session)
        del self._sessions[session.id], self._openers[session]
        session.closed = True
        self._planning.put(session.planner.close)
        closed = errors.CancelledError(message="the session was closed")
        self._plans.drop_where(lambda plan: plan.session is session, closed)
        for task in self._tasks.values():
            task.tell(messages.DropSession(session.id))
        self._pool.trim()

    def _extend(self, client: Link, request: messages.Extend) -> Coroutine[None]:
        planner = self._session(request.session).planner

        @collector_paused()
        def extend() -> None:
            planner.extend(decode_nodes(*request.arrays), request.last)

        yield self._planning.submit(extend)

    def _prepare(self, client: Link, request: messages.Prepare) -> Coroutine[messages.Prepared]:
        session = self._session(request.session)
        plan = yield from self._plans.prepare(session, request.key, request.shapes, request.arrays)
        return messages.Prepared(
            plan.id, list(plan.missing), plan.one_shots, plan.locations, plan.parts
        )

    def _describe(self, client: Link, request: messages.Describe) -> Coroutine[TaskPlans]:
        session = self._session(request.session)
        plan = yield from self._plans.prepare(session, request.key, request.shapes)
        return TaskPlans(list(plan.encoded.values()), {})

    def _explain(self, client: Link, request: messages.Explain) -> Coroutine[Preview]:
        preview = collector_paused()(self._session(request.session).planner.preview)
        arguments = request.signature, request.shapes, request.profile, request.stored
        made = self._planning.submit(preview, *arguments)
        return cast(Preview, (yield made))

    def _clocks(self, client: Link, request: messages.Clocks) -> Coroutine[TaskPlans | None]:
        plan = self._plans.registered.get(request.plan)
        if plan is None:
            return None
        offsets = yield from wait_for([self._loop.spawn(t.clock_offset()) for t in plan.tasks])
        by_task = {task.name: offset for task, offset in zip(plan.tasks, offsets, strict=True)}
        return TaskPlans(list(plan.encoded.values()) if request.with_plans else (), by_task)

    def _list_devices(self, client: Link, request: messages.ListDevices) -> Sequence[str]:
        if request.session is None:
            return self._devices
        return self._session(request.session).planner.devices.names

    def _open_steps(
        self, client: Link, request: messages.OpenSteps
    ) -> Coroutine[Sequence[messages.StepId]]:
        session = self._session(request.session)
        leased = yield from self._leases.running_steps(session)
        return leased + [s.id for s in self._steps.open.values() if s.plan.session is session]

    def _reset(self, client: Link, request: messages.Reset) -> Coroutine[None]:
        resets = [task.reset(request.containers) for task in self._tasks.values()]
        yield from wait_for(list(map(self._loop.spawn, resets)))
        yield self._planning.submit(self._locator.forget, request.containers)

    def _status(self, client: Link, request: messages.Status) -> Coroutine[Sequence[Process]]:
        import psutil  # Not with `import graphspan`, which has to be quick.

        processes = [Process("master", None, os.getpid(), True, None, {})] + [
            Process(task.name, task.address, task.pid, task.link is not None, task.restarts, {})
            for task in self._tasks.values()
        ]
        if not request.with_counts:
            return processes
        counts = yield from self._answers(messages.Count())
        counts["master"] = {
            "memory_bytes": psutil.Process().memory_info().rss,
            "sessions": len(self._sessions),
            "plans": len(self._plans.registered),
            "steps": len(self._steps.open),
            "leased_plans": len(self._steps.leases),
            "leases": sum(task.link.lease_count for task in self._tasks.values() if task.link),
        }
        return [process._replace(counts=counts.get(process.name, {})) for process in processes]

    def _variables(
        self, client: Link, request: messages.Variables
    ) -> Coroutine[Sequence[messages.HeldVariable]]:
        if request.session is not None and self._session(request.session).settings.isolate:
            request = dataclasses.replace(request, shared=False)
        by_task = yield from self._answers(request)
        return [variable for own in by_task.values() for variable in own]

    def _free_arrays(self, client: Link, request: messages.FreeArrays) -> Coroutine[None]:
        """The next step may reach a task by another way, and must find room under its limit."""
        holders = [task for task in self._tasks.values() if request.session in task.sessions]
        for task, answer in [(task, task.ask(request)) for task in holders]:
            if task.traits.memory_limit or task.traits.device_memory:
                with contextlib.suppress(errors.UnavailableError):
                    yield answer

    def _answers(self, request: Request[R]) -> Coroutine[dict[str, R]]:
        """The answer of each task that is up, and stays up until it has answered."""
        answers = {}
        for name, answer in [(task.name, task.ask(request)) for task in self._tasks.values()]:
            with contextlib.suppress(errors.UnavailableError):
                answers[name] = yield answer
        return answers
