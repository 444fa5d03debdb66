"""Importing ONNX models. The onnx package is loaded by the first import of a model."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphspan.graph.tensor import Tensor
from graphspan.ops.variables.variable import Variable
from graphspan.sharding.mesh import Sharding

__all__ = ["OnnxModel", "import_onnx"]


@dataclasses.dataclass(frozen=True, eq=False)
class OnnxModel:
    """What `import_onnx` added to the graph. Each field goes by ONNX name, in the model's order.

    `inputs` are placeholders, or the tensors that `input_map` gave. `input_dims` are their declared
    dimensions: a length, a symbolic name or None each, or None in place of all if the rank is
    open. `output_dims` are the same for the outputs. `variables` is empty unless the import was
    `trainable`. An output that ONNX types as a map for each row, such as a classifier's
    probabilities, is a matrix, and `output_labels` has the key of each of its columns.
    """

    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    input_dims: dict[str, tuple[int | str | None, ...] | None]
    variables: dict[str, Variable]
    output_dims: dict[str, tuple[int | str | None, ...] | None]
    output_labels: dict[str, tuple[int | str, ...]] = dataclasses.field(default_factory=dict)


def import_onnx(
    path: str | os.PathLike[str],
    *,
    trainable: bool = False,
    input_map: Mapping[str, Any] | None = None,
    name: str | None = None,
    shardings: Mapping[str, Sharding] | None = None,
) -> OnnxModel:
    """Add the model in the file `path` to the graph, as ordinary nodes under the current scopes.

    `trainable` makes the float weights variables, which then need initialising. `input_map` binds
    inputs, by ONNX name, to existing tensors. `name` is a name scope for the new nodes. Large
    weights are read when a step first needs them, so their files must stay as they are. In a
    variable scope that reuses, the variables are shared, as by `get_variable`.

    `shardings` lays weights out on a mesh. A key is a weight's ONNX name, or a pattern such as
    "layer.*.weight". Each device then gets only its own part, straight from the file.

    Raises OSError if a file cannot be read, and ValueError if it is no valid model or has ops that
    graphspan lacks.
    """
    from graphspan.onnx import models
    from graphspan.onnx.reading import files

    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"import_onnx takes the path of a .onnx file; got {type(path).__name__}")
    file = Path(path).absolute()
    model = files.read_model(file)
    return models.import_model(model, file, trainable, input_map or {}, name, shardings)
