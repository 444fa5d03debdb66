"""Printing values while a step runs, as `tf.Print` does."""

import itertools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan.graph.defaults import control_dependencies, name_scope
from graphspan.graph.op import Array, ArrayModule, Kernel, KernelContext, Op, register_op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.core import add_node, convert_to_tensor, emit, identity, is_tensor
from graphspan.ops.base.waiting import BlockingOp, Waiter, Waiting
from graphspan.ops.control.checks import summarized


@register_op("_RunCount")
class RunCount(Op):
    """How often the node has run before in this session."""

    stateful = True
    cpu_only = True

    def infer(self) -> Spec:
        return Spec(dtypes.int64, ())

    def bind(self, context: KernelContext) -> Kernel:
        runs = context.state(itertools.count)
        return lambda: np.int64(next(runs))


@register_op("Print")
class PrintOp(BlockingOp):
    message: str
    first_n: int
    summarize: int

    def infer(self, runs: Spec, *data: Spec) -> list[Spec]:
        return []

    def run(self, waiter: Waiter, *inputs: Array) -> Waiting[Sequence[Array]]:
        if not 0 <= self.first_n <= inputs[0]:
            yield from waiter.call(self.kernel, np, *inputs)
        return []

    def kernel(self, xp: ArrayModule, runs: Array, *data: Array) -> tuple[()]:
        shown = "".join(summarized(x, self.summarize) for x in data)
        print(self.message + shown, file=sys.stderr, flush=True)
        return ()


def Print(
    input_: Any,
    data: Any,
    message: str | None = None,
    first_n: int | None = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Tensor:
    """`input_`, after `message` and the tensors in `data` are written to stderr.

    It shows `summarize` elements of each, 3 by default, in the first `first_n` runs or in all.
    """
    with name_scope(name, "Print", [input_, data]) as scope:
        values = [convert_to_tensor(item) for item in (data if not is_tensor(data) else [data])]
        limits = -1 if first_n is None else int(first_n), 3 if summarize is None else int(summarize)
        inputs = [emit(RunCount(), name="runs"), *values]
        with control_dependencies([add_node(PrintOp(message or "", *limits), inputs)]):
            return identity(input_, scope)
