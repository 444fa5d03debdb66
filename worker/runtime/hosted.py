"""The nodes that a worker runs itself, because they wait: iterators, `py_func`, `WaitingOp`s."""

import functools
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphspan import errors
from graphspan.graph.node import Node
from graphspan.graph.op import Array
from graphspan.ops.base.waiting import Waiting, WaitingOp
from graphspan.ops.io import iterators
from graphspan.ops.io.datasets import Item
from graphspan.ops.io.py_func import PythonCall
from graphspan.protocol.messages import node_error
from graphspan.wire.loop.event_loop import Loop
from graphspan.wire.memory.pool import BufferPool
from graphspan.worker.codegen.emitter import Environment
from graphspan.worker.codegen.kernels import Hosted, fresh
from graphspan.worker.data.exports import DatasetExport, Exports, Ticket, VariableExport
from graphspan.worker.data.imports import Imports
from graphspan.worker.data.pipeline import CompiledPipeline, RunningPipeline, Services
from graphspan.worker.data.producer import Producer
from graphspan.worker.memory.variables import Variable
from graphspan.worker.pyfunc.output import Output
from graphspan.worker.pyfunc.python_code import PythonCode, refusal
from graphspan.worker.runtime.waiter import WaitingOps
from graphspan.worker.waiting import Alarm, Scope, Threads

if TYPE_CHECKING:
    from graphspan.worker.runtime.run import Run, TaskStep

_Outputs = Waiting[Sequence[Array]]


class TaskServices(NamedTuple):
    """What the hosted nodes of all sessions on a task share."""

    loop: Loop
    pool: BufferPool
    exports: Exports
    imports: Imports
    allow_py_func: bool


class HostedNodes:
    """One session's iterators, exports and Python functions on one task, by node id."""

    def __init__(self, host: TaskServices, output: Output | None = None) -> None:
        self._host = host
        self._output = output
        self._waiting = WaitingOps(host.loop, host.pool, host.exports.task, output)
        self._threads = Threads("graphspan-python")
        self._python: dict[int, PythonCode] = {}
        self._lock = threading.Lock()
        self._iterators: dict[int, Producer[Item]] = {}
        self._tickets: dict[int, Ticket] = {}
        self._closed = False
        # Why what it held is gone, as the end of a sentence.
        self.loss = ""

    @property
    def iterator_count(self) -> int:
        """How many iterators have been started."""
        return len(self._iterators)

    def close(self, master_lost: bool = False) -> None:
        """Free everything. A thread that is in the user's Python ends when that returns."""
        with self._lock:
            self._closed = True
            while self._iterators:
                self._iterators.popitem()[1].close()
            while self._tickets:
                self._host.exports.withdraw(self._tickets.popitem()[1])
        self._python.clear()
        self._threads.close()
        self._waiting.close(master_lost)

    def bind(self, node: Node, plan: Environment, share: bool) -> Hosted | None:
        """Return what runs the node, if it is one of ours. Only on the compiling thread."""
        op = node.op
        if isinstance(op, WaitingOp):
            return functools.partial(self._waiting.run, op, plan.context(node).xp)
        if isinstance(op, PythonCall):
            return functools.partial(self._call_python, self._python_of(node))
        if isinstance(op, iterators.IteratorOp):
            return functools.partial(_return, np.int64(node.id))
        if isinstance(op, iterators.GetNext):
            return functools.partial(self._get_next, node, op)
        if isinstance(op, iterators.ExportVariable):
            return functools.partial(self._export_variable, node.id)
        if isinstance(op, iterators.StartPipeline):
            services = Services(self._host.imports, share, self._threads, self._python_of)
            compiled = CompiledPipeline(node, plan, services)
            if isinstance(op, iterators.MakeIterator):
                return functools.partial(self._make_iterator, compiled, op.once)
            return functools.partial(self._export_dataset, compiled, op.once)
        return None

    def _python_of(self, node: Node) -> PythonCode:
        task = self._host.exports.task
        if not self._host.allow_py_func:
            raise refusal(node, task)
        return self._python.setdefault(node.id, PythonCode(node, task, self._output))

    def _call_python(
        self, code: PythonCode, run: "Run", step: "TaskStep", *inputs: Array
    ) -> _Outputs:
        alarm = Alarm(self._host.loop, step)
        # In a list, so that the step can take the results out and hold the only references.
        future = self._threads.submit(lambda: [code.call(*inputs)])
        future.add_done_callback(alarm)
        yield from alarm.wait()
        if isinstance(error := future.exception(), errors.OpError):
            raise fresh(error)
        return future.result().pop()

    def _get_next(
        self, node: Node, op: iterators.GetNext, run: "Run", step: "TaskStep", handle: Array
    ) -> _Outputs:
        producer = self._iterators.get(int(handle))
        if producer is None:
            raise _error(
                errors.FailedPreconditionError,
                node,
                f"the iterator is not initialised{self.loss}.",
                "run its initializer first, and again after its task has restarted."
                + op.declared * " A string handle must be that of an iterator on this task.",
            )
        alarm = Alarm(self._host.loop, step)
        try:
            while (taken := producer.poll(alarm)) is None:
                yield from alarm.wait()
        finally:
            producer.leave(alarm)
        if not taken and producer.closed:
            cause = "the iterator was initialised again while this step waited for an element."
            raise _error(errors.CancelledError, node, cause)
        if not taken:
            raise _error(errors.OutOfRangeError, node, "End of sequence.")
        if isinstance(item := taken[0], errors.OpError):
            raise fresh(item)
        if op.declared:
            op.check(item)
        return item

    def _make_iterator(
        self,
        compiled: CompiledPipeline,
        once: bool,
        run: "Run",
        step: "TaskStep",
        handle: Array,
        *inputs: Array,
    ) -> _Outputs:
        key = int(handle)
        if not (once and key in self._iterators):
            pipeline = yield from _start(compiled, run, inputs)
            with self._lock:
                previous = self._iterators.get(key)
                if not self._closed and not (once and previous):
                    begin = functools.partial(pipeline.items, buffered=True)
                    self._iterators[key] = Producer(begin, 0)
                    if previous is not None:
                        previous.close()
        return [handle]

    def _export_dataset(
        self, compiled: CompiledPipeline, once: bool, run: "Run", step: "TaskStep", *inputs: Array
    ) -> _Outputs:
        key = compiled.start.id
        if once and (ticket := self._tickets.get(key)) is not None:
            return [ticket.encode()]
        pipeline = yield from _start(compiled, run, inputs)
        return [self._export(key, DatasetExport(pipeline.items), once)]

    def _export_variable(
        self, key: int, run: "Run", step: "TaskStep", variable: Variable
    ) -> _Outputs:
        yield from ()
        return [self._export(key, VariableExport(variable, self._threads), True)]

    def _export(self, key: int, export: DatasetExport | VariableExport, once: bool) -> Array:
        with self._lock:
            if self._closed:
                raise errors.CancelledError(message="the session was closed")
            previous = self._tickets.get(key)
            if previous is None or not once:
                self._tickets[key] = self._host.exports.add(export)
                if previous is not None:
                    self._host.exports.withdraw(previous)
            return self._tickets[key].encode()


def _return(value: Array, run: "Run", step: "TaskStep") -> _Outputs:
    yield from ()
    return [value]


def _start(
    compiled: CompiledPipeline, run: "Run", inputs: Sequence[Array]
) -> Waiting[RunningPipeline]:
    op = compiled.start.op
    assert isinstance(op, iterators.StartPipeline)
    values, tickets = inputs[: len(op.captured)], inputs[len(op.captured) :]
    if values and run.on_loop:
        yield None
    # Copied, because they may be fed, and so belong to the client.
    pipeline = RunningPipeline(
        compiled,
        [np.array(value) for value in values],
        dict(zip(op.imports, map(Ticket.decode, tickets), strict=True)),
    )
    # An initializer has all values at hand. A one-shot pipeline computes them on its own thread.
    if not op.once and isinstance(checked := pipeline.inputs(Scope()), errors.OpError):
        raise fresh(checked)
    return pipeline


def _error(
    kind: type[errors.OpError], node: Node, cause: str, remedy: str | None = None
) -> errors.OpError:
    return node_error(kind, node.user_id, f"{node.label} failed on {node.device}: {cause}", remedy)
