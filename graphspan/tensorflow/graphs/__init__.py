"""Importing TensorFlow's graphs: frozen ones, SavedModels and meta graphs.

`reading` makes plain nodes of a file, `building` walks them, and `converters` has each op. The
first import of a model loads them.
"""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from graphspan.graph.tensor import Operation, Tensor
from graphspan.ops.variables.variable import Variable
from graphspan.sharding.mesh import Sharding

__all__ = ["TensorFlowModel", "import_graph_def", "import_tensorflow"]


@dataclasses.dataclass(frozen=True, eq=False)
class TensorFlowModel:
    """What `import_tensorflow` added to the graph.

    `inputs` and `outputs` go by the signature's names, or in a frozen graph by those of its nodes.
    `input_dims` and `output_dims` have a length or None for each dimension, or None in place of
    all if the rank is open. `variables` goes by node name. Unless the import was `trainable`, it
    has only those that the model changes itself, which need no initialising. `signatures` are all
    that the file offers.
    """

    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    input_dims: dict[str, tuple[int | None, ...] | None]
    variables: dict[str, Variable]
    output_dims: dict[str, tuple[int | None, ...] | None]
    signatures: tuple[str, ...] = ()


def import_tensorflow(
    path: str | os.PathLike[str],
    *,
    signature: str | None = None,
    tags: str | Iterable[str] | None = None,
    outputs: str | Iterable[str] | None = None,
    trainable: bool = False,
    input_map: Mapping[str, Any] | None = None,
    name: str | None = None,
    devices: str | Mapping[str, Any] | Callable[[str], Any] = "clear",
    shardings: Mapping[str, Sharding] | None = None,
) -> TensorFlowModel:
    """Add a SavedModel's folder or a frozen GraphDef's file, binary or text, to the graph.

    `tags` and `signature` choose among a SavedModel's graphs and entry points; by default it is the
    only one, or that for serving. `outputs` names tensors to compute in their place. A frozen
    graph's are otherwise the nodes that nothing uses. Only what the outputs need is imported.

    `input_map` binds inputs, or any tensor by its `node:output`, to existing tensors. `devices` is
    "clear" or "keep", or a dict or function from the devices in the file to new ones. `trainable`,
    `name` and `shardings` are as for `import_onnx`, and the files must likewise stay as they are.

    Raises OSError if a file cannot be read, DataLossError if it is damaged, and ValueError if the
    model has ops that graphspan lacks.
    """
    from graphspan.tensorflow.graphs import models

    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            "import_tensorflow takes the path of a SavedModel or a frozen graph; "
            f"got {type(path).__name__}"
        )
    choice = models.Choice(signature, tags, outputs)
    return models.import_model(path, choice, trainable, input_map or {}, name, devices, shardings)


def import_graph_def(
    graph_def: Any,
    input_map: Mapping[str, Any] | None = None,
    return_elements: Iterable[str] | None = None,
    name: str | None = None,
    op_dict: Any = None,
    producer_op_list: Any = None,
    *,
    devices: str | Mapping[str, Any] | Callable[[str], Any] = "keep",
    skip_unsupported: bool = False,
) -> list[Tensor | Operation] | None:
    """Add the nodes of one of TensorFlow's graphs under the name scope `name`, "import" by default.

    `graph_def` is a parsed `GraphDef`, TensorFlow's own message, or a file's path. `input_map`
    binds tensors, by name, to existing ones. It returns the tensors and operations that
    `return_elements` names. `devices` and the errors are as for `import_tensorflow`. With
    `skip_unsupported`, what needs a missing op is left out, with a warning.
    """
    from graphspan.tensorflow.graphs import graph_defs

    return graph_defs.import_graph(
        graph_def, input_map or {}, return_elements, name, devices, skip_unsupported
    )
