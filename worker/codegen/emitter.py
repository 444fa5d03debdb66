"""Turning a partition's instructions into a Python generator.

The generator yields a transfer's key when it has to wait for that tensor. It yields None when it
must not go on where it is: its step is dead, its time is up, or large work is ahead and it is on
the event loop. `Run.advance` drives it.
"""

import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from graphspan.graph.node import Node, Ref
from graphspan.graph.op import Array
from graphspan.ops.base.core import Const
from graphspan.protocol.partition import Feed, LargeConst, Recv
from graphspan.wire.memory.buffers import ONLY_LOCAL
from graphspan.wire.memory.pool import BufferPool
from graphspan.worker.codegen.instructions import Block, Code, Group, Instruction, Opcode
from graphspan.worker.codegen.kernels import Hosted, NodeContext
from graphspan.worker.codegen.source import CHECK_ALIVE, LEAVE_LOOP, Names, Source, tuple_of
from graphspan.worker.codegen.transfers import Exits, Inlet, Outlet, recv_lines

if TYPE_CHECKING:
    from graphspan.worker.gpu.device import Gpu

# How many combinations of input shapes each group or node remembers.
MAX_SHAPES = 64
_MAX_FOLDED_SIZE = 64
# How many of a group's dying inputs are tried as the buffer of its result.
_MAX_SPARES = 8

_CHECK_TIME = "if not step.alive or clock() > run.slice_end: yield"
# Only a loop gives up its device's thread: steps that took turns would travel in convoy.
_CHECK_LOOP_TIME = "if not step.alive or (run.on_loop and clock() > run.slice_end): yield"
_INSTRUCTIONS_BETWEEN_CHECKS = 64
_ENDINGS = Opcode.RETURN, Opcode.BREAK, Opcode.CONTINUE

# Given an instruction's lines, it yields them with more of its own.
Instrument = Callable[[Instruction, Names, Iterable[str]], Iterable[str]]
# (run, step, the loop's own generator function, the counters around it, a list of its inputs) -> a
# generator that takes the inputs out of the list, and returns the loop's results.
LoopRunner = Callable[..., Generator[Any, None, Sequence[Array]]]


class Environment(Protocol):
    """What a partition is bound to when it is compiled."""

    pool: BufferPool

    def context(self, node: Node) -> NodeContext:
        """What the node's kernel is given."""

    def variable(self, node: Node) -> Any:
        """The `Variable` that the node names."""

    def constant(self, digest: bytes) -> Any:
        """An object whose `value` will be the large constant by the time that a step runs."""

    def outlet(self, node: Node) -> Outlet:
        """Where a Send or Fetch node's tensor goes."""

    def inlet(self, node: Node) -> Inlet | None:
        """What a Recv may poll."""

    def hosted(self, node: Node) -> Hosted | None:
        """What runs the node in place of a kernel, if anything does."""

    def gpu(self, device: str) -> "Gpu | None":
        """The GPU of this name; None for a CPU."""


class Backend(Protocol):
    """All that differs from one kind of device to another."""

    def call(self, instruction: Instruction, names: Names) -> Iterable[str]:
        """The lines that run a node's kernel."""

    def send(self, exits: Exits, names: Names) -> Iterable[str]:
        """The lines that send or fetch one tensor, or send a control edge."""

    def chooser(self, group: Group) -> Callable[..., Any]:
        """A function from the group's inputs to its `Fused`, or to None for the plain nodes."""

    def loop_runner(self, loop: Instruction) -> LoopRunner | None:
        """What runs the loop, if that is not just its own lines."""

    def hosted(self, node: Node, hosted: Hosted) -> Hosted:
        """`hosted`, for this device's arrays."""

    def keeper(self, constant: Ref) -> Callable[[Array], Array] | None:
        """What keeps a copy of the constant on the device, if it needs one."""

    def arrival(self, value: Ref) -> Callable[[Any], Array] | None:
        """What brings a fed or received value to the device, if it has to be brought."""


class Program(NamedTuple):
    """A compiled partition. `start` takes the run, its step and the step's inbox."""

    device: str
    start: Callable[..., Generator[Any, None, None]]
    source: Source
    gpu: "Gpu | None" = None


def emit(
    device: str,
    code: Code,
    environment: Environment,
    backend: Backend,
    instruments: Sequence[Instrument],
) -> Program:
    """Write the code, and load it."""
    emitter = _Emitter(code, environment, backend, instruments)
    return Program(device, emitter.source.load(emitter.define(code.main, ())), emitter.source)


class _Emitter:
    def __init__(
        self,
        code: Code,
        environment: Environment,
        backend: Backend,
        instruments: Sequence[Instrument],
    ) -> None:
        self.source = Source(refs=sys.getrefcount, clock=time.perf_counter)
        self._environment, self._backend, self._instruments = environment, backend, instruments
        self._statics = code.statics
        self._globals = {ref: self._bind(ref, node) for ref, node in code.statics.items()}

    def _bind(self, ref: Ref, node: Node) -> str:
        refer, keep = self.source.refer, self._backend.keeper(ref)
        if isinstance(node.op, Const):
            return refer("c", keep(node.op.value) if keep else node.op.value)
        if isinstance(node.op, LargeConst):
            value = f"{refer('c', self._environment.constant(node.op.digest))}.value"
            return f"{refer('g', keep)}({value})" if keep else value
        return refer("x", self._environment.variable(node))

    def define(self, block: Block, counters: Sequence[str], repeats: bool = False) -> str:
        """Add a generator function, and return its name. `counters` count the loops around it."""
        local = {ref: f"l{index}" for index, ref in enumerate(block.carried)}
        local |= {ref: f"a{index}" for index, ref in enumerate(block.captured)}
        name, counter = self.source.new_name("f"), f"i{len(counters)}"
        head = [f"def {_call_of(name, [*counters, *local.values()])}:"]
        if repeats:
            head += [f"    {counter} = 0", "    while True:"]
            counters = [*counters, counter]
        indent = "    " * (1 + repeats)
        body = [(indent + line, node) for line, node in self._body(block, local, counters)]
        body += [(indent + _CHECK_TIME, None)] * repeats
        # The `yield` makes it a generator even if it never waits.
        self.source.add([*((line, None) for line in head), *body])
        self.source.add([("    return", None), ("    yield", None)])
        return name

    def _body(
        self, block: Block, local: dict[Ref, str], counters: Sequence[str]
    ) -> Iterator[tuple[str, Node | None]]:
        """Yield the lines, dropping each value after its last use and reusing its name."""
        spare: list[str] = []
        count, refer = 0, self.source.refer
        for index, instruction in enumerate(block.instructions):
            if index and not index % _INSTRUCTIONS_BETWEEN_CHECKS:
                yield _CHECK_LOOP_TIME, None
            inputs = [local.get(ref) or self._globals[ref] for ref in instruction.inputs]
            dying = [local.pop(ref) for ref in instruction.frees if ref in local]
            spare += [name for name in dying if name[0] == "v"]
            outputs = []
            for ref in instruction.outputs:
                count += not spare
                local[ref] = spare.pop() if spare else f"v{count - 1}"
                outputs.append(local[ref])
            names = Names(inputs, outputs, dying, counters, refer)
            lines = self._lines(instruction, names)
            for instrument in self._instruments:
                if instruction.opcode not in _ENDINGS:
                    lines = instrument(instruction, names, lines)
            for line in lines:
                yield line, instruction.node
            unused = [local.pop(ref) for ref in instruction.frees if ref in local]
            spare += unused
            if dropped := [name for name in dying if name not in outputs] + unused:
                yield f"del {', '.join(dropped)}", instruction.node

    def _lines(self, instruction: Instruction, names: Names) -> Iterable[str]:
        node, opcode, inputs = instruction.node, instruction.opcode, names.inputs
        if (hosted := self._environment.hosted(node)) is not None:
            run = names.refer("h", self._backend.hosted(node, hosted))
            return (
                CHECK_ALIVE,
                f"{names.targets}yield from {run}({', '.join(['run', 'step', *inputs])})",
            )
        match opcode:
            case Opcode.CALL:
                lines = self._backend.call(instruction, names)
                return [CHECK_ALIVE, *lines] if node.op.stateful else lines
            case Opcode.ALIAS:
                return [f"{names.outputs[0]} = {inputs[0]}"]
            case Opcode.READ:
                [out], [x] = names.outputs, inputs
                tried = f"{out} = {x}.try_read()", f"if {out} is None:"
                return *tried, f"    {LEAVE_LOOP}", f"    {out} = {x}.read()"
            case Opcode.FEED | Opcode.RECV:
                return self._arrive(node, names)
            case Opcode.SEND:
                outlet = self._environment.outlet
                exits = [(n, outlet(n)._replace(more=more)) for n, more in instruction.exits]
                return self._backend.send(exits, names)
            case Opcode.RETURN:
                return [f"return {tuple_of(inputs)}"]
            case Opcode.BREAK:
                finals = [inputs[instruction.inputs.index(ref)] for ref in instruction.results]
                return [f"if not {inputs[0]}: return {tuple_of(finals)}"]
            case Opcode.CONTINUE:
                carried = tuple_of([f"l{index}" for index in range(len(inputs))])
                return f"{carried} = {tuple_of(inputs)}", f"{names.counters[-1]} += 1"
            case Opcode.LOOP:
                return _hand_over(self._loop_call(instruction, names), names)
            case Opcode.SECTION:
                arguments = ", ".join([self.define(instruction.blocks[0], ()), *inputs])
                runner = names.refer("n", instruction.runner)
                return _hand_over(f"{runner}(run, step, {arguments})", names)
            case Opcode.BRANCH:
                yes, no = self._block_calls(instruction, names)
                return _hand_over(f"{yes} if {inputs[0]} else {no}", names)
            case Opcode.FUSED:
                return self._fused(instruction, names)
            case Opcode.FOLDED:
                return self._folded(instruction, names)

    def _loop_call(self, instruction: Instruction, names: Names) -> str:
        name = self.define(instruction.blocks[0], names.counters, repeats=True)
        if (runner := self._backend.loop_runner(instruction)) is None:
            return _call_of(name, [*names.counters, *names.inputs])
        arguments = f"{name}, {tuple_of(names.counters)}, [{', '.join(names.inputs)}]"
        return f"{names.refer('n', runner)}(run, step, {arguments})"

    def _block_calls(self, instruction: Instruction, names: Names) -> Iterator[str]:
        known, counters = dict(zip(instruction.inputs, names.inputs, strict=True)), names.counters
        for block in instruction.blocks:
            arguments = [*counters, *[known[ref] for ref in block.captured]]
            yield _call_of(self.define(block, counters), arguments)

    def _arrive(self, node: Node, names: Names) -> Iterator[str]:
        op, out = node.op, "".join(names.outputs)
        if isinstance(op, Recv):
            yield from recv_lines(node, self._environment.inlet(node) if op.polled else None, names)
        else:
            assert isinstance(op, Feed)
            yield f"{out} = step.feeds[{int(op.index)}]"
        if out and (bring := self._backend.arrival((node.id, 0))):
            yield f"{out} = {names.refer('g', bring)}({out})"

    def _fused(self, instruction: Instruction, names: Names) -> Iterator[str]:
        """The plain nodes are a function of their own, in which errors and traces name each."""
        assert instruction.group is not None
        inputs, [plain] = ", ".join(names.inputs), self._block_calls(instruction, names)
        spare = "".join(
            f"{name} if refs({name}) == {ONLY_LOCAL} and {name}.size == fused.size else "
            for name in names.dying[:_MAX_SPARES]
        )
        yield f"fused = {names.refer('j', self._backend.chooser(instruction.group))}({inputs})"
        yield f"if fused is None: {names.targets}yield from {plain}"
        yield "else:"
        yield "    if fused.is_large:"
        yield f"        {LEAVE_LOOP}"
        yield f"    {names.targets}fused({spare}None, {inputs})"

    def _folded(self, instruction: Instruction, names: Names) -> Iterator[str]:
        assert instruction.group is not None
        nodes, [plain] = instruction.group.nodes, self._block_calls(instruction, names)
        computed = {ref for node in nodes if not node.op.reads_only_shape for ref in node.inputs}
        parts = [
            f"{name}.shape, {name}.tobytes()" if ref in computed else f"{name}.shape"
            for ref, name in zip(instruction.inputs, names.inputs, strict=True)
            if ref not in self._statics
        ]
        known = names.refer("j", _Folded())
        yield f"shapes = {tuple_of(parts)}"
        yield f"{names.targets}{known}.get(shapes) or {known}.keep(shapes, (yield from {plain}))"


def _call_of(function: str, arguments: Sequence[str]) -> str:
    return f"{function}({', '.join(['run', 'step', 'inbox', *arguments])})"


def _hand_over(call: str, names: Names) -> Iterator[str]:
    """Run a block, which alone then holds the values that die here, and so may overwrite them."""
    yield f"block = {call}"
    if names.dying:
        yield f"{' = '.join(names.dying)} = None"
    yield f"{names.targets}yield from block"


class _Folded(dict[Any, Sequence[Array]]):
    """The results of some shape arithmetic, by the shapes and sizes that it started from."""

    def keep(self, key: tuple[Any, ...], results: Sequence[Array]) -> Sequence[Array]:
        sizes = [value.size for value in results] + [len(part) // 8 for part in key]
        if max(sizes) <= _MAX_FOLDED_SIZE:
            if len(self) >= MAX_SHAPES:
                self.clear()
            self[key] = results
        return results
