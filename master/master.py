"""The master's connections: which message goes where, and what a lost link means."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphspan import errors
from graphspan.master import printed
from graphspan.master.placing.locations import VariableLocator
from graphspan.master.registry import PlanRegistry
from graphspan.master.requests import Requests
from graphspan.master.steps import Steps
from graphspan.master.tasks import RemoteTask
from graphspan.protocol import messages
from graphspan.protocol.messages import DONE, RUN
from graphspan.protocol.placement import TaskTraits, VariableLocation
from graphspan.wire.address import Address
from graphspan.wire.framing.frames import Message, ProtocolError
from graphspan.wire.framing.link import Link
from graphspan.wire.loop.event_loop import Loop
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
    ) -> None:
        """`devices` names each task's devices. For `watch`, see `Endpoint.watch`."""
        self._watch = watch
        self._planning = WorkThread("graphspan-planner")
        self._tasks = tasks = {name: RemoteTask(name, own) for name, own in devices.items()}
        self._locator = VariableLocator(
            lambda: {name: task.traits for name, task in tasks.items()}, devices
        )
        self._steps = Steps(loop)
        self._plans = PlanRegistry(self._tasks, self._steps, self._planning)
        self._requests = Requests(
            loop, pool, self._tasks, self._steps, self._plans, self._planning, self._locator
        )

    def accept(self, link: Link) -> None:
        """Serve a new connection. It is a client's, unless it asks to join as a task."""
        link.on_message = functools.partial(self._on_client_message, link)
        link.on_close = functools.partial(self._on_client_lost, link)

    def stop(self) -> None:
        """End the planning thread."""
        self._planning.stop()

    def _on_client_message(self, client: Link, message: Message, arrays: list[Any]) -> None:
        if message[0] == RUN:
            plan = self._plans.registered.get(message[1])
            if plan is None or plan.missing:
                client.send((messages.STALE,))
            elif len(arrays) != plan.feed_count:
                raise ProtocolError("a step has the wrong number of feeds")
            else:
                self._steps.start(plan, client, message[2], arrays)
        elif message[0] == messages.JOIN:
            self._join(client, *message[1:])
        else:
            self._requests.serve(client, message, arrays)

    def _on_client_lost(self, client: Link) -> None:
        gone = errors.CancelledError(message="the client has gone")
        self._steps.abort_where(lambda step: step.client is client, gone)
        self._requests.close_sessions_of(client)

    def _join(
        self,
        link: Link,
        name: str,
        pid: int,
        address: tuple[str, int] | None,
        traits: tuple[Any, ...],
        incarnation: int,
        restarts: int,
        locations: Sequence[tuple[Any, ...]],
    ) -> None:
        task = self._tasks[name]
        if task.link is not None:
            task.link.close()
        task.pid, task.address, task.traits = pid, address, TaskTraits(*traits)
        self._planning.submit(
            self._locator.learn, name, [VariableLocation(*location) for location in locations]
        )
        task.join(link, incarnation, restarts, self._locator.incarnation)
        link.on_message = functools.partial(self._on_worker_message, task)
        link.on_close = functools.partial(self._on_worker_lost, task)
        link.patience_s = None  # Heartbeats tell whether the rest of a message will come.
        if self._watch is not None and address is not None:
            self._watch(link, Address(*address))

    def _on_worker_message(self, task: RemoteTask, message: Message, arrays: list[Any]) -> None:
        kind = message[0]
        if kind == DONE:
            self._steps.take_report(message[1], task, arrays)
        elif kind == messages.ANSWER:
            task.take_answer(*message[1:])
        elif kind == messages.STEP_FAILED:
            if (step := self._steps.open.get(message[1])) is not None:
                self._steps.abort(step, messages.decode_error(message[2]))
        elif kind == messages.PEER_LOST:
            self._on_peer_lost(task, *message[1:])
        elif kind == messages.HOLDS:
            task.sessions[message[1]] = message[2]
        elif kind == messages.PRINTED:
            printed.pass_on(self._steps, self._plans.registered, *message[1:])
        elif kind == messages.WARNED:
            self._warn(task, message[1])
        else:
            raise ProtocolError(f"unknown message {kind!r}")

    def _warn(self, task: RemoteTask, text: str) -> None:
        users = {
            s.plan.session: s.client for s in self._steps.open.values() if task in s.plan.tasks
        }
        for client in users.values():
            client.send((messages.WARNED, f"{task.name}: {text}"))

    def _on_peer_lost(self, task: RemoteTask, peer: str, cause: str | None) -> None:
        error = errors.UnavailableError(
            message=f"{peer} is down or cut off: {task.name} lost its connection to it"
            f"{f' ({cause})' if cause else ''}.",
            remedy="run the step again once the task is back.",
        )
        self._plans.drop_where(lambda plan: peer in plan.peers.get(task, ()), error)

    def _on_worker_lost(self, task: RemoteTask) -> None:
        task.lose()
        self._plans.drop_where(lambda plan: task in plan.tasks, task.unavailable())
