"""The global step: the variable that counts the updates that optimizers have applied."""

from typing import Any

from graphspan.graph.defaults import GraphKeys, get_default_graph
from graphspan.graph.graph import Graph
from graphspan.graph.types import dtypes
from graphspan.ops.base.core import is_tensor
from graphspan.ops.variables.initializers import Zeros
from graphspan.ops.variables.shared_variables import get_variable


def get_global_step(graph: Graph | None = None) -> Any:
    """The member of the collection `GLOBAL_STEP`, else what is named `global_step`, else None.

    Raises TypeError if that is not an integer scalar.
    """
    graph = graph or get_default_graph()
    found = graph.get_collection(GraphKeys.GLOBAL_STEP)
    if len(found) > 1:
        raise ValueError(f"the collection GLOBAL_STEP must hold one variable; it has {found}")
    if not found:
        try:
            tensor = graph.get_tensor_by_name("global_step:0")
        except KeyError:
            return None
        variables = graph.get_collection(GraphKeys.GLOBAL_VARIABLES)
        found = [variable for variable in variables if variable.op is tensor.op] or [tensor]
    step = found[0]
    if not (is_tensor(step) and step.dtype.is_integer and step.shape.is_compatible_with([])):
        raise TypeError(f"the global step must be an integer scalar; got {step!r}")
    return step


def create_global_step(graph: Graph | None = None) -> Any:
    """Make the global step, an int64 that starts at 0. Raises ValueError if there is one."""
    graph = graph or get_default_graph()
    if get_global_step(graph) is not None:
        raise ValueError("the graph already has a global step; use get_or_create_global_step")
    with graph.as_default():
        return get_variable(
            "global_step",
            shape=[],
            dtype=dtypes.int64,
            initializer=Zeros(),
            trainable=False,
            collections=[GraphKeys.GLOBAL_VARIABLES, GraphKeys.GLOBAL_STEP],
        )


def get_or_create_global_step(graph: Graph | None = None) -> Any:
    """The graph's global step, made now if there is none."""
    step = get_global_step(graph)
    return create_global_step(graph) if step is None else step


def global_step(sess: Any, global_step_tensor: Any) -> int:
    """Fetch the global step, as a Python integer."""
    return int(sess.run(global_step_tensor))
