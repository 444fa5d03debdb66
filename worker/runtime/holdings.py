"""Finding out, when asked, which session holds what on a task. Steps keep no accounts for it."""

import gc
import inspect
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator, Mapping
from types import FrameType
from typing import Any

import numpy as np

from graphspan.protocol import admin
from graphspan.wire.memory.buffers import owner_of
from graphspan.worker.executor.frames import Frame
from graphspan.worker.memory.inventory import bytes_of, whole_name
from graphspan.worker.runtime.plan import CompiledPlan
from graphspan.worker.runtime.run import Run, TaskStep
from graphspan.worker.runtime.sessions import Sessions


def holdings(
    sessions: Sessions, owners: Mapping[CompiledPlan, int], steps: Iterable[TaskStep]
) -> list[admin.Holding]:
    """`owners` has the session of each plan. An array counts once, for the first that has it."""
    from graphspan.ops.queues.queue_ops import Resource
    from graphspan.ops.queues.state import Queue

    found: dict[tuple[str, int, str], int] = {}
    seen: set[int] = set()

    def count(kind: str, session: int, values: Iterable[Any]) -> None:
        for array in _arrays_in(values):
            if id(array := owner_of(array)) not in seen:
                seen.add(id(array))
                found[kind, session, ""] = found.get((kind, session, ""), 0) + array.nbytes

    for store in sessions.stores():
        kind = admin.SHARED_VARIABLE if store is sessions.shared_variables else admin.OWN_VARIABLE
        for cell in list(store.initialized):
            key = kind, cell.session, whole_name(cell)
            if isinstance(cell.origin[0].op, Resource):
                # An empty queue, or a reader's place, is no more data than an iterator's is.
                if queue := cell.attached.get(Queue):
                    found[admin.QUEUE, *key[1:]] = queue.nbytes
                continue
            found[key] = found.get(key, 0) + bytes_of(cell)
            seen.update(id(owner_of(array)) for array in _arrays_in([cell.value]))
    for session, state in sessions.states.items():
        if parts := state.arrays.parts():
            found[admin.ARRAYS, session, ""] = sum(part.nbytes for part in parts)
            seen.update(id(owner_of(array)) for array in _arrays_in(parts))
    for plan, session in list(owners.items()):
        count(admin.CONSTANTS, session, [constant.value for constant in plan.constants.values()])
    live = [step for step in steps if step.alive and step.plan in owners]
    for step in live:
        count(admin.STEPS, owners[step.plan], list(step.inbox.values()))
    for step, frame in _generator_frames(live):
        count(admin.STEPS, owners[step.plan], _locals_of(frame))
    return [admin.Holding(*key, nbytes) for key, nbytes in found.items()]


def _arrays_in(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, Frame):
            value = value.arrays()
        for own in list(value) if type(value) in (list, tuple) else [value]:
            if type(own) is np.ndarray:
                yield own


def _generator_frames(steps: list[TaskStep]) -> Iterator[tuple[TaskStep, FrameType]]:
    """A partition's values are the locals of its generators, which wait or are on a thread."""
    runs = [own for own in gc.get_referrers(*steps) if type(own) is Run] if steps else []
    # Not this thread's own, which would then refer to itself and keep all that it has seen.
    tops = [top for own, top in sys._current_frames().items() if own != threading.get_ident()]
    stacks = [[frame for frame, _ in traceback.walk_stack(top)] for top in tops]
    for run in runs:
        generator = run._generator
        for stack in stacks:
            if generator.gi_frame in stack:
                yield from ((run._step, own) for own in stack[: stack.index(generator.gi_frame)])
        while (frame := getattr(generator, "gi_frame", None)) is not None:
            yield run._step, frame
            generator = generator.gi_yieldfrom


def _locals_of(frame: FrameType) -> list[Any]:
    if not frame.f_code.co_flags & inspect.CO_GENERATOR:
        return []
    snapshot = frame.f_locals
    values = list(snapshot.values())
    if sys.version_info < (3, 13):
        snapshot.clear()  # The frame keeps this copy, which would keep the arrays.
    return values
