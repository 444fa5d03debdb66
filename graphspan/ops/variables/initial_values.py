"""Building a variable's initial value, which may read other variables."""

from typing import TYPE_CHECKING, Any

from graphspan.graph.defaults import get_default_graph
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Shape, compatible
from graphspan.graph.types.tensor_shape import as_shape
from graphspan.graph.walks import downstream, upstream
from graphspan.ops.base.core import convert_to_tensor
from graphspan.ops.control.ancestry import prerequisites
from graphspan.ops.control.control_flow import Enter, While
from graphspan.ops.control.rebuild import rebuild

if TYPE_CHECKING:
    from graphspan.ops.variables.variable import Variable


def build_initial_value(
    initial_value: Any, dtype: Any, scope: str
) -> tuple[Tensor, list[Operation]]:
    """Return the tensor, and the nodes made for it that belong on the variable's device.

    Those get no device yet: a device function chooses the variable's only once it sees its node.
    """
    graph = get_default_graph()
    first = graph.version
    with graph.device(None):
        if callable(initial_value):
            with graph.name_scope("Initializer"):
                initial_value = initial_value()
        value = convert_to_tensor(initial_value, dtype, "initial_value")
    if value.op._region is not None:
        raise ValueError(
            f"the initial value of {scope[:-1]!r} was made inside a cond or while_loop, but a "
            "variable is initialised outside them; pass a function that builds the value"
        )
    made_here = [
        node
        for node in graph._nodes[first:]
        if node.name.startswith(scope)
        # Loops and colocated nodes follow other nodes.
        and not (node.device or node._colocate or isinstance(node._op, Enter | While))
    ]
    return value, made_here


def variable_shape(
    value: Tensor, name: str, validate_shape: bool, expected_shape: Any, shape: Any
) -> Shape:
    """The variable's static shape, by the arguments of `Variable`. Raises ValueError."""
    for given in (expected_shape, shape):
        if not compatible(as_shape(given), value.spec.shape):
            raise ValueError(
                f"the initial value of {name!r} is {value.spec}, which does not fit {given}"
            )
    if shape is not None:
        return as_shape(shape)
    if not validate_shape:
        return None
    if value.spec.size is None:
        raise ValueError(
            f"the initial value of {name!r} must have a known shape, but is {value.spec}; "
            "use set_shape, or pass validate_shape=False"
        )
    return value.spec.shape


class Registry:
    """The variables of one graph, whatever their collections."""

    def __init__(self) -> None:
        self.variables: dict[Operation, Variable] = {}
        # The results of `initialized_value`.
        self.guards: set[Operation] = set()


def guard_other_variables(value: Tensor) -> Tensor:
    """Return `value`, rebuilt so that it can be computed before any variable has a value.

    One step runs all initializers in no fixed order, so each variable that `value` reads is
    replaced by its `initialized_value`.
    """
    registry = value.graph._state(Registry)
    if value.op in registry.variables:
        return registry.variables[value.op].initialized_value()
    users = upstream([value.op], lambda n: () if n in registry.guards else prerequisites(n))
    readers = []
    replacements = {}
    for node in sorted(users, key=lambda node: node._id):
        if node not in registry.guards:
            for tensor in node.inputs[node._op.variable_inputs :]:
                if tensor.op in registry.variables:
                    readers.append(node)
                    replacements[tensor] = registry.variables[tensor.op].initialized_value()
    if not readers:
        return value
    for node, dependants in users.items():
        if node._region is not None:  # A branch or loop is copied whole.
            dependants.append(node._region.owner)
    copies = rebuild(downstream(readers, users), replacements)
    return copies[value.op].outputs[value.value_index]
