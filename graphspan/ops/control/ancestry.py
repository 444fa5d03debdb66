"""Walks over a graph that is being built. None of them recurses."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from graphspan.graph.tensor import Operation
from graphspan.ops.control.control_flow import LoopCond, LoopVariable, NextIteration, While

_T = TypeVar("_T", bound=Hashable)


def upstream(roots: Iterable[_T], sources: Callable[[_T], Iterable[_T]]) -> dict[_T, list[_T]]:
    """Map the roots, and all that they depend on through `sources`, each to its direct users."""
    users: dict[_T, list[_T]] = {root: [] for root in roots}
    pending = list(users)
    while pending:
        item = pending.pop()
        for source in sources(item):
            if source not in users:
                users[source] = []
                pending.append(source)
            users[source].append(item)
    return users


def downstream(starts: Iterable[_T], users: dict[_T, list[_T]]) -> set[_T]:
    """The part of a result of `upstream` that is one of `starts`, or depends on one."""
    return set(upstream((start for start in starts if start in users), users.__getitem__))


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
