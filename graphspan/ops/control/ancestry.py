"""Walks over a graph that is being built. None of them recurses."""

from collections.abc import Callable

from graphspan.graph.tensor import Operation
from graphspan.ops.control.control_flow import LoopCond, LoopVariable, NextIteration, While


def prerequisites(node: Operation) -> list[Operation]:
    """The nodes that must be part of any step that runs `node`."""
    needed = [*(tensor.op for tensor in node.inputs), *node.control_inputs]
    if node._region is not None:
        needed.append(node._region.owner)
    if isinstance(node._op, LoopVariable):
        needed += next_iteration(node)
    elif isinstance(node._op, While):
        needed += _find_after(node, lambda later: _is_predicate_of(node, later))
    return needed


def next_iteration(variable: Operation) -> list[Operation]:
    """The NextIteration node of a LoopVariable, or nothing while the body is still being built."""
    return _find_after(
        variable,
        lambda later: isinstance(later._op, NextIteration) and later._op.variable == variable._id,
    )


def _is_predicate_of(loop: Operation, node: Operation) -> bool:
    return (
        isinstance(node._op, LoopCond) and node._region is not None and node._region.owner is loop
    )


def _find_after(start: Operation, matches: Callable[[Operation], bool]) -> list[Operation]:
    nodes = start.graph._nodes
    for index in range(start._id + 1, len(nodes)):
        if matches(nodes[index]):
            return [nodes[index]]
    return []
