"""One device's part of an input pipeline: compiled with a plan, and then started by a step."""

import contextlib
import functools
import itertools
import secrets
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from graphspan.errors import OpError
from graphspan.graph.node import Node
from graphspan.graph.op import Array, Kernel
from graphspan.ops.io.datasets import Copy, Element, Generated, Item, Items, Prefetch, Stage
from graphspan.ops.io.iterators import StartPipeline
from graphspan.ops.io.py_func import PythonCall
from graphspan.protocol.codec import decode_pipeline
from graphspan.worker.codegen.emitter import Environment
from graphspan.worker.codegen.kernels import NodeContext, explain, fresh, outputs_of
from graphspan.worker.data.dataset_function import Function
from graphspan.worker.data.exports import Ticket
from graphspan.worker.data.imports import Imports
from graphspan.worker.data.producer import Producer
from graphspan.worker.gpu.device import Gpu
from graphspan.worker.gpu.kernels import is_light
from graphspan.worker.pyfunc.python_code import PythonCode
from graphspan.worker.waiting import Scope, Stopped, Threads

# A stage reads its source a few frames deeper, so a long pipeline is spread over threads.
_STAGES_PER_THREAD = 50


class Services(NamedTuple):
    """What a pipeline uses of its session and its task."""

    imports: Imports
    share: bool
    threads: Threads
    # Raises PermissionDeniedError if the task runs no Python.
    python: Callable[[Node], PythonCode]


class CompiledPipeline:
    """Made on the compiling thread. It can outlive its plan."""

    def __init__(self, start: Node, plan: Environment, services: Services) -> None:
        assert isinstance(start.op, StartPipeline)
        stages, arguments, functions = decode_pipeline(start.op.body)
        self.start = start
        self.last = start.op.dataset
        self.services = services
        self.stages = {stage.id: stage for stage in stages}
        # The pipeline runs on the host. If it was copied to a GPU, its elements are sent on there.
        copied = any(isinstance(stage.op, Copy) for stage in stages)
        self.gpu = plan.gpu(start.device) if copied else None
        self.python = {
            node.id: services.python(node)
            for node in itertools.chain(stages, arguments, *functions.values())
            if isinstance(node.op, PythonCall | Generated)
        }
        self.arguments = Function(arguments, plan, start.device)
        self.functions = {
            stage: Function(nodes, plan, start.device) for stage, nodes in functions.items()
        }


class RunningPipeline:
    """A pipeline from one start to the next: its inputs, its random streams and its epochs."""

    def __init__(
        self, compiled: CompiledPipeline, captured: Sequence[Array], tickets: Mapping[int, Ticket]
    ) -> None:
        self.compiled = compiled
        self.tickets = tickets
        self.entropy = secrets.randbits(63)
        self.epochs = {stage: itertools.count() for stage in compiled.stages}
        self._captured = captured
        self._inputs: dict[int, Element] | OpError | None = None
        self._evaluating = threading.Lock()
        self._binding = threading.Lock()
        self._kernels: dict[int, Kernel] = {}

    def inputs(self, scope: Scope) -> dict[int, Element] | OpError:
        """The values of each stage's inputs, computed and checked once."""
        with self._evaluating:
            if self._inputs is None:
                self._inputs = self._evaluate(scope)
            return self._inputs

    def _evaluate(self, scope: Scope) -> dict[int, Element] | OpError:
        values = self.compiled.arguments.call(self._captured, scope, self.run_stateful)
        if isinstance(values, OpError):
            return values
        remaining = iter(values)
        inputs = {}
        for node in self.compiled.stages.values():
            inputs[node.id] = tuple(itertools.islice(remaining, len(node.inputs)))
            try:
                _op(node).check(*inputs[node.id])
            except ValueError as error:
                return explain(error, node, self.compiled.start.device)
        return inputs

    def items(self, scope: Scope, *, buffered: bool = False) -> Items:
        """Make one pass. If the caller is a `Producer`, its buffer serves a final `prefetch`."""
        inputs = self.inputs(scope)
        while isinstance(inputs, OpError):
            yield inputs
        last = self.compiled.stages[self.compiled.last]
        if buffered and isinstance(last.op, Prefetch):
            scope.ahead = last.op.count(*inputs[last.id])
            last = self.compiled.stages[last.op.sources[0]]
        final = _Pass(self, inputs, last, scope)
        gpu = self.compiled.gpu
        yield from final.prefetched(gpu) if buffered and gpu is not None else final.items()

    def run_stateful(self, node: Node, inputs: Sequence[Any], scope: Scope) -> Sequence[Array]:
        """See `RunStateful`."""
        if node.id in self.compiled.python:
            return self.compiled.python[node.id].call(*inputs)
        if count := node.op.variable_inputs:
            imports, share, *_ = self.compiled.services
            tickets = [self.tickets[variable] for variable in inputs[:count]]
            outputs = imports.apply(node, tickets, inputs[count:], share, scope)
            if isinstance(outputs, OpError):
                raise fresh(outputs)
            return outputs
        with self._binding:
            if node.id not in self._kernels:
                self._kernels[node.id] = node.op.bind(NodeContext(np, {}, node.id))
        return outputs_of(node, self._kernels[node.id](*inputs))


def _stays(value: Array) -> bool:
    return value.dtype.hasobject or is_light(value)


def _op(node: Node) -> Stage:
    assert isinstance(node.op, Stage)
    return node.op


class _Pass:
    """One pass over one stage. See `StageContext`."""

    def __init__(
        self,
        pipeline: RunningPipeline,
        inputs: Mapping[int, Element],
        node: Node,
        scope: Scope,
        depth: int = 0,
    ) -> None:
        """`depth` counts the stages that come after it on its thread."""
        self._depth = depth
        self.epoch = next(pipeline.epochs[node.id])
        self.entropy = hash((pipeline.entropy, node.id)) % 2**63
        self._pipeline = pipeline
        self._compiled = pipeline.compiled
        self._inputs = inputs
        self._node = node
        self._scope = scope

    def items(self) -> Items:
        """Only ever raises Stopped."""
        scope = self._scope
        if not scope.alive:
            raise Stopped
        try:
            own = _op(self._node).items(self, *self._inputs[self._node.id])
            with contextlib.closing(own):
                for item in own:
                    if not scope.alive:
                        raise Stopped
                    yield item
        except Exception as error:
            failure = self.explain(error)
        else:
            return
        yield failure

    def prefetched(self, gpu: Gpu) -> Items:
        """Like `items`, with each element on its way to the GPU's memory."""
        with contextlib.closing(self.items()) as items:
            for item in items:
                if not isinstance(item, OpError):
                    try:
                        item = tuple(x if _stays(x) else gpu.prefetch(x) for x in item)
                    except Exception as error:
                        item = self.explain(error)
                yield item
                del item

    def explain(self, error: Exception) -> OpError:
        return explain(error, self._node, self._compiled.start.device)

    def read(self, source: int = 0) -> Items:
        if self._depth < _STAGES_PER_THREAD:
            return self._read(source, self._scope, self._depth + 1)
        return Producer(functools.partial(self._read, source), 0).items(self._scope)

    def _read(self, source: int, scope: Scope, depth: int = 0) -> Items:
        node = self._compiled.stages[_op(self._node).sources[source]]
        return _Pass(self._pipeline, self._inputs, node, scope, depth).items()

    def read_ahead(self, count: int) -> Items:
        return Producer(functools.partial(self._read, 0), count).items(self._scope)

    def apply(self, parallel: int) -> Generator[tuple[Element, Item], None, None]:
        if parallel == 1:
            with contextlib.closing(self.read()) as source:
                for item in source:
                    yield self._call(item, self._scope)
            return
        with contextlib.closing(Producer(self._calls, parallel - 1).items(self._scope)) as calls:
            for call in calls:
                yield self._scope.result(call)

    def _calls(self, scope: Scope) -> Generator[Future[tuple[Element, Item]], None, None]:
        with contextlib.closing(self._read(0, scope)) as source:
            for item in source:
                yield self._compiled.services.threads.submit(self._call, item, scope)

    def _call(self, item: Item, scope: Scope) -> tuple[Element, Item]:
        if isinstance(item, OpError):
            return (), item
        function = self._compiled.functions[self._node.id]
        feeds = (*item, *self._inputs[self._node.id])
        return item, function.call(feeds, scope, self._pipeline.run_stateful)

    def generate(self, code: Array, *arguments: Array) -> Items:
        return self._compiled.python[self._node.id].generate(code, *arguments)

    def receive(self) -> Items:
        imports, share, *_ = self._compiled.services
        return imports.items(self._pipeline.tickets[self._node.id], share, self._scope)
