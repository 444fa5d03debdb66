"""A worker's connections: what it does with each message."""

import functools
import os
import secrets
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from graphspan.graph.node import Node
from graphspan.protocol import messages
from graphspan.protocol.codec import decode_task_plan
from graphspan.protocol.collector import collector_paused
from graphspan.protocol.messages import START, TENSOR
from graphspan.protocol.one_shots import one_shot_iterators
from graphspan.protocol.placement import TaskTraits
from graphspan.protocol.settings import SessionSettings
from graphspan.wire.address import Address
from graphspan.wire.framing.frames import Arrays, Message, ProtocolError
from graphspan.wire.framing.link import Link, Offer
from graphspan.wire.loop.event_loop import Coroutine, Loop, outcome_of
from graphspan.wire.loop.threads import WorkThread
from graphspan.wire.memory.pool import BufferPool
from graphspan.worker.data.exports import Exports
from graphspan.worker.data.imports import Imports
from graphspan.worker.gpu.devices import Gpus
from graphspan.worker.gpu.driver.spec import GpuSpec
from graphspan.worker.memory.budget import Budget
from graphspan.worker.memory.inventory import list_locations, list_variables
from graphspan.worker.memory.uploads import Uploads
from graphspan.worker.peers import Connect, Peers
from graphspan.worker.runtime.hosted import TaskServices
from graphspan.worker.runtime.intake import Intake
from graphspan.worker.runtime.plan import Binding, CompiledPlan, Constant, TaskResources
from graphspan.worker.runtime.run import TaskStep
from graphspan.worker.runtime.sessions import Sessions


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
        gpus: Sequence[GpuSpec] = (),
        restarted: bool = False,
        threads: int = 1,
        memory_limit: int | None = None,
    ) -> None:
        """`connect` opens links to other tasks; a worker that is alone needs none.

        Without `allow_py_func`, it refuses every plan that would load a client's Python.
        `restarted` says that another process has served the task before.
        """
        self._loop = loop
        self._compiling = WorkThread("graphspan-compiler")
        device_threads = {device: WorkThread(f"graphspan-{device}") for device in devices}
        constants: weakref.WeakValueDictionary[bytes, Constant] = weakref.WeakValueDictionary()
        budget = None if memory_limit is None else Budget(task, memory_limit)
        self._task = TaskResources(
            task,
            pool,
            device_threads,
            constants,
            self._send_locally,
            Gpus(task, gpus),
            budget=budget,
        )
        self._traits = TaskTraits("", threads, memory_limit, self._task.gpus.memory_limits)
        self._incarnation = secrets.randbits(63)
        self._intake = Intake(loop, memory_limit)
        self._uploads = Uploads(pool, budget)
        self._peers = Peers(task, connect, self._on_peer_lost)
        self._exports = Exports(loop, task)
        host = TaskServices(
            loop, self._exports, Imports(loop, self._exports, connect), allow_py_func
        )
        self._master: Link | None = None
        self._sessions = Sessions(task, pool, host, int(restarted))
        self._plans: dict[int, CompiledPlan] = {}
        self._steps: dict[int, TaskStep] = {}
        # From the latest abort: every step below the horizon has ended, except those listed.
        self._horizon = 0
        self._open_below_horizon: frozenset[int] = frozenset()
        self._handlers: dict[int, Callable[..., Any]] = {
            messages.REGISTER: self._register,
            messages.STORE_PART: self._store_part,
            messages.VARIABLES: self._variables,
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
        self._task.pool.on_shortage = lambda text: master.send((messages.WARNED, text))
        traits = self._traits._replace(host=address.host if address else "")
        identity = self._task.name, os.getpid(), address, traits, self._incarnation
        locations = list_locations(self._sessions.shared_variables)
        master.send((messages.JOIN, *identity, self._sessions.restarts, locations))

    def leave(self) -> None:
        """Drop the master's steps and plans. On joining again, it hears which sessions to keep."""
        self._master = self._task.pool.on_shortage = None
        while self._steps:
            self._steps.popitem()[1].abort()
        self._plans.clear()
        self._horizon = 0

    def accept_peer(self, link: Link) -> None:
        """Take tensors from another task, or the requests of its pipelines."""
        link.on_message = functools.partial(self._on_first_message, link)
        link.on_offer = functools.partial(self._on_offer, link)

    def _on_first_message(self, link: Link, message: Message, arrays: Arrays) -> None:
        link.patience_s = None  # A kernel may hold the peer's GIL in the middle of a message.
        if message[0] == messages.STREAMS:
            self._exports.accept(link)
        else:
            link.on_message = self._on_tensor
            self._on_tensor(message, arrays)

    def stop(self) -> None:
        """Leave, free the variables, and end the threads."""
        self.leave()
        for session_id in list(self._sessions.states):
            self._sessions.drop(session_id)
        self._exports.close()
        self._sessions.shared_variables.initialized.clear()
        for thread in (self._compiling, *self._task.device_threads.values()):
            thread.stop()
        self._task.gpus.close()

    def _trim(self) -> None:
        self._task.pool.trim()
        self._task.gpus.trim()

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
            if step.intake is not None:
                step.intake.note_arrival(step, key)
            run = step.waiting.pop(key, None)
            if run is not None:
                run.advance(True)
        elif step_id >= self._horizon or step_id in self._open_below_horizon:
            step = plan.new_step(step_id, plan, self._steps)
            step.inbox[key] = value
            if plan.starts_on_tensor:
                step.start([])

    def _on_offer(self, link: Link, offer: Offer) -> None:
        link.patience_s = None
        _, plan_id, step_id, key = offer.message
        plan, step = self._plans.get(plan_id), self._steps.get(step_id)
        is_open = step_id >= self._horizon or step_id in self._open_below_horizon
        if step is None and plan is not None and is_open:
            step = plan.new_step(step_id, plan, self._steps)
            if plan.starts_on_tensor:
                step.start([])
        if step is not None and step.alive:
            self._intake.consider(step, key, offer)
        else:
            offer.decline()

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
            if self._sessions.drop(message[1]):
                self._trim()
        elif kind == messages.JOINED:
            assert self._master is not None
            self._sessions.rejoin(self._master, *message[1:])
            self._trim()
        else:
            self._loop.spawn(self._answer(message[1], self._handlers[kind], *message[2:], *arrays))

    def _on_peer_lost(self, peer: str, cause: str | None) -> None:
        if self._master is not None:
            self._master.send((messages.PEER_LOST, peer, cause))

    # Requests. A handler returns its result, or is a `Coroutine` if it has to wait.

    def _answer(self, request: int, handler: Callable[..., Any], *args: Any) -> Coroutine[None]:
        master = self._master
        assert master is not None
        try:
            result = yield from outcome_of(handler, *args)
            master.send((messages.ANSWER, request, None, result))
        except Exception as error:
            master.send((messages.ANSWER, request, messages.encode_error(error), None))

    def _register(
        self,
        plan_id: int,
        planned_ns: int,
        session_id: int,
        fields: Any,
        peers: Any,
        traced: bool,
        data: Any,
    ) -> Coroutine[list[bytes]]:
        master, task, settings = self._master, self._task, SessionSettings(*fields)
        assert master is not None
        session = self._sessions.open(session_id, settings.isolate)
        share = settings.share_memory
        links = {}
        for peer, address in peers:
            links[peer] = yield from self._peers.link_to(peer, Address(*address), share)
        binding = Binding(
            plan_id, planned_ns, share, task, session, master, links, settings.jit_level
        )

        @collector_paused()
        def compile_plan() -> tuple[CompiledPlan, list[Node]]:
            task_plan = decode_task_plan(data)
            return CompiledPlan(task_plan, binding, traced), list(one_shot_iterators(task_plan))

        plan, one_shots = yield self._compiling.submit(compile_plan)
        if master is self._master:
            self._sessions.admit(session_id, one_shots)
            self._plans[plan_id] = plan
        return [digest for digest, constant in plan.constants.items() if constant.value is None]

    def _store_part(self, plan_id: int, digest: bytes, *part: Any) -> Coroutine[None]:
        if plan_id in self._plans:
            constant = self._plans[plan_id].constants[digest]
            yield self._compiling.submit(self._uploads.take, constant, *part)

    def _variables(self, session_id: int | None, names: Any, free: bool) -> Coroutine[Any]:
        if session_id is None:
            store = self._sessions.shared_variables
        elif session_id in self._sessions.states:
            store = self._sessions.states[session_id].variables
        else:
            return []
        return (yield self._compiling.submit(list_variables, store, names, free))

    def _abort(self, step_id: int, horizon: int, still_open: tuple[int, ...]) -> None:
        self._horizon, self._open_below_horizon = horizon, frozenset(still_open)
        if (step := self._steps.pop(step_id, None)) is not None:
            step.abort()

    def _clear(self, containers: tuple[str, ...]) -> Coroutine[None]:
        yield self._compiling.submit(self._sessions.shared_variables.clear, containers)
        self._trim()

    def _count(self) -> dict[str, int]:
        import psutil

        assert self._master is not None
        sessions, stores = self._sessions.states.values(), self._sessions.stores()
        return {
            "memory_bytes": psutil.Process().memory_info().rss,
            "variable_bytes": sum(
                row[-1] for s in stores for row in list_variables(s, None, False)
            ),
            "unasked_bytes": self._intake.unasked_bytes,
            "sessions": len(sessions),
            "plans": len(self._plans),
            "steps": len(self._steps),
            "constants": len(self._task.constants),
            "iterators": sum(session.hosted.iterator_count for session in sessions),
            "streams": self._exports.stream_count,
            "leases": sum(own.lease_count for own in (self._peers, self._master, self._exports)),
        }
