"""A pipeline's functions: compiled like partitions, and run on the pipeline's own threads."""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphspan.graph.node import Node
from graphspan.graph.op import Array
from graphspan.ops.base.waiting import Waiting
from graphspan.ops.io.datasets import Item
from graphspan.protocol.partition import Fetch, Partition
from graphspan.protocol.pipeline import PIPELINE_DEVICE
from graphspan.worker.codegen.emitter import Environment
from graphspan.worker.codegen.kernels import Hosted, NodeContext, explain
from graphspan.worker.codegen.transfers import Outlet
from graphspan.worker.cpu import compile_for_cpu
from graphspan.worker.fusion.groups import Jit
from graphspan.worker.waiting import Scope, Stopped

# Runs a node that has state: (node, its inputs, scope) -> its outputs. A variable is its node's id.
RunStateful = Callable[[Node, Sequence[Any], Scope], Sequence[Array]]


class _Call:
    """One call of a function. To the generated code it is both the run and the step."""

    on_loop = False
    slice_end = math.inf

    def __init__(self, feeds: Sequence[Array], results: int, scope: Scope, run: RunStateful):
        self.feeds = feeds
        self.fetches: list[Array] = [None] * results
        self.scope = scope
        self.run_stateful = run

    @property
    def alive(self) -> bool:
        return self.scope.alive


class _FunctionEnvironment:
    """Shares a plan's constants, and leaves all state to the pipeline. See `Environment`."""

    def __init__(self, plan: Environment) -> None:
        self.pool = plan.pool
        self._plan = plan

    def context(self, node: Node) -> NodeContext:
        return NodeContext(np, {}, node.id)

    def variable(self, node: Node) -> int:
        return node.id

    def constant(self, digest: bytes) -> Any:
        return self._plan.constant(digest)

    def inlet(self, node: Node) -> None:
        return None

    def outlet(self, node: Node) -> Outlet:
        return Outlet(remote=False, shares_memory=False)

    def gpu(self, device: str) -> None:
        return None

    def hosted(self, node: Node) -> Hosted | None:
        if not (node.op.stateful or node.op.may_wait):
            return None

        def run(_: Any, call: _Call, *inputs: Any) -> Waiting[Sequence[Array]]:
            yield from ()
            return call.run_stateful(node, inputs, call.scope)

        return run


class Function:
    """Any number of threads can call it at once."""

    def __init__(self, nodes: tuple[Node, ...], plan: Environment, device: str) -> None:
        self._device = device
        self._results = sum(isinstance(node.op, Fetch) for node in nodes)
        partition = Partition(PIPELINE_DEVICE, nodes)
        self._program = compile_for_cpu(partition, _FunctionEnvironment(plan), Jit())
        weakref.finalize(self, self._program.source.unload).atexit = False

    def call(self, feeds: Sequence[Array], scope: Scope, run_stateful: RunStateful) -> Item:
        """Return the results, or the error. Raises Stopped."""
        call = _Call(feeds, self._results, scope, run_stateful)
        try:
            # It has no tensor to wait for, so it yields only once the scope is closed.
            for _ in self._program.start(call, call, None):
                raise Stopped
        except Exception as error:
            return explain(error, self._program.source.blame(error.__traceback__), self._device)
        return tuple(call.fetches)
