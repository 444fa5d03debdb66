"""A section's instructions as `Value`s, from which the core computes the Python path's bits."""

from collections.abc import Mapping, Sequence

from graphspan.graph.node import Node, Ref
from graphspan.graph.types.spec import Spec
from graphspan.sharding.boxes import dense_strides
from graphspan.worker.codegen.instructions import Block, Opcode
from graphspan.worker.executor.expressions import values, views
from graphspan.worker.executor.expressions.lowering import Effect, Lowered, Lowering, given_as
from graphspan.worker.executor.expressions.values import Constant, Given, Indexed, Reshaped, Value
from graphspan.worker.fusion.symbols import UnsuitableError


def lower_section(block: Block, specs: Mapping[Ref, Spec], statics: Mapping[Ref, Node]) -> Lowered:
    """As a loop with no BREAK, which stops after one iteration, and carries its results."""
    lowering = _SectionLowering(statics, lambda node: None)
    captured = [given_as(specs[ref]) for ref in block.captured]
    lowering.known.update(zip(block.captured, captured, strict=True))
    *effects, end = lowering.block(block)
    _check_distinct(end.inputs, [*captured, *lowering.constants])
    results = [Given(value.shape, value.dtype, ()) for value in end.inputs]
    effects.append(end._replace(opcode=Opcode.CONTINUE))
    arguments = [*results, *captured]
    return Lowered(arguments, lowering.constants, effects, range(len(results)), lowering.savings)


class _SectionLowering(Lowering):
    def _call(self, node: Node, inputs: Sequence[Value], effects: list[Effect]) -> Sequence[Value]:
        """A sum or a product has a pass of its own, over operands that are stored in C order."""
        if not node.op.accumulates:
            return super()._call(node, inputs, effects)
        whole = [*map(_whole, inputs)]
        effects.append(Effect(Opcode.CALL, None, whole))
        outputs = super()._call(node, whole, effects)
        effects.append(Effect(Opcode.CALL, None, outputs))
        return outputs


def _whole(value: Value) -> Value:
    """A constant is hidden from the kernel, whose transpose of it would be stored in C order."""
    if isinstance(value, Constant):
        return Reshaped(value.shape, value.dtype, (value,), 0, dense_strides(value.shape))
    return values.copy_of(value) if isinstance(views.unshaped(value), Indexed | Reshaped) else value


def _check_distinct(results: Sequence[Value], inputs: Sequence[Value]) -> None:
    """NumPy multiplies a matrix by its own transpose in another way than by a copy's."""
    seen = {(value, value.size) for value in inputs}
    for value in results:
        if value.dtype.kind == "f" and sum(length > 1 for length in value.shape) > 1:
            if (view := (views.underlying(value), value.size)) in seen:
                raise UnsuitableError("a matrix that it gives is a view of another, or of an input")
            seen.add(view)
