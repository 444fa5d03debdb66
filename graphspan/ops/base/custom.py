"""Adding a node of an op that the user has registered."""

from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import OPS, Op
from graphspan.ops.base.core import add_node, convert_to_tensor


def apply_op(op: Op, *inputs: Any, name: str | None = None) -> Any:
    """Add a node that computes `op`, an instance of a class under `register_op`, on `inputs`.

    Returns its tensor, a list if `infer` gives several, or the operation if it gives none.
    """
    if isinstance(op, type) and issubclass(op, Op):
        raise TypeError(f"apply_op needs an instance; write {op.__name__}() for {op.__name__}")
    if not isinstance(op, Op):
        raise TypeError(f"apply_op needs an instance of a subclass of Op; got {op!r}")
    if OPS.get(getattr(op, "type", "")) is not type(op):
        kind = type(op).__name__
        raise TypeError(f"{kind} is not registered; put @register_op({kind!r}) above the class")
    with name_scope(name, op.type, inputs) as scope:
        node = add_node(op, [convert_to_tensor(value) for value in inputs], scope)
    return node.outputs[0] if len(node.outputs) == 1 else list(node.outputs) or node
