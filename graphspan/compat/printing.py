"""Printing values while a step runs, as `tf.Print` does."""

import functools
import itertools
import sys
from collections.abc import Iterator
from typing import Any

from graphspan.graph.defaults import control_dependencies, name_scope
from graphspan.graph.op import Array, ArrayModule, Kernel, KernelContext, Op, register_op
from graphspan.graph.spec import Spec
from graphspan.graph.tensor import Tensor
from graphspan.ops.checks import summarized
from graphspan.ops.core import add_node, convert_to_tensor, identity, is_tensor


@register_op("Print")
class PrintOp(Op):
    message: str
    first_n: int
    summarize: int

    stateful = True
    cpu_only = True

    def infer(self, *data: Spec) -> list[Spec]:
        return []

    def work(self, *data: Array) -> int:
        return sys.maxsize  # A write can block, which the event loop must not.

    def bind(self, context: KernelContext) -> Kernel:
        return functools.partial(self.kernel, context.xp, context.state(itertools.count))

    def kernel(self, xp: ArrayModule, runs: Iterator[int], *data: Array) -> tuple[()]:
        if self.first_n < 0 or next(runs) < self.first_n:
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
    """`input_`, after `message` and the tensors in `data` are written to the task's stderr.

    It shows `summarize` elements of each, 3 by default, in the first `first_n` runs or in all.
    """
    with name_scope(name, "Print", [input_, data]) as scope:
        values = [convert_to_tensor(item) for item in (data if not is_tensor(data) else [data])]
        limits = -1 if first_n is None else int(first_n), 3 if summarize is None else int(summarize)
        with control_dependencies([add_node(PrintOp(message or "", *limits), values)]):
            return identity(input_, scope)
