"""Measuring a traced step. It runs a plan of its own, so that no other step pays for this."""

import collections
import itertools
import math
import time
import weakref
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from graphspan.protocol.trace import DeviceTrace, Stamp, TaskTrace
from graphspan.worker.codegen.instructions import Instruction, Opcode
from graphspan.worker.codegen.source import Names
from graphspan.worker.fusion.fused import Fused
from graphspan.worker.gpu.device import Gpu
from graphspan.worker.runtime.run import THREAD_SLICE_S, Run, TaskStep

if TYPE_CHECKING:
    from graphspan.worker.runtime.plan import CompiledPlan

# For each device in one step. A loop can make any number.
MAX_STAMPS = 100_000

# Whose memory an instruction's tensors are in.
_NOT_NEW, _MADE, _ARRIVED, _VARIABLE = range(4)
_MEMORY = {Opcode.SEND: _NOT_NEW, Opcode.RECV: _ARRIVED, Opcode.FEED: _ARRIVED}


def with_stamp(instruction: Instruction, names: Names, lines: Iterable[str]) -> Iterator[str]:
    """The instruction's lines, followed by one that records it."""
    node, opcode = instruction.node, instruction.opcode
    memory = _VARIABLE if node.op.variable_inputs else _MEMORY.get(opcode, _MADE)
    log = f"step.logs[{names.refer('d', node.device)}]"
    values = ", ".join(names.inputs if opcode is Opcode.SEND else names.outputs)
    yield from lines
    if opcode is Opcode.FUSED:
        yield f"if fused is not None: {log}.stamp_group(run, fused, {values})"
    else:
        yield f"{log}.stamp(run, {int(node.id)}, {memory}, {values})"


class _DeviceLog:
    _array_type: type = np.ndarray

    def __init__(self, started: float, inbox: "_TimedInbox") -> None:
        self._unclaimed = inbox.unclaimed
        self._unrecorded: dict[int, float] = collections.defaultdict(float)
        self._last = started
        self._stamps: list[Stamp] = []
        # Those of the stamps that stand for a fused group, by index.
        self._groups: dict[int, Fused] = {}
        self._memory: list[tuple[float, int]] = []
        # The arrays that own the step's memory, by id. Views keep them alive, as do send queues.
        self._live: dict[int, weakref.ref[Any]] = {}

    def stamp(self, run: Run, node_id: int, memory: int, *values: Any) -> None:
        ended = time.perf_counter()
        began = self._last if run.on_loop else max(self._last, run.slice_end - THREAD_SLICE_S)
        self._last = ended
        if len(self._stamps) >= MAX_STAMPS:
            self._unrecorded[node_id] += ended - began
            return
        tensors = []
        new_bytes = 0
        for value in values:
            tensors.append((value.shape, _nbytes(value)))
            if memory != _NOT_NEW and type(value) is self._array_type:
                # A kernel takes the memory for its result before it lets go of its inputs.
                since = began if memory == _MADE else self._unclaimed.pop(id(value), began)
                new_bytes += self._follow(value, memory, since)
        self._stamps.append((node_id, began, ended, tensors, new_bytes))

    def stamp_group(self, run: Run, fused: Fused, *values: Any) -> None:
        index = len(self._stamps)
        self.stamp(run, fused.group.nodes[-1].id, _MADE, *values)
        if len(self._stamps) > index:
            self._groups[index] = fused

    def _with_groups_split(self, stamps: list[Stamp]) -> list[Stamp]:
        """Each group's time is shared among its nodes, and its memory goes to the last."""
        split: list[Stamp] = []
        for index, stamp in enumerate(stamps):
            if index not in self._groups:
                split.append(stamp)
                continue
            _, began, ended, _, new_bytes = stamp
            start, shares = began, self._groups[index].shares
            for node_id, share, shape, nbytes in shares:
                stop = min(start + share * (ended - began), ended)
                own = new_bytes if node_id == shares[-1][0] else 0
                split.append((node_id, start, stop, [(shape, nbytes)], own))
                start = stop
        return split

    def _timed_stamps(self, ended: float) -> list[Stamp]:
        return self._stamps

    def _follow(self, value: Any, memory: int, since: float) -> int:
        owner: Any = value.base if type(value.base) is self._array_type else value
        key = id(owner)
        if key in self._live or (memory == _MADE and self._is_constant(owner)):
            return 0
        nbytes = 0 if memory == _VARIABLE else int(owner.nbytes)

        def freed(_: object) -> None:
            self._live.pop(key, None)
            if nbytes:
                self._memory.append((time.perf_counter(), -nbytes))

        self._live[key] = weakref.ref(owner, freed)
        if nbytes:
            self._memory.append((since, nbytes))
        return nbytes

    def _is_constant(self, owner: Any) -> bool:
        # What a kernel returns read-only is a constant, or a view of one.
        return not owner.flags.writeable

    def finish(self, ended: float) -> DeviceTrace:
        self._live.clear()
        stamps = self._with_groups_split(self._timed_stamps(ended))
        return DeviceTrace(stamps, self._memory, list(self._unrecorded.items()))


class _GpuLog(_DeviceLog):
    """The host's clock only says when a kernel was launched. An event says when it ended."""

    def __init__(self, started: float, inbox: "_TimedInbox", gpu: Gpu) -> None:
        super().__init__(started, inbox)
        self._array_type = gpu.array_type
        self._gpu = gpu
        self._events: list[Any] = []

    def stamp(self, run: Run, node_id: int, memory: int, *values: Any) -> None:
        if len(self._events) < MAX_STAMPS:
            self._events.append(self._gpu.timestamp())
        super().stamp(run, node_id, memory, *values)

    def _is_constant(self, owner: Any) -> bool:
        return self._gpu.is_constant(owner)

    def _timed_stamps(self, ended: float) -> list[Stamp]:
        stamps, previous, host_previous = [], -math.inf, -math.inf
        for stamp, passed in zip(self._stamps, self._gpu.host_times(self._events), strict=True):
            node_id, launched, host_ended, tensors, new_bytes = stamp
            # A kernel follows the one before it, unless its launch had to wait for the thread.
            began = max(launched, previous) if launched > host_previous else previous
            previous, host_previous = max(began, min(passed, ended)), host_ended
            stamps.append((node_id, began, previous, tensors, new_bytes))
        return stamps


def _nbytes(value: Any) -> int:
    return sum(map(len, value.flat)) if value.dtype.hasobject else int(value.nbytes)


class _TimedInbox(dict[Any, Any]):
    def __init__(self) -> None:
        self.arrivals: list[tuple[tuple[int, ...], float]] = []
        # When each tensor came that no Recv has taken yet, by its id.
        self.unclaimed: dict[int, float] = {}

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, int | tuple) and len(self.arrivals) < MAX_STAMPS:
            self.unclaimed[id(value)] = now = time.perf_counter()
            self.arrivals.append((key if isinstance(key, tuple) else (key,), now))
        super().__setitem__(key, value)


class TracedStep(TaskStep):
    """Sends a `TaskTrace` back after its fetches."""

    def __init__(self, step_id: int, plan: "CompiledPlan", steps: dict[int, TaskStep]) -> None:
        super().__init__(step_id, plan, steps)
        self.inbox = self._timed_inbox = _TimedInbox()
        self._logged = itertools.count(1)

    def start(self, feeds: list[Any]) -> None:
        self._started = started = time.perf_counter()
        inbox = self._timed_inbox
        self.logs = {
            program.device: _GpuLog(started, inbox, program.gpu)
            if program.gpu
            else _DeviceLog(started, inbox)
            for program, _ in self.plan.programs
        }
        super().start(feeds)

    def finish_partition(self) -> None:
        if next(self._logged) == len(self.logs):
            ended = time.perf_counter()
            devices = [log.finish(ended) for log in self.logs.values()]
            arrivals = [(key[0], at) for key, at in sorted(self._timed_inbox.arrivals)]
            trace = TaskTrace(self._started, ended, devices, arrivals, self.plan.transports)
            self.fetches.append(trace.encode())
        super().finish_partition()
