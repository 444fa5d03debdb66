"""Compiling a GPU's partition. It only launches kernels, and always on its device's thread."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from graphspan.graph.node import Node, Ref
from graphspan.graph.op import Array, Kernel
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.waiting import Waiting
from graphspan.ops.io.iterators import InputOp
from graphspan.ops.state.variable_ops import Assign
from graphspan.protocol.partition import Partition, Send
from graphspan.worker.codegen.emitter import Environment, Instrument, Program, emit
from graphspan.worker.codegen.instructions import Group, Instruction, Opcode, opcode_of, specs_of
from graphspan.worker.codegen.kernels import Hosted
from graphspan.worker.codegen.source import Names, tuple_of
from graphspan.worker.codegen.transfers import Exits, every
from graphspan.worker.fusion.fused import Choose
from graphspan.worker.fusion.groups import Jit, fuse
from graphspan.worker.gpu import departures, fused, kernels
from graphspan.worker.gpu.device import Gpu, Offer

if TYPE_CHECKING:
    from graphspan.worker.runtime.run import Run, TaskStep

_Generated = Callable[..., Generator[Any, None, None]]


def compile_for_gpu(
    partition: Partition,
    environment: Environment,
    jit: Jit,
    instruments: Sequence[Instrument],
    gpu: Gpu,
) -> Program:
    """Like `compile_for_cpu`. A launch costs so much that every group pays, where there are any."""
    nodes, specs = partition.nodes, specs_of(partition.nodes)
    code = fuse(
        nodes,
        specs,
        jit,
        lambda part: len(part) > 1 and jit.level > 1 and not any(n.op.cpu_only for n in part),
    )
    backend = _GpuBackend(nodes, specs, environment, gpu)
    with gpu.computing():
        program = emit(partition.device, code, environment, backend, instruments)
    start = functools.partial(_drive, program.start, gpu, partition.device)
    return program._replace(start=start, gpu=gpu)


def _drive(
    start: _Generated, gpu: Gpu, device: str, run: "Run", step: "TaskStep", inbox: dict[Any, Any]
) -> Generator[Any, None, None]:
    """Any launch may compile a kernel or wait for room, so none is made on the event loop."""
    with contextlib.closing(start(run, step, inbox)) as partition:
        while True:
            if run.on_loop:
                yield None
            with gpu.computing():
                key = next(partition, run)
                if key is run:
                    key = departures.await_end(step, gpu, device)
                    break
            yield key
    yield key


class _GpuBackend:
    """See `Backend`."""

    def __init__(
        self, nodes: Sequence[Node], specs: dict[Ref, Spec], environment: Environment, gpu: Gpu
    ) -> None:
        self._specs, self._environment, self._gpu = specs, environment, gpu
        self._operands = {ref for node in nodes for ref in _device_inputs(node)}
        # A copy of a variable's initial value would only double the memory that it takes.
        uses = (n for n in nodes if not (isinstance(n.op, Assign) and n.op.initializes))
        self._reused = {ref for node in uses for ref in node.inputs}

    def call(self, instruction: Instruction, names: Names) -> Iterable[str]:
        kernel = names.refer("k", self._bind(instruction.node))
        return [f"{names.targets}{kernel}({', '.join(names.inputs)})"]

    def _bind(self, node: Node) -> Kernel:
        specs = [self._specs[ref] for ref in node.inputs]
        context = self._environment.context(node)
        if kernels.needs_numpy(node, specs):
            context = context.on_numpy()
        return kernels.bind(node, specs, context, self._gpu, self._environment.pool)

    def send(self, exits: Exits, names: Names) -> Iterable[str]:
        (node, outlet), counters = exits[0], tuple_of(names.counters)
        if names.inputs:
            depart = departures.Departure(exits, self._gpu, self._environment.pool)
            return [f"{names.refer('s', depart)}(step, {counters}, {names.inputs[0]})"]
        assert isinstance(node.op, Send)
        send = functools.partial(departures.send_control, node, outlet, self._gpu)
        return every(node.op.every, names, [f"{names.refer('s', send)}(step, {counters})"])

    def chooser(self, group: Group) -> Choose:
        return fused.chooser(group, [self._bind(node) for node in group.nodes], self._gpu)

    def loop_runner(self, loop: Instruction) -> None:
        return None

    def hosted(self, node: Node, hosted: Hosted) -> Hosted:
        specs = [self._specs[ref] for ref in node.inputs]
        on_numpy = isinstance(node.op, InputOp) or kernels.needs_numpy(node, specs)
        convert = kernels.converters(node, self._gpu, self._environment.pool, on_numpy)
        arrivals = [self.arrival((node.id, index)) for index in range(len(node.outputs))]

        def call(run: "Run", step: "TaskStep", *inputs: Any) -> Waiting[Sequence[Array]]:
            converted = [f(value) for f, value in zip(convert, inputs, strict=True)]
            outputs = yield from hosted(run, step, *converted)
            return [arrive(value) for arrive, value in zip(arrivals, outputs, strict=False)]

        return call

    def keeper(self, constant: Ref) -> Callable[[Array], Array] | None:
        return self._gpu.keep if constant in self._reused else None

    def arrival(self, value: Ref) -> Callable[[Any], Array]:
        return functools.partial(_arrive, self._gpu, value in self._operands)


def _device_inputs(node: Node) -> list[Ref]:
    op, count = node.op, len(node.inputs)
    only_passes_them_on = opcode_of(op) in (Opcode.SEND, Opcode.BRANCH, Opcode.LOOP)
    if op.cpu_only or only_passes_them_on or isinstance(op, InputOp):
        return []
    return [ref for i, ref in enumerate(node.inputs) if not op.reads_on_host(i, count)]


def _arrive(gpu: Gpu, is_operand: bool, value: Any) -> Array:
    """Copy a tensor in now, once for all its users, unless it is better off on the host."""
    if type(value) is Offer:
        return gpu.to_device(value)
    if not is_operand or value.dtype.hasobject or kernels.is_light(value):
        return value
    return gpu.to_device(value)
