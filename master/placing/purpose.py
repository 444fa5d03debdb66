"""Finding what a graph is for, as opposed to the steps that initialise, save and restore it."""

from collections.abc import Sequence

from graphspan.graph.node import Node
from graphspan.ops.base.core import NoOp, Placeholder
from graphspan.ops.control.control_flow import If, While
from graphspan.ops.io.checkpoints import RestoreShard, SaveShard
from graphspan.ops.io.iterators import InputOp
from graphspan.ops.state.variable_ops import Assign, IsVariableInitialized, VariableOp
from graphspan.protocol.settings import Signature

_UPKEEP = (SaveShard, RestoreShard, IsVariableInitialized)
_NO_RESULT = (NoOp, Placeholder, VariableOp, InputOp, If, While)


def all_results(graph: Sequence[Node]) -> tuple[Signature, tuple[int, ...]]:
    """One step that computes every result of the graph; and the variables' initializers."""
    upkeep: set[int] = set()
    used: set[int] = set()
    initializers = []
    for node in graph:
        sources = [source for source, _ in node.inputs]
        used.update(sources)
        op = node.op
        if isinstance(op, Assign) and op.initializes:
            initializers.append(node.id)
        loads = isinstance(op, Assign) and (
            op.initializes or isinstance(graph[sources[1]].op, Placeholder)
        )
        follows = not upkeep.isdisjoint((*sources, *node.controls, *(node.region or ())[:1]))
        if loads or follows or isinstance(op, _UPKEEP):
            upkeep.add(node.id)
    results = tuple(
        node.id
        for node in graph
        if node.region is None
        and node.id not in upkeep
        and (node.id not in used or node.op.updates_variables)
        and not (node.op.is_constant or isinstance(node.op, _NO_RESULT))
    )
    return Signature(placeholders(graph), (), results), tuple(initializers)


def placeholders(graph: Sequence[Node]) -> tuple[tuple[int, int], ...]:
    """The tensor of each."""
    return tuple((node.id, 0) for node in graph if isinstance(node.op, Placeholder))
