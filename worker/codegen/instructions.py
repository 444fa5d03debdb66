"""A partition as instructions: plain data that says what runs, and when each value dies."""

import collections
import dataclasses
import enum
import itertools
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graphspan.graph.node import Node, Ref, RegionId
from graphspan.graph.op import Op, op_base
from graphspan.graph.region import BODY, CONDITION, ELSE, THEN
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.core import Const, NoOp
from graphspan.ops.control.control_flow import Exit, If, LoopVariable, Merge, NextIteration, While
from graphspan.ops.state.variable_ops import ReadVariable
from graphspan.protocol.partition import Feed, Fetch, Recv, Send


class Opcode(enum.Enum):
    """What an instruction does."""

    CALL = "run the node's kernel"
    ALIAS = "give the input another name"
    FEED = "take one of the step's feeds"
    READ = "read a variable"
    RECV = "wait for a tensor or a control edge"
    SEND = "hand the input, if any, to each of `exits`"
    FUSED = "run `group` as one if the inputs' shapes allow, or else its block"
    FOLDED = "look up the results of `group` by the inputs' shapes, or else run its block"
    BRANCH = "run the first block if the first input is true, or else the second"
    LOOP = "repeat the block, whose carried values begin as the first inputs"
    SECTION = "run the block, in Python or in the core"
    RETURN = "end the block, with the inputs as its results"
    BREAK = "unless the first input is true, end the loop with the values in `results`"
    CONTINUE = "begin the next iteration, with the inputs as the carried values"


class Group(NamedTuple):
    """Pure nodes with one output each, in an order in which they can run.

    Its values are numbered: first the inputs, then the result of each node.
    """

    nodes: tuple[Node, ...]
    inputs: tuple[Ref, ...]
    # The values that each node takes.
    operands: tuple[tuple[int, ...], ...]
    # The values that other nodes use.
    outputs: tuple[int, ...]
    dtypes: tuple[DType, ...]

    def members(self) -> Iterator[tuple[int, Op, tuple[int, ...]]]:
        """Yield each node's value, op and operands."""
        for index, node in enumerate(self.nodes):
            yield len(self.inputs) + index, node.op, self.operands[index]

    @property
    def output_refs(self) -> list[Ref]:
        """The outputs, as the partition knows them."""
        return [(self.nodes[value - len(self.inputs)].id, 0) for value in self.outputs]


@op_base
class Grouped(Op):
    """The op of a node that fusion has put in the place of a group."""

    group: Group
    opcode: Opcode

    type = "_Fused"


@dataclasses.dataclass(slots=True)
class Instruction:
    """It reads all its inputs before it sets any output. Errors and traces name its `node`."""

    opcode: Opcode
    node: Node
    inputs: Sequence[Ref] = ()
    outputs: Sequence[Ref] = ()
    # The block's own values, among the inputs and outputs, that no later instruction needs.
    frees: Sequence[Ref] = ()
    blocks: Sequence["Block"] = ()
    group: Group | None = None
    # Send and Fetch nodes, each with whether another to its device follows before any wait.
    exits: Sequence[tuple[Node, bool]] = ()
    results: Sequence[Ref] = ()
    # A ufunc whose result fits in the array that a ufunc has just made, and that nothing else has.
    overwrites: bool = False
    # For a section: (run, step, the block's generator function, *inputs) -> a generator like that.
    runner: object = None


class Block(NamedTuple):
    """Instructions that run in order. They use its values, and static ones."""

    instructions: Sequence[Instruction]
    # A loop's variables.
    carried: Sequence[Ref]
    # The values that it gets from the block around it. A branch's or a section's frees them.
    captured: Sequence[Ref]


class Code(NamedTuple):
    """A whole partition."""

    # Constants and variables, which are bound once and have no instruction.
    statics: dict[Ref, Node]
    main: Block


# The others are a CALL, or an ALIAS. None is for those that are part of their branch or loop.
_OPCODES: dict[type[Op], Opcode | None] = {
    **{Feed: Opcode.FEED, Fetch: Opcode.SEND, Send: Opcode.SEND, Recv: Opcode.RECV},
    **{ReadVariable: Opcode.READ, If: Opcode.BRANCH, While: Opcode.LOOP},
    **dict.fromkeys([NoOp, Merge, LoopVariable, Exit]),
}


def opcode_of(op: Op) -> Opcode | None:
    """What a node of this op becomes. None if it has no instruction."""
    if op.is_constant or op.is_variable:
        return None
    return _OPCODES.get(type(op), Opcode.ALIAS if op.is_identity else Opcode.CALL)


def specs_of(nodes: Sequence[Node]) -> dict[Ref, Spec]:
    """The spec of every output."""
    return {(node.id, index): spec for node in nodes for index, spec in enumerate(node.outputs)}


def by_region(nodes: Sequence[Node]) -> dict[RegionId | None, list[Node]]:
    """The nodes of each region, in their order."""
    regions = collections.defaultdict(list)
    for node in nodes:
        regions[node.region].append(node)
    return regions


def to_instructions(nodes: Sequence[Node]) -> Code:
    """For a partition's nodes, of which some may be `Grouped`."""
    builder = _Builder(nodes)
    return Code(builder.statics, block_of(builder.region(None), builder.statics))


def block_of(
    instructions: Sequence[Instruction],
    statics: Container[Ref],
    carried: Sequence[Ref] = (),
    owns_all: bool = False,
) -> Block:
    """Fill in what each instruction frees: with `owns_all`, what the block captures too."""
    own = {*carried, *[ref for instruction in instructions for ref in instruction.outputs]}
    outer = [ref for i in instructions for ref in i.inputs if ref not in own]
    captured = [ref for ref in dict.fromkeys(outer) if ref not in statics]
    unseen = own.union(captured) if owns_all else own
    for instruction in reversed(instructions):
        instruction.frees = frees = []
        for ref in (*instruction.inputs, *instruction.outputs):
            if ref in unseen:
                unseen.remove(ref)
                frees.append(ref)
    return Block(instructions, carried, captured)


class _Builder:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self.statics = {(n.id, 0): n for n in nodes if n.op.is_constant or n.op.is_variable}
        self._regions = by_region(nodes)
        self._results: dict[int, list[Node]] = collections.defaultdict(list)  # By If or While.
        for node in nodes:
            if isinstance(node.op, (Merge, Exit)):
                self._results[node.op.owner].append(node)

    def region(self, region: RegionId | None) -> list[Instruction]:
        return self._instructions(self._regions[region])

    def _instructions(self, nodes: Sequence[Node]) -> list[Instruction]:
        made: list[Instruction] = []
        followed = _sends_with_more_to_come(nodes)
        for node in _with_late_growth(nodes):
            opcode = opcode_of(node.op)
            if isinstance(node.op, Grouped):
                made.append(self._group(node, node.op))
            elif opcode is Opcode.BRANCH:
                made.append(self._branch(node))
            elif opcode is Opcode.LOOP:
                made.append(self._loop(node))
            elif opcode is Opcode.SEND:
                # Those of one tensor go together, so that it is copied at most once.
                joins = node.inputs and made and made[-1].exits and made[-1].inputs == node.inputs
                made += [] if joins else [Instruction(opcode, node, node.inputs)]
                made[-1].exits = [*made[-1].exits, (node, node.id in followed)]
            elif opcode is not None:
                outputs = [(node.id, index) for index in range(len(node.outputs))]
                made.append(Instruction(opcode, node, node.inputs, outputs))
        for previous, instruction in itertools.pairwise(made):
            instruction.overwrites = _takes_fresh_array(previous.node, instruction.node)
        return made

    def _group(self, node: Node, op: Grouped) -> Instruction:
        group, outputs = op.group, op.group.output_refs
        plain = block_of(
            [*self._instructions(group.nodes), Instruction(Opcode.RETURN, node, outputs)],
            self.statics,
        )
        return Instruction(op.opcode, node, group.inputs, outputs, blocks=[plain], group=group)

    def _branch(self, owner: Node) -> Instruction:
        merges, blocks = self._results[owner.id], []
        for index in (THEN, ELSE):
            finish = Instruction(Opcode.RETURN, owner, [self._merged(m, index) for m in merges])
            blocks.append(
                block_of([*self.region((owner.id, index)), finish], self.statics, owns_all=True)
            )
        inputs = [*owner.inputs, *blocks[0].captured, *blocks[1].captured]
        return Instruction(Opcode.BRANCH, owner, inputs, _refs(merges), blocks=blocks)

    def _merged(self, merge: Node, region: int) -> Ref:
        assert isinstance(merge.op, Merge)
        if region in merge.op.regions:
            return merge.inputs[merge.op.regions.index(region)]
        absent = Const(np.zeros((), merge.outputs[0].dtype.numpy))
        self.statics[merge.id, -1] = merge._replace(op=absent, inputs=())
        return merge.id, -1

    def _loop(self, owner: Node) -> Instruction:
        condition, body = self._regions[owner.id, CONDITION], self._regions[owner.id, BODY]
        variables = [node for node in condition if isinstance(node.op, LoopVariable)]
        updates = {node.op.variable: node for node in body if isinstance(node.op, NextIteration)}
        carried, exits = _refs(variables), self._results[owner.id]
        finals = [node.inputs[0] for node in exits]
        instructions = [
            *self._instructions(condition),
            Instruction(Opcode.BREAK, owner, [*owner.inputs, *carried], results=finals),
            *self._instructions(body),
            Instruction(Opcode.CONTINUE, owner, _refs([updates[node.id] for node in variables])),
        ]
        block = block_of(instructions, self.statics, carried)
        inputs = [*(node.inputs[0] for node in variables), *block.captured]
        return Instruction(Opcode.LOOP, owner, inputs, _refs(exits), blocks=[block])


def _refs(nodes: Sequence[Node]) -> list[Ref]:
    return [(node.id, 0) for node in nodes]


def _with_late_growth(nodes: Sequence[Node]) -> Iterator[Node]:
    """Put off a node that extends its first input, past the pure nodes that do not need it.

    One of them may be the last to read its first input, which it would otherwise have to copy.
    """
    waiting: dict[int, Node] = {}
    for node in nodes:
        if waiting:
            op, sources = node.op, [*(source for source, _ in node.inputs), *node.controls]
            passes = op.is_pure or op.is_constant or op.is_identity or isinstance(op, Grouped)
            if not passes or not waiting.keys().isdisjoint(sources):
                yield from waiting.values()
                waiting.clear()
        if node.op.extends_first_input:
            waiting[node.id] = node
        else:
            yield node
    yield from waiting.values()


def _sends_with_more_to_come(nodes: Sequence[Node]) -> set[int]:
    found, ahead = set(), set[str]()
    for node in reversed(nodes):
        if isinstance(node.op, Recv):
            ahead.clear()
        elif isinstance(node.op, Send):
            if node.op.to in ahead:
                found.add(node.id)
            ahead.add(node.op.to)
    return found


def _takes_fresh_array(previous: Node, node: Node) -> bool:
    """Writing there needs no check of references, and saves a tenth of a small kernel's time."""
    if not (
        node.op.kernel_ufunc and previous.op.kernel_ufunc and node.inputs == ((previous.id, 0),)
    ):
        return False
    given, are_elementwise = (
        previous.outputs[0],
        node.op.is_elementwise and previous.op.is_elementwise,
    )
    # Rank 0 gives no array.
    return are_elementwise and bool(given.shape) and given.dtype is node.outputs[0].dtype
