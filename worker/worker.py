"""A worker's connections: what it does with each message."""

import collections
import functools
import os
import secrets
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from graphspan.graph.node import Node
from graphspan.protocol import admin, messages
from graphspan.protocol.codec import decode_task_plan
from graphspan.protocol.collector import collector_paused
from graphspan.protocol.events import Reading, log
from graphspan.protocol.locations import Copies
from graphspan.protocol.messages import SPREAD, START, HeldVariable
from graphspan.protocol.one_shots import one_shot_iterators
from graphspan.protocol.placement import TaskTraits
from graphspan.protocol.relays import STEPS_IN_A_LEASE
from graphspan.protocol.requests import Answer, Server
from graphspan.protocol.settings import device_name
from graphspan.protocol.typed import decode, unknown
from graphspan.wire.address import Address
from graphspan.wire.framing.frames import Message
from graphspan.wire.framing.link import Link
from graphspan.wire.loop.event_loop import Coroutine, Loop
from graphspan.wire.loop.threads import WorkThread
from graphspan.wire.memory.pool import BufferPool
from graphspan.worker.data.exports import Exports
from graphspan.worker.data.imports import Imports
from graphspan.worker.fifos import Fifos
from graphspan.worker.gpu.devices import Gpus
from graphspan.worker.gpu.driver.spec import GpuSpec
from graphspan.worker.memory.budget import Budget
from graphspan.worker.memory.inventory import free_replaced, list_locations, list_variables
from graphspan.worker.memory.uploads import Uploads
from graphspan.worker.peers import Connect, Peers
from graphspan.worker.runtime.holdings import holdings
from graphspan.worker.runtime.hosted import TaskServices
from graphspan.worker.runtime.intake import Intake
from graphspan.worker.runtime.plan import Binding, CompiledPlan, Constant, TaskResources
from graphspan.worker.runtime.relay import Master, Relay, Tally
from graphspan.worker.runtime.sessions import Sessions
from graphspan.worker.runtime.steps import TaskSteps

_MAX_UNSENT_LINES = 100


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
        session_memory_limit: int | None = None,
    ) -> None:
        """`connect` opens links to other tasks; a worker that is alone needs none.

        Without `allow_py_func`, it refuses every plan that would load a client's Python.
        `restarted` says that another process has served the task before.
        """
        self._loop = loop
        self._compiling = WorkThread("graphspan-compiler")
        device_threads = {device: WorkThread(f"graphspan-{device}") for device in devices}
        constants: weakref.WeakValueDictionary[bytes, Constant] = weakref.WeakValueDictionary()
        limits = memory_limit, session_memory_limit
        budget = Budget(task, *limits) if any(limits) else None
        memory_limit = budget.limit_bytes if budget else None  # What one session's plans may use.
        self._intake = Intake(loop, memory_limit)
        self._plans: dict[messages.PlanId, CompiledPlan] = {}
        self._owners: weakref.WeakKeyDictionary[CompiledPlan, int] = weakref.WeakKeyDictionary()
        self._tally = Tally()
        self._unsent_lines: collections.deque[admin.LogLine]
        self._unsent_lines = collections.deque(maxlen=_MAX_UNSENT_LINES)
        self._steps = steps = TaskSteps(loop, self._plans, self._intake)
        fifos = Fifos(task, loop, steps.open, steps.on_message)
        self._task = TaskResources(
            task,
            pool,
            device_threads,
            constants,
            steps.send_locally,
            Gpus(task, gpus),
            fifos,
        )
        self._traits = TaskTraits("", threads, memory_limit, self._task.gpus.memory_limits)
        self._incarnation = secrets.randbits(63)
        self._uploads = Uploads(pool)
        self._peers = Peers(task, connect, fifos, self._on_peer_lost)
        self._exports = Exports(loop, task)
        host = TaskServices(
            loop, pool, self._exports, Imports(loop, self._exports, connect), allow_py_func
        )
        self._master: Link | None = None
        self._sessions = Sessions(task, pool, host, budget, int(restarted))
        self._heard_of = Copies()
        self._server = Server(
            loop,
            messages.Register.served_by(self._register),
            messages.Upload.served_by(self._upload),
            messages.Variables.served_by(self._variables),
            messages.Abort.served_by(steps.abort),
            messages.Grant.served_by(self._grant),
            messages.Revoke.served_by(steps.revoke),
            messages.Progress.served_by(steps.progress),
            messages.FreeArrays.served_by(self._free_arrays),
            messages.Reset.served_by(self._reset),
            messages.Count.served_by(self._count),
            admin.Holdings.served_by(self._holdings),
            admin.Adopt.served_by(self._adopt),
            messages.Clock.served_by(lambda master, request: time.perf_counter()),
        )

    def join(self, master: Link, address: Address | None = None) -> None:
        """Report to a master. `address` is where other tasks reach this one."""
        self._master = master
        self._exports.address = address
        master.on_message = self._on_master_message
        self._task.pool.on_shortage = lambda text: messages.Warned(text).send(master)
        traits = self._traits._replace(host=address.host if address else "")
        identity = self._task.name, os.getpid(), address, traits, self._incarnation
        locations = [*list_locations(self._sessions.shared_variables), *self._heard_of]
        messages.Join(*identity, self._sessions.restarts, locations).send(master)
        log.info("connected to the master")
        while self._unsent_lines:
            self.add_log_line(self._unsent_lines.popleft())

    def add_log_line(self, line: admin.LogLine) -> None:
        """Pass it on to the master, now or once there is one."""
        if self._master is None:
            self._unsent_lines.append(line)
        else:
            admin.Logged(line).send(self._master)

    def readings(self) -> list[Reading]:
        """For the metrics."""
        import psutil

        name, sent = self._task.name, self._peers.sent_bytes()
        if self._master is not None:
            sent["master"] = self._master.sent_bytes
        memory = {device_name(name, "CPU", 0): psutil.Process().memory_info().rss}
        memory |= self._task.gpus.used_bytes()
        return [
            Reading("steps", self._tally.steps),
            *(Reading("sent_bytes", nbytes, (name, peer)) for peer, nbytes in sent.items()),
            *(Reading("memory_bytes", nbytes, (device,)) for device, nbytes in memory.items()),
        ]

    def leave(self) -> None:
        """Drop the master's steps and plans. On joining again, it hears which sessions to keep."""
        if self._master is not None:
            log.warning("lost the master: %s", self._master.failure or "its connection closed")
        self._master = self._task.pool.on_shortage = None
        self._steps.clear()
        self._plans.clear()

    def accept_peer(self, link: Link) -> None:
        """Take tensors from another task, the requests of its pipelines, or a client's steps."""
        link.on_message = functools.partial(self._on_first_message, link)
        link.on_offer = functools.partial(self._steps.on_offer, link)

    def _on_first_message(self, link: Link, message: Message, arrays: list[Any]) -> None:
        if message[0] == messages.Attach.kind:
            self._attach(link, message)
            return
        link.patience_s = None  # A kernel may hold the peer's GIL in the middle of a message.
        if message[0] == messages.Streams.kind:
            self._exports.accept(link)
        elif message[0] == messages.OpenFifo.kind:
            request = decode(message)
            assert isinstance(request, messages.OpenFifo)
            self._task.fifos.accept(link, request)
        else:
            link.on_message = self._steps.on_message
            link.on_message(message, arrays)

    def _attach(self, client: Link, message: Message) -> None:
        request = decode(message)
        assert isinstance(request, messages.Attach)
        plan = self._plans.get(request.plan)
        if plan is None or plan.lease is None or request.lease not in plan.leased_steps:
            client.close()
        else:
            plan.lease.attach(client)
            client.on_message = self._steps.on_message
            Answer().send(client)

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

    def _on_master_message(self, message: Message, arrays: list[Any]) -> None:
        if message[0] == START or message[0] == SPREAD:
            self._steps.on_message(message, arrays)
            return
        assert self._master is not None
        if self._server.serve(self._master, message, arrays):
            return
        match decode(message):
            case messages.DropPlan(plan=plan_id):
                self._plans.pop(plan_id, None)
            case messages.DropSession(session=session_id):
                if self._sessions.drop(session_id):
                    self._trim()
            case messages.Assigned(locations=locations):
                news = list(filter(self._heard_of.add, locations))
                self._compiling.submit(free_replaced, self._sessions.shared_variables, news)
            case messages.Joined() as joined:
                self._sessions.rejoin(self._master, joined)
                self._trim()
            case _:
                raise unknown(message)

    def _on_peer_lost(self, peer: str, cause: str | None) -> None:
        if self._master is not None:
            messages.PeerLost(peer, cause).send(self._master)

    # Requests

    def _register(self, master: Link, request: messages.Register) -> Coroutine[Sequence[bytes]]:
        settings, share = request.settings, request.settings.share_memory
        task = self._task._replace(budget=self._sessions.budget_of(request.session))
        session = self._sessions.open(request.session, settings.isolate)
        links = yield from self._peers.links_to(request.peers, share)
        binding = Binding(
            request.plan,
            request.planned_ns,
            share,
            task,
            session,
            master,
            links,
            settings.jit_level,
            request.traced,
        )

        @collector_paused()
        def compile_plan() -> tuple[CompiledPlan, list[Node]]:
            task_plan = decode_task_plan(*request.arrays)
            compiled = CompiledPlan(task_plan, binding, request.traced)
            return compiled, list(one_shot_iterators(task_plan))

        plan, one_shots = yield self._compiling.submit(compile_plan)
        if request.branch is not None:
            plan.relay = Relay(request.plan, request.branch, Master(master, share))
            plan.relay.connect(links)
        if master is self._master:
            self._sessions.admit(request.session, one_shots)
            self._plans[request.plan] = plan
            self._owners[plan] = request.session
        return [digest for digest, constant in plan.constants.items() if constant.value is None]

    def _upload(self, master: Link, part: messages.Upload) -> Coroutine[None]:
        if (plan := self._plans.get(part.plan)) is not None:
            into = self._sessions.budget_of(self._owners[plan]), plan.constants[part.digest]
            take = self._uploads.take
            yield self._compiling.submit(take, *into, part.shape, part.start, *part.arrays)

    def _variables(
        self, master: Link, request: messages.Variables
    ) -> Coroutine[Sequence[HeldVariable]]:
        stores = [self._sessions.shared_variables] * request.shared
        if request.session in self._sessions.states:
            stores.append(self._sessions.states[request.session].private)
        held: list[HeldVariable] = []
        for store in stores:
            which = request.names, request.free, request.container
            held += yield self._compiling.submit(list_variables, store, *which)
        return held

    def _grant(self, master: Link, request: messages.Grant) -> Coroutine[None]:
        # Before any wait, so that a `Revoke` cannot overtake it.
        plan, relay = (
            self._plans[request.plan],
            Relay(request.plan, request.branch, tally=self._tally),
        )
        plan.lease = relay
        plan.leased_steps = range(request.lease, request.lease + STEPS_IN_A_LEASE)
        relay.connect((yield from self._peers.links_to(request.peers, plan.share)))

    def _free_arrays(self, master: Link, request: messages.FreeArrays) -> None:
        if (session := self._sessions.states.get(request.session)) is not None:
            session.arrays.free(request.keys, request.abandoned)
        if request.trims:
            self._trim()

    def _reset(self, master: Link, request: messages.Reset) -> Coroutine[None]:
        self._heard_of.forget(request.containers)
        yield self._compiling.submit(self._sessions.shared_variables.clear, request.containers)
        self._trim()

    def _holdings(self, master: Link, request: admin.Holdings) -> Sequence[admin.Holding]:
        return holdings(self._sessions, self._owners, list(self._steps.open.values()))

    def _adopt(self, master: Link, request: admin.Adopt) -> None:
        self._sessions.shared_variables.used_by(request.session).adopt(set(request.variables))

    def _count(self, master: Link, request: messages.Count) -> Mapping[str, int]:
        import psutil

        sessions, stores = self._sessions.states.values(), self._sessions.stores()
        return {
            "memory_bytes": psutil.Process().memory_info().rss,
            "variable_bytes": sum(v.nbytes for s in stores for v in list_variables(s, None, False)),
            "array_bytes": sum(session.arrays.nbytes for session in sessions),
            "unasked_bytes": self._intake.unasked_bytes,
            "sessions": len(sessions),
            "plans": len(self._plans),
            "steps": len(self._steps.open),
            "constants": len(self._task.constants),
            "iterators": sum(session.hosted.iterator_count for session in sessions),
            "fifos": self._task.fifos.count,
            "streams": self._exports.stream_count,
            "leases": sum(own.lease_count for own in (self._peers, master, self._exports)),
        }
