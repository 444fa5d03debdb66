"""What a TensorFlow tensor stands for while a graph is built, where that is no plain tensor."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphspan.graph.op import Array
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Shape
from graphspan.onnx.values import map_tensors
from graphspan.ops.control.tensor_array import TensorArray

NESTED_GRADIENT = (
    "it is part of a stored gradient of nested loops or branches, which graphspan cannot import; "
    "import the forward pass alone, and use gs.gradients"
)


@dataclasses.dataclass(frozen=True)
class Resource:
    """The handle of a variable. `tensor` is a constant if the variable is frozen."""

    tensor: Tensor


@dataclasses.dataclass(frozen=True)
class TensorList:
    """A TensorList, or the flow of a TensorArray. The fields are those of graphspan's array."""

    flow: Tensor
    element_shape: Shape = None
    grows: bool = False

    @property
    def array(self) -> TensorArray:
        """The array to read or write."""
        return TensorArray._around(self.flow, self.element_shape, self.grows)

    def following(self, array: TensorArray) -> "TensorList":
        """This list, with the content of an array."""
        return TensorList(array.flow, array._element_shape[0], self.grows)


@dataclasses.dataclass(frozen=True)
class ArrayHandle:
    """A TensorArray's handle. The elements are in its flow."""

    is_gradient: bool = False


@dataclasses.dataclass(frozen=True)
class Maybe:
    """An optional, in which a branch leaves values for its gradient.

    Each side of a branch may leave another kind in it, so it has one of `contents` for each kind.
    """

    contents: tuple[tuple[Any, ...], ...] = ()


class Table:
    """A lookup table that never changes."""

    def __init__(self, keys: Array, values: Array) -> None:
        self.keys = keys
        self.values = values


class Effects(NamedTuple):
    """What a converter returns if its node is done only when `operations` are."""

    outputs: Sequence[Any]
    operations: Sequence[Operation]


def kind_of(value: Any) -> str:
    """The name of its dtype in TensorFlow, and for a list that of its elements after a space."""
    if isinstance(value, TensorList):
        return f"variant {value.flow.dtype.name}"
    if isinstance(value, Tensor):
        return value.dtype.name
    return "variant" if isinstance(value, Maybe) else "resource"


def tensors_in(value: Any) -> list[Tensor]:
    """Those that make up a value, or a tuple of values."""
    found: list[Tensor] = []
    map_tensors(found.append, value)
    return found


def is_variable(value: Any) -> bool:
    """Whether it is a variable itself, and not its value at some point."""
    return isinstance(value, Tensor) and value.op._op.is_variable
