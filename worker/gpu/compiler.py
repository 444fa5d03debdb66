"""Compiling a GPU's partition. It only launches kernels, and always on its device's thread."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from graphspan.graph.node import Node, Ref
from graphspan.graph.op import Array, Kernel
from graphspan.ops.base.core import Const
from graphspan.ops.base.waiting import Waiting
from graphspan.ops.control.control_flow import If, While
from graphspan.ops.io.iterators import InputOp
from graphspan.ops.state.variable_ops import Assign
from graphspan.protocol.partition import Feed, Fetch, LargeConst, Partition, Recv, Send
from graphspan.worker.codegen import transfers
from graphspan.worker.codegen.compiler import Environment, Instrument, Program, targets_of
from graphspan.worker.codegen.function import Names, Statement
from graphspan.worker.codegen.kernels import CHECK_ALIVE, Hosted
from graphspan.worker.codegen.transfers import Outlet
from graphspan.worker.fusion import groups
from graphspan.worker.fusion.compiler import Choose, FusingCompiler, Jit
from graphspan.worker.gpu import departures, fused, kernels
from graphspan.worker.gpu.device import Gpu, Offer

if TYPE_CHECKING:
    from graphspan.worker.runtime.run import Run, TaskStep

_Generated = Callable[..., Generator[Any, None, None]]


def compile_for_gpu(
    partition: Partition,
    environment: Environment,
    instrument: Instrument | None,
    jit: Jit,
    gpu: Gpu,
) -> Program:
    """Like `compile_partition`."""
    with gpu.computing():
        compiler = _GpuCompiler(partition.nodes, environment, instrument, jit, gpu)
        start = functools.partial(_drive, compiler.load(), gpu, partition.device)
    return Program(partition.device, start, compiler.source, gpu)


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


class _GpuCompiler(FusingCompiler):
    def __init__(
        self,
        nodes: Sequence[Node],
        environment: Environment,
        instrument: Instrument | None,
        jit: Jit,
        gpu: Gpu,
    ) -> None:
        self._gpu = gpu
        self._operands = {ref for node in nodes for ref in _device_inputs(node)}
        # A copy of a variable's initial value would only double the memory that it takes.
        uses = (n for n in nodes if not (isinstance(n.op, Assign) and n.op.initializes))
        self._reused = {ref for node in uses for ref in node.inputs}
        super().__init__(nodes, environment, instrument, jit)

    def _on_numpy(self, node: Node) -> bool:
        specs = [self._spec(ref) for ref in node.inputs]
        return isinstance(node.op, InputOp) or kernels.needs_numpy(node, specs)

    def _survey(self, node: Node) -> None:
        super()._survey(node)
        if (node.id, 0) not in self._reused:
            return
        if isinstance(node.op, Const):
            self._gpu.keep(node.op.value)
        elif isinstance(node.op, LargeConst):
            keep = self.source.refer("g", self._gpu.keep)
            self._globals[node.id, 0] = f"{keep}({self._globals[node.id, 0]})"

    def _statement(self, node: Node, counters: Sequence[str]) -> Statement:
        if isinstance(node.op, Send):
            send = functools.partial(departures.send_control, node, self._outlet(node), self._gpu)
            line = f"{self.source.refer('s', send)}(step, {_tuple(counters)})"
            every = node.op.every
            return Statement(node, (), (), lambda _: transfers.every(every, counters, [line]))
        statement = super()._statement(node, counters)
        if not isinstance(node.op, Recv | Feed) or not node.outputs:
            return statement
        arrive = self.source.refer("g", functools.partial(self._arrival(), (node.id, 0)))

        def render(names: Names) -> Iterator[str]:
            yield from statement.render(names)
            yield f"{names.outputs[0]} = {arrive}({names.outputs[0]})"

        return statement._replace(render=render)

    def _arrival(self) -> Callable[[Ref, Any], Array]:
        return functools.partial(_arrive, self._gpu, self._operands)

    def _send_statement(
        self, exits: Sequence[tuple[Node, Outlet]], sent: Ref, counters: Sequence[str]
    ) -> Statement:
        depart = self.source.refer("s", departures.Departure(exits, self._gpu, self._pool))
        call = f"{depart}(step, {_tuple(counters)}, "
        return Statement(exits[0][0], [sent], (), lambda names: [f"{call}{names.inputs[0]})"])

    def _hosted_statement(self, node: Node, hosted: Hosted) -> Statement:
        convert = kernels.converters(node, self._gpu, self._pool, self._on_numpy(node))
        arrive = self._arrival()

        def call(run: "Run", step: "TaskStep", *inputs: Any) -> Waiting[Sequence[Array]]:
            converted = [f(value) for f, value in zip(convert, inputs, strict=True)]
            outputs = yield from hosted(run, step, *converted)
            return [arrive((node.id, index), value) for index, value in enumerate(outputs)]

        return super()._hosted_statement(node, call)

    def _fuses(self, node: Node) -> bool:
        return self._level > 1 and groups.can_fuse(node, self._spec) and not node.op.cpu_only

    def _pays(self, part: list[Node]) -> bool:
        return True  # A launch costs so much that every group does.

    def _chooser(self, group: groups.Group) -> Choose:
        return fused.chooser(group, [self._bind(node) for node in group.nodes], self._gpu)

    def _bind(self, node: Node) -> Kernel:
        specs = [self._spec(ref) for ref in node.inputs]
        context = self._environment.context(node)
        if kernels.needs_numpy(node, specs):
            context = context.on_numpy()
        return kernels.bind(node, specs, context, self._gpu, self._pool)

    def _kernel_statement(self, node: Node) -> Statement:
        kernel = self.source.refer("k", self._bind(node))

        def render(names: Names) -> Iterator[str]:
            if node.op.stateful:
                yield CHECK_ALIVE
            yield f"{targets_of(names.outputs)}{kernel}({', '.join(names.inputs)})"

        return Statement(
            node, node.inputs, [(node.id, i) for i in range(len(node.outputs))], render
        )


def _device_inputs(node: Node) -> list[Ref]:
    op, count = node.op, len(node.inputs)
    if op.cpu_only or isinstance(op, Send | Fetch | InputOp | If | While):
        return []
    return [ref for i, ref in enumerate(node.inputs) if not op.reads_on_host(i, count)]


def _arrive(gpu: Gpu, operands: set[Ref], ref: Ref, value: Any) -> Array:
    """Copy a tensor in now, once for all its users, unless it is better off on the host."""
    if type(value) is Offer:
        return gpu.to_device(value)
    if ref not in operands or value.dtype.hasobject or kernels.is_light(value):
        return value
    return gpu.to_device(value)


def _tuple(names: Sequence[str]) -> str:
    return f"({''.join(f'{name}, ' for name in names)})"
