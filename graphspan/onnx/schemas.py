"""What ONNX defines for each op, and which ops of a model graphspan cannot import."""

import collections
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, defs

from graphspan._wording import counted
from graphspan.graph.tensor import Tensor
from graphspan.onnx import contrib, converters, ml  # noqa: F401  (They fill the table.)
from graphspan.onnx.converters.sequences import Listed, Packed
from graphspan.onnx.converting import CONVERTERS
from graphspan.onnx.reading.element_types import has_dtype, type_name
from graphspan.onnx.values import rank
from graphspan.onnx.vendor_ops import unsupported_parts, vendor_schema

Opsets = Mapping[str, int]
Functions = Mapping[tuple[str, str, str], FunctionProto]

# Ops broadcast as in NumPy from this opset on.
_OLDEST_OPSET = 7


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """The version of each domain."""
    return {_domain(entry.domain): entry.version for entry in imports}


def _domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def qualified_type(node: NodeProto) -> str:
    """The op type, after its domain unless that is the default one."""
    return f"{node.domain}.{node.op_type}" if _domain(node.domain) else node.op_type


def label(node: NodeProto) -> str:
    """The node's name, or if it has none, that of its first output."""
    return node.name or next(filter(None, node.output), node.op_type)


def function_of(node: NodeProto, functions: Functions) -> FunctionProto | None:
    """The model's own function that the node calls."""
    return functions.get((node.domain, node.op_type, node.overload))


def schema_of(node: NodeProto, opsets: Opsets) -> defs.OpSchema | None:
    """ONNX's definition of the node's op, if it has one in these opsets."""
    domain = _domain(node.domain)
    return _schema(node.op_type, opsets.get(domain, 0), domain)


@functools.lru_cache(1024)
def _schema(op_type: str, version: int, domain: str) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op_type, version, domain)
    except (defs.SchemaError, TypeError):
        return vendor_schema(op_type, domain)


def attributes_of(node: NodeProto, schema: defs.OpSchema | None) -> dict[str, AttributeProto]:
    """The node's attributes, and the defaults of the others."""
    declared = {} if schema is None else schema.attributes
    defaults = {name: a.default_value for name, a in declared.items() if a.default_value.type}
    return defaults | {attribute.name: attribute for attribute in node.attribute}


def standard_body(
    node: NodeProto, schema: defs.OpSchema, opsets: Opsets, inputs: Sequence[Any]
) -> FunctionProto:
    """The function by which ONNX defines a composite op, for inputs like these."""
    api: Any = schema
    dependent = api.context_dependent_function_opset_versions
    versions = sorted(dependent or api.function_opset_versions)
    usable = [version for version in versions if version <= opsets[schema.domain]]
    version = usable[-1] if usable else versions[0]
    if dependent:
        types = [_type_of(value).SerializeToString() for value in inputs]
        arguments = version, node.SerializeToString(), types
        try:
            body = api.get_context_dependent_function_with_opset_version(*arguments)
        except onnx.shape_inference.InferenceError as error:
            raise ValueError(str(error)) from None
    else:
        body = api.get_function_with_opset_version(version)
    if not body:
        for value in inputs:
            if isinstance(value, Tensor):
                rank(value)  # The body may depend on it.
        raise ValueError("ONNX does not define the op for these attributes and input types")
    function: FunctionProto = FunctionProto.FromString(body)
    return function


def _type_of(value: Any) -> onnx.TypeProto:
    if isinstance(value, Listed | Packed):
        dtype = value.dtype if isinstance(value, Listed) else value.data.dtype
        element_type = onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy)
        element = onnx.helper.make_tensor_type_proto(element_type, None)
        return onnx.helper.make_sequence_type_proto(element)
    if not isinstance(value, Tensor):
        return onnx.TypeProto()
    element_type = onnx.helper.np_dtype_to_tensor_dtype(value.dtype.numpy)
    return onnx.helper.make_tensor_type_proto(element_type, value.spec.shape)


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Yield the nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield from all_nodes(attribute.g.node)


def check_supported(model: onnx.ModelProto, functions: Functions) -> None:
    """Raise one ValueError that lists each op that cannot be imported, with one node."""
    opsets, newest = opsets_of(model.opset_import), defs.onnx_opset_version()
    if opsets.get("", 0) > newest:
        raise ValueError(
            f"the model uses opset {opsets['']}, and onnx {onnx.__version__} knows opsets up to "
            f"{newest}; upgrade onnx, or export the model for an older opset"
        )
    missing: dict[str, list[str]] = collections.defaultdict(list)
    pending, seen = [(model.graph.node, opsets, "")], set()
    while pending:
        nodes, versions, where = pending.pop()
        for node in all_nodes(nodes):
            function = function_of(node, functions)
            if function is None and (problem := _problem(node, versions)):
                missing[problem].append(f"{label(node)!r}{where}")
            elif function is not None and id(function) not in seen:
                seen.add(id(function))
                inner = opsets | opsets_of(function.opset_import)
                pending.append((function.node, inner, f" in function {function.name}"))
    if missing:
        lines = "".join(
            f"\n  {op}: {counted(len(names), 'node')}, {'such as ' * (len(names) > 1)}{names[0]}"
            for op, names in sorted(missing.items())
        )
        raise ValueError(
            f"the model has unsupported ops:{lines}\n"
            f"export it without them, with standard ops of opset 9 to {newest}"
        )


def _problem(node: NodeProto, opsets: Opsets) -> str | None:
    name, schema = qualified_type(node), schema_of(node, opsets)
    if schema is None:
        version = opsets.get(_domain(node.domain))
        return f"{name} (not in opset {version})" if name in CONVERTERS else name
    api: Any = schema
    if name not in CONVERTERS and not (api.has_function or api.has_context_dependent_function):
        return name
    if parts := list(unsupported_parts(node, schema.domain)):
        return f"{name} (with {', '.join(parts)})"
    for attribute in node.attribute:
        is_type = attribute.name in ("to", "dtype", "output_dtype") and attribute.i
        if is_type and not has_dtype(attribute.i):
            return f"{name} (to {type_name(attribute.i)})"
    if not schema.domain and opsets[""] < 9:
        current = _schema(name, 9 if name == "Scan" else _OLDEST_OPSET, "")
        if current is not None and current.since_version > schema.since_version:
            return f"{name} (of opset {opsets['']}; onnx.version_converter can update it)"
    return None
