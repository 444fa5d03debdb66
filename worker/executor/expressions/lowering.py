"""A loop's instructions as `Value`s, and the effects that need those in memory, in their order."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphspan.graph.inference import reliable_outputs, spec_of
from graphspan.graph.node import Node, Ref
from graphspan.graph.types.dtypes import as_dtype
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.core import Const
from graphspan.ops.state.variable_ops import Assign
from graphspan.protocol.partition import Recv, Send
from graphspan.wire.memory.pool import SMALL_BYTES
from graphspan.worker.codegen.instructions import Block, Instruction, Opcode
from graphspan.worker.executor.expressions import functions, values, views
from graphspan.worker.executor.expressions.arrays import XP, Lazy, Product, value_of
from graphspan.worker.executor.expressions.savings import Savings, most_held
from graphspan.worker.executor.expressions.values import (
    Constant,
    Given,
    Value,
)
from graphspan.worker.fusion.groups import mixed_axes
from graphspan.worker.fusion.symbols import UnsuitableError

logger = logging.getLogger(__name__)

# These bound the time that lowering takes, and how deep it recurses.
_MAX_NODES, _MAX_DEPTH = 2048, 64

# A part of a tensor is sent from where it lies if that is at most so many times its size.
_MAX_LENT_RATIO = 8


class VariableUse(NamedTuple):
    """A node's variables, and the specs of all its inputs, which begin with them."""

    variables: Sequence[Node]
    specs: Sequence[Spec]


class Effect(NamedTuple):
    """It reads `inputs` from memory, and fills `outputs`.

    Without a node, it only has its inputs computed. A CALL with a `Product` is made by the core.
    """

    opcode: Opcode
    node: Node | None = None
    inputs: Sequence[Value] = ()
    outputs: Sequence[Value] = ()
    # For a branch: each one's effects, of which the last is a RETURN.
    blocks: Sequence[Sequence["Effect"]] = ()

    @property
    def borrows(self) -> bool:
        """Whether its outputs stay in memory that is not the loop's."""
        return self.opcode is Opcode.RECV or bool(self.node and self.node.op.variable_inputs)


def flat(effects: Sequence[Effect]) -> Iterator[Effect]:
    """With those of each branch after it."""
    for effect in effects:
        yield effect
        for block in effect.blocks:
            yield from flat(block)


class Lowered(NamedTuple):
    """A whole loop. Its effects end with a CONTINUE."""

    # What its LOOP instruction takes, which begins with the carried values.
    arguments: Sequence[Value]
    # The large constants that it uses.
    constants: Mapping[Value, Node]
    effects: Sequence[Effect]
    # Which of the carried values it gives.
    results: Sequence[int]
    savings: Savings
    # By the id of each node that takes variables. Its effect has only its other inputs.
    variables: Mapping[int, VariableUse] = {}


def lower(
    loop: Instruction,
    specs: Mapping[Ref, Spec],
    statics: Mapping[Ref, Node],
    is_hosted: Callable[[Node], object],
) -> Lowered:
    """Raises UnsuitableError if the loop cannot run natively."""
    [block], lowering = loop.blocks, Lowering(statics, is_hosted)
    arguments = [given_as(specs[ref]) for ref in loop.inputs]
    lowering.known.update(zip([*block.carried, *block.captured], arguments, strict=True))
    effects = lowering.block(block)
    for carried, following in zip(arguments, effects[-1].inputs, strict=False):
        if (carried.shape, carried.dtype) != (following.shape, following.dtype):
            raise UnsuitableError("a loop variable changes its shape")
    [finals] = [own.results for own in block.instructions if own.opcode is Opcode.BREAK]
    results = [*map(block.carried.index, finals)]
    savings = lowering.savings
    savings.held_bytes = most_held(block, lowering.known)
    return Lowered(arguments, lowering.constants, effects, results, savings, lowering.variables)


def given_as(spec: Spec) -> Given:
    """Raises UnsuitableError unless a buffer can hold such a tensor."""
    shape: Any = spec.shape
    if spec.size is None or not functions.is_storable(spec.dtype.numpy):
        raise UnsuitableError("a tensor's shape is not known, or it does not hold numbers")
    return Given(shape, spec.dtype.numpy, ())


def _spec_of(value: Value) -> Spec:
    return (
        spec_of(value.array)
        if isinstance(value, Constant)
        else Spec(as_dtype(value.dtype), value.shape)
    )


class Lowering:
    """Follows instructions, and keeps the value of each tensor."""

    def __init__(self, statics: Mapping[Ref, Node], is_hosted: Callable[[Node], object]) -> None:
        self.known: dict[Ref, Value] = {}
        self.constants: dict[Value, Node] = {}
        self.savings = Savings()
        self.variables: dict[int, VariableUse] = {}
        self._statics, self._is_hosted = statics, is_hosted
        self._seen: set[Value] = set()
        self._count, self._is_fused = 0, False

    def block(self, block: Block) -> list[Effect]:
        """Its effects. What it takes has to be `known`."""
        effects: list[Effect] = []
        for instruction in block.instructions:
            self._add(instruction, effects)
        return effects

    def _value(self, ref: Ref) -> Value:
        if ref not in self.known:
            node = self._statics[ref]
            if isinstance(node.op, Const) and functions.is_storable(node.op.value.dtype):
                self.known[ref] = values.constant(node.op.value)
            else:
                assert node.op.is_constant
                self.known[ref] = given_as(node.outputs[0])
                self.constants[self.known[ref]] = node
        return self.known[ref]

    def _add(self, instruction: Instruction, effects: list[Effect]) -> None:
        opcode, node = instruction.opcode, instruction.node
        inputs = [self._value(ref) for ref in instruction.inputs[node.op.variable_inputs :]]
        outputs: Sequence[Value] = ()
        self._count += 1
        if self._count > _MAX_NODES:
            raise UnsuitableError("it is too long")
        match opcode:
            case Opcode.ALIAS:
                outputs = inputs
            case Opcode.CALL | Opcode.READ if node.op.variable_inputs:
                outputs = self._use_variables(instruction, inputs, effects)
            case Opcode.CALL:
                outputs = self._call(node, inputs, effects)
            case Opcode.FUSED | Opcode.FOLDED:
                self._is_fused = True
                *inner, end = self.block(instruction.blocks[0])
                effects += inner
                outputs, self._is_fused = end.inputs, False
                self.savings.computed_bytes += sum(value.nbytes for value in outputs)
            case Opcode.SEND:
                sent = [*map(_to_send, inputs)]
                self.savings.copied_bytes += sum(x.nbytes for x in sent if x not in inputs)
                effects += [self._transfer(opcode, own, sent, ()) for own, _ in instruction.exits]
            case Opcode.RECV:
                outputs = [given_as(spec) for spec in node.outputs]
                effects.append(self._transfer(opcode, node, (), outputs))
            case Opcode.BRANCH:
                outputs = self._branch(instruction, inputs, effects)
            case Opcode.BREAK | Opcode.RETURN | Opcode.CONTINUE:
                if opcode is Opcode.BREAK:
                    _check_predicate(inputs[0])
                effects.append(Effect(opcode, node, inputs))
            case _:
                raise UnsuitableError(f"it has to {opcode.value}")
        self.known.update(zip(instruction.outputs, outputs, strict=True))

    def _transfer(
        self, opcode: Opcode, node: Node, inputs: Sequence[Value], outputs: Sequence[Value]
    ) -> Effect:
        if not isinstance(node.op, Send | Recv) or node.op.bfloat16:
            raise UnsuitableError("a transfer is narrowed")
        self.savings.transfers += 1 / node.op.every
        return Effect(opcode, node, inputs, outputs)

    def _branch(
        self, instruction: Instruction, inputs: Sequence[Value], effects: list[Effect]
    ) -> Sequence[Value]:
        _check_predicate(inputs[0])
        blocks = [self.block(block) for block in instruction.blocks]
        yes, no = ([(x.shape, x.dtype) for x in block[-1].inputs] for block in blocks)
        if yes != no:
            raise UnsuitableError("its branches give different shapes")
        for block in blocks:
            block[-1] = block[-1]._replace(inputs=[*map(values.copy_of, block[-1].inputs)])
        outputs = [Given(shape, dtype, ()) for shape, dtype in yes]
        self.savings.nodes += 1
        effects.append(Effect(Opcode.BRANCH, instruction.node, inputs, outputs, blocks))
        return outputs

    def _call(self, node: Node, inputs: Sequence[Value], effects: list[Effect]) -> Sequence[Value]:
        op = node.op
        if op.handles_objects:
            raise UnsuitableError(f"{op.type} works on Python objects")
        if (traced := _traced(node, inputs)) is not None:
            for value in traced:
                self._add_products(value, effects)
                self.savings.add(op, inputs, value, self._is_fused)
                if value.depth > _MAX_DEPTH:
                    effects.append(Effect(Opcode.CALL, None, [value]))
                    value.depth = 0
            return traced
        outputs = self._outputs(node, [*map(_spec_of, inputs)])
        effects.append(Effect(Opcode.CALL, node, inputs, outputs))
        return outputs

    def _use_variables(
        self, instruction: Instruction, inputs: Sequence[Value], effects: list[Effect]
    ) -> Sequence[Value]:
        node = instruction.node
        if isinstance(node.op, Assign) and not node.op.validate_shape:
            raise UnsuitableError("it may change the shape of a variable")
        variables = [self._statics[ref] for ref in instruction.inputs[: node.op.variable_inputs]]
        specs = [*(_spec_of(given_as(own.outputs[0])) for own in variables), *map(_spec_of, inputs)]
        self.variables[node.id] = VariableUse(variables, specs)
        outputs = self._outputs(node, specs)
        is_used = not set(instruction.outputs) <= set(instruction.frees)
        effects.append(Effect(Opcode.CALL, node, inputs, outputs if is_used else ()))
        return outputs

    def _outputs(self, node: Node, inputs: Sequence[Spec]) -> list[Given]:
        """Of a called kernel. Its node's shapes may come from `set_shape`, which checks nothing."""
        if node.op.may_wait or self._is_hosted(node):
            raise UnsuitableError(f"{node.op.type} may wait")
        if (specs := reliable_outputs(node.op, inputs)) is None:
            raise UnsuitableError(f"the shapes that {node.op.type} gives are not certain")
        return [*map(given_as, specs)]

    def _add_products(self, value: Value, effects: list[Effect]) -> None:
        """Give each new `Product` among its sources an effect."""
        if value not in self._seen:
            self._seen.add(value)
            for operand in value.operands:
                self._add_products(operand, effects)
            if isinstance(value, Product):
                effects.append(Effect(Opcode.CALL, None, value.operands, [value]))


def _to_send(value: Value) -> Value:
    """A copy leaves the original free to be overwritten, or not to be stored at all."""
    is_part = views.underlying(value).size > _MAX_LENT_RATIO * value.size
    return values.copy_of(value) if is_part or value.nbytes <= SMALL_BYTES else value


def _check_predicate(value: Value) -> None:
    if value.shape or value.dtype != bool:
        raise UnsuitableError("a predicate is not one bool")


def _traced(node: Node, inputs: Sequence[Value]) -> list[Value] | None:
    """The node's outputs as expressions, if its kernel can be followed."""
    op = node.op
    if not op.is_pure or not (op.is_traceable or op.kernel_reduction):
        return None
    arrays = [x.array if isinstance(x, Constant) else Lazy(x) for x in inputs]
    try:
        if op.kernel_reduction and inputs[0].dtype.kind in "fc" and len(inputs) == 1:
            returned = _reduction(node, Lazy(inputs[0]))
        else:
            returned = op.kernel(XP, *arrays)
        outputs = [*map(value_of, [returned] if len(node.outputs) == 1 else returned)]
        dtypes = [value.dtype for value in outputs]
        if dtypes != [spec.dtype.numpy for spec in node.outputs]:
            raise UnsuitableError("it gives other dtypes than it declares")
    except Exception as error:  # A kernel is free to do what no symbol can.
        logger.info("a native loop has to call the kernel of %s: %r", op.type, error)
        return None
    return outputs if all(map(functions.is_storable, dtypes)) else None


def _reduction(node: Node, x: Lazy) -> Any:
    kind, axes = str(node.op.kernel_reduction), mixed_axes(node.op, x.ndim)
    total = getattr(x, "sum" if kind == "mean" else kind)(axis=axes)
    if kind == "mean":
        total = total / math.prod(x.shape[axis] for axis in axes)
    if node.outputs[0].rank is None:
        raise UnsuitableError("its rank is not known")
    return total if node.outputs[0].rank == total.ndim else np.expand_dims(total, axes)
