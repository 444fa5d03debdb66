"""The default graph, and the functions that act on it."""

import contextlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from graphspan.graph.device_spec import DeviceSpec
from graphspan.graph.graph import Graph, default_graphs
from graphspan.graph.scoping import DeviceFunction
from graphspan.graph.tensor import Operation, TensorLike

_global_graph = Graph()


class GraphKeys:
    """The names of the standard collections."""

    GLOBAL_VARIABLES = "variables"
    LOCAL_VARIABLES = "local_variables"
    MODEL_VARIABLES = "model_variables"
    TRAINABLE_VARIABLES = "trainable_variables"
    WEIGHTS = "weights"
    BIASES = "biases"
    ACTIVATIONS = "activations"
    GLOBAL_STEP = "global_step"
    LOSSES = "losses"
    REGULARIZATION_LOSSES = "regularization_losses"
    TRAIN_OP = "train_op"
    SAVERS = "savers"
    SUMMARIES = "summaries"
    SUMMARY_OP = "summary_op"
    INIT_OP = "init_op"
    LOCAL_INIT_OP = "local_init_op"
    READY_OP = "ready_op"
    READY_FOR_LOCAL_INIT_OP = "ready_for_local_init_op"
    TABLE_INITIALIZERS = "table_initializer"
    QUEUE_RUNNERS = "queue_runners"
    MOVING_AVERAGE_VARIABLES = "moving_average_variables"
    METRIC_VARIABLES = "metric_variables"
    VARIABLES = "variables"
    UPDATE_OPS = "update_ops"


def get_default_graph() -> Graph:
    """The graph of the innermost `Graph.as_default()` in this thread, or else the global one."""
    stack = default_graphs.stack
    return stack[-1] if stack else _global_graph


def reset_default_graph() -> None:
    """Replace the global graph with an empty one."""
    global _global_graph
    if default_graphs.stack:
        raise AssertionError("reset_default_graph cannot be called inside Graph.as_default()")
    _global_graph = Graph()


def graph_of(values: Iterable[Any]) -> Graph:
    """The graph of the first tensor or operation among nested lists, or else the default one."""
    return _find_graph(values) or get_default_graph()


def _find_graph(values: Iterable[Any]) -> Graph | None:
    for value in values:
        if isinstance(value, TensorLike | Operation):
            return value.graph
        if isinstance(value, list | tuple) and (graph := _find_graph(value)):
            return graph
    return None


@contextlib.contextmanager
def name_scope(
    name: str | None, default_name: str | None = None, values: Iterable[Any] | None = None
) -> Iterator[str]:
    """Prefix the names of new operations, and yield the prefix.

    With `values`, the graph that they belong to is the default one inside the block.
    """
    graph = graph_of(values or ())
    with graph.as_default(), graph.name_scope(default_name if name is None else name) as scope:
        yield scope


def device(
    device_name_or_function: str | DeviceSpec | DeviceFunction | None,
) -> AbstractContextManager[None]:
    """Ask for a device for new operations. See `Graph.device`."""
    return get_default_graph().device(device_name_or_function)


def colocate_with(op: Any, ignore_existing: bool = False) -> AbstractContextManager[None]:
    """Put new operations on the same device as `op`. See `Graph.colocate_with`."""
    return get_default_graph().colocate_with(op, ignore_existing)


def control_dependencies(control_inputs: Iterable[Any] | None) -> AbstractContextManager[None]:
    """Make new operations wait for these. See `Graph.control_dependencies`."""
    return get_default_graph().control_dependencies(control_inputs)


def init_scope() -> AbstractContextManager[None]:
    """Leave every branch, loop and control-dependency scope, to make a variable's initial value."""
    return get_default_graph().control_dependencies(None)


def exact_transfers() -> AbstractContextManager[None]:
    """Tensors made in this block never travel as bfloat16."""
    return get_default_graph()._scopes.set(exact=True)


def container(container_name: str) -> AbstractContextManager[str]:
    """Put new variables in a named container. See `Graph.container`."""
    return get_default_graph().container(container_name)


def add_to_collection(name: Any, value: Any) -> None:
    """Append `value` to a collection of the default graph."""
    get_default_graph().add_to_collection(name, value)


def add_to_collections(names: Any, value: Any) -> None:
    """Append `value` to several collections of the default graph."""
    get_default_graph().add_to_collections(names, value)


def get_collection(key: Any, scope: str | None = None) -> list[Any]:
    """A copy of a collection of the default graph. See `Graph.get_collection`."""
    return get_default_graph().get_collection(key, scope)


def get_collection_ref(key: Any) -> list[Any]:
    """A collection of the default graph itself, not a copy."""
    return get_default_graph().get_collection_ref(key)
