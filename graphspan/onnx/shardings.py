"""Finding the weights that `import_onnx` is given shardings for."""

import difflib
import fnmatch
from collections.abc import Mapping
from typing import Any

import onnx

from graphspan._wording import quoted
from graphspan.onnx.schemas import all_nodes
from graphspan.sharding.mesh import Sharding, as_sharding


def by_weight(graph: onnx.GraphProto, shardings: Any) -> dict[str, Sharding]:
    """`by_name`, for the weights of a graph."""
    return by_name(_weight_names(graph) if shardings else [], shardings)


def by_name(names: list[str], shardings: Any) -> dict[str, Sharding]:
    """A weight's own name counts before the patterns, and of those the first that matches.

    Raises TypeError or ValueError.
    """
    if not isinstance(shardings, Mapping) or not all(isinstance(key, str) for key in shardings):
        raise TypeError(
            "shardings must map names of weights to shardings, as {'w': mesh.split('rows')} does; "
            f"got {shardings!r}"
        )
    found: dict[str, Sharding] = {}
    for key, sharding in shardings.items():
        if key in names:
            found[key] = as_sharding(sharding)
        elif matches := [name for name in names if fnmatch.fnmatchcase(name, key)]:
            found = dict.fromkeys(matches, as_sharding(sharding)) | found
        else:
            nearest = difflib.get_close_matches(key, names, cutoff=0)
            raise ValueError(
                f"shardings names {key!r}, which matches no weight of the model; "
                + (f"the nearest names are {quoted(nearest)}" if names else "it has none")
            )
    return found


def _weight_names(graph: onnx.GraphProto) -> list[str]:
    nodes = list(all_nodes(graph.node))
    graphs = [graph, *(a.g for node in nodes for a in node.attribute if a.HasField("g"))]
    return [
        *(tensor.name for own in graphs for tensor in own.initializer),
        *(sparse.values.name for own in graphs for sparse in own.sparse_initializer),
        *(name for node in nodes if node.op_type == "Constant" for name in node.output),
    ]
