"""Read-only descriptions of nodes and graphs, with the field names of TensorFlow's protos."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphspan.graph.types.shape_proto import TensorShapeProto
from graphspan.graph.types.spec import Spec
from graphspan.graph.types.tensor_shape import TensorShape, as_shape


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
    """A graph or one partition of it, with each node after its inputs."""

    node: list[NodeDef] = field(default_factory=list)


def input_name(node_name: str, output: int) -> str:
    """Name a tensor as `NodeDef.input` does."""
    return f"{node_name}:{output}" if output else node_name
