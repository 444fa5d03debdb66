"""Finding the *sections* of a partition: runs of instructions that the core could take over.

A section holds nothing that could round otherwise in the core, so it can begin in Python. It is
either small, with its polled transfers, or large, with a pad, a concat or the like to see through.
"""

import functools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from graphspan.graph.node import Node, Ref
from graphspan.graph.types.spec import Spec
from graphspan.protocol.partition import Fetch, Recv, Send
from graphspan.wire.memory.pool import SMALL_BYTES
from graphspan.worker.codegen.instructions import Block, Code, Instruction, Opcode, block_of
from graphspan.worker.executor.exactness import exact_sums, is_exact, largest

# This bounds the pause in which one is lowered.
_MAX_NODES = 512
# What the core saves on a node, at most on a fused group, on a transfer and on a copied byte.
_NODE_S, _GROUP_S, _TRANSFER_S, _BYTE_S = 5e-7, 1.5e-5, 2e-6, 5e-11
# A sum or a product saves as much as so many nodes.
_SUM_NODES = 3
# What entering it costs, and again for each tensor that goes in or out.
_ENTRY_S, _TENSOR_S = 7e-6, 1e-6
# A large section has to save more, since its results may have to be copied.
_LARGE_ENTRY_S = 3e-5
_LOWERING_NODE_S = 2e-4


class _Worth(NamedTuple):
    nodes: int
    gain_s: float


# None for an instruction that has to stay outside.
_Judge = Callable[[Instruction], _Worth | None]
# Given a section's block, and after about how many runs lowering that would have paid.
_MakeRunner = Callable[[Block, int], object]


def with_sections(
    code: Code, nodes: Sequence[Node], specs: Mapping[Ref, Spec], make_runner: _MakeRunner
) -> Code:
    """The same, with a SECTION in the place of each run of instructions that is likely to gain."""
    instructions = code.main.instructions
    large = functools.partial(_large, specs=specs)
    small = functools.partial(_small, specs=specs, sums=exact_sums(nodes, specs))
    for judge, entry_s in (large, _LARGE_ENTRY_S), (small, _ENTRY_S):
        instructions = [*_Cutter(code, instructions, entry_s, make_runner).cut(judge)]
    if len(instructions) == len(code.main.instructions):
        return code
    return code._replace(main=block_of(instructions, code.statics))


class _Cutter:
    def __init__(
        self,
        code: Code,
        instructions: Sequence[Instruction],
        entry_s: float,
        make_runner: _MakeRunner,
    ) -> None:
        self._make_runner = make_runner
        self._statics, self._instructions, self._entry_s = code.statics, instructions, entry_s
        self._last_uses: dict[Ref, int] = {}

    def cut(self, judge: _Judge) -> Iterator[Instruction]:
        """Feeds and reads may move ahead of a section, and fetches behind it."""
        members: dict[int, Instruction] = {}
        start, nodes, gain_s, has_waited = 0, 0, 0.0, False
        for position, instruction in enumerate(self._instructions):
            if members and _can_move(instruction, has_waited):
                continue
            worth = judge(instruction)
            if worth is None or nodes + worth.nodes > _MAX_NODES:
                yield from self._replace(range(start, position), members, _Worth(nodes, gain_s))
                members, start, nodes, gain_s, has_waited = {}, position, 0, 0.0, False
            if worth is not None and worth.nodes <= _MAX_NODES:
                members[position] = instruction
                nodes, gain_s = nodes + worth.nodes, gain_s + worth.gain_s
                has_waited |= instruction.opcode is Opcode.RECV
            else:
                yield instruction
                start = position + 1
        span = range(start, len(self._instructions))
        yield from self._replace(span, members, _Worth(nodes, gain_s))

    def _replace(
        self, span: range, members: Mapping[int, Instruction], worth: _Worth
    ) -> Sequence[Instruction]:
        given = self._instructions[span.start : span.stop]
        if len(members) < 2 or worth.gain_s <= self._entry_s:
            return given
        self._last_uses = self._last_uses or {
            ref: position for position, own in enumerate(self._instructions) for ref in own.inputs
        }
        moved = [self._instructions[position] for position in span if position not in members]
        fetched = {ref for own in moved for ref in own.inputs}
        inside = [*members.values()]
        made = {ref: None for own in inside for ref in own.outputs}
        taken = {ref for own in inside for ref in own.inputs if ref not in made}
        outputs = [r for r in made if r in fetched or self._last_uses.get(r, 0) >= span.stop]
        tensors = len(taken - self._statics.keys()) + len(outputs)
        if (gain_s := worth.gain_s - self._entry_s - tensors * _TENSOR_S) <= 0:
            return given
        inside[0].overwrites = False  # Its input may be needed after the section.
        node = inside[-1].node
        ending = Instruction(Opcode.RETURN, node, outputs)
        block = block_of([*inside, ending], self._statics, owns_all=True)
        section = Instruction(Opcode.SECTION, node, block.captured, outputs, blocks=[block])
        section.runner = self._make_runner(block, int(worth.nodes * _LOWERING_NODE_S / gain_s))
        return [
            *[own for own in moved if not own.exits],
            section,
            *[own for own in moved if own.exits],
        ]


def _can_move(instruction: Instruction, has_waited: bool) -> bool:
    """A read that follows a Recv may have to see what its sender brought about."""
    if instruction.opcode is Opcode.SEND:
        return all(isinstance(node.op, Fetch) for node, _ in instruction.exits)
    return instruction.opcode is Opcode.FEED or (
        instruction.opcode is Opcode.READ and not has_waited
    )


def _small(
    instruction: Instruction, specs: Mapping[Ref, Spec], sums: Container[int]
) -> _Worth | None:
    op = instruction.node.op
    if instruction.opcode is Opcode.SEND:
        if not all(isinstance(node.op, Send) and node.op.polled for node, _ in instruction.exits):
            return None
        nodes, gain_s = [instruction.node], _TRANSFER_S * len(instruction.exits)
    elif isinstance(op, Recv) and op.polled:
        nodes, gain_s = [instruction.node], _TRANSFER_S
    elif nodes := [*_exact_nodes(instruction, sums)]:
        count = sum(_SUM_NODES if node.id in sums else 1 for node in nodes)
        gain_s = min(_NODE_S * count, _GROUP_S) * (instruction.opcode is not Opcode.ALIAS)
    else:
        return None
    nbytes = largest(nodes, specs)
    return None if nbytes is None or nbytes > SMALL_BYTES else _Worth(len(nodes), gain_s)


def _large(instruction: Instruction, specs: Mapping[Ref, Spec]) -> _Worth | None:
    nodes = _exact_nodes(instruction)
    if not nodes or largest(nodes, specs) is None:
        return None
    op = instruction.node.op
    copies = instruction.opcode is Opcode.CALL and not (op.is_elementwise or op.constant_time)
    copied = sum(spec.nbytes or 0 for spec in instruction.node.outputs) if copies else 0
    return _Worth(len(nodes), _BYTE_S * copied * (copied > SMALL_BYTES))


def _exact_nodes(instruction: Instruction, sums: Container[int] = ()) -> Sequence[Node]:
    """Its nodes, if the core would give their bits."""
    if instruction.opcode is Opcode.ALIAS:
        return [instruction.node]
    if instruction.opcode is Opcode.CALL:
        nodes: Sequence[Node] = [instruction.node]
    elif instruction.group is not None and len(instruction.group.nodes) <= _MAX_NODES:
        nodes = instruction.group.nodes
    else:
        return ()
    return nodes if all(node.id in sums or is_exact(node.op) for node in nodes) else ()
