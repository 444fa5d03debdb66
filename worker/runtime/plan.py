"""A task's compiled share of a plan, and the session state that it is bound to."""

import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from graphspan.graph.node import Node
from graphspan.graph.op import Array
from graphspan.ops.state.variable_ops import is_private
from graphspan.protocol.messages import TENSOR, PlanId, Tensor
from graphspan.protocol.partition import Fetch, Partition, Recv, Send, TaskPlan
from graphspan.protocol.settings import task_of
from graphspan.wire.framing.frames import Arrays, Message
from graphspan.wire.framing.link import Link
from graphspan.wire.loop.threads import WorkThread
from graphspan.wire.memory.pool import BufferPool
from graphspan.worker.codegen.emitter import Program
from graphspan.worker.codegen.kernels import Hosted, NodeContext
from graphspan.worker.codegen.transfers import Inlet, Outlet
from graphspan.worker.cpu import compile_for_cpu
from graphspan.worker.fifos import Fifos
from graphspan.worker.fusion.groups import Jit
from graphspan.worker.gpu.backend import compile_for_gpu
from graphspan.worker.gpu.device import Gpu
from graphspan.worker.gpu.devices import Gpus
from graphspan.worker.gpu.variables import GpuVariable
from graphspan.worker.memory.budget import Budget
from graphspan.worker.memory.stored import ArrayStore
from graphspan.worker.memory.variables import Variable, VariableStore
from graphspan.worker.runtime.hosted import HostedNodes
from graphspan.worker.runtime.relay import Relay
from graphspan.worker.runtime.run import TaskStep
from graphspan.worker.runtime.tracing import TracedStep, with_stamp


class Constant:
    """A large constant. All plans on a task share one copy, which goes with the last of them."""

    value: Array | None = None


class SessionState(NamedTuple):
    """What a session has on one task."""

    # Where its variables are: the task's shared store, unless it is isolated.
    variables: VariableStore
    private: VariableStore
    # Random streams and the like, by node id; on a GPU, by that and the device.
    node_states: dict[Any, Any]
    hosted: HostedNodes
    arrays: ArrayStore


class TaskResources(NamedTuple):
    """What all the plans of a task share."""

    name: str
    pool: BufferPool
    device_threads: Mapping[str, WorkThread]
    constants: weakref.WeakValueDictionary[bytes, Constant]
    # Like `Link.send`, for a TENSOR message to another device of this task.
    send_locally: Callable[[Message, Arrays, bool, bool], None]
    gpus: Gpus
    fifos: Fifos
    budget: Budget | None = None


class Binding:
    """What one plan's partitions are compiled against. See `Environment`."""

    def __init__(
        self,
        plan_id: int,
        planned_ns: int,
        share: bool,
        task: TaskResources,
        session: SessionState,
        master: Link,
        peers: Mapping[str, Link],
        jit_level: int,
        traced: bool,
    ) -> None:
        self.jit_level = jit_level
        self.plan_id = plan_id
        self.share = share
        self.task = task
        self.pool = task.pool
        self.master = master
        self.constants: dict[bytes, Constant] = {}
        # How each device that is sent to is reached.
        self.transports: dict[str, str] = {}
        # A timeline has the time at which each tensor reached its task's event loop.
        self._polls = not traced
        self._planned_ns = planned_ns
        self._session = session
        self._peers = peers
        self._outlets: dict[str, Outlet] = {}

    def context(self, node: Node) -> NodeContext:
        states, gpu = self._session.node_states, self.gpu(node.device)
        if gpu is None or node.op.cpu_only:
            return NodeContext(np, states, node.id, self._session.arrays)
        return NodeContext(gpu.xp, states, (node.id, node.device), self._session.arrays)

    def gpu(self, device: str) -> Gpu | None:
        return self.task.gpus.get(device)

    def variable(self, node: Node) -> Variable:
        store = self._session.private if is_private(node.op) else self._session.variables
        if (gpu := self.gpu(node.device)) is None:
            return Variable(store, node, self._planned_ns, self.task.budget)
        return GpuVariable(store, node, self._planned_ns, gpu)

    def constant(self, digest: bytes) -> Constant:
        self.constants[digest] = self.task.constants.setdefault(digest, Constant())
        return self.constants[digest]

    def hosted(self, node: Node) -> Hosted | None:
        return self._session.hosted.bind(node, self, self.share)

    def outlet(self, node: Node) -> Outlet:
        if not isinstance(node.op, Send):
            return Outlet(self.pool.shares, self.share and self.master.shares_memory)
        if node.op.to not in self._outlets:
            task = task_of(node.op.to)
            self._outlets[node.op.to] = self._outlet_to(task)
            link = self._peers.get(task)
            self.transports[node.op.to] = "in process" if link is None else link.transport
        return self._outlets[node.op.to]

    def _outlet_to(self, task: str) -> Outlet:
        plan_id, remote = PlanId(self.plan_id), task != self.task.name
        send = self._peers[task].send if remote else self.task.send_locally

        def send_tensor(step_id: int, key: Any, arrays: Arrays, more: bool) -> None:
            message: Tensor = TENSOR, plan_id, step_id, key
            send(message, arrays, True, more)

        if not remote:
            return Outlet(False, False, send_tensor)
        link = self._peers[task]
        fifo = self.task.fifos.sender(link) if self._polls else None
        return Outlet(True, link.shares_memory, send_tensor, fifo=fifo, plan_id=plan_id)

    def inlet(self, node: Node) -> Inlet | None:
        assert isinstance(node.op, Recv)
        task = task_of(node.op.source)
        if task == self.task.name or not self._polls:
            return None
        fifo = self.task.fifos.receiver(task, self.share)
        return None if fifo is None else Inlet(fifo, self.plan_id)


class CompiledPlan:
    """The compiled partitions, with what running them needs."""

    def __init__(self, plan: TaskPlan, binding: Binding, traced: bool) -> None:
        self.new_step = TracedStep if traced else TaskStep
        self.master = binding.master
        self.share = binding.share
        # For the steps that the master starts, if they have too many tasks for it to hear from.
        self.relay: Relay | None = None
        # The steps that a client may start itself, and their relay.
        self.leased_steps = range(0)
        self.lease: Relay | None = None
        self.starts_on_tensor = plan.starts_on_tensor
        self.reports = not plan.ends_silently
        self.fetch_count = sum(
            isinstance(node.op, Fetch) for _, nodes in plan.partitions for node in nodes
        )
        self.programs = [
            (
                _compile(partition, binding, traced),
                binding.task.device_threads[partition.device],
            )
            for partition in plan.partitions
        ]
        self.constants = binding.constants
        self.transports = binding.transports
        for program, _ in self.programs:
            # Each running step holds the plan, so this never pulls the code from under one.
            weakref.finalize(self, program.source.unload).atexit = False


def _compile(partition: Partition, binding: Binding, traced: bool) -> Program:
    jit, instruments = Jit(binding.jit_level, traced), [with_stamp] * traced
    if (gpu := binding.gpu(partition.device)) is not None:
        return compile_for_gpu(partition, binding, jit, instruments, gpu)
    # The budget is for host memory. A GPU has a limit of its own.
    return compile_for_cpu(partition, binding, jit, instruments, binding.task.budget)
