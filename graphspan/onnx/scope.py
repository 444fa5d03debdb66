"""Converting the nodes of one ONNX graph or function body, in order."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from graphspan.graph.defaults import get_default_graph, init_scope, name_scope
from graphspan.graph.tensor import Operation, Tensor, assume_spec
from graphspan.onnx import schemas, weights
from graphspan.onnx.converting import CONVERTERS, Call
from graphspan.onnx.open_shapes import CONVERSION_ERRORS, for_any_shape
from graphspan.onnx.ordering import in_order
from graphspan.onnx.reading.element_types import is_narrow, type_name
from graphspan.onnx.training import Trainer
from graphspan.onnx.values import map_tensors, stand_in
from graphspan.ops.base.core import constant, identity
from graphspan.ops.base.rules import with_value
from graphspan.ops.control.function_boundary import function_boundary
from graphspan.ops.distributed.sharded import shard
from graphspan.sharding.mesh import Sharding

# The ops that may read a weight of a type that graphspan lacks, since they only widen it.
_WIDENING_OPS = {"Cast", "DequantizeLinear", "GatherBlockQuantized"}
# That of `onnx_op`, which every onnx that graphspan accepts knows.
_OPSET = 23


class NodeError(ValueError):
    """Something in the model that cannot be imported. The message names it."""


@dataclasses.dataclass
class Source:
    """What all scopes of one model share."""

    file: Path | None
    functions: schemas.Functions
    trainer: Trainer | None
    # Whether declared ranks count. They may be stale, so only in a graph that never runs.
    trusts_ranks: bool = False
    # What each constant was made of. Those of a narrow type are widened.
    stored: dict[Tensor, onnx.TensorProto] = dataclasses.field(default_factory=dict)
    # By the name of a weight.
    shardings: Mapping[str, Sharding] = dataclasses.field(default_factory=dict)

    def narrow_type(self, value: Any) -> str | None:
        """The name of its type, if the value is a weight that has been widened."""
        stored = self.stored.get(value) if isinstance(value, Tensor) else None
        return type_name(stored.data_type) if stored is not None and is_narrow(stored) else None


@dataclasses.dataclass
class Scope:
    """The values that ONNX names stand for. A subgraph also sees those of its `parent`."""

    source: Source
    opsets: schemas.Opsets
    parent: "Scope | None" = None
    # The attributes of the node whose function body this is.
    arguments: Mapping[str, AttributeProto] = dataclasses.field(default_factory=dict)
    callers: tuple[FunctionProto, ...] = ()
    values: dict[str, Any] = dataclasses.field(default_factory=dict)

    def lookup(self, name: str) -> Any:
        """The value of a name: a tensor, a sequence, or None for the empty name or optional."""
        if name in self.values or not name:
            return self.values.get(name)
        if self.parent is None:
            raise ValueError(f"it reads {name!r}, which no input, weight or earlier node defines")
        return map_tensors(self._in_this_graph, self.parent.lookup(name))

    def _in_this_graph(self, x: Tensor) -> Tensor:
        return x if x.graph is get_default_graph() else self._for(x, stand_in(x))

    def _for(self, original: Tensor, copy: Tensor) -> Tensor:
        """`copy`, which is noted to be made of what `original` is."""
        if original in self.source.stored:
            self.source.stored[copy] = self.source.stored[original]
        return copy

    def run_subgraph(self, graph: GraphProto, inputs: Sequence[Any]) -> list[Any]:
        """Convert a branch or a loop body, and return its outputs."""
        if len(inputs) != len(graph.input):
            raise ValueError(f"its subgraph takes {len(graph.input)} inputs, not {len(inputs)}")
        values = {info.name: value for info, value in zip(graph.input, inputs, strict=True)}
        return dataclasses.replace(self, parent=self, values=values).run_graph(graph)

    def without_variables(self) -> "Scope":
        """This scope, for trying a subgraph out in a graph that is then thrown away."""
        return dataclasses.replace(self, source=dataclasses.replace(self.source, trainer=None))

    def run_graph(self, graph: GraphProto) -> list[Any]:
        """Convert a graph whose inputs are in `values`, and return its outputs."""
        with init_scope():
            for tensor in graph.initializer:
                if tensor.name not in self.values:
                    with blame(f"the weight {tensor.name!r}"):
                        self.values[tensor.name] = self._weight(tensor)
            for sparse in graph.sparse_initializer:
                name = sparse.values.name
                with blame(f"the weight {name!r}"):
                    dense = weights.sparse_array(sparse, self.source.file)
                    self.values[name] = self.laid_out(name, constant(dense, name=node_name(name)))
        self._run_nodes(graph.node, [*graph.value_info, *(graph.output if self.parent else ())])
        with blame(f"the graph {graph.name!r}"):
            return [self.lookup(info.name) for info in graph.output]

    def stored(self, tensor: onnx.TensorProto, name: str = "Const") -> Tensor:
        """A constant for a stored tensor."""
        value = weights.stored_constant(tensor, self.source.file, name)
        self.source.stored[value] = tensor
        return value

    def _weight(self, tensor: onnx.TensorProto) -> Tensor:
        trainer, name = self.source.trainer, node_name(tensor.name)
        if trainer is None or not trainer.is_weight(tensor):
            return self.laid_out(tensor.name, self.stored(tensor, name))
        sharding = self.source.shardings.get(tensor.name)
        return trainer.variable(
            tensor, lambda: self.stored(tensor, "initial_value"), name, sharding
        )

    def laid_out(self, name: str, weight: Tensor) -> Tensor:
        """The weight, with the sharding that its name was given."""
        # A function's body has names of its own, which `shardings` does not mean.
        if self.callers or name not in self.source.shardings:
            return weight
        sharding = self.source.shardings[name]
        return self._for(weight, shard(weight, sharding, f"{weight.op.name}/sharded/"))

    def _run_nodes(self, nodes: Sequence[NodeProto], infos: Iterable[onnx.ValueInfoProto]) -> None:
        types = {info.name: info.type.tensor_type for info in infos if self.source.trusts_ranks}
        for node in in_order(nodes):
            with blame(f"{schemas.qualified_type(node)} node {schemas.label(node)!r}"):
                results = self._run_node(node)
                if node.op_type == "Constant":
                    results = list(map(self.laid_out, node.output, results))
            for name, value in zip(node.output, results, strict=False):
                unranked = isinstance(value, Tensor) and value.spec.shape is None
                if unranked and name in types and types[name].shape.dim:
                    value.set_shape([None] * len(types[name].shape.dim))
                if name:
                    self.values[name] = value

    def _run_node(self, node: NodeProto) -> list[Any]:
        node = self._with_arguments(node)
        inputs = [self.lookup(name) for name in node.input]
        for value in inputs if node.op_type not in _WIDENING_OPS else ():
            if kind := self.source.narrow_type(value):
                raise ValueError(f"graphspan cannot compute with {kind}")
        graph = get_default_graph()
        start = graph.version
        with name_scope(node_name(node.name or node.op_type)) as scope:
            results = for_any_shape(functools.partial(self._convert, node), inputs)
            if any(node.output[len(results) :]):
                raise ValueError(f"it names {len(node.output)} outputs, but has {len(results)}")
            if results and isinstance(results[0], Tensor):
                results[0] = _named(results[0], scope[:-1], start)
        for operation in graph._nodes[start:]:
            learn_value(operation)
        return results

    def _with_arguments(self, node: NodeProto) -> NodeProto:
        """The node, with the caller's attributes in place of references to them."""
        if not any(attribute.ref_attr_name for attribute in node.attribute):
            return node
        resolved = NodeProto()
        resolved.CopyFrom(node)
        del resolved.attribute[:]
        for attribute in node.attribute:
            name = attribute.ref_attr_name
            if not name or name in self.arguments:
                resolved.attribute.append(self.arguments[name] if name else attribute)
                resolved.attribute[-1].name = attribute.name
        return resolved

    def _convert(self, node: NodeProto, inputs: list[Any]) -> list[Any]:
        function = schemas.function_of(node, self.source.functions)
        if function is not None:
            return self._call_own(function, node, inputs)
        op_type, schema = schemas.qualified_type(node), schemas.schema_of(node, self.opsets)
        if schema is None:
            raise ValueError("the op is unsupported")
        if not schema.min_input <= len(inputs) <= schema.max_input:
            raise ValueError(f"the op cannot take {len(inputs)} inputs")
        for parameter, name in zip(schema.inputs, node.input, strict=False):
            if not name and parameter.option == parameter.option.Single:
                raise ValueError(f"it lacks the input {parameter.name}")
        attributes = schemas.attributes_of(node, schema)
        if op_type in CONVERTERS:
            plain = {name: _plain(attribute) for name, attribute in attributes.items()}
            call = Call(op_type, schema.since_version, plain, len(node.output), self)
            if (result := CONVERTERS[op_type](call, *inputs)) is not NotImplemented:
                return list(result) if isinstance(result, list) else [result]
        body = schemas.standard_body(node, schema, self.opsets, inputs)
        return self._call(body, attributes, inputs, len(node.output))

    def _call_own(self, function: FunctionProto, node: NodeProto, inputs: list[Any]) -> list[Any]:
        if any(function is caller for caller in self.callers):
            raise ValueError("the function calls itself")

        def mark(values: list[Any], name: str) -> list[Any]:
            return [map_tensors(lambda t: function_boundary(t, name), value) for value in values]

        attributes = {a.name: a for a in [*function.attribute_proto, *node.attribute]}
        results = self._call(function, attributes, mark(inputs, "argument"), len(node.output))
        return mark(results, "result")

    def _call(
        self,
        function: FunctionProto,
        attributes: Mapping[str, AttributeProto],
        inputs: list[Any],
        output_count: int,
    ) -> list[Any]:
        if len(inputs) > len(function.input):
            raise ValueError(f"the function takes {len(function.input)} inputs, not {len(inputs)}")
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        opsets = {**self.opsets, **schemas.opsets_of(function.opset_import)}
        scope = Scope(self.source, opsets, None, attributes, (*self.callers, function), values)
        scope._run_nodes(function.node, function.value_info)
        return [scope.values.get(name) for name in function.output[:output_count]]


def onnx_op(op_type: str, *inputs: Tensor | None, **attributes: Any) -> Tensor:
    """A standard op with one output. For other importers, whose ops are often ONNX's too."""
    names = ["" if tensor is None else "input" for tensor in inputs]
    node = onnx.helper.make_node(op_type, names, ["output"], **attributes)
    result: Tensor = Scope(Source(None, {}, None), {"": _OPSET})._convert(node, list(inputs))[0]
    return result


def node_name(name: str) -> str:
    """The valid node name that is nearest to an ONNX name."""
    return re.sub(r"[^A-Za-z0-9_./>-]", "_", name).lstrip("_/>-").rstrip("/") or "node"


@contextlib.contextmanager
def blame(what: str) -> Iterator[None]:
    """Turn a converter's error into a `NodeError` that names `what`."""
    try:
        yield
    except NodeError as error:
        raise NodeError(f"{error}\n  inside {what}") from error.__cause__
    except CONVERSION_ERRORS as error:
        raise NodeError(f"cannot import {what}: {error}") from error


def _plain(attribute: AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRINGS:
        return [item.decode(errors="surrogateescape") for item in value]
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def _named(result: Tensor, name: str, start: int) -> Tensor:
    """Give the ONNX node's name to the node that makes its first output."""
    if result.op._id < start or result.op._op.stateful:
        return identity(result, f"{name}/")
    result.graph._rename(result.op, name)
    return result


def learn_value(operation: Operation) -> None:
    """Work out a small result from constants, so that later ops can take it as an attribute."""
    op, inputs = operation._op, [tensor.spec for tensor in operation.inputs]
    if len(operation.outputs) == 1 and inputs and op.is_pure:
        output = operation.outputs[0]
        if output.spec.value is None:
            assume_spec(output, with_value(op, output.spec, read=inputs))
