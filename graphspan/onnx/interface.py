"""The tensors that stand for a model's maps and sequences, which cannot be fed or fetched."""

from collections.abc import Iterable, Mapping
from typing import Any

import onnx

from graphspan.graph.tensor import Tensor
from graphspan.onnx.converters.sequences import Listed
from graphspan.onnx.ml.maps import Map, Table


def map_parts(name: str) -> tuple[str, str]:
    """The inputs that stand for a map."""
    return f"{name}/keys", f"{name}/values"


def tensor_inputs(inputs: Iterable[onnx.ValueInfoProto]) -> dict[str, onnx.ValueInfoProto]:
    """A graph's inputs by name, with two vectors in place of each map."""
    declared = {}
    for info in inputs:
        if not info.type.HasField("map_type"):
            declared[info.name] = info
            continue
        kinds = info.type.map_type.key_type, info.type.map_type.value_type.tensor_type.elem_type
        for name, kind in zip(map_parts(info.name), kinds, strict=True):
            declared[name] = onnx.helper.make_tensor_value_info(name, kind, [None])
    return declared


def with_maps(inputs: Iterable[onnx.ValueInfoProto], fed: Mapping[str, Tensor]) -> dict[str, Any]:
    """The tensors for `tensor_inputs`, and the maps that they make."""
    names = [info.name for info in inputs if info.type.HasField("map_type")]
    return {**fed, **{name: Map(*(fed[part] for part in map_parts(name))) for name in names}}


def tensor_outputs(results: Mapping[str, Any]) -> dict[str, Any]:
    """A graph's outputs, with a matrix for each table, and a tensor for each element of a list."""
    outputs: dict[str, Any] = {}
    for name, value in results.items():
        if isinstance(value, Listed):
            outputs |= {f"{name}/{index}": element for index, element in enumerate(value.elements)}
        else:
            outputs[name] = value.values if isinstance(value, Table) else value
    return outputs


def output_labels(results: Mapping[str, Any]) -> dict[str, tuple[int | str, ...]]:
    """The labels of each table's columns."""
    return {name: value.labels for name, value in results.items() if isinstance(value, Table)}
