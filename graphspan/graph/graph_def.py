"""Descriptions of nodes and graphs, with the field names of TensorFlow's protos."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from graphspan.graph import hooks
from graphspan.graph.types.shape_proto import TensorShapeProto
from graphspan.graph.types.spec import Spec
from graphspan.graph.types.tensor_shape import TensorShape, as_shape

_OF_MESSAGES = frozenset(
    {"DESCRIPTOR", "ByteSize", "HasField", "ListFields", "MergeFromString", "SerializeToString"}
    | {"debug_info", "library", "version", "versions"}
)


class ListValue(NamedTuple):
    """The `list` of an attribute that holds shapes."""

    shape: list[TensorShapeProto]


class ShapeList(list[TensorShape]):
    """The value of `_output_shapes`: a list, which also reads like TensorFlow's `AttrValue`."""

    @property
    def list(self) -> ListValue:
        """The same shapes, as `list.shape[i].dim[j].size`."""
        return ListValue([TensorShapeProto(as_shape(shape)) for shape in self])


@dataclass
class NodeDef:
    """A node. An entry of `input` is `name`, `name:output`, or `^name` for a control input."""

    name: str
    op: str
    input: list[str] = field(default_factory=list)
    device: str = ""
    attr: dict[str, Any] = field(default_factory=dict)

    def annotate(self, outputs: Iterable[Spec]) -> None:
        """Set the attribute `_output_shapes` to a `TensorShape` for each output."""
        self.attr["_output_shapes"] = ShapeList(TensorShape(spec.shape) for spec in outputs)


@dataclass
class GraphDef:
    """A graph or one partition of it, with each node after its inputs.

    An empty one can instead take a graph of TensorFlow's, for `import_graph_def`: from
    `ParseFromString`, or from protobuf's `text_format.Merge`. It then has the fields and methods of
    TensorFlow's message, and its nodes can be edited.
    """

    node: list[NodeDef] = field(default_factory=list)

    def ParseFromString(self, serialized: bytes) -> int:
        """Replace the content, and return the number of bytes. Raises DataLossError."""
        self._hold(hooks.tensorflow["parse_graph_def"](serialized))
        return len(serialized)

    @classmethod
    def FromString(cls, s: bytes) -> Self:
        """A new one, with `ParseFromString`."""
        graph_def = cls()
        graph_def.ParseFromString(s)
        return graph_def

    def _hold(self, message: Any) -> None:
        vars(self).update(_message=message, node=message.node)

    def _as_message(self) -> Any:
        """TensorFlow's message, or None if this describes nodes of graphspan's."""
        if "_message" not in vars(self) and not self.node:
            self._hold(hooks.tensorflow["empty_graph_def"]())
        return vars(self).get("_message")

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name not in _OF_MESSAGES:
                return object.__getattribute__(self, name)
            if (message := self._as_message()) is None:
                raise AttributeError(
                    f"only a GraphDef that was parsed has {name!r}: graphspan reads TensorFlow's "
                    "graphs, and does not write its own in that form"
                )
            return getattr(message, name)


def input_name(node_name: str, output: int) -> str:
    """Name a tensor as `NodeDef.input` does."""
    return f"{node_name}:{output}" if output else node_name
