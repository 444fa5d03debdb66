"""Holding a task to its `memory_limit`, and each session to the cluster's `session_memory_limit`.

Only a task that has one of those runs any of this.
"""

import collections
import copy
import dataclasses
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from graphspan import errors
from graphspan.graph.inference import infer_outputs, spec_of
from graphspan.graph.op import Op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.wire.memory.buffers import bytes_held, owner_of
from graphspan.worker.codegen.instructions import Instruction, Opcode
from graphspan.worker.codegen.source import Names

_MIN_COUNTED_BYTES = 4096


@dataclasses.dataclass(slots=True)
class _Held:
    """An array that owns its memory."""

    array: weakref.ref[Any]
    # The step that it was fed or sent to, if it counts only against that one.
    step_id: int | None
    session: int | None
    nbytes: int = 0


class Budget:
    """Counts the arrays in host memory that a task holds, for as long as each is alive.

    A tensor that has been fed or received counts only against its own step, so that steps which
    queue for a pipeline's stage do not fail the one that is running. The master bounds those.
    Safe on any thread. Only a refusal takes longer as more arrays are held.
    """

    def __init__(
        self, task: str, limit_bytes: int | None, session_bytes: int | None = None
    ) -> None:
        """At least one of the limits is given."""
        self._task = task
        self._task_bytes, self._session_bytes = limit_bytes, session_bytes
        self.limit_bytes = min(filter(None, (limit_bytes, session_bytes)))
        self._session: int | None = None
        self._lock = threading.Lock()
        self._held: dict[int, _Held] = {}  # By the array's id.
        # By `_Held.session`, or None for the whole task, and then `_Held.step_id`.
        self._totals: dict[tuple[int | None, int | None], int] = {}
        # The ids of arrays that have died. That can happen under the lock, so they wait here.
        self._dead: collections.deque[int] = collections.deque()

    def for_session(self, session: int) -> "Budget":
        """The same budget. What is held through it also counts against that session."""
        view = copy.copy(self)
        view._session = session
        return view

    def has_room(self, nbytes: int, step_id: int | None = None) -> bool:
        """Whether so many more bytes fit."""
        with self._lock:
            return self._overdraft(nbytes, step_id) is None

    def admit(self, nbytes: int, step_id: int | None = None) -> None:
        """Raise ResourceExhaustedError unless so many more bytes fit."""
        with self._lock:
            if self._overdraft(nbytes, step_id) is None:
                return
            self._measure_strings()
            if (overdraft := self._overdraft(nbytes, step_id)) is None:
                return
            session, needed, limit = overdraft
            sizes = [
                held.nbytes
                for held in self._held.values()
                if held.step_id in (None, step_id) and session in (None, held.session)
            ]
        largest = max([nbytes, *sizes])
        remedy = (
            "use smaller batches, free variables, spread the graph over more tasks "
            "(AutoPlacement), or raise the limit."
        )
        if largest > limit:
            remedy = (
                "shard that tensor over several tasks, with Variable(sharding=...), gs.shard or "
                "AutoPlacement; use smaller batches; or raise the limit."
            )
        whose, setting = "", "its memory_limit"
        if session is not None:
            whose, setting = " for this session", "the cluster's session_memory_limit"
        raise errors.ResourceExhaustedError(
            message=f"{self._task} would hold {needed:,} bytes of tensors{whose}, "
            f"{needed - limit:,} over {setting}; the largest has {largest:,}.",
            remedy=remedy,
        )

    def hold(self, step_id: int | None, arrived: bool, *values: Any) -> None:
        """Count these arrays from now on, and raise as `admit` does if any was new."""
        if sum(self._count(value, step_id if arrived else None) for value in values):
            self.admit(0, step_id)

    def _count(self, value: Any, step_id: int | None) -> bool:
        if type(value) is not np.ndarray:
            return False
        owner = owner_of(value)
        if owner.nbytes < _MIN_COUNTED_BYTES and not owner.dtype.hasobject:
            return False
        with self._lock:
            if self._find(owner) is not None:
                return False
            key, dead = id(owner), self._dead
            array = weakref.ref(owner, lambda _: dead.append(key))
            self._held[key] = held = _Held(array, step_id, self._session)
            self._resize(held, bytes_held(owner))
        return True

    def _find(self, value: Any) -> _Held | None:
        self._drop_dead()
        return self._held.get(id(owner_of(value))) if type(value) is np.ndarray else None

    def _overdraft(self, nbytes: int, step_id: int | None) -> tuple[int | None, int, int] | None:
        """The session, or None for the task, that has no room; what it needs; and its limit."""
        self._drop_dead()
        for session, limit in (self._session, self._session_bytes), (None, self._task_bytes):
            if limit is not None:
                held = sum(self._totals.get((session, key), 0) for key in {None, step_id})
                if held + nbytes > limit:
                    return session, held + nbytes, limit
        return None

    def _drop_dead(self) -> None:
        while self._dead:
            if (held := self._held.pop(self._dead.popleft(), None)) is not None:
                self._resize(held, 0)

    def _resize(self, held: _Held, nbytes: int) -> None:
        for key in {(None, held.step_id), (held.session, held.step_id)}:
            if total := self._totals.pop(key, 0) + nbytes - held.nbytes:
                self._totals[key] = total
        held.nbytes = nbytes

    def _measure_strings(self) -> None:
        for held in self._held.values():
            if (array := held.array()) is not None and array.dtype.hasobject:
                self._resize(held, bytes_held(array))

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

    def before_store(self, step_id: int, variable: Any, value: Any, spare: bool) -> None:
        """Refuse a first value for a variable that has no room, so that it is not left there.

        A `spare` value needs no room, since the variable takes its place.
        """
        if not spare:
            if not variable.initialized:
                self.admit(bytes_held(value), step_id)
            return
        with self._lock:
            held = self._find(value)
            if held is None or held.step_id is None or value.size != owner_of(value).size:
                return
            nbytes = held.nbytes
            self._resize(held, 0)
            if value.flags.writeable:  # Any other is in its sender's memory.
                held.step_id = None
                self._resize(held, nbytes)

    def hold_instead(self, value: Any, kept: Any) -> None:
        """Count `kept` against every step. It is `value`, or a copy that will outlast that."""
        with self._lock:
            if (held := self._find(value)) is not None and held.step_id is not None:
                nbytes = held.nbytes
                self._resize(held, 0)
                if kept is value:
                    held.step_id = None
                    self._resize(held, nbytes)
        self.hold(None, False, kept)

    def after_update(self, step_id: int | None, *variables: Any) -> None:
        """Count the variables' arrays, which an update may have replaced."""
        self.hold(step_id, False, *(v.try_read() for v in variables if v.initialized))

    def after_write(self, step_id: int | None, target: Any, nbytes: int) -> None:
        """Add strings that were written into an array that is counted already.

        To measure it again would make each write as slow as the array is long. So the strings that
        were overwritten go on counting, until that would cause a refusal.
        """
        with self._lock:
            if (held := self._find(target)) is not None:
                self._resize(held, held.nbytes + nbytes)
        self.admit(0, step_id)

    def instrument(
        self, instruction: Instruction, names: Names, lines: Iterable[str]
    ) -> Iterator[str]:
        """The instruction's lines, with more that count its tensors."""
        op, opcode, outputs = instruction.node.op, instruction.opcode, instruction.node.outputs
        small = all(map(_is_small, outputs)) and not op.updates_variables
        if op.constant_time or opcode is Opcode.FOLDED or small:
            yield from lines
            return
        budget, inputs = names.refer("m", self), names.inputs
        if type(op).kernel is not Op.kernel and not op.variable_inputs:
            yield f"{budget}.before({names.refer('o', op)}, {', '.join(inputs)})"
        if (op.updates_variables or op.extends_first_input) and dtypes.string in [
            s.dtype for s in outputs
        ]:
            yield f"written = {names.refer('m', _string_bytes)}({', '.join(inputs[1:])})"
            yield from lines
            yield f"{budget}.after_write(step.id, {names.outputs[0]}, written)"
        else:
            yield from lines
        if op.updates_variables:
            yield f"{budget}.after_update(step.id, {', '.join(inputs[: op.variable_inputs])})"
        else:
            arrives = opcode in (Opcode.RECV, Opcode.FEED)
            yield f"{budget}.hold(step.id, {arrives}, {', '.join(names.outputs)})"


def _is_small(spec: Spec) -> bool:
    nbytes = spec.nbytes
    return nbytes is not None and nbytes < _MIN_COUNTED_BYTES and spec.dtype is not dtypes.string


def _string_bytes(*values: Any) -> int:
    return sum(bytes_held(value) for value in values if value.dtype.hasobject)
