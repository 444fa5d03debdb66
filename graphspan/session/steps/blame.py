"""Pointing errors at the user's code."""

import linecache

from graphspan import errors
from graphspan.graph.graph import Graph
from graphspan.graph.tensor import Operation


def created_at(node: Operation) -> str:
    """The line of an error message that says where the user made `node`."""
    filename, line = node._origin
    return (
        f"  created at: {filename}:{line}    {linecache.getline(filename, line).strip()}".rstrip()
    )


def blame(error: errors.OpError, graph: Graph) -> errors.OpError:
    """Return the error with its `op` and the user's line, if it is about a node of `graph`."""
    if error._node_id is None or not 0 <= error._node_id < graph.version:
        return error
    node = graph._nodes[error._node_id]
    summary, *details = error._problem.split("\n")
    problem = "\n".join([summary, created_at(node), *details])
    return type(error)(node.node_def, node, problem, remedy=error.remedy)
