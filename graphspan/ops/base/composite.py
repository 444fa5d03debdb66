"""Ops that are one node in a graph, and explain themselves in simpler ops."""

from collections.abc import Callable, Sequence
from typing import Any

from graphspan.graph.graph import Graph
from graphspan.graph.op import Cost, Op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.core import placeholder


class Composite(Op):
    """An op that is defined by `decompose`, which gives its shape rule, gradient and cost.

    It may also have a `kernel`, for NumPy. Without one, and on a GPU, a step runs the nodes of the
    decomposition in its place, and those are optimised and fused like any others.
    """

    is_composite = True

    def infer(self, *inputs: Any, **unused: Any) -> Spec | Sequence[Spec]:
        """The specs of the decomposition's results."""
        return [result.spec for result in trace_decomposition(self.decompose, inputs)[1]]

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        """The sum over the decomposition."""
        costs = [
            part._op.cost([x.spec for x in part.inputs], [y.spec for y in part.outputs])
            for part in trace_decomposition(self.decompose, inputs)[0]
        ]
        return Cost(sum(c.flops for c in costs), sum(c.bytes_touched for c in costs))


def build_decomposition(decompose: Callable[..., Any], inputs: Sequence[Tensor]) -> list[Tensor]:
    """Add the nodes of an op's `decompose` to the default graph, and return its results."""
    results = decompose(*inputs)
    results = list(results) if isinstance(results, list | tuple) else [results]
    if not results or not all(isinstance(result, Tensor) for result in results):
        raise TypeError(f"decompose must return a tensor, or a list of them; got {results!r}")
    return results


def trace_decomposition(
    decompose: Callable[..., Any], inputs: Sequence[Spec]
) -> tuple[list[Operation], list[Tensor]]:
    """Run `decompose` in a graph of its own, whose first nodes stand for the inputs.

    Returns the other nodes, and the results.
    """
    with Graph().as_default() as graph:
        results = build_decomposition(decompose, [placeholder(x.dtype, x.shape) for x in inputs])
    parts = graph.get_operations()[len(inputs) :]
    for part in parts:
        # A gradient runs the decomposition again, and must get the same values.
        if part._op.stateful or part._region is not None or part.type == "Placeholder":
            raise TypeError(
                f"decompose made {part.type} {part.name!r}, but it cannot use variables, "
                "placeholders, random ops, cond or while_loop; pass such values in as inputs"
            )
    return parts, results
