"""The table of converters, each of which builds graphspan nodes for one of PyTorch's ATen ops.

A converter takes a `Call`, and then the op's positional arguments with their defaults filled in.
A length is a `Dim`. The result may have any dtype, since it is cast to the one that PyTorch gives.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch

from graphspan.graph.tensor import Tensor
from graphspan.graph.types.dtypes import DType
from graphspan.onnx.values import as_tensor
from graphspan.torch.tensors import dtype_of

_Converter = TypeVar("_Converter", bound=Callable[..., Any])

# By the op's name, such as "add", or by that and an overload's, such as "max.dim".
CONVERTERS: dict[str, Callable[..., Any]] = {}


@dataclasses.dataclass(frozen=True)
class Call:
    """One node of an exported graph. `call["alpha"]` is a keyword-only argument."""

    node: torch.fx.Node
    keywords: Mapping[str, Any]
    # Given a shape and "uniform" or "normal", returns float32 random numbers.
    draw: Callable[[Any, str], Tensor]

    def __getitem__(self, name: str) -> Any:
        return self.keywords[name]

    @property
    def name(self) -> str:
        """The op's, without its overload."""
        return name_of(self.node.target).partition(".")[0]

    @property
    def dtype(self) -> DType:
        """That of the first result."""
        example = self.node.meta["val"]
        return dtype_of((example[0] if isinstance(example, list | tuple) else example).dtype)

    def promoted(self, value: Any) -> Tensor:
        """A tensor or a number, in the result's dtype."""
        return as_tensor(value, self.dtype)


def converts(*names: str) -> Callable[[_Converter], _Converter]:
    """Register the function as the converter of these ops."""

    def register(converter: _Converter) -> _Converter:
        CONVERTERS.update(dict.fromkeys(names, converter))
        return converter

    return register


def name_of(target: Any) -> str:
    """As in "add.Tensor". An op that is not ATen's has its namespace before that."""
    return str(target if hasattr(target, "_schema") else target.__name__).removeprefix("aten.")


def converter_of(target: Any) -> Callable[..., Any] | None:
    """For an op that changes none of its arguments."""
    if not hasattr(target, "_schema") or target._schema.is_mutable or target.namespace != "aten":
        return None
    name = name_of(target)
    return CONVERTERS.get(name) or CONVERTERS.get(name.partition(".")[0])
