"""A worker's connections: what it does with each message."""

import functools
import os
import time
import weakref
from collections.abc import Callable, Generator, Sequence
from typing import Any

from graphspan.protocol import messages
from graphspan.protocol.codec import decode_task_plan
from graphspan.protocol.collector import collector_paused
from graphspan.protocol.messages import START, TENSOR
from graphspan.protocol.settings import SessionSettings
from graphspan.wire.address import Address
from graphspan.wire.frames import Arrays, Message, ProtocolError
from graphspan.wire.link import Link
from graphspan.wire.loop import Loop, Task
from graphspan.wire.pool import BufferPool
from graphspan.wire.threads import WorkThread
from graphspan.worker.exports import Exports
from graphspan.worker.hosted import Host, HostedNodes
from graphspan.worker.imports import Imports
from graphspan.worker.peers import Connect, Peers
from graphspan.worker.plan import Binding, Constant, Plan, SessionState, TaskResources
from graphspan.worker.run import Step
from graphspan.worker.variables import VariableStore


class Worker:
    """Serves one task over any links. All its methods run on the loop."""

    def __init__(
        self,
        loop: Loop,
        pool: BufferPool,
        task: str,
        devices: Sequence[str],
        connect: Connect | None = None,
        *,
        allow_py_func: bool = True,
    ) -> None:
        """`connect` opens links to other tasks; a worker that is alone needs none.

        Without `allow_py_func`, it refuses every plan that would load a client's Python.
        """
        self._loop = loop
        self._compiling = WorkThread("graphspan-compiler")
        threads = {device: WorkThread(f"graphspan-{device}") for device in devices}
        constants: weakref.WeakValueDictionary[bytes, Constant] = weakref.WeakValueDictionary()
        self._task = TaskResources(task, pool, threads, constants, self._send_locally)
        self._shared_variables = VariableStore(task, pool)
        self._peers = Peers(task, connect, self._on_peer_lost)
        self._exports = Exports(loop, task)
        self._host = Host(loop, self._exports, Imports(loop, self._exports, connect), allow_py_func)
        self._master: Link | None = None
        self._sessions: dict[int, SessionState] = {}
        self._plans: dict[int, Plan] = {}
        self._steps: dict[int, Step] = {}
        # From the latest abort: every step below the horizon has ended, except those listed.
        self._horizon = 0
        self._open_below_horizon: frozenset[int] = frozenset()
        self._handlers: dict[int, Callable[..., Any]] = {
            messages.REGISTER: self._register,
            messages.STORE: self._store,
            messages.ABORT: self._abort,
            messages.CLEAR: self._clear,
            messages.COUNT: self._count,
            messages.CLOCK: time.perf_counter,
        }

    def join(self, master: Link, address: Address | None = None) -> None:
        """Report to a master. `address` is where other tasks reach this one."""
        self._master = master
        self._exports.address = address
        master.on_message = self._on_master_message
        master.send((messages.JOIN, self._task.name, os.getpid(), address))

    def leave(self) -> None:
        """Forget the master, with its sessions and steps. Shared variables stay."""
        self._master = None
        while self._steps:
            self._steps.popitem()[1].abort()
        self._plans.clear()
        while self._sessions:
            self._sessions.popitem()[1].hosted.close()
        self._horizon = 0

    def accept_peer(self, link: Link) -> None:
        """Take tensors from another task, or the requests of its pipelines."""
        link.on_message = functools.partial(self._on_first_message, link)

    def _on_first_message(self, link: Link, message: Message, arrays: Arrays) -> None:
        if message[0] == messages.STREAMS:
            self._exports.accept(link)
        else:
            link.on_message = self._on_tensor
            self._on_tensor(message, arrays)

    def stop(self) -> None:
        """Leave, free the variables, and end the threads."""
        self.leave()
        self._exports.close()
        self._shared_variables.initialized.clear()
        for thread in (self._compiling, *self._task.device_threads.values()):
            thread.stop()

    # Steps

    def _on_tensor(self, message: Message, arrays: Arrays) -> None:
        kind, plan_id, step_id, key = message
        if kind != TENSOR:
            raise ProtocolError(f"unknown message {kind!r}")
        plan = self._plans.get(plan_id)
        if plan is None:
            return
        value = arrays[0] if arrays else None
        step = self._steps.get(step_id)
        if step is not None:
            step.inbox[key] = value
            run = step.waiting.pop(key, None)
            if run is not None:
                run.advance(True)
        elif step_id >= self._horizon or step_id in self._open_below_horizon:
            step = plan.new_step(step_id, plan, self._steps)
            step.inbox[key] = value
            if plan.starts_on_tensor:
                step.start([])

    def _send_locally(self, message: Message, arrays: Arrays, share: bool, more: bool) -> None:
        self._loop.call_soon(self._on_tensor, message, arrays)

    def _on_master_message(self, message: Message, arrays: list[Any]) -> None:
        kind = message[0]
        if kind == START:
            _, plan_id, step_id = message
            if step_id >= self._horizon or step_id in self._open_below_horizon:
                plan = self._plans[plan_id]
                step = self._steps.get(step_id) or plan.new_step(step_id, plan, self._steps)
                step.start(arrays)
        elif kind == messages.DROP_PLAN:
            self._plans.pop(message[1], None)
        elif kind == messages.DROP_SESSION:
            if (session := self._sessions.pop(message[1], None)) is not None:
                session.hosted.close()
                del session  # Its variables go back to the pool.
                self._task.pool.trim()
        else:
            self._loop.spawn(self._answer(message[1], self._handlers[kind], *message[2:], *arrays))

    def _on_peer_lost(self, peer: str) -> None:
        if self._master is not None:
            self._master.send((messages.PEER_LOST, peer))

    # Requests. A handler returns its result, or is a `Task` if it has to wait.

    def _answer(self, request: int, handler: Callable[..., Any], *args: Any) -> Task[None]:
        master = self._master
        assert master is not None
        try:
            result = handler(*args)
            if isinstance(result, Generator):
                result = yield from result
            master.send((messages.ANSWER, request, None, result))
        except Exception as error:
            master.send((messages.ANSWER, request, messages.encode_error(error), None))

    def _register(
        self, plan_id: int, session_id: int, fields: Any, peers: Any, traced: bool, data: Any
    ) -> Task[list[bytes]]:
        master, task, settings = self._master, self._task, SessionSettings(*fields)
        assert master is not None
        if session_id not in self._sessions:
            private = VariableStore(task.name, task.pool)
            variables = private if settings.isolate else self._shared_variables
            self._sessions[session_id] = SessionState(variables, {}, HostedNodes(self._host))
        session = self._sessions[session_id]
        share = settings.share_memory
        links = {}
        for peer, address in peers:
            links[peer] = yield from self._peers.link_to(peer, Address(*address), share)
        binding = Binding(plan_id, share, task, session, master, links)

        @collector_paused()
        def compile_plan() -> Plan:
            return Plan(decode_task_plan(data), binding, traced)

        plan: Plan = yield self._compiling.submit(compile_plan)
        if master is self._master:
            self._plans[plan_id] = plan
        return [digest for digest, constant in plan.constants.items() if constant.value is None]

    def _store(self, plan_id: int, digest: bytes, value: Any) -> Task[None]:
        def keep(constant: Constant) -> None:
            # What arrived may lie in the client's memory.
            copy = self._task.pool.copy(value, shared=True)
            copy.flags.writeable = False
            constant.value = copy

        if plan_id in self._plans:
            yield self._compiling.submit(keep, self._plans[plan_id].constants[digest])

    def _abort(self, step_id: int, horizon: int, still_open: tuple[int, ...]) -> None:
        self._horizon, self._open_below_horizon = horizon, frozenset(still_open)
        if (step := self._steps.pop(step_id, None)) is not None:
            step.abort()

    def _clear(self, containers: tuple[str, ...]) -> Task[None]:
        yield self._compiling.submit(self._shared_variables.clear, containers)
        self._task.pool.trim()

    def _count(self) -> dict[str, int]:
        assert self._master is not None
        return {
            "sessions": len(self._sessions),
            "plans": len(self._plans),
            "steps": len(self._steps),
            "constants": len(self._task.constants),
            "iterators": sum(session.hosted.iterator_count for session in self._sessions.values()),
            "streams": self._exports.stream_count,
            "leases": sum(own.lease_count for own in (self._peers, self._master, self._exports)),
        }
