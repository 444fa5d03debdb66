"""What a partition calls in the place of a section: its Python at first, and then the core.

Both give the same bits, so either may run any step.
"""

import logging
import math
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphspan.graph.op import Array
from graphspan.native.library import Opcode as Native
from graphspan.ops.base.waiting import Waiting
from graphspan.protocol.partition import Recv
from graphspan.worker.codegen.emitter import Environment
from graphspan.worker.codegen.instructions import Block, Opcode
from graphspan.worker.executor.expressions.lowering import Lowered
from graphspan.worker.executor.loops import NativeLoop, native_form
from graphspan.worker.executor.passes import Action, Operand
from graphspan.worker.executor.running import LoopRun, is_as_planned

if TYPE_CHECKING:
    from graphspan.worker.runtime.run import Run, TaskStep

logger = logging.getLogger(__name__)

_Results = Waiting[Sequence[Array]]

_MIN_RUNS, _MAX_RUNS = 8, 1024
# A trial times so many runs of each form.
_TRIAL_RUNS = 3
_EXACT = frozenset({Native.NEST, Native.PRODUCT, Native.SEND, Native.RECEIVE, Native.FINISH})
# NumPy's loops for these take short cuts, which depend on how their operands lie.
_UNSTEADY = np.power, np.float_power


class Section:
    """Threads may race for its counts, which only decide on speed."""

    def __init__(
        self,
        block: Block,
        lower: Callable[[], Lowered],
        shared: Sequence[bool],
        environment: Environment,
        runs_to_repay: int,
    ) -> None:
        """`shared` says for each result whether it is best made in shared memory."""
        self._label = f"the section up to {block.instructions[-1].node.label}"
        self._lower: Callable[[], Lowered] | None = lower
        self._shared, self._environment = shared, environment
        # Waiting would spoil a trial, and the core's transfers are always the quicker.
        self._has_transfers = any(
            own.opcode in (Opcode.SEND, Opcode.RECV) for own in block.instructions
        )
        self._native: NativeLoop | None = None
        self._is_native = False
        self._runs = self._noted = 0
        self._due: float = min(max(runs_to_repay, _MIN_RUNS), _MAX_RUNS)
        self._times: dict[bool, list[float]] = {False: [], True: []}

    def __call__(
        self, run: "Run", step: "TaskStep", in_python: Callable[..., _Results], *inputs: Array
    ) -> _Results:
        self._runs += 1
        if self._runs >= self._due:
            return self._review(run, step, in_python, [*inputs])
        if self._is_native and self._fits(inputs):
            return self._natively(run, step, in_python, inputs)
        return in_python(run, step, step.inbox, *inputs)

    def _fits(self, inputs: Sequence[Array]) -> bool:
        assert self._native is not None
        return _are_as_planned(inputs, self._native, len(self._native.results))

    def _review(
        self, run: "Run", step: "TaskStep", in_python: Callable[..., _Results], inputs: list[Array]
    ) -> _Results:
        """Lower it, or make one run of a trial. Trials grow ever rarer."""
        if (lower := self._lower) is not None:
            self._lower, self._due = None, math.inf
            if run.on_loop:
                yield None
            self._native = native_form(lower, self._environment, (), self._label)
            if self._native is not None and _is_exact(self._native):
                self._due = 0
            elif self._native is not None:
                self._native = None
                self._give_up("the core would call a kernel, or could round otherwise")
        native, times = self._native, self._times
        fits = native is not None and self._fits(inputs)
        is_native = fits and len(times[False]) > len(times[True])
        began = time.perf_counter()
        if is_native:
            block = self._natively(run, step, in_python, tuple(inputs))
        else:
            block = in_python(run, step, step.inbox, *inputs)
        inputs.clear()
        results = yield from block
        if native is not None and native is self._native:
            times[is_native].append(time.perf_counter() - began)
            if not fits:
                self._choose(native, False)
            elif not _are_as_planned(results, native, 0):
                self._give_up("a result is not in C order, which could change how it is summed")
            elif self._has_transfers:
                self._choose(native, True)
            elif len(times[True]) >= _TRIAL_RUNS:
                self._choose(native, _is_quicker(times[True], times[False]))
        return results

    def _choose(self, native: NativeLoop, is_native: bool) -> None:
        self._is_native, self._due, self._times = is_native, 2 * self._runs, {False: [], True: []}
        native.note_iterations(self._runs - self._noted)
        self._noted = self._runs

    def _give_up(self, reason: str) -> None:
        logger.info("%s runs in Python: %s", self._label, reason)
        self._is_native, self._due = False, math.inf

    def _natively(
        self,
        run: "Run",
        step: "TaskStep",
        in_python: Callable[..., _Results],
        inputs: Sequence[Array],
    ) -> _Results:
        assert self._native is not None
        if self._native.is_large and run.on_loop:
            yield None
        started = _SectionRun(self._native, step, ())
        try:
            return (yield from started.run_once(run, inputs, self._shared))
        except _SurpriseError as surprise:
            [edge] = surprise.args
        self._give_up("it received a tensor that breaks its static shape, or is not in C order")
        return (yield from in_python(run, _Replayed(step, edge), step.inbox, *inputs))


class _SurpriseError(BaseException):
    """A Recv has brought another shape or order. It passes the handlers that blame a node."""


class _SectionRun(LoopRun):
    def run_once(self, run: "Run", inputs: Sequence[Array], shared: Sequence[bool]) -> _Results:
        loop, frame = self._loop, self._frame
        outputs, operands = loop.outputs, loop.inputs[len(loop.outputs) :]
        for operand, value in zip(operands, inputs, strict=False):
            frame.receive(operand, value)
        for operand, constant in zip(operands[len(inputs) :], loop.constants, strict=True):
            frame.set(operand, constant.value)
        if loop.is_large:
            frame.make_room(outputs, shared)
        yield from self._iterate(run)
        results = [*map(frame.result, outputs, shared)]
        if frame.reset():
            loop.idle_frames.append(frame)
        return results

    def _key(self, edge: int) -> Any:
        return edge

    def _receive(self, action: Action, value: Array) -> None:
        if all(_lies_as_planned(value, operand) for operand in action.outputs):
            super()._receive(action, value)
            return
        for position, earlier in self._program.calls.items():
            if earlier.node is not None and isinstance(op := earlier.node.op, Recv):
                if position == self._machine.next - 1:
                    self._step.inbox[op.edge] = value
                    raise _SurpriseError(op.edge)
                copies = [self._frame.view(operand).copy() for operand in earlier.outputs]
                self._step.inbox[op.edge] = copies[0] if copies else None


class _Replayed:
    """A step whose section begins again in Python, with its tensors back in the inbox.

    What it sends up to a certain Recv has been sent before, and so gets an id that no step has.
    """

    def __init__(self, step: "TaskStep", edge: int) -> None:
        self._step, self._edge, self.inbox = step, edge, step.inbox

    @property
    def id(self) -> int:
        return -1 if self._edge in self.inbox else self._step.id

    @property
    def alive(self) -> bool:
        return self._step.alive


def _is_quicker(native_s: Sequence[float], python_s: Sequence[float]) -> bool:
    return min(native_s) < min(python_s)


def _lies_as_planned(value: Array, operand: Operand) -> bool:
    """NumPy gives results the order of their operands, and the core always C order."""
    return is_as_planned(value, operand) and bool(value.flags.c_contiguous)


def _are_as_planned(values: Sequence[Array], native: NativeLoop, start: int) -> bool:
    return all(map(_lies_as_planned, values, native.inputs[start:]))


def _is_exact(native: NativeLoop) -> bool:
    """NumPy may also take another algorithm for an operand that runs backwards."""
    for nest in native.program.nests.values():
        is_reversed = any(stride < 0 for place in nest.reads() for stride in place.strides)
        if is_reversed or any(step.function in _UNSTEADY for step in nest.steps):
            return False
    return _EXACT.issuperset(native.program.instructions[:, 0].tolist())
