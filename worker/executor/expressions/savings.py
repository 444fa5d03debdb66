"""The time and the memory that an iteration takes on the Python path."""

import dataclasses
from collections.abc import Mapping, Sequence

from graphspan.graph.node import Ref
from graphspan.graph.op import Op
from graphspan.worker.codegen.instructions import Block, Opcode
from graphspan.worker.executor.expressions.values import Indexed, Patched, Reshaped, Value


@dataclasses.dataclass
class Savings:
    """What the Python path does in each iteration, and a native loop leaves to its passes."""

    nodes: int = 0
    transfers: float = 0
    # The results of arithmetic that it stores, and those of pads, concats and the like.
    computed_bytes: int = 0
    copied_bytes: int = 0
    # The most that it holds at once, with the loop variables.
    held_bytes: int = 0

    def add(self, op: Op, inputs: Sequence[Value], result: Value, is_fused: bool) -> None:
        """Count a node's result."""
        self.nodes += 1
        if op.is_elementwise:
            self.computed_bytes += 0 if is_fused else result.nbytes
        elif isinstance(result, Patched):
            self.copied_bytes += inputs[1].nbytes if op.in_place else result.nbytes
        elif not op.constant_time and isinstance(result, Indexed | Reshaped):
            self.copied_bytes += result.nbytes


def most_held(block: Block, known: Mapping[Ref, Value]) -> int:
    """In bytes. It errs on the low side."""
    # For each live value: the one whose memory it has.
    owners, most = {ref: ref for ref in block.carried}, 0

    def held() -> int:
        return sum(known[ref].nbytes for ref in set(owners.values()))

    for own in block.instructions:
        op = own.node.op
        if not (own.opcode is Opcode.ALIAS or op.constant_time or op.variable_inputs):
            owners |= {ref: ref for ref in own.outputs if ref in known}
        elif own.inputs and own.inputs[0] in owners:
            owners |= dict.fromkeys(own.outputs, owners[own.inputs[0]])
        if own.opcode in (Opcode.CALL, Opcode.CONTINUE) and not op.in_place:
            most = max(most, held())
        for ref in own.frees:
            owners.pop(ref, None)
        most = max(most, held())
    return most
