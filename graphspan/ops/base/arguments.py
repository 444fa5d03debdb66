"""How op functions turn what the user passed into attributes and inputs.

An integer argument, such as an axis or a shape, becomes an attribute when it is plain numbers, so
that a step pays nothing for it. When it holds a tensor, the attribute is None and the tensor is the
node's last input.
"""

import operator
from typing import Any

import numpy as np

from graphspan._bfloat16 import kind_of
from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, Op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, format_shape
from graphspan.graph.types.tensor_shape import Dimension, TensorShape
from graphspan.ops.base.core import add_node, convert_alike, convert_to_tensor, emit, is_tensor
from graphspan.ops.base.rules import INDEX, check_kind, unknown_dims

Ints = tuple[int, ...]
# How many elements to add before and after each axis.
Pads = tuple[tuple[int, int], ...]
Gradients = list[Tensor | None]


def apply(op: Op, name: str | None, default_name: str | None = None, /, **operands: Any) -> Tensor:
    """Add a node whose operands share a dtype, and return its output."""
    with name_scope(name, default_name or op.type, operands.values()) as scope:
        return emit(op, *convert_alike(**operands), name=scope)


def apply_for_all(op: Op, name: str | None, /, **operands: Any) -> list[Tensor]:
    """`apply`, for an op that may have several outputs."""
    with name_scope(name, op.type, operands.values()) as scope:
        return list(add_node(op, convert_alike(**operands), scope).outputs)


def convert_all(values: Any, name: str) -> list[Tensor]:
    """Convert a list of operands that share a dtype."""
    if not isinstance(values, list | tuple) or not values:
        raise ValueError(f"{name} must be a list of at least one tensor; got {values!r}")
    return convert_alike(**{f"{name}_{index}": value for index, value in enumerate(values)})


def convert_indices(value: Any, name: str) -> Tensor:
    """Convert integers to a tensor. Unlike elsewhere, an empty list is int32."""
    empty = isinstance(value, list | tuple) and not holds_tensor(value) and np.size(value) == 0
    return convert_to_tensor(value, dtypes.int32 if empty else None, name)


def holds_tensor(value: Any) -> bool:
    """Whether `value` is a tensor, or nested lists with one inside."""
    return any(map(holds_tensor, value)) if isinstance(value, list | tuple) else is_tensor(value)


def renamed(name: str, value: Any, old_name: str, old_value: Any) -> Any:
    """Return the value of an argument that TensorFlow 1 takes under two names."""
    if old_value is None:
        return value
    if value is not None:
        raise ValueError(f"give {name} or its older name {old_name}, not both")
    return old_value


def ints_argument(value: Any, name: str) -> tuple[Ints | None, list[Tensor]]:
    """Return the attribute and the extra inputs for one integer or a list of them."""
    if holds_tensor(value):
        return None, [convert_to_tensor(value, name=name)]
    if (
        isinstance(value, np.ndarray)
        and kind_of(value.dtype) == "f"
        and all(float(item).is_integer() for item in value.flat)
    ):
        value = value.astype(np.int64)
    items = list(value) if isinstance(value, TensorShape) or np.iterable(value) else [value]
    if any(isinstance(item, Dimension) and item.value is None for item in items):
        raise ValueError(f"{name} has an unknown dimension; use shape(tensor) in its place")
    try:
        return tuple(map(operator.index, items)), []
    except TypeError:
        raise TypeError(f"{name} must be integers or an integer tensor; got {value!r}") from None


def int_argument(value: Any, name: str) -> tuple[int | None, list[Tensor]]:
    """Return the attribute and the extra inputs for one integer."""
    ints, inputs = ints_argument(value, name)
    if ints is not None and len(ints) != 1:
        raise ValueError(f"{name} must be one integer; got {value!r}")
    return None if ints is None else ints[0], inputs


def static_ints(attribute: Ints | None, given: Spec | None, what: str) -> Shape:
    """For shape rules: what is known of a list of integers, in the form of a static shape."""
    if given is None:
        return attribute
    check_kind(INDEX, given.dtype, what)
    _check_vector(given.shape, what)
    if given.value is None:
        return unknown_dims(given.size)
    return tuple(given.value.reshape(-1).tolist())


def static_int(attribute: int | None, given: Spec | None, what: str) -> int | None:
    """For shape rules: one integer, if it is known."""
    ints = static_ints(None, given, what)
    if ints is not None and len(ints) != 1:
        raise ValueError(f"{what} must be one integer, not {len(ints)}")
    return attribute if ints is None else ints[0]


def all_known(ints: Shape) -> Ints | None:
    """The integers, unless any is unknown."""
    if ints is None or None in ints:
        return None
    return tuple([item or 0 for item in ints])


def read_ints(attribute: Ints | None, given: Array, what: str) -> Ints:
    """For kernels: a list of integers, from the input if there is one."""
    if given is None and attribute is not None:
        return attribute
    _check_vector(given.shape, what)
    return tuple(given.tolist()) if given.ndim else (int(given),)


def read_int(attribute: int | None, given: Array, what: str) -> int:
    """For kernels: one integer, from the input if there is one."""
    if given is None and attribute is not None:
        return attribute
    if given.size != 1:
        raise ValueError(f"{what} must be one integer, not {given.size}")
    return int(given.item())


def _check_vector(shape: Shape, what: str) -> None:
    if shape is not None and len(shape) > 1:
        raise ValueError(f"{what} must be a vector, but has shape {format_shape(shape)}")


def as_given(node: Operation, attribute: Any) -> Any:
    """For gradients: the node's integer argument, to pass on to another op function."""
    return node.inputs[-1] if attribute is None else attribute


def leading(node: Operation, *gradients: Tensor | None) -> Gradients:
    """These gradients for the node's first inputs, and None for the rest."""
    return [*gradients, *[None] * (len(node.inputs) - len(gradients))]
