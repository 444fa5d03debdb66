"""The master's connections: which message goes where, and what a lost link means."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphspan import errors
from graphspan.master import printed
from graphspan.master.admin.logbook import Logbook
from graphspan.master.admin.memory import with_holders
from graphspan.master.admin.oversight import Oversight
from graphspan.master.admin.resizing import Provider, Resizer
from graphspan.master.leases import Leases, lost_link
from graphspan.master.placing.locations import VariableLocator
from graphspan.master.registry import PlanRegistry
from graphspan.master.requests import Requests
from graphspan.master.sessions import Sessions
from graphspan.master.steps import Steps
from graphspan.master.tasks import RemoteTask
from graphspan.protocol import admin, messages
from graphspan.protocol.events import Reading
from graphspan.protocol.messages import DONE, GATHERED, RUN
from graphspan.protocol.requests import Answer, Server
from graphspan.protocol.typed import decode, unknown
from graphspan.wire.address import Address
from graphspan.wire.framing.frames import Message, ProtocolError
from graphspan.wire.framing.link import Link, ignore
from graphspan.wire.loop.event_loop import Coroutine, Loop
from graphspan.wire.loop.threads import WorkThread
from graphspan.wire.memory.pool import BufferPool


class Master:
    """Serves clients and workers over any links. All its methods run on the loop."""

    def __init__(
        self,
        loop: Loop,
        pool: BufferPool,
        devices: Mapping[str, Sequence[str]],
        watch: Callable[[Link, Address], None] | None = None,
        heartbeat_timeout_s: float = math.inf,
        *,
        isolate: bool = False,
        provider: Provider | None = None,
    ) -> None:
        """`devices` names each task's devices. For `watch`, see `Endpoint.watch`.

        With `isolate`, sessions share no variables. Without a `provider`, it cannot be resized.
        """
        self._loop = loop
        self._watch = watch
        self._planning = WorkThread("graphspan-planner")
        self._tasks = tasks = {name: RemoteTask(loop, name, own) for name, own in devices.items()}
        self._locator = VariableLocator(
            lambda: {name: task.traits for name, task in tasks.copy().items()},
            devices,
            heartbeat_timeout_s,
        )
        self._steps = Steps(loop)
        self._plans = PlanRegistry(self._tasks, self._steps, self._planning, self._locator)
        self._leases = leases = Leases(tasks, self._steps, self._plans.registered)
        planning = self._plans, self._planning, self._locator
        self._sessions = sessions = Sessions(pool, tasks, *planning, isolate)
        self._resizer = Resizer(loop, tasks, sessions, self._plans, provider)
        self.logbook = Logbook(tasks, self._locator.incarnation)
        oversight = Oversight(tasks, sessions, self._steps, leases)
        self._server = Server(
            loop,
            *Requests(loop, tasks, sessions, self._steps, leases, *planning).routes,
            admin.Resize.served_by(self._resizer.resize),
            admin.ListSessions.served_by(oversight.list_sessions),
            admin.CancelSteps.served_by(oversight.cancel_steps),
            admin.CloseSession.served_by(oversight.close_session),
            admin.Adopt.served_by(oversight.adopt),
            admin.ReadLog.served_by(self.logbook.read),
        )

    def accept(self, link: Link) -> None:
        """Serve a new connection. It is a client's, unless it asks to join as a task."""
        link.on_message = functools.partial(self._on_client_message, link)
        link.on_close = functools.partial(self._on_client_lost, link)

    def stop(self) -> None:
        """End the planning thread."""
        self._planning.stop()

    def readings(self) -> list[Reading]:
        """For the metrics. Each step's duration is given once at most."""
        readings = [
            Reading("sessions", len(self._sessions.by_id)),
            *self._steps.outcomes.readings(),
        ]
        for name, task in self._tasks.items():
            readings.append(Reading("task_up", task.link is not None, (name,)))
            readings.append(Reading("task_restarts", task.restarts, (name,)))
            if task.link is not None:
                readings.append(Reading("sent_bytes", task.link.sent_bytes, ("master", name)))
        return readings

    def _on_client_message(self, client: Link, message: Message, arrays: list[Any]) -> None:
        if message[0] == RUN:
            run: messages.Run = message
            _, plan_id, timeout_s = run
            plan = self._plans.registered.get(plan_id)
            if plan is None or plan.missing:
                messages.Stale().send(client)
            elif len(arrays) != plan.feed_count:
                raise ProtocolError("a step has the wrong number of feeds")
            else:
                self._steps.start(plan, client, timeout_s, arrays)
        elif not self._server.serve(client, message, arrays):
            match decode(message):
                case messages.EndLease() as request:
                    self._leases.end(client, request)
                case admin.Timed(seconds=seconds):
                    self._steps.outcomes.durations_s.append(float(seconds))
                case messages.Join() as worker:
                    self._join(client, worker)
                case _:
                    raise unknown(message)

    def _on_client_lost(self, client: Link) -> None:
        gone = errors.CancelledError(message="the client has gone")
        self._steps.abort_where(lambda step: step.client is client, gone)
        self._steps.outcomes.ended_leases.pop(client, None)
        self._sessions.close_those_of(client)
        self._resizer.cancel_for(client)

    def _join(self, link: Link, worker: messages.Join) -> None:
        task = self._tasks.get(worker.task) or self._resizer.newcomers.get(worker.task)
        if task is None:
            link.on_message = ignore  # It has been removed. If we hung up, it would dial again.
            return
        if task.link is not None:
            task.link.close()
        task.join(link, worker, self._locator.incarnation)
        variables = [own for own in worker.variables if own.container not in task.missed_resets]
        learnt = self._planning.submit(self._locator.learn, task.name, variables)
        self._loop.spawn(self._plans.spread(learnt, [task]))
        if task.missed_resets:
            self._loop.spawn(task.reset(list(task.missed_resets)))
        link.on_message = functools.partial(self._on_worker_message, task)
        link.on_close = functools.partial(self._on_worker_lost, task)
        link.patience_s = None  # Heartbeats tell whether the rest of a message will come.
        if self._watch is not None and worker.address is not None:
            self._watch(link, worker.address)

    def _on_worker_message(self, task: RemoteTask, message: Message, arrays: list[Any]) -> None:
        if message[0] == DONE:
            done: messages.Done = message
            self._steps.take_report(done[1], task, arrays)
            return
        if message[0] == GATHERED:
            gathered: messages.Gathered = message
            _, _, step_id, count, results = gathered
            self._steps.take_reports(step_id, count, results, arrays)
            return
        match decode(message):
            case Answer() as answer:
                task.take_answer(answer)
            case messages.StepFailed(step=step_id, error=error):
                self._loop.spawn(self._on_step_failed(task, step_id, error.exception()))
            case admin.Logged(line=line):
                self.logbook.add(line)
            case messages.PeerLost(peer=peer, cause=cause):
                self._on_peer_lost(task, peer, cause)
            case messages.Holds(session=session, one_shots=one_shots):
                task.sessions[session] = one_shots
            case messages.Printed() as output:
                printed.pass_on(self._steps, self._plans.registered.values(), output)
            case messages.Warned(text=text):
                self._warn(task, text)
            case _:
                raise unknown(message)

    def _on_step_failed(
        self, task: RemoteTask, step_id: messages.StepId, error: errors.OpError
    ) -> Coroutine[None]:
        error = yield from with_holders(error, task, self._sessions.by_id)
        if (step := self._steps.find(step_id)) is not None:
            self._steps.abort(step, error, task)

    def _warn(self, task: RemoteTask, text: str) -> None:
        steps = reversed(self._steps.in_flight())  # An open step is surer to be read than a lease.
        users = {s.plan.session: s.client for s in steps if task in s.plan.tasks}
        for client in users.values():
            messages.Warned(f"{task.name}: {text}").send(client)

    def _on_peer_lost(self, task: RemoteTask, peer: str, cause: str | None) -> None:
        error = lost_link(task.name, peer, cause)
        self._leases.end_between(task.name, peer, error)
        self._plans.drop_where(lambda plan: peer in plan.peers.get(task, ()), error)

    def _on_worker_lost(self, task: RemoteTask) -> None:
        task.lose()
        self._plans.drop_where(lambda plan: task in plan.tasks, task.unavailable())
