"""The ops on a queue. It lives beside a variable, whose placement and lifetime it shares."""

import collections
import sys
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from graphspan import errors
from graphspan.graph.op import Array, ArrayModule, Op, VariableRef, op_base, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec, compatible, format_shape
from graphspan.ops.base.rules import INDEX, check_kind, check_rank
from graphspan.ops.base.waiting import Waiter, Waiting, WaitingOp
from graphspan.ops.queues.state import Element, Layout, Queue, Turn, size_of
from graphspan.ops.random.streams import Seed
from graphspan.ops.state.variable_ops import VariableOp

_T = TypeVar("_T")

# How long a step waits for a queue that nothing serves, before it says so.
PATIENCE_S = 10.0
_LOOK_EVERY_S = 1.0
# A larger copy would hold up the event loop.
_INLINE_BYTES = 1 << 20

# What the graph has that could fill a queue. For a shared one that is always `STEPS`.
NOTHING, RUNNERS, STEPS = "nothing", "runners", "steps"
_START_RUNNERS = "call train.start_queue_runners(session) first, or use a MonitoredSession."


@register_op("gs.Resource")
class Resource(VariableOp):
    """The variable that a queue or a reader is attached to. Its value means nothing."""

    cpu_only = True
    is_movable = False


def attached(resource: VariableRef, key: Hashable, create: Callable[[], _T]) -> _T:
    """`VariableRef.attached`, for state that lasts until a reset, and is listed as a variable."""
    if not resource.initialized:
        resource.assign(np.zeros((), np.bool_))
    return resource.attached(key, create)


@op_base
class QueueOp(Op):
    """Its first input is the queue's `Resource`."""

    queue_name: str
    # The fields of `Layout`.
    layout: tuple[Any, ...]
    seed: Seed
    fed_by: str

    stateful = True
    cpu_only = True
    is_movable = False
    variable_inputs = 1

    def queue(self, resource: VariableRef) -> Queue:
        """The queue, which its first user makes."""
        layout = Layout(*self.layout)
        queue = attached(resource, Queue, lambda: Queue(self.queue_name, layout, self.seed))
        if queue.layout != layout:
            field = next(
                f for f in Layout._fields if getattr(layout, f) != getattr(queue.layout, f)
            )
            raise errors.InvalidArgumentError(
                message=f"the shared queue {self.queue_name!r} was made with {field} "
                f"{getattr(queue.layout, field)}, not {getattr(layout, field)}.",
                remedy="declare it alike in every program, rename it, or call Session.reset.",
            )
        return queue

    def take(
        self, waiter: Waiter, resource: VariableRef, count: int, or_fewer: bool = False
    ) -> Waiting[list[Element]]:
        """Wait for elements, and take them."""
        queue, turn = self.queue(resource), Turn(waiter.wake, count)
        added, since = queue.added, time.monotonic()
        with queue.in_line(queue.dequeues, turn):
            while (elements := queue.take(turn, or_fewer)) is None:
                if queue.added != added:
                    added, since = queue.added, time.monotonic()
                elif time.monotonic() - since > PATIENCE_S and not self._is_served(queue):
                    yield from self._report_unfed(waiter, queue, count)
                yield from self._sleep(waiter, resource, queue)
        return elements

    def _is_served(self, queue: Queue) -> bool:
        """A session's own runner closes the queue when it ends. Another's may just vanish."""
        return queue.has_runner and self.fed_by == RUNNERS

    def _report_unfed(self, waiter: Waiter, queue: Queue, count: int) -> Waiting[None]:
        if not queue.added and self.fed_by == RUNNERS:
            raise errors.FailedPreconditionError(
                message=f"nothing feeds the queue {queue.name!r}: its queue runners have not been "
                "started in this session.",
                remedy=_START_RUNNERS,
            )
        if not queue.added and self.fed_by == NOTHING:
            raise errors.FailedPreconditionError(
                message=f"nothing feeds the queue {queue.name!r}: the graph has no enqueue for it.",
                remedy="enqueue first, or give it a shared_name if another session fills it.",
            )
        yield from _report(
            waiter,
            queue,
            f"nothing has fed the queue {queue.name!r} on {waiter.task} for {PATIENCE_S:.0f} s. It "
            f"has {len(queue)} elements, and a step waits to take {count}. Enqueue from another "
            "thread or session, start its queue runners, or close it.",
        )

    def _sleep(self, waiter: Waiter, resource: VariableRef, queue: Queue) -> Waiting[None]:
        yield from waiter.sleep(_LOOK_EVERY_S)
        if not resource.initialized or self.queue(resource) is not queue:
            raise errors.CancelledError(
                message=f"the queue {queue.name!r} was reset while this step waited for it."
            )


def _report(waiter: Waiter, queue: Queue, text: str) -> Waiting[None]:
    if not queue.reported:
        queue.reported = True
        yield from waiter.call(lambda: print(f"graphspan: {text}", file=sys.stderr, flush=True))
        waiter.wake()  # The call may have used up one that was meant for the next sleep.


def _copying(waiter: Waiter, nbytes: int, copy: Callable[[], _T]) -> Waiting[_T]:
    return copy() if nbytes <= _INLINE_BYTES else (yield from waiter.call(copy))


@register_op("gs.QueueEnqueue")
class Enqueue(QueueOp, WaitingOp):
    """Inputs: the queue, and the components of one element, or with `many` a row for each."""

    many: bool

    def infer(self, resource: Spec, *components: Spec) -> list[Spec]:
        self._check([spec.shape for spec in components])
        return []

    def _check(self, shapes: Sequence[Any]) -> None:
        if self.many:
            lengths = {shape[0] if shape else -1 for shape in shapes if shape is not None} - {None}
            if len(lengths) > 1 or -1 in lengths:
                raise ValueError(
                    "enqueue_many needs components with one length along their first axis; got "
                    + ", ".join(map(format_shape, shapes))
                )
            shapes = [shape and shape[1:] for shape in shapes]
        for index, (shape, own) in enumerate(zip(shapes, Layout(*self.layout).shapes, strict=True)):
            if not compatible(shape, own):
                raise ValueError(
                    f"component {index} of the queue {self.queue_name!r} has the shape "
                    f"{format_shape(own)}; got {format_shape(shape)}"
                )

    def run(
        self, waiter: Waiter, resource: VariableRef, *components: Array
    ) -> Waiting[Sequence[Array]]:
        self._check([value.shape for value in components])

        def own(value: Array) -> Array:
            np.copyto(copy := resource.allocate(value.shape, value.dtype), value)
            return copy

        def split() -> collections.deque[Element]:
            keys = [(i, ...) for i in range(len(components[0]))] if self.many else [(...,)]
            return collections.deque(tuple(own(x[key]) for x in components) for key in keys)

        elements = yield from _copying(waiter, size_of(components), split)
        queue, turn, since = self.queue(resource), Turn(waiter.wake), time.monotonic()
        with queue.in_line(queue.enqueues, turn):
            while not queue.add(turn, elements):
                unused = not (queue.taken or queue.dequeues or queue.has_runner)
                if unused and time.monotonic() - since > PATIENCE_S:
                    text = (
                        f"the queue {queue.name!r} on {waiter.task} is full, and nothing has "
                        "dequeued from it. An enqueue waits for room."
                    )
                    yield from _report(waiter, queue, text)
                yield from self._sleep(waiter, resource, queue)
        return []


@register_op("gs.QueueDequeue")
class Dequeue(QueueOp, WaitingOp):
    """Inputs: the queue and, for a batch, its length. Elements that differ in shape are padded."""

    or_fewer: bool

    def infer(self, resource: Spec, count: Spec | None = None) -> list[Spec]:
        layout = Layout(*self.layout)
        if count is None:
            return list(map(Spec, layout.dtypes, layout.shapes))
        check_kind(INDEX, count.dtype, "n")
        check_rank(count.shape, 0, "n")
        if None in layout.shapes:
            raise ValueError(f"to dequeue a batch, give the queue {self.queue_name!r} its shapes")
        known = None if count.value is None else count.value.item()
        length = None if known is None or self.or_fewer else _count(known)
        pairs = zip(layout.dtypes, layout.shapes, strict=True)
        return [Spec(dtype, (length, *(shape or ()))) for dtype, shape in pairs]

    def run(
        self, waiter: Waiter, resource: VariableRef, count: Array = None
    ) -> Waiting[Sequence[Array]]:
        if count is None:
            return (yield from self.take(waiter, resource, 1))[0]
        if not _count(count):
            return self._stacked([])
        elements = yield from self.take(waiter, resource, int(count), self.or_fewer)
        queue, nbytes = self.queue(resource), sum(map(size_of, elements))
        try:
            return (yield from _copying(waiter, nbytes, lambda: self._stacked(elements)))
        except BaseException:
            queue.put_back(elements)
            raise

    def _stacked(self, elements: Sequence[Element]) -> list[Array]:
        layout, batches = Layout(*self.layout), []
        for index, (dtype, shape) in enumerate(zip(layout.dtypes, layout.shapes, strict=True)):
            rows = [element[index] for element in elements]
            dims = [
                max((row.shape[axis] for row in rows), default=0) if dim is None else dim
                for axis, dim in enumerate(shape or ())
            ]
            batch: Array = np.full(
                (len(rows), *dims), b"" if dtype is dtypes.string else 0, dtype.numpy
            )
            for place, row in enumerate(rows):
                batch[(place, *map(slice, row.shape), ...)] = row
            batches.append(batch)
        return batches


def _count(value: Array) -> int:
    if value < 0:
        raise ValueError(f"cannot dequeue {value} elements")
    return int(value)


@register_op("gs.QueueClose")
class Close(QueueOp):
    cancel_pending_enqueues: bool

    def infer(self, resource: Spec) -> list[Spec]:
        return []

    def kernel(self, xp: ArrayModule, resource: VariableRef) -> tuple[()]:
        self.queue(resource).close(self.cancel_pending_enqueues)
        return ()


@register_op("gs.QueueStatus")
class Status(QueueOp):
    """Returns its size, and whether it is closed. A runner runs it to say that it has started."""

    by_runner: bool

    def infer(self, resource: Spec) -> list[Spec]:
        return [Spec(dtypes.int32, ()), Spec(dtypes.bool, ())]

    def kernel(self, xp: ArrayModule, resource: VariableRef) -> list[Array]:
        queue = self.queue(resource)
        queue.has_runner |= self.by_runner
        return [np.int32(len(queue)), np.bool_(queue.closed)]
