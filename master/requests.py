"""What a session can ask of the master, apart from running a step."""

import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Mapping, Sequence
from typing import cast

from graphspan import errors
from graphspan.master.admin.memory import with_holders
from graphspan.master.leases import Leases
from graphspan.master.placing.locations import VariableLocator
from graphspan.master.registry import PlanRegistry
from graphspan.master.sessions import Sessions
from graphspan.master.steps import Steps
from graphspan.master.tasks import RemoteTask, answers
from graphspan.protocol import messages
from graphspan.protocol.codec import decode_nodes
from graphspan.protocol.collector import collector_paused
from graphspan.protocol.messages import Process, TaskPlans
from graphspan.protocol.placement import Preview
from graphspan.protocol.settings import task_of
from graphspan.wire.framing.link import Link
from graphspan.wire.loop.event_loop import Coroutine, Loop, wait_for
from graphspan.wire.loop.threads import WorkThread


class Requests:
    """Used only on the loop."""

    def __init__(
        self,
        loop: Loop,
        tasks: Mapping[str, RemoteTask],
        sessions: Sessions,
        steps: Steps,
        leases: Leases,
        plans: PlanRegistry,
        planning: WorkThread,
        locator: VariableLocator,
    ) -> None:
        self._loop = loop
        self._tasks = tasks
        self._sessions = sessions
        self._steps = steps
        self._plans = plans
        self._leases = leases
        self._planning = planning
        self._locator = locator
        self.routes = (
            messages.Open.served_by(sessions.open),
            messages.Close.served_by(sessions.close),
            messages.Extend.served_by(self._extend),
            messages.Prepare.served_by(self._prepare),
            messages.Upload.served_by(self._upload),
            messages.TakeLease.served_by(leases.grant),
            messages.Describe.served_by(self._describe),
            messages.Explain.served_by(self._explain),
            messages.Clocks.served_by(self._clocks),
            messages.Clock.served_by(lambda client, request: time.perf_counter()),
            messages.ListDevices.served_by(self._list_devices),
            messages.IsIsolated.served_by(
                lambda _, own: sessions.get(own.session).settings.isolate
            ),
            messages.OpenSteps.served_by(self._open_steps),
            messages.Reset.served_by(self._reset),
            messages.Status.served_by(self._status),
            messages.Variables.served_by(self._variables),
            messages.FreeArrays.served_by(self._free_arrays),
        )

    def _extend(self, client: Link, request: messages.Extend) -> Coroutine[None]:
        planner = self._sessions.get(request.session).planner

        @collector_paused()
        def extend() -> None:
            planner.extend(decode_nodes(*request.arrays), request.last)

        yield self._planning.submit(extend)

    def _prepare(self, client: Link, request: messages.Prepare) -> Coroutine[messages.Prepared]:
        session = self._sessions.get(request.session)
        try:
            wanted = request.key, request.shapes, request.arrays
            plan = yield from self._plans.prepare(session, *wanted)
        except errors.OpError as error:
            self._steps.outcomes.note_refusal(session, error)
            raise
        return messages.Prepared(
            plan.id, list(plan.missing), plan.one_shots, plan.locations, plan.parts
        )

    def _upload(self, client: Link, part: messages.Upload) -> Coroutine[None]:
        explain = functools.partial(with_holders, sessions=self._sessions.by_id)
        return self._plans.upload(part, explain)

    def _describe(self, client: Link, request: messages.Describe) -> Coroutine[TaskPlans]:
        session = self._sessions.get(request.session)
        plan = yield from self._plans.prepare(session, request.key, request.shapes)
        return TaskPlans(list(plan.encoded.values()), {})

    def _explain(self, client: Link, request: messages.Explain) -> Coroutine[Preview]:
        preview = collector_paused()(self._sessions.get(request.session).planner.preview)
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
            return self._sessions.devices
        return self._sessions.get(request.session).planner.devices.names

    def _open_steps(
        self, client: Link, request: messages.OpenSteps
    ) -> Coroutine[Sequence[messages.StepId]]:
        session = self._sessions.get(request.session)
        return list((yield from self._leases.running_steps(session)))

    def _reset(self, client: Link, request: messages.Reset) -> Coroutine[None]:
        resets = [task.reset(request.containers) for task in self._tasks.values()]
        yield from wait_for(list(map(self._loop.spawn, resets)))
        yield self._planning.submit(self._locator.forget, request.containers)

    def _status(self, client: Link, request: messages.Status) -> Coroutine[Sequence[Process]]:
        import psutil  # Not with `import graphspan`, which has to be quick.

        processes = [Process("master", None, os.getpid(), True, None, {})] + [
            Process(task.name, task.address, task.pid, task.link is not None, task.restarts, {})
            for task in self._in_order()
        ]
        if not request.with_counts:
            return processes
        counts = yield from answers(self._tasks.values(), messages.Count(), briefly=True)
        counts["master"] = {
            "memory_bytes": psutil.Process().memory_info().rss,
            "sessions": len(self._sessions.by_id),
            "plans": len(self._plans.registered),
            "steps": len(self._steps.open),
            "leased_plans": len(self._steps.leases),
            "leases": sum(task.link.lease_count for task in self._tasks.values() if task.link),
        }
        return [process._replace(counts=counts.get(process.name, {})) for process in processes]

    def _in_order(self) -> list[RemoteTask]:
        names = dict.fromkeys(map(task_of, self._sessions.devices))
        return [self._tasks[name] for name in names]

    def _variables(
        self, client: Link, request: messages.Variables
    ) -> Coroutine[Sequence[messages.HeldVariable]]:
        if request.session is not None and self._sessions.get(request.session).settings.isolate:
            request = dataclasses.replace(request, shared=False)
        by_task = yield from answers(self._tasks.values(), request)
        return [variable for own in by_task.values() for variable in own]

    def _free_arrays(self, client: Link, request: messages.FreeArrays) -> Coroutine[None]:
        """The next step may reach a task by another way, and must find room under its limit."""
        holders = [task for task in self._tasks.values() if request.session in task.sessions]
        for task, answer in [(task, task.ask(request)) for task in holders]:
            if task.traits.memory_limit or task.traits.device_memory:
                with contextlib.suppress(errors.UnavailableError):
                    yield answer
