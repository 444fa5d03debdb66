"""Whether a loop is better off native. That follows from its shapes alone, as its bits must."""

import math

from graphspan.graph.op import Op
from graphspan.worker.codegen.instructions import Opcode
from graphspan.worker.executor.expressions.savings import Savings
from graphspan.worker.executor.nests import Place
from graphspan.worker.executor.passes import Action, Operand
from graphspan.worker.executor.program import Program
from graphspan.worker.fusion.symbols import UnsuitableError

# What a node or a transfer saves by not being Python, and what a call back into Python adds.
_NODE_S, _TRANSFER_S, _CALL_S = 8e-7, 4e-6, 4e-6
# What it takes to write a byte of a tensor.
_BYTE_S = 1e-10
# The share of a memory limit that may go to scratch, padding and the copies of halos.
_SPARE_SHARE = 0.01


def check_gain(saved: Savings, program: Program, for_variables: int) -> None:
    """Raise UnsuitableError if the Python path would be as fast.

    So many bytes of variables would be copied in each iteration.
    """
    in_python = [
        action
        for at, action in program.calls.items()
        if at >= program.top and at not in program.jobs
    ]
    calls = [action for action in in_python if action.opcode is Opcode.CALL]
    computed, copied = 0, for_variables + sum(map(_copied_by, calls))
    for nest in program.nests.values():
        for step, target, joins in nest.stores:
            function, inputs, _ = nest.steps[step]
            nbytes = 0 if joins else nest.size * target.dtype.itemsize
            if function == "copy" and isinstance(inputs[0], Place):
                copied += nbytes
            else:
                computed += nbytes
    # A fused group stores more than its results where its shapes keep it from being one loop.
    nbytes = max(saved.computed_bytes - computed, 0) + saved.copied_bytes - copied
    calls_s = (
        _NODE_S * (saved.nodes + len(program.jobs))
        + _TRANSFER_S * saved.transfers
        - _CALL_S * len(calls)
    )
    if calls_s + _BYTE_S * nbytes <= 0:
        cause = "copy too much" if _BYTE_S * nbytes < calls_s else "call back into Python too often"
        raise UnsuitableError(f"it would {cause}")


def check_memory(saved: Savings, program: Program, limit_bytes: int) -> None:
    """Raise UnsuitableError if the Python path could fit in a limit that this does not."""
    if program.nbytes > saved.held_bytes + _SPARE_SHARE * limit_bytes:
        raise UnsuitableError("it would need more of the memory_limit")


def _copied_by(call: Action) -> int:
    """What is written for a kernel, beyond what it writes on the Python path."""
    assert call.node is not None
    op, nbytes = call.node.op, sum(map(_bytes_of, call.outputs))
    if op.variable_inputs:
        return 0
    if op.in_place and not op.is_elementwise:
        return 0 if call.outputs[0] is call.inputs[0] else nbytes
    return nbytes if type(op).result_shape is Op.result_shape else 0


def _bytes_of(operand: Operand) -> int:
    return math.prod(operand.shape) * operand.place.dtype.itemsize
