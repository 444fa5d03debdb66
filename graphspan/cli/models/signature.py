"""What a model takes and gives."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from graphspan._wording import quoted
from graphspan.graph.graph import Graph
from graphspan.graph.tensor import Tensor
from graphspan.graph.types.spec import format_shape
from graphspan.master.passes.prune import new_node_ids, prune
from graphspan.onnx import OnnxModel, import_onnx
from graphspan.protocol.partition import Feed
from graphspan.protocol.settings import Signature
from graphspan.tensorflow.graphs import TensorFlowModel, import_tensorflow

Dim = int | str | None

# What exporters call a dimension that the author did not name. It says nothing of the others.
_UNNAMED = re.compile(r"\?|-1|None|unk(__\d+)?|.*_dynamic_axes_\d+|.*DynamicDimension.*")
_SUFFIXES = (".pbtxt", ".meta", ".index")
# The tag of a node, or in the text form a comment or any field.
_GRAPH_DEF = re.compile(rb"\n|(\xef\xbb\xbf)?\s*(#|(node|library|versions?|debug_info)\s*[:{<])")


class Port(NamedTuple):
    """An input or an output. A dimension is a length, a symbol or None."""

    name: str
    tensor: Tensor
    dims: tuple[Dim, ...] | None

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Whether the rank and the fixed dimensions agree."""
        return self.dims is None or (
            len(shape) == len(self.dims)
            and all(n == d for n, d in zip(shape, self.dims, strict=True) if isinstance(d, int))
        )

    def __str__(self) -> str:
        return f"{self.tensor.dtype.name}{format_shape(self.dims)}"


class Model(NamedTuple):
    """An imported model, in a graph of its own.

    `inputs` are those that `outputs` need. The others in `declared` may be given, and are ignored.
    """

    graph: Graph
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    declared: dict[str, Port]

    @property
    def fetches(self) -> dict[str, Tensor]:
        """The tensor of each output."""
        return {name: port.tensor for name, port in self.outputs.items()}

    def mismatch(self, problem: str) -> ValueError:
        """The error for a wrong input: the problem, and then what the model expects."""
        lines = [f"  {port.name}: {port}" for port in self.inputs.values()] or ["  no inputs"]
        return ValueError("\n".join([problem, "The model expects:", *lines]))


def _imported(
    path: Path, fetches: list[str] | None, signature: str | None
) -> OnnxModel | TensorFlowModel:
    if _is_tensorflows(path):
        return import_tensorflow(path, signature=signature, outputs=fetches or None)
    if signature is not None:
        raise ValueError(f"--signature is for a SavedModel, and {path} is none")
    return import_onnx(path)


def _is_tensorflows(path: Path) -> bool:
    """An ONNX file may also be named .pb. It starts with its version, a GraphDef with a node."""
    if path.is_dir() or path.suffix in _SUFFIXES or path.name == "saved_model.pb":
        return True
    if path.suffix == ".onnx" or not path.is_file():
        return False
    with path.open("rb") as file:
        return _GRAPH_DEF.match(file.read(1024)) is not None


def load_model(path: Path, fetches: list[str] | None, signature: str | None = None) -> Model:
    """Import a model, and keep the outputs that `fetches` names, or all."""
    with Graph().as_default() as graph:
        imported = _imported(path, fetches, signature)
    if unknown := [name for name in fetches or () if name not in imported.outputs]:
        raise ValueError(
            f"the model has no output {quoted(unknown)}; it has {quoted(imported.outputs)}"
        )
    declared = {n: _port(n, x, imported.input_dims[n]) for n, x in imported.inputs.items()}
    outputs = {
        name: _port(name, imported.outputs[name], imported.output_dims[name])
        for name in fetches or imported.outputs
    }
    return Model(
        graph, _needed(graph, list(declared.values()), outputs.values()), outputs, declared
    )


def model_files(path: Path) -> list[Path]:
    """The files that a SavedModel's folder stands for."""
    return [*path.glob("saved_model.pb*"), *path.glob("variables/*")]


def _needed(graph: Graph, inputs: list[Port], outputs: Iterable[Port]) -> dict[str, Port]:
    nodes = [operation._as_node() for operation in graph.get_operations()]
    feeds, fetches = (tuple(port.tensor._ref for port in ports) for ports in (inputs, outputs))
    step = prune(nodes, Signature(feeds, fetches, ()), new_node_ids())
    fed = {node.op.index for node in step if isinstance(node.op, Feed)}
    return {port.name: port for index, port in enumerate(inputs) if index in fed}


def _port(name: str, tensor: Tensor, dims: tuple[Dim, ...] | None) -> Port:
    if dims is not None:
        dims = tuple(None if isinstance(d, str) and _UNNAMED.fullmatch(d) else d for d in dims)
    return Port(name, tensor, dims)
