"""Refusing graphs and steps that a client of ours would never send."""

from collections.abc import Sequence

from graphspan import errors
from graphspan.graph.node import Node, Ref
from graphspan.master.prune import Signature
from graphspan.ops.state import VariableOp


def check_node(graph: Sequence[Node], node: Node) -> None:
    """Raise InvalidArgumentError unless `node` can be the next one of `graph`.

    Every edge must point at an earlier node, which also rules out cycles.
    """
    others = (*node.controls, *node.colocate, *(node.arm or ())[:1])
    if node.id != len(graph):
        problem = "is out of place"
    elif not all(_exists(graph, ref) for ref in node.inputs):
        problem = "has an input that no earlier node makes"
    elif not all(0 <= other < len(graph) for other in others):
        problem = "refers to a node that does not come before it"
    elif not all(
        isinstance(graph[source].op, VariableOp)
        for source, _ in node.inputs[: node.op.variable_inputs]
    ):
        problem = "needs a variable as its input"
    else:
        return
    raise errors.InvalidArgumentError(message=f"the graph is malformed: {node.label} {problem}")


def check_signature(graph: Sequence[Node], signature: Signature) -> None:
    """Raise InvalidArgumentError unless the step names only what `graph` has."""
    tensors = all(_exists(graph, ref) for ref in (*signature.feeds, *signature.fetches))
    if not tensors or not all(0 <= target < len(graph) for target in signature.targets):
        raise errors.InvalidArgumentError(message="the step names a node that the graph lacks")


def _exists(graph: Sequence[Node], ref: Ref) -> bool:
    return 0 <= ref[0] < len(graph) and 0 <= ref[1] < len(graph[ref[0]].outputs)
