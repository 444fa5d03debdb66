"""Importing a model: the part of a SavedModel or a frozen graph that its outputs need."""

import difflib
import os
import types
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from graphspan._wording import quoted
from graphspan.graph.defaults import graph_of
from graphspan.graph.tensor import Tensor
from graphspan.graph.types.spec import Spec
from graphspan.onnx.models import bound_input
from graphspan.onnx.scope import blame, node_name
from graphspan.onnx.shardings import by_name
from graphspan.onnx.training import VariableMaker
from graphspan.ops.base.core import convert_to_tensor, placeholder
from graphspan.tensorflow import schemas
from graphspan.tensorflow.bundle import Bundle
from graphspan.tensorflow.graphs import TensorFlowModel
from graphspan.tensorflow.graphs.building.devices import Devices, device_rule
from graphspan.tensorflow.graphs.building.scope import Scope
from graphspan.tensorflow.graphs.converters.sources import placeholder_spec
from graphspan.tensorflow.graphs.importing import Importer, importing_scope
from graphspan.tensorflow.graphs.reading import files, saved_models
from graphspan.tensorflow.graphs.reading.faults import Fault, reading
from graphspan.tensorflow.graphs.reading.frames import frames_of
from graphspan.tensorflow.graphs.reading.nodes import EXITS, Node, Nodes, Ref, needed
from graphspan.tensorflow.graphs.reading.restoring import VARIABLES, saved_as
from graphspan.tensorflow.graphs.reading.tensors import dtype_of, shape_of
from graphspan.tensorflow.graphs.weights import Weights, frozen_weights

_PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
# A graph may well have these left over, and nothing uses them.
_NOT_OUTPUTS = (*_PLACEHOLDERS, "PlaceholderWithDefault", "Const", "NoOp", "Assert", *VARIABLES)
_REMEDY = "If the outputs that you want do not need them, give those as outputs, or use input_map."


class Choice(NamedTuple):
    """Which part of a file to import."""

    signature: str | None
    tags: str | Iterable[str] | None
    outputs: str | Iterable[str] | None


class _Interface(NamedTuple):
    inputs: dict[str, Ref]
    outputs: dict[str, Ref]
    # The `TensorInfo` of each input of a signature.
    infos: Mapping[str, Any]


def import_model(
    path: str | os.PathLike[str],
    choice: Choice,
    trainable: bool,
    input_map: Mapping[str, Any],
    name: str | None,
    devices: Devices,
    shardings: Any,
) -> TensorFlowModel:
    """`import_tensorflow`."""
    device_for, given = device_rule(devices), Path(path).absolute()
    saved_model = files.saved_model_file(given)
    file = saved_model or given
    source = repr(str(file))
    with reading(source):
        meta_graph = _read(file, choice, saved_model is not None)
        importer = Importer(meta_graph.graph_def, source)
        interface = _interface(importer, meta_graph, choice, saved_model is not None)
        cuts = _cuts(importer.nodes, interface, input_map)
        importer.cut(cuts.values())
        roots = [importer.current(ref).node for ref in interface.outputs.values()]
        nodes = importer.needed(roots)
        importer.check_supported(nodes.values(), _REMEDY)
        frames = frames_of(nodes)
        if inner := [own for own in roots if len(frames[own]) > (nodes[own].op in EXITS)]:
            raise ValueError(f"{inner[0]!r} is inside a loop, so it cannot be an output")
        has_variables = any(node.op in VARIABLES for node in nodes.values())
        if has_variables and saved_model is None:
            raise ValueError(
                f"{source} has variables, and no values for them; freeze the graph, or use "
                "train.import_meta_graph or import_graph_def, and restore a checkpoint"
            )
        constants = {} if has_variables else frozen_weights(nodes)
        names = [*constants, *(key for key, node in nodes.items() if node.op in VARIABLES)]
        updated = importer.updated(nodes)
        layouts = by_name(names, {} if shardings is None else shardings)

        with graph_of(input_map.values()).as_default(), importing_scope(name):
            refs = _inputs(importer, nodes, interface, cuts, input_map)
            weights = Weights(VariableMaker(file, name) if trainable else None, updated, layouts)
            overrides = {key: weights.of_constant(own) for key, own in constants.items()}
            if has_variables:
                overrides |= _variables(importer, nodes, meta_graph, file, weights)
            scope = importer.build(nodes, device_for, overrides)
            inputs = {key: _tensor(scope, importer, key, ref) for key, ref in refs.items()}
            outputs = _outputs(scope, importer, interface, choice, saved_model is not None)
    return TensorFlowModel(
        inputs,
        outputs,
        {key: x.spec.shape for key, x in inputs.items()},
        weights.variables,
        {key: y.spec.shape for key, y in outputs.items()},
        saved_models.signature_names(meta_graph),
    )


def _read(file: Path, choice: Choice, is_saved_model: bool) -> Any:
    """The MetaGraphDef, which for a frozen graph has nothing else."""
    if is_saved_model:
        saved_model = files.read(schemas.SavedModel, file)
        return saved_models.meta_graph_for(saved_model, choice.tags, repr(str(file)))
    if choice.signature is not None or choice.tags is not None:
        raise ValueError(f"{str(file)!r} is no SavedModel, so it has no signatures or tags")
    if file.suffix in (".meta", ".index"):
        raise ValueError(f"{str(file)!r} is part of a checkpoint; use train.import_meta_graph")
    graph_def = files.read(schemas.GraphDef, file)
    if not graph_def.node:
        raise Fault("it has no nodes")
    # Putting the graph in a real message would copy all its weights.
    return types.SimpleNamespace(graph_def=graph_def, signature_def={})


def _named(nodes: Nodes, name: Any, role: str) -> Ref:
    if not isinstance(name, str):
        raise TypeError(f"{role} takes names of tensors, such as 'logits:0'; got {name!r}")
    if (ref := Ref.parse(name)).node not in nodes:
        nearest = difflib.get_close_matches(ref.node, nodes, cutoff=0.3)
        raise ValueError(
            f"{role} names {name!r}, which the model does not have"
            + (f"; the nearest nodes are {quoted(nearest)}" if nearest else "")
        )
    return ref


def _interface(importer: Importer, meta_graph: Any, choice: Choice, is_saved: bool) -> _Interface:
    nodes, signature = importer.nodes, None
    has_default = saved_models.default_signature(meta_graph) is not None
    if is_saved and (choice.signature is not None or choice.outputs is None or has_default):
        signature = saved_models.signature_for(meta_graph, choice.signature, importer.source)
    inputs = {key: Ref(key) for key, node in nodes.items() if node.op in _PLACEHOLDERS}
    outputs = {} if signature is None else saved_models.tensors_of(signature.outputs)
    if choice.outputs is not None:
        wanted = [choice.outputs] if isinstance(choice.outputs, str) else choice.outputs
        outputs = {key: outputs.get(key) or _named(nodes, key, "outputs") for key in wanted}
    elif signature is None:
        outputs = {key: Ref(key) for key in _unused(nodes)}
    if signature is None:
        return _Interface(inputs, outputs, {})
    named = saved_models.tensors_of(signature.inputs)
    needed(nodes, [ref.node for ref in named.values()])
    others = {key: ref for key, ref in inputs.items() if ref not in named.values()}
    return _Interface(
        named | {k: v for k, v in others.items() if k not in named}, outputs, signature.inputs
    )


def _unused(nodes: Nodes) -> list[str]:
    """The nodes that nothing uses, apart from the leftovers of loops."""
    used = {name for node in nodes.values() for name in node.sources}
    frames = frames_of(needed(nodes, nodes))
    busy = {frames[name] for name in used if nodes[name].op in EXITS}
    return [
        name
        for name, node in nodes.items()
        if name not in used and node.op not in _NOT_OUTPUTS
        if not frames[name]
        or (node.op in EXITS and len(frames[name]) == 1 and frames[name] not in busy)
    ]


def _cuts(nodes: Nodes, interface: _Interface, input_map: Mapping[str, Any]) -> dict[str, Ref]:
    """The tensors that are not computed: those of `input_map`, and a signature's inputs."""
    cuts = {
        key: ref
        for key, ref in interface.inputs.items()
        if key in interface.infos and not nodes[ref.node].op.startswith("Placeholder")
    }
    for key in input_map:
        if key not in interface.inputs and not (
            isinstance(key, str) and Ref.parse(key).node in nodes
        ):
            names = interface.infos or interface.inputs
            raise ValueError(
                f"input_map names {key!r}, but the model's inputs are {quoted(sorted(names))}"
            )
        cuts[key] = interface.inputs.get(key) or Ref.parse(key)
    return cuts


def _spec(importer: Importer, node: Node, info: Any) -> Spec | None:
    """What the file declares for an input."""
    with blame(f"the input {node.name!r}"):
        if node.op in _PLACEHOLDERS:
            return placeholder_spec(node, importer.library.producer)
        return info and Spec(dtype_of(info.dtype), shape_of(info.tensor_shape))


def _inputs(
    importer: Importer,
    nodes: Nodes,
    interface: _Interface,
    cuts: Mapping[str, Ref],
    input_map: Mapping[str, Any],
) -> dict[str, Ref]:
    """Bind the `cuts`, and return the model's inputs. A signature's are there even if unused."""
    tensors = {}
    for key, ref in cuts.items():
        spec = _spec(importer, importer.nodes[ref.node], interface.infos.get(key))
        if key in input_map:
            value = input_map[key]
            tensors[ref] = bound_input(key, spec, value) if spec else convert_to_tensor(value)
        elif spec and ref not in tensors:
            tensors[ref] = placeholder(spec.dtype, spec.shape, node_name(key))
    importer.give(tensors)
    inputs = {
        key: ref
        for key, ref in interface.inputs.items()
        if key in interface.infos or importer.current(ref).node in nodes
    }
    nodes |= importer.needed(importer.current(ref).node for ref in inputs.values())
    return inputs


def _variables(
    importer: Importer, nodes: Nodes, meta_graph: Any, file: Path, weights: Weights
) -> dict[str, Any]:
    """A converter for each variable's node."""
    bundle = Bundle(str(file.parent / "variables" / "variables"))
    restore_op = meta_graph.saver_def.restore_op_name
    saved = saved_as(importer.nodes, importer.library, restore_op) if restore_op else {}
    trainable = saved_models.trainable_variables(meta_graph, bundle, saved, importer.source)
    names = [name for name, node in nodes.items() if node.op in VARIABLES]
    if unsaved := [name for name in names if name not in saved]:
        raise ValueError(f"{importer.source} has no saved value for {quoted(unsaved[:5])}")
    return {name: weights.of_variable(bundle, saved[name], name in trainable) for name in names}


def _tensor(scope: Scope, importer: Importer, key: str, ref: Ref) -> Tensor:
    ref = importer.current(ref)
    value = scope.value(ref)
    if not isinstance(value, Tensor) or scope.is_conditional(ref.node):
        raise ValueError(f"{key!r} is not a tensor that graphspan can fetch")
    return value


def _outputs(
    scope: Scope, importer: Importer, interface: _Interface, choice: Choice, is_saved: bool
) -> dict[str, Tensor]:
    refs = interface.outputs
    if choice.outputs is None and not is_saved:
        # Each output of the unused nodes, as far as they can be fetched.
        refs = {
            key + f":{at}" * bool(at): Ref(key, at)
            for key, ref in refs.items()
            for at, value in enumerate(scope.outputs(importer.current(ref).node))
            if isinstance(value, Tensor) and not scope.is_conditional(importer.current(ref).node)
        }
    if not refs:
        raise ValueError(f"{importer.source} has no output; name the tensors to compute in outputs")
    return {key: _tensor(scope, importer, key, ref) for key, ref in refs.items()}
