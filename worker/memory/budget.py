"""Holding a task to its `memory_limit`. Only a task that has a limit runs any of this."""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from graphspan import errors
from graphspan.graph.inference import infer_outputs, spec_of
from graphspan.graph.op import Op
from graphspan.worker.codegen.instructions import Instruction, Opcode
from graphspan.worker.codegen.source import Names

_MIN_COUNTED_BYTES = 4096


class Budget:
    """Counts the arrays in host memory that a task holds, for as long as each is alive.

    A tensor that has been fed or received counts only against its own step, so that steps which
    queue for a pipeline's stage do not fail the one that is running. The master bounds those.
    Safe on any thread: each change is one dict operation.
    """

    def __init__(self, task: str, limit_bytes: int) -> None:
        self._task = task
        self._limit_bytes = limit_bytes
        # By the id of the array that owns the memory: its bytes, and the step that it came to.
        self._held: dict[int, tuple[int, int | None, weakref.ref[Any]]] = {}

    def admit(self, nbytes: int, step_id: int | None = None) -> None:
        """Raise ResourceExhaustedError unless so many more bytes fit."""
        sizes = [size for size, step, _ in list(self._held.values()) if step in (None, step_id)]
        if (needed := sum(sizes) + nbytes) > self._limit_bytes:
            raise errors.ResourceExhaustedError(
                message=f"{self._task} would hold {needed:,} bytes of tensors, "
                f"{needed - self._limit_bytes:,} over its memory_limit; "
                f"the largest has {max([nbytes, *sizes]):,}.",
                remedy="use smaller batches, free variables, spread the graph over more "
                "tasks (AutoPlacement), or raise the limit.",
            )

    def hold(self, step_id: int | None, arrived: bool, *values: Any) -> None:
        """Count these arrays from now on, and raise as `admit` does if any was new."""
        if sum(self._count(value, step_id if arrived else None) for value in values):
            self.admit(0, step_id)

    def _count(self, value: Any, step_id: int | None) -> bool:
        if type(value) is not np.ndarray:
            return False
        while type(value.base) is np.ndarray:
            value = value.base
        key, held = id(value), self._held
        if key in held or value.nbytes < _MIN_COUNTED_BYTES:
            return False
        held[key] = value.nbytes, step_id, weakref.ref(value, lambda _: held.pop(key, None))
        return True

    def before(self, op: Op, *inputs: Any) -> None:
        """Refuse a kernel that would make much from little, before it takes the memory."""
        try:
            if op.work(*inputs) < _MIN_COUNTED_BYTES:
                return
            outputs = infer_outputs(op, list(map(spec_of, inputs)))
        except Exception:
            return  # The kernel will say what is wrong.
        self.admit_growth(sum(spec.nbytes or 0 for spec in outputs), inputs)

    def admit_growth(self, nbytes: int, inputs: Sequence[Any]) -> None:
        """Like `admit`. A result no larger than its inputs may be a view, or take their place."""
        if nbytes > sum(value.nbytes for value in inputs):
            self.admit(nbytes)

    def before_update(self, step_id: int, variable: Any, *inputs: Any) -> None:
        """Refuse a first value for a variable that has no room, so that it is not left there."""
        if inputs and not variable.initialized:
            self.admit(getattr(inputs[0], "nbytes", 0), step_id)

    def after_update(self, step_id: int, *variables: Any) -> None:
        """Count the variables' arrays, which an update may have replaced."""
        self.hold(step_id, False, *(v.try_read() for v in variables if v.initialized))

    def instrument(
        self, instruction: Instruction, names: Names, lines: Iterable[str]
    ) -> Iterator[str]:
        """The instruction's lines, with more that count its tensors."""
        op, opcode = instruction.node.op, instruction.opcode
        budget, inputs = names.refer("m", self), ", ".join(names.inputs)
        sizes = [spec.size for spec in instruction.node.outputs]
        small = None not in sizes and 8 * sum(filter(None, sizes)) < _MIN_COUNTED_BYTES
        if op.constant_time or opcode is Opcode.FOLDED or (small and not op.updates_variables):
            yield from lines
        elif op.updates_variables:
            yield f"{budget}.before_update(step.id, {inputs})"
            yield from lines
            yield f"{budget}.after_update(step.id, {', '.join(names.inputs[: op.variable_inputs])})"
        else:
            if type(op).kernel is not Op.kernel and not op.variable_inputs:
                yield f"{budget}.before({names.refer('o', op)}, {inputs})"
            yield from lines
            arrives = opcode in (Opcode.RECV, Opcode.FEED)
            yield f"{budget}.hold(step.id, {arrives}, {', '.join(names.outputs)})"
