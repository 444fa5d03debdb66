"""Importing a MetaGraphDef: a whole graph, its variables and collections, and a Saver for it."""

import collections
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from graphspan.graph import hooks
from graphspan.graph.defaults import GraphKeys, get_default_graph, graph_of
from graphspan.graph.tensor import Tensor
from graphspan.graph.types.tensor_shape import TensorShape
from graphspan.ops.base.core import placeholder
from graphspan.ops.variables.variable import SaveSliceInfo, Variable
from graphspan.tensorflow import schemas
from graphspan.tensorflow.graphs.building.devices import Devices, device_rule
from graphspan.tensorflow.graphs.building.scope import Scope
from graphspan.tensorflow.graphs.converters.state import handle_for
from graphspan.tensorflow.graphs.converting import Call
from graphspan.tensorflow.graphs.graph_defs import chosen_nodes, element_of, message_of
from graphspan.tensorflow.graphs.importing import Importer, importing_scope
from graphspan.tensorflow.graphs.reading.faults import Fault, reading
from graphspan.tensorflow.graphs.reading.nodes import Nodes, Ref
from graphspan.tensorflow.graphs.reading.restoring import ASSIGNS, VARIABLES, saved_as
from graphspan.tensorflow.graphs.reading.saved_models import variable_defs
from graphspan.tensorflow.graphs.values import Effects, Resource, tensors_in
from graphspan.train.saving.saver import Saver

_OF_VARIABLES = (
    GraphKeys.GLOBAL_VARIABLES,
    GraphKeys.LOCAL_VARIABLES,
    GraphKeys.MODEL_VARIABLES,
    GraphKeys.TRAINABLE_VARIABLES,
    GraphKeys.MOVING_AVERAGE_VARIABLES,
    GraphKeys.METRIC_VARIABLES,
    GraphKeys.GLOBAL_STEP,
)
# These hold messages about TensorFlow's own objects.
_IGNORED = ("cond_context", "while_context", GraphKeys.SAVERS, GraphKeys.QUEUE_RUNNERS)


def import_meta_graph(
    given: Any, devices: Devices, prefix: str, input_map: Mapping[str, Any], skips: bool
) -> Saver | None:
    """`train.import_meta_graph`."""
    device_for, (meta_graph, source) = device_rule(devices), message_of(schemas.MetaGraphDef, given)
    with reading(source), graph_of(input_map.values()).as_default():
        if not meta_graph.graph_def.node:
            raise Fault("it has no nodes")
        importer = Importer(meta_graph.graph_def, source)
        listed = {
            key: variable_defs(collection, source)
            for key, collection in meta_graph.collection_def.items()
            if key in _OF_VARIABLES
        }
        with importing_scope(prefix):
            nodes = chosen_nodes(importer, input_map, None, skips)
            variables = _Variables(nodes, listed)
            scope = importer.build(nodes, device_for, variables.overrides)
            _add_collections(meta_graph, listed, variables.made, scope, importer)
            return _saver(meta_graph, variables.made, scope, importer)


class _Variables:
    """Has each listed variable's node, and its initializer's, built as a `Variable`."""

    def __init__(self, nodes: Nodes, listed: Mapping[str, list[Any]]) -> None:
        self.made: dict[str, Variable] = {}
        self.overrides: dict[str, Any] = {}
        trained = {own.variable_name for own in listed.get(GraphKeys.TRAINABLE_VARIABLES, ())}
        for own in {own.variable_name: own for defs in listed.values() for own in defs}.values():
            node = nodes.get(Ref.parse(own.variable_name).node)
            assign = nodes.get(Ref.parse(own.initializer_name).node)
            if node is None or node.op not in VARIABLES:
                raise Fault(f"it lists a variable {own.variable_name!r}, which it does not have")
            if assign is not None and assign.op in ASSIGNS and len(assign.inputs) == 2:
                nodes[node.name] = dataclasses.replace(node, inputs=assign.inputs[1:])
                self.overrides[assign.name] = functools.partial(self._initializer, node.name)
            is_trainable = own.variable_name in trained
            self.overrides[node.name] = functools.partial(self._variable, own, is_trainable)

    def _variable(self, own: Any, is_trainable: bool, call: Call, *value: Tensor) -> Any:
        graph, dtype, shape = get_default_graph(), call.dtype("dtype"), TensorShape(call["shape"])
        # Without its initializer, which needed a missing op, a variable has to be restored.
        first = value[0] if value else placeholder(dtype, shape, "initial_value")
        with graph.container(call.get("container") or graph._scopes.container):
            name = f"{call.scope.names[call.node.name]}/"
            variable = Variable(first, False, [], name=name, dtype=dtype, shape=shape)
        variable._trainable = is_trainable  # The collections are filled later, in their order.
        if own.HasField("save_slice_info_def"):
            part = own.save_slice_info_def
            lists = map(list, (part.full_shape, part.var_offset, part.var_shape))
            variable._save_slice_info = SaveSliceInfo(part.full_name, *lists)
        self.made[call.node.name] = variable
        return handle_for(call, variable.value())

    def _initializer(self, name: str, call: Call, handle: Any, value: Tensor) -> Effects:
        operation = self.made[name].initializer
        operation.graph._rename(operation, call.scope.names[call.node.name])
        return Effects([] if isinstance(handle, Resource) else [handle], [operation])


def _add_collections(
    meta_graph: Any,
    listed: Mapping[str, list[Any]],
    variables: Mapping[str, Variable],
    scope: Scope,
    importer: Importer,
) -> None:
    graph = get_default_graph()
    for key in sorted(set(meta_graph.collection_def) - set(_IGNORED)):
        collection = meta_graph.collection_def[key]
        kind = collection.WhichOneof("kind")
        items: list[Any] = list(getattr(collection, kind).value) if kind else []
        if kind == "node_list":
            refs = {name: Ref.parse(name).node for name in items}
            items = [
                variables[refs[name]]
                if refs[name] in variables
                else element_of(scope, importer, name)
                for name in items
                if scope.names.get(refs[name]) in graph._by_name
            ]
        elif key in listed:
            items = [variables[Ref.parse(own.variable_name).node] for own in listed[key]]
        graph.get_collection_ref(key).extend(items)


def _saver(
    meta_graph: Any, variables: Mapping[str, Variable], scope: Scope, importer: Importer
) -> Saver | None:
    """It knows the variables by the names that the graph's own saver gave them."""
    settings = meta_graph.saver_def
    var_list: dict[str, list[Any]] = collections.defaultdict(list)
    if settings.restore_op_name:
        restored = saved_as(importer.nodes, importer.library, settings.restore_op_name)
        keys = {name: saved.key for name, saved in restored.items()}
    else:
        shared = get_default_graph().get_collection(GraphKeys.GLOBAL_VARIABLES)
        keys = {
            name: own._save_slice_info.full_name if own._save_slice_info else name
            for name, own in variables.items()
            if any(own is other for other in shared)
        }
    for name, key in keys.items():
        var_list[key] += (
            [variables[name]] if name in variables else tensors_in(scope.value(Ref(name)))
        )
    if not var_list:
        return None
    if not meta_graph.HasField("saver_def"):
        return Saver(var_list)
    hours = settings.keep_checkpoint_every_n_hours or 10000.0
    return Saver(
        var_list, max_to_keep=max(settings.max_to_keep, 0), keep_checkpoint_every_n_hours=hours
    )


hooks.tensorflow.update(import_meta_graph=import_meta_graph)
