"""Read-only descriptions of nodes and graphs, with the field names of TensorFlow's protos."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class NodeDef:
    """A node. An entry of `input` is `name`, `name:output`, or `^name` for a control input."""

    name: str
    op: str
    input: list[str] = field(default_factory=list)
    device: str = ""
    attr: dict[str, Any] = field(default_factory=dict)


@dataclass
class GraphDef:
    """A graph or one partition of it, with each node after its inputs."""

    node: list[NodeDef] = field(default_factory=list)


def input_name(node_name: str, output: int) -> str:
    """Name a tensor as `NodeDef.input` does."""
    return f"{node_name}:{output}" if output else node_name
