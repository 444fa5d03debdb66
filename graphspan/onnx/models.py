"""Importing a whole model: its inputs, its graph and its outputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx

from graphspan._wording import quoted
from graphspan.graph.defaults import graph_of, name_scope
from graphspan.graph.graph import Graph
from graphspan.graph.tensor import Tensor
from graphspan.graph.types.spec import Spec, compatible
from graphspan.onnx import OnnxModel, interface, schemas
from graphspan.onnx.reading.element_types import dtype_of
from graphspan.onnx.scope import NodeError, Scope, Source, node_name
from graphspan.onnx.shardings import by_weight
from graphspan.onnx.training import Trainer
from graphspan.onnx.values import map_tensors, stand_in
from graphspan.ops.array.shapes import ensure_shape
from graphspan.ops.base.core import convert_to_tensor, placeholder
from graphspan.sharding.mesh import Sharding


def import_model(
    model: onnx.ModelProto,
    file: Path | None,
    trainable: bool,
    input_map: Mapping[str, Any],
    name: str | None,
    shardings: Mapping[str, Sharding] | None = None,
) -> OnnxModel:
    """`import_onnx` for a parsed model. Without its `file`, it can have no external data."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    schemas.check_supported(model, functions)
    graph = model.graph
    declared = interface.tensor_inputs(graph.input)
    # Older models list their weights among the inputs.
    stored = {tensor.name for tensor in graph.initializer}
    if unknown := [key for key in input_map if key not in declared]:
        raise ValueError(
            f"input_map names {quoted(unknown)}, but the model's inputs are "
            f"{quoted(key for key in declared if key not in stored)}"
        )
    specs = {key: _spec(declared[key]) for key in declared if key in input_map or key not in stored}
    shardings = by_weight(graph, {} if shardings is None else shardings)

    target, opsets = graph_of(input_map.values()), schemas.opsets_of(model.opset_import)
    outer = target.get_name_scope()
    with target.as_default(), name_scope(name or (outer and f"{outer}/")):
        inputs = {key: bound_input(key, specs[key], value) for key, value in input_map.items()}
        for key, spec in specs.items():
            if key not in inputs:
                inputs[key] = placeholder(spec.dtype, spec.shape, node_name(key))
        trainer = Trainer(graph, functions, file, name) if trainable else None
        source = Source(file, functions, trainer, shardings=shardings)
        values = interface.with_maps(graph.input, inputs)
        computed = Scope(source, opsets, values=dict(values)).run_graph(graph)
        results = dict(zip([info.name for info in graph.output], computed, strict=True))
        outputs = interface.tensor_outputs(results)
        for key, value in outputs.items():
            if not isinstance(value, Tensor) or source.narrow_type(value):
                raise ValueError(f"the output {key!r} is not a tensor that graphspan can fetch")
        trusting = Scope(Source(file, functions, None, trusts_ranks=True), opsets)
        outputs |= _ranked_outputs(graph, trusting, values, results)
    return OnnxModel(
        {key: inputs[key] for key in specs},
        outputs,
        {key: _dims(declared[key]) for key in specs},
        {} if trainer is None else trainer.variables,
        dict.fromkeys(outputs)
        | {i.name: _dims(i) for i in graph.output if i.type.HasField("tensor_type")},
        interface.output_labels(results),
    )


def _ranked_outputs(
    graph: onnx.GraphProto, trusting: Scope, inputs: dict[str, Any], outputs: dict[str, Any]
) -> dict[str, Tensor]:
    """The outputs whose rank is known only from declarations, which each step then checks.

    An output's own declaration counts only if those inside the model lead to the same rank.
    """
    ranks = {info.name: len(info.type.tensor_type.shape.dim) for info in graph.output}
    unranked = [key for key, y in outputs.items() if isinstance(y, Tensor) and y.spec.shape is None]
    ranks = {key: ranks[key] for key in unranked if ranks[key]}
    if not ranks:
        return {}
    try:
        with Graph().as_default():
            trusting.values = {key: map_tensors(stand_in, x) for key, x in inputs.items()}
            results = trusting.run_graph(graph)
    except NodeError:  # The declarations contradict the nodes.
        return {}
    return {
        info.name: ensure_shape(outputs[info.name], y.shape, node_name(f"{info.name}/as_declared"))
        for info, y in zip(graph.output, results, strict=True)
        if info.name in ranks and y.spec.rank == ranks[info.name]
    }


def _tensor_type(info: onnx.ValueInfoProto) -> onnx.TypeProto.Tensor:
    kind = info.type.optional_type.elem_type if info.type.HasField("optional_type") else info.type
    if not kind.HasField("tensor_type"):
        raise ValueError(f"the input {info.name!r} is not a tensor; only tensors can be fed")
    return kind.tensor_type


def _dims(info: onnx.ValueInfoProto) -> tuple[int | str | None, ...] | None:
    kind = _tensor_type(info)
    if not kind.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in kind.shape.dim
    )


def _spec(info: onnx.ValueInfoProto) -> Spec:
    dims = _dims(info)
    try:
        dtype = dtype_of(_tensor_type(info).elem_type)
    except ValueError as error:
        raise ValueError(f"cannot import the input {info.name!r}: {error}") from None
    shape = None if dims is None else tuple(n if isinstance(n, int) else None for n in dims)
    return Spec(dtype, shape)


def bound_input(key: str, spec: Spec, value: Any) -> Tensor:
    """The tensor that `input_map` gives for an input, if it fits."""
    tensor = convert_to_tensor(value, name=node_name(key), dtype_hint=spec.dtype)
    if tensor.dtype is not spec.dtype or not compatible(tensor.spec.shape, spec.shape):
        raise ValueError(
            f"the model's input {key!r} is {spec}, but input_map gives {tensor.name!r}, which is "
            f"{tensor.spec}; convert it with cast() or reshape()"
        )
    given = tensor.spec.shape
    if spec.shape is None or (
        given is not None
        and all(
            have is not None or want is None for have, want in zip(given, spec.shape, strict=True)
        )
    ):
        return tensor
    return ensure_shape(tensor, spec.shape, node_name(key))
