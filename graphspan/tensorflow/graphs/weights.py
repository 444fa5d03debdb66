"""The weights of a model for `import_tensorflow`, as constants or as variables."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

from graphspan.checkpoint.files import file_errors
from graphspan.checkpoint.manifest import whole
from graphspan.graph.defaults import colocate_with, get_default_graph
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec, compatible
from graphspan.onnx.training import VariableMaker
from graphspan.ops.base.core import constant, convert_to_tensor, emit, no_op
from graphspan.ops.control.control_flow import cond
from graphspan.ops.distributed.sharded import shard
from graphspan.ops.io.checkpoints import ReadCheckpoint
from graphspan.ops.io.external import external_constant
from graphspan.ops.state.variable_ops import is_variable_initialized
from graphspan.ops.variables.variable import Variable
from graphspan.sharding.mesh import Sharding
from graphspan.tensorflow import schemas
from graphspan.tensorflow.bundle import Bundle
from graphspan.tensorflow.graphs.converters.sources import stored_constant
from graphspan.tensorflow.graphs.converters.state import handle_for
from graphspan.tensorflow.graphs.converting import Call
from graphspan.tensorflow.graphs.reading.faults import Fault
from graphspan.tensorflow.graphs.reading.nodes import Nodes, behind_identities
from graphspan.tensorflow.graphs.reading.restoring import Saved
from graphspan.tensorflow.graphs.reading.tensors import stored
from graphspan.tensorflow.graphs.values import Effects

_Converter = Callable[[Call], Any]


def frozen_weights(nodes: Nodes) -> dict[str, bool]:
    """The constants that were learned, and whether each is for an optimizer to change."""
    statistics = {
        behind_identities(nodes, ref)[0].node
        for node in nodes.values()
        if node.op.startswith("FusedBatchNorm")
        for ref in node.inputs[3:]
    }

    def is_weight(tensor: Any) -> bool:
        dtype, dims = schemas.dtype_of(tensor.dtype), tensor.tensor_shape.dim
        return bool(dtype and dtype.is_floating and dims and all(dim.size for dim in dims))

    return {
        name: name not in statistics
        for name, node in nodes.items()
        if node.op == "Const" and not node.controls and "value" in node.attr
        if is_weight(node.attr["value"].tensor)
    }


class Weights:
    """Makes the converters for the weights of one import. `variables` are those that they made.

    With a `maker`, all weights are variables. Otherwise only the `updated` ones are, and those get
    their value in the first step that needs it.
    """

    def __init__(
        self, maker: VariableMaker | None, updated: set[str], shardings: Mapping[str, Sharding]
    ) -> None:
        self._maker = maker
        self._updated = updated
        self._shardings = shardings
        self.variables: dict[str, Variable] = {}

    def of_constant(self, is_trainable: bool) -> _Converter:
        """For a Const node."""

        def convert(call: Call) -> Tensor:
            elements, shape = stored(call["value"])
            spec, value = (
                Spec(dtypes.as_dtype(elements.dtype), shape),
                lambda: stored_constant(call),
            )
            return self._weight(call, spec, value, value, is_trainable)

        return convert

    def of_variable(self, bundle: Bundle, saved: Saved, is_trainable: bool) -> _Converter:
        """For a variable's node."""

        def convert(call: Call) -> Any:
            entry = bundle.entry(saved.key)
            box = saved.box or whole(entry.shape)
            spec, own = Spec(entry.dtype, box.shape), Spec(call.dtype("dtype"), call["shape"])
            fits = len(box.shape) == len(entry.shape) and box.meet(whole(entry.shape)) == box
            if not fits or own.dtype is not spec.dtype or not compatible(own.shape, spec.shape):
                found = Spec(entry.dtype, entry.shape)
                raise Fault(f"the variable {call.node.name!r} is {own}, but is saved as {found}")
            bundle.check_pieces(bundle.overlaps(saved.key, box))
            fields = os.fsencode(bundle.path), saved.key, entry.dtype, entry.shape
            read = functools.partial(emit, ReadCheckpoint(*fields, saved.box and tuple(saved.box)))
            frozen = functools.partial(_in_file, bundle, saved.key, box)
            if self._maker is None and call.node.name in self._updated:
                return self._state(call, read)
            return handle_for(call, self._weight(call, spec, frozen, read, is_trainable))

        return convert

    def _state(self, call: Call, read: Callable[[], Tensor]) -> Effects:
        key = call.node.name
        name, sharding = f"{call.scope.names[key]}/", self._shardings.get(key)
        variable = self.variables[key] = Variable(read, False, name=name, sharding=sharding)
        with colocate_with(variable):
            ready = cond(
                is_variable_initialized(variable), no_op, lambda: variable.assign(read()).op
            )
        return Effects([handle_for(call, variable.value())], [ready.op])

    def _weight(
        self,
        call: Call,
        spec: Spec,
        frozen: Callable[[], Tensor],
        initial_value: Callable[[], Tensor],
        is_trainable: bool,
    ) -> Tensor:
        key, sharding = call.node.name, self._shardings.get(call.node.name)
        name = call.scope.names[key]
        if self._maker is None:
            value = frozen()
            get_default_graph()._rename(value.op, name)
            return value if sharding is None else shard(value, sharding)
        self.variables[key] = self._maker.share_or_make(
            key,
            spec,
            lambda: Variable(initial_value, is_trainable, name=f"{name}/", sharding=sharding),
            sharding,
        )
        return convert_to_tensor(self.variables[key])


def _in_file(bundle: Bundle, key: str, box: Any) -> Tensor:
    """A constant that stays in the checkpoint. It is read once here, for its checksum."""
    with file_errors(f"cannot read the checkpoint {bundle.path!r}"):
        value = bundle.read(key, box)
    pieces = bundle.overlaps(key, box)
    if value.dtype == object or [piece.box for piece in pieces] != [box]:
        return constant(value)
    file, start = bundle._file(pieces[0].shard), pieces[0].extent.start
    return external_constant(file, start, value.dtype, value.shape)
