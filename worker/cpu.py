"""Compiling a CPU's partition. Small work runs on the event loop, and large work on a thread."""

import functools
from collections.abc import Iterator, Sequence

from graphspan.graph.node import Node, Ref
from graphspan.graph.op import Array, Kernel, Op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.protocol.partition import Partition
from graphspan.wire.memory.buffers import ONLY_LOCAL, owns_its_memory, shareable_segment
from graphspan.wire.memory.pool import SMALL_BYTES, BufferPool
from graphspan.worker.codegen import transfers
from graphspan.worker.codegen.emitter import Environment, Instrument, LoopRunner, Program, emit
from graphspan.worker.codegen.instructions import (
    Block,
    Group,
    Instruction,
    Opcode,
    opcode_of,
    specs_of,
)
from graphspan.worker.codegen.kernels import SMALL_WORK, Hosted, with_string_arrays
from graphspan.worker.codegen.source import LEAVE_LOOP, Names
from graphspan.worker.executor.cutting import with_sections
from graphspan.worker.executor.expressions.sections import lower_section
from graphspan.worker.executor.loops import loop_runner
from graphspan.worker.executor.sections import Section
from graphspan.worker.fusion import choosing
from graphspan.worker.fusion.fused import Choose
from graphspan.worker.fusion.groups import Jit, fuse
from graphspan.worker.fusion.own_functions import with_own_functions
from graphspan.worker.fusion.updates import update_kernel
from graphspan.worker.memory.budget import Budget
from graphspan.worker.memory.margins import find_margins
from graphspan.worker.memory.reuse import (
    could_hold,
    given_values,
    growing_call,
    is_spare,
    stored_buffers,
)


def compile_for_cpu(
    partition: Partition,
    environment: Environment,
    jit: Jit,
    instruments: Sequence[Instrument] = (),
    budget: Budget | None = None,
) -> Program:
    """Fuse the nodes, and emit their code with each instruction passed through `instruments`."""
    nodes = with_own_functions(partition.nodes) if jit.level else partition.nodes
    specs = specs_of(nodes)
    code = fuse(nodes, specs, jit, lambda part: choosing.pays(part, specs))
    backend = _CpuBackend(nodes, specs, code.statics, environment, jit, budget)
    if jit.level and not (jit.traced or budget):
        code = with_sections(code, nodes, specs, backend.section)
    instruments = [budget.instrument, *instruments] if budget else instruments
    return emit(partition.device, code, environment, backend, instruments)


class _CpuBackend:
    """See `Backend`."""

    def __init__(
        self,
        nodes: Sequence[Node],
        specs: dict[Ref, Spec],
        statics: dict[Ref, Node],
        environment: Environment,
        jit: Jit,
        budget: Budget | None,
    ) -> None:
        self._specs, self._statics, self._budget = specs, statics, budget
        self._level, self._traced = jit
        self._environment, self._pool = environment, environment.pool
        exits = [node for node in nodes if not node.outputs and opcode_of(node.op) is Opcode.SEND]
        # These are best made in shared memory.
        self._shared = {
            ref for n in exits if environment.outlet(n).shares_memory for ref in n.inputs
        }
        if self._pool.shares:
            self._shared |= stored_buffers(nodes, specs)
        self._given = given_values(nodes)
        self._margins = find_margins(nodes, specs) if jit.level else {}
        self._surrounds = dict(self._margins.values())

    def call(self, instruction: Instruction, names: Names) -> Iterator[str]:
        node, op, refer = instruction.node, instruction.node.op, names.refer
        specs = [self._specs[ref] for ref in node.inputs]
        faster = update_kernel(op, specs) if self._level and op.updates_variables else None
        kernel = with_string_arrays(faster or op.bind(self._environment.context(node)), node)
        arguments = ", ".join(names.inputs)
        target = f"{', '.join(names.outputs)} = " if names.outputs else ""
        call = f"{target}{refer('k', kernel)}({arguments})"
        if op.stores_last_input and not _is_small(specs[-1]):
            yield from self._before_store(node, names)
            call = f"{call[:-1]}, spare)"
        sizes = [spec.size for spec in (*specs, *node.outputs)]
        if op.constant_time or (None not in sizes and sum(filter(None, sizes)) < SMALL_WORK):
            yield f"{call[:-1]}, {arguments})" if instruction.overwrites and names.dying else call
            return
        yield f"if {refer('w', op.work)}({arguments}) >= {SMALL_WORK}:"
        yield f"    {LEAVE_LOOP}"
        shared = (node.id, 0) in self._shared
        if op.extends_first_input:
            empty = functools.partial(self._pool.empty, shared=shared)
            yield growing_call(op, kernel, empty, names)
            return
        if type(op).result_shape is Op.result_shape or node.outputs[0].dtype is dtypes.string:
            yield call
            return
        into_buffer = refer("b", _into_buffer(node, kernel, self._pool, shared))
        spare = "".join(
            f"{name} if refs({name}) == {ONLY_LOCAL} else "
            for name, spec in zip(names.inputs, specs, strict=True)
            if op.in_place and name in names.dying and could_hold(spec, node.outputs[0])
        )
        if margins := self._surrounds.get(node.id):
            yield f"    around = {refer('b', margins.claim)}({arguments})"
            yield f"    if around is not None: {call[:-1]}, out=around)"
            yield f"    else: {target}{into_buffer}(None, {arguments})"
            yield "    del around"
        else:
            yield f"    {target}{into_buffer}({spare}None, {arguments})"
        if shared and (node.outputs[0].nbytes or 0) > SMALL_BYTES:
            call = f"{target}{into_buffer}(None, {arguments})"  # It would be copied there anyway.
        yield f"else: {call}"

    def _before_store(self, node: Node, names: Names) -> Iterator[str]:
        value = names.inputs[-1]
        if self._given.get(node.inputs[-1]) == node.id:
            yield "spare = True"
        else:
            yield f"spare = {is_spare(value, names)}"
        if self._budget is not None:
            budget = names.refer("m", self._budget)
            yield f"{budget}.before_store(step.id, {names.inputs[0]}, {value}, spare)"

    def send(self, exits: transfers.Exits, names: Names) -> Iterator[str]:
        if not names.inputs:
            return transfers.control_lines(*exits[0], names)
        return transfers.tensor_lines(exits, self._specs[exits[0][0].inputs[0]], names, self._pool)

    def chooser(self, group: Group) -> Choose:
        refs = [*zip(group.outputs, group.output_refs, strict=True)]
        margins = {value: self._margins[ref][1] for value, ref in refs if ref in self._margins}
        shared = {value for value, ref in refs if ref in self._shared}
        return choosing.chooser(group, self._pool, shared, margins, self._level == 1, self._budget)

    def loop_runner(self, loop: Instruction) -> LoopRunner | None:
        if not self._level or self._traced:
            return None
        return loop_runner(loop, self._specs, self._statics, self._environment, self._budget)

    def section(self, block: Block, runs_to_repay: int) -> Section:
        """What runs a section."""
        specs = {ref: self._specs[ref] for ref in block.captured}
        lower = functools.partial(lower_section, block, specs, self._statics)
        shared = [ref in self._shared for ref in block.instructions[-1].inputs]
        return Section(block, lower, shared, self._environment, runs_to_repay)

    def hosted(self, node: Node, hosted: Hosted) -> Hosted:
        return hosted

    def keeper(self, constant: Ref) -> None:
        return None

    def arrival(self, value: Ref) -> None:
        return None


def _is_small(spec: Spec) -> bool:
    return (
        spec.dtype is not dtypes.string and spec.nbytes is not None and spec.nbytes <= SMALL_BYTES
    )


def _into_buffer(node: Node, kernel: Kernel, pool: BufferPool, shared: bool) -> Kernel:
    result_shape, dtype = node.op.result_shape, node.outputs[0].dtype.numpy

    def call(spare: Array | None, *inputs: Array) -> Array:
        """`spare` is an input to which the partition holds the only reference."""
        shape = result_shape(*inputs)
        if (
            spare is None
            or spare.shape != shape
            or not owns_its_memory(spare)
            or (shared and shareable_segment(spare) is None)
        ):
            spare = pool.empty(shape, dtype, shared=shared)
        return kernel(*inputs, out=spare)

    return call
