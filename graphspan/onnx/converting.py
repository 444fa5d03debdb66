"""What a converter is given, and the table of converters.

A converter builds graphspan nodes for one ONNX op. It takes a `Call` and then the node's inputs,
with None for one that is left out, and returns the output or a list of them. It returns
`NotImplemented` to leave this node to the function body that ONNX defines for the op.
"""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from graphspan.onnx.scope import Scope

_Converter = TypeVar("_Converter", bound=Callable[..., Any])

# By op type, which outside the default domain is `domain.OpType`.
CONVERTERS: dict[str, Callable[..., Any]] = {}


@dataclasses.dataclass(frozen=True)
class Call:
    """One ONNX node. `call["axis"]` is an attribute, or the default that ONNX defines for it."""

    op_type: str
    # The opset that last changed the op, up to the model's.
    version: int
    attributes: dict[str, Any]
    output_count: int
    scope: "Scope"

    def __getitem__(self, name: str) -> Any:
        if name not in self.attributes:
            raise ValueError(f"it lacks the attribute {name!r}")
        return self.attributes[name]

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute that may be absent."""
        return self.attributes.get(name, default)

    def choice(self, name: str, *options: str) -> str:
        """An attribute that must be one of `options`, of which the first is the default."""
        value: str = self.get(name, options[0])
        if value not in options:
            raise ValueError(f"{name} must be one of {', '.join(options)}; got {value!r}")
        return value


def converts(*op_types: str) -> Callable[[_Converter], _Converter]:
    """Register the function as the converter of these ops."""

    def register(converter: _Converter) -> _Converter:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register
