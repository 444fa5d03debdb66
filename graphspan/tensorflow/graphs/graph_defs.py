"""Importing all of a GraphDef, with its nodes' names."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from graphspan._wording import counted, quoted
from graphspan.graph import hooks
from graphspan.graph.defaults import get_default_graph, graph_of
from graphspan.graph.graph_def import GraphDef
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Spec
from graphspan.graph.user_code import warn
from graphspan.onnx.models import bound_input
from graphspan.onnx.scope import blame
from graphspan.ops.base.core import convert_to_tensor
from graphspan.tensorflow import schemas
from graphspan.tensorflow.graphs.building.devices import Devices, device_rule
from graphspan.tensorflow.graphs.building.scope import Scope
from graphspan.tensorflow.graphs.converters.sources import placeholder_spec
from graphspan.tensorflow.graphs.importing import Importer, importing_scope
from graphspan.tensorflow.graphs.reading import files
from graphspan.tensorflow.graphs.reading.faults import reading
from graphspan.tensorflow.graphs.reading.frames import frames_of
from graphspan.tensorflow.graphs.reading.nodes import EXITS, Nodes, Ref, needed

# A `Saver` does their work.
_SAVER_OPS = {"Save", "SaveSlices", "SaveV2", "Restore", "RestoreSlice", "RestoreV2"}
_SAVER_OPS |= {"MergeV2Checkpoints", "ShardedFilename", "ShardedFilespec", "StaticRegexFullMatch"}
_REMEDY = "To leave out the nodes that need them, pass skip_unsupported=True, or use input_map."
_CUT_THEM_OFF = "To compute their results in another way, use input_map."


def message_of(kind: Any, given: Any) -> tuple[Any, str]:
    """A message of this class from a path or any library's message, and how errors name it."""
    source = f"the {kind.DESCRIPTOR.name}"
    if isinstance(given, str | os.PathLike):
        return files.read(kind, Path(given)), repr(os.fspath(given))
    if isinstance(given, GraphDef) and (given := given._as_message()) is None:
        raise ValueError(
            "only TensorFlow's graphs can be imported, and as_graph_def() describes one of "
            "graphspan's; run the code that builds it again"
        )
    if isinstance(given, kind):
        return given, source
    if getattr(getattr(given, "DESCRIPTOR", None), "name", None) != kind.DESCRIPTOR.name:
        raise TypeError(
            f"expected a {kind.DESCRIPTOR.name} or its path; got {type(given).__name__}"
        )
    return files.parse(kind, given.SerializeToString(), source), source


def import_graph(
    graph_def: Any,
    input_map: Mapping[str, Any],
    return_elements: Iterable[str] | None,
    name: str | None,
    devices: Devices,
    skip_unsupported: bool,
) -> list[Tensor | Operation] | None:
    """`import_graph_def`."""
    if isinstance(return_elements, str):
        raise TypeError(f"return_elements must be a list of names; got {return_elements!r}")
    device_for, (message, source) = device_rule(devices), message_of(schemas.GraphDef, graph_def)
    wanted = None if return_elements is None else list(return_elements)
    with reading(source), graph_of(input_map.values()).as_default():
        importer = Importer(message, source)
        for element in wanted or ():
            if not isinstance(element, str) or Ref.parse(element).node not in importer.nodes:
                raise ValueError(f"return_elements names {element!r}, which {source} does not have")
        with importing_scope("import" if name is None else name):
            nodes = chosen_nodes(importer, input_map, wanted, skip_unsupported)
            scope = importer.build(nodes, device_for, {})
        return None if wanted is None else [element_of(scope, importer, own) for own in wanted]


def chosen_nodes(
    importer: Importer, input_map: Mapping[str, Any], wanted: list[str] | None, skips: bool
) -> Nodes:
    """Apply `input_map`, and return all nodes that can be imported. Raises ValueError.

    Those that need a missing op are left out if it saves, writes a summary, only leads to a tensor
    of `input_map`, or is not needed for the `wanted` elements.
    """
    tensors = dict(_mapped(importer, key, value) for key, value in input_map.items())
    replaced = needed(importer.nodes, [ref.node for ref in tensors])
    importer.cut(tensors)
    importer.give(tensors)
    nodes = importer.needed(importer.nodes)
    missing = {name: {own.op for own in importer.missing([node])} for name, node in nodes.items()}
    missing = {name: ops for name, ops in missing.items() if ops}
    if wanted is not None:
        roots = [importer.current(Ref.parse(own)).node for own in wanted]
        importer.check_supported(importer.needed(roots).values(), _CUT_THEM_OFF)
    elif not skips:
        fatal = [
            nodes[name]
            for name, ops in missing.items()
            if name not in replaced and not all(map(_is_dispensable, ops))
        ]
        importer.check_supported(fatal, _REMEDY)
    lost = importer.dependants(nodes, missing)
    notable = {name for name, ops in missing.items() if not ops <= _SAVER_OPS}
    if unexpected := importer.dependants(nodes, notable) - replaced.keys():
        ops = sorted({op for name in notable for op in missing[name]} - _SAVER_OPS)
        warn(
            f"{counted(len(unexpected), 'node')} of {importer.source}, such as "
            f"{min(unexpected)!r}, cannot be imported, since graphspan lacks {quoted(ops)}"
        )
    # In a loop, only what leads to an Exit can ever run.
    frames = frames_of(nodes)
    outside = (n for n, frame in frames.items() if len(frame) == (nodes[n].op in EXITS))
    return importer.needed(name for name in outside if name not in lost)


def _is_dispensable(op: str) -> bool:
    return op in _SAVER_OPS or "Summary" in op


def _mapped(importer: Importer, key: Any, value: Any) -> tuple[Ref, Tensor]:
    if not isinstance(key, str) or (ref := Ref.parse(key)).node not in importer.nodes:
        raise ValueError(f"input_map names {key!r}, which {importer.source} does not have")
    node = importer.nodes[ref.node]
    if node.op != "Placeholder":
        return ref, convert_to_tensor(value)
    with blame(node.label):
        dtype = placeholder_spec(node, importer.library.producer).dtype
    if ref.output:
        raise ValueError(f"input_map names {key!r}, but a Placeholder has one output")
    # As in TensorFlow, the new tensor may have another shape.
    return ref, bound_input(key, Spec(dtype, None), value)


def element_of(scope: Scope, importer: Importer, name: str) -> Tensor | Operation:
    """The tensor or operation that a name in the file stands for. Raises ValueError."""
    graph, ref = get_default_graph(), Ref.parse(name)
    if ":" in name and importer.current(ref) != ref:
        mapped: Tensor = scope.value(importer.current(ref))
        return mapped
    try:
        return graph.as_graph_element(scope.names[ref.node] + name[len(ref.node) :])
    except KeyError:
        raise ValueError(f"{name!r} is not a tensor or operation that can be imported") from None


def _parse(serialized: bytes) -> Any:
    return files.parse(schemas.GraphDef, bytes(memoryview(serialized)), "the GraphDef")


hooks.tensorflow.update(empty_graph_def=schemas.GraphDef, parse_graph_def=_parse)
