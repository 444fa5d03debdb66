"""What a converter is given, and the table of converters.

A converter builds graphspan nodes for one TensorFlow op. It takes a `Call` and then the node's
inputs, and returns the output, a list of them, an `Operation`, or `Effects`. Files leave out the
attributes that have their default value, so converters supply those.
"""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from graphspan.graph.types.dtypes import DType
from graphspan.tensorflow.graphs.reading.faults import MAX_OUTPUTS, Fault
from graphspan.tensorflow.graphs.reading.nodes import Node
from graphspan.tensorflow.graphs.reading.tensors import attribute, dtype_of

if TYPE_CHECKING:
    from graphspan.tensorflow.graphs.building.scope import Scope

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Converter(NamedTuple):
    """Unless it takes `any_values`, its inputs are tensors. It `updates` variables, or does not."""

    function: Callable[..., Any]
    any_values: bool
    updates: bool


CONVERTERS: dict[str, Converter] = {}
# For the ops whose outputs have different names, by which a function's nodes refer to them.
OUTPUT_NAMES: dict[str, list[str]] = {"Switch": ["output_false", "output_true"]}
OUTPUT_NAMES["Merge"] = ["output", "value_index"]


@dataclasses.dataclass(frozen=True)
class Call:
    """One node. `call["axis"]` is an attribute."""

    node: Node
    scope: "Scope"

    def __getitem__(self, name: str) -> Any:
        if name not in self.node.attr:
            raise ValueError(f"it lacks the attribute {name!r}")
        return attribute(self.node.attr[name])

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute that may be absent."""
        return self[name] if name in self.node.attr else default

    def dtype(self, name: str, default: DType | None = None) -> DType:
        """An attribute that is a dtype."""
        return dtype_of(self[name]) if default is None or name in self.node.attr else default

    def count(self, name: str) -> int:
        """An attribute that is a number of outputs."""
        if (count := int(self[name])) > MAX_OUTPUTS:
            raise Fault(f"the {self.node.label} has more than {MAX_OUTPUTS:,} outputs")
        return count

    def require(self, name: str, supported: Any) -> None:
        """Raise ValueError unless an attribute is absent or has this value."""
        if (value := self.get(name, supported)) != supported:
            raise ValueError(f"only {name}={supported!r} is supported; got {value!r}")


def converts(
    ops: str, outputs: str = "", *, any_values: bool = False, updates: bool = False
) -> Callable[[_Function], _Function]:
    """Register the converter of these ops. Both strings are names with spaces between them."""

    def register(function: _Function) -> _Function:
        CONVERTERS.update(dict.fromkeys(ops.split(), Converter(function, any_values, updates)))
        OUTPUT_NAMES.update(dict.fromkeys(ops.split(), outputs.split()))
        return function

    return register


def converts_own(op: str) -> Callable[[_Function], _Function]:
    """Register the converter of an op that the importer adds, whose name no file can use."""

    def register(function: _Function) -> _Function:
        CONVERTERS[op] = Converter(function, any_values=True, updates=False)
        return function

    return register


def directly(**functions: Callable[..., Any]) -> None:
    """Register ops that are a function of their inputs alone."""

    def converter(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda call, *inputs: function(*inputs)

    for op, function in functions.items():
        converts(op)(converter(function))
