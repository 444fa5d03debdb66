"""Variables of both kinds, their updates, the optimizers' ops, and summaries."""

import functools
from collections.abc import Callable
from typing import Any

from graphspan.graph.defaults import control_dependencies, get_default_graph, init_scope
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.values import known
from graphspan.ops.array import creation, shapes
from graphspan.ops.base.core import add_node, constant, emit, identity
from graphspan.ops.indexing import gathering
from graphspan.ops.io import summaries
from graphspan.ops.math.elementwise.arithmetic import abs as absolute
from graphspan.ops.math.elementwise.arithmetic import maximum, square
from graphspan.ops.math.elementwise.transcendental import sqrt
from graphspan.ops.state import scattering, updates, variable_ops
from graphspan.ops.state.sparse_updates import sparse_form
from graphspan.tensorflow.graphs.converters.layout import strided_slice
from graphspan.tensorflow.graphs.converting import Call, converts
from graphspan.tensorflow.graphs.values import Effects, Resource, is_variable

_reads = functools.partial(converts, any_values=True)
_updates = functools.partial(converts, any_values=True, updates=True)


def _held(value: Any) -> Tensor:
    """The variable that a reference or a handle stands for."""
    x: Tensor = value.tensor if isinstance(value, Resource) else value
    return x


def handle_for(call: Call, x: Tensor) -> Tensor | Resource:
    """What a variable's node gives."""
    return Resource(x) if call.node.op == "VarHandleOp" else x


@_reads("Variable VariableV2 VarHandleOp")
def _variable(call: Call) -> Tensor | Resource:
    scope, graph = call.scope, get_default_graph()
    container, shared = call.get("container") or graph._scopes.container, call.get("shared_name")
    op = variable_ops.VariableOp(call.dtype("dtype"), call["shape"], container)
    if scope.is_trial:
        return handle_for(call, emit(op))
    # TensorFlow gives all variables that are made eagerly one name, which means "not shared".
    key = container, scope.names[call.node.name] if shared in (None, "", _ANONYMOUS) else shared
    if key not in scope.model.variables:
        with init_scope():
            scope.model.variables[key] = emit(op, name=f"{scope.names[call.node.name]}/")
    return handle_for(call, scope.model.variables[key])


_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"


@_reads("ReadVariableOp")
def _read(call: Call, handle: Resource) -> Tensor:
    return identity(handle.tensor)


@_reads("ResourceGather")
def _gather(call: Call, handle: Resource, indices: Tensor) -> Tensor:
    batch_dims = call.get("batch_dims", 0)
    return gathering.gather(handle.tensor, indices, axis=batch_dims, batch_dims=batch_dims)


@_reads("ResourceGatherNd")
def _gather_nd(call: Call, handle: Resource, indices: Tensor) -> Tensor:
    return gathering.gather_nd(handle.tensor, indices)


@_reads("VariableShape")
def _shape(call: Call, handle: Resource) -> Tensor:
    return shapes.shape(handle.tensor, out_type=call.dtype("out_type", dtypes.int32))


@_reads("IsVariableInitialized VarIsInitializedOp")
def _is_initialized(call: Call, handle: Any) -> Tensor:
    x = _held(handle)
    is_frozen = not is_variable(x) and not x.op._op.updates_variables
    return constant(True) if is_frozen else variable_ops.is_variable_initialized(x)


@_reads("DisableCopyOnRead")
def _copy_on_read(call: Call, handle: Resource) -> list[Any]:
    return []


def _updated(handle: Any, result: Tensor) -> Tensor | Operation:
    return result.op if isinstance(handle, Resource) else result


@_updates("Assign AssignVariableOp")
def _assign(call: Call, handle: Any, value: Tensor) -> Any:
    checked = call.get("validate_shape", call.node.op == "Assign")
    x = _held(handle)
    return _updated(handle, variable_ops.assign(x, value, checked or x.spec.size is not None))


def _update(function: Callable[..., Tensor], call: Call, handle: Any, *inputs: Tensor) -> Any:
    return _updated(handle, function(_held(handle), *inputs))


_updates("AssignAdd AssignAddVariableOp")(functools.partial(_update, variable_ops.assign_add))
_updates("AssignSub AssignSubVariableOp")(functools.partial(_update, variable_ops.assign_sub))
for _kind in ["Update", "Add", "Sub", "Mul", "Div", "Min", "Max", "NdUpdate", "NdAdd", "NdSub"]:
    _function = getattr(scattering, f"scatter_{_kind.lower().replace('nd', 'nd_')}")
    _updates(f"Scatter{_kind} ResourceScatter{_kind}")(functools.partial(_update, _function))


@_updates("StridedSliceAssign ResourceStridedSliceAssign")
def _assign_slice(call: Call, handle: Any, *inputs: Tensor) -> Any:
    *bounds, value = inputs
    part = variable_ops.assignable(strided_slice(call, _held(handle), *bounds))
    return _updated(handle, variable_ops.assign(part, value))


def _applied(op: updates.Apply, handles: list[Any], *inputs: Tensor) -> Effects:
    """The reference forms give their variable."""
    found = [variable_ops.resolve(_held(handle)) for handle in handles]
    with control_dependencies([node for _, earlier in found for node in earlier]):
        node = add_node(op, [*(variable for variable, _ in found), *inputs])
    return Effects([] if isinstance(handles[0], Resource) else [found[0][0]], [node])


# For each optimizer: its op, and the places of the variables, the scalars and the gradient.
_OPTIMIZERS: dict[str, tuple[Any, tuple[int, ...], tuple[int, ...], int]] = {
    "GradientDescent": (updates.ApplyGradientDescent, (0,), (1,), 2),
    "Momentum": (updates.ApplyMomentum, (0, 1), (2, 4), 3),
    "Adam": (updates.ApplyAdam, (0, 1, 2), (3, 4, 5, 6, 7, 8), 9),
    "Adagrad": (updates.ApplyAdagrad, (0, 1), (2,), 3),
    "Adadelta": (updates.ApplyAdadelta, (0, 1, 2), (3, 4, 5), 6),
    "RMSProp": (updates.ApplyRMSProp, (0, 1, 2), (3, 4, 5, 6), 7),
    "CenteredRMSProp": (updates.ApplyCenteredRMSProp, (0, 2, 1, 3), (4, 5, 6, 7), 8),
    "Ftrl": (updates.ApplyFtrl, (0, 1, 2), (4, 7, 5, 6), 3),
    "FtrlV2": (updates.ApplyFtrl, (0, 1, 2), (4, 8, 5, 6, 7), 3),
}


def _optimize(kind: str, is_sparse: bool, call: Call, *given: Any) -> Effects:
    op_class, variables, scalar_places, at = _OPTIMIZERS[kind]
    inputs = list(given)
    indices = [inputs.pop(at + 1)] if is_sparse else []
    scalars = [inputs[place] for place in scalar_places]
    scalars += [creation.zeros_like(scalars[0])] * (len(op_class.scalars) - len(scalars))
    call.require("update_slots", True)
    call.require("multiply_linear_by_lr", False)
    if kind == "Momentum":
        op = op_class(call.get("use_nesterov", False))
    else:
        call.require("use_nesterov", False)
        op = op_class()
    handles = [inputs[place] for place in variables]
    return _applied(sparse_form(op) if is_sparse else op, handles, *scalars, inputs[at], *indices)


for _kind in _OPTIMIZERS:
    _updates(f"Apply{_kind} ResourceApply{_kind}")(functools.partial(_optimize, _kind, False))
    if _kind not in ("GradientDescent", "Adam"):
        _sparse = f"SparseApply{_kind} ResourceSparseApply{_kind}"
        _updates(_sparse)(functools.partial(_optimize, _kind, True))


def _descended(handle: Any, change: Tensor) -> Effects:
    return _applied(updates.ApplyGradientDescent(), [handle], constant(1, change.dtype), change)


@_updates("ResourceApplyKerasMomentum")
def _keras_momentum(call: Call, handle: Any, velocity: Any, *inputs: Tensor) -> Effects:
    rate, gradient, momentum = inputs
    step = variable_ops.assign(_held(velocity), _held(velocity) * momentum - rate * gradient)
    return _descended(
        handle, rate * gradient - step * momentum if call.get("use_nesterov") else -step
    )


@_updates("ApplyAdagradV2 ResourceApplyAdagradV2")
def _adagrad(call: Call, handle: Any, total: Any, *inputs: Tensor) -> Effects:
    call.require("update_slots", True)
    rate, epsilon, gradient = inputs
    squares = variable_ops.assign_add(_held(total), square(gradient))
    return _descended(handle, rate * gradient / (sqrt(squares) + epsilon))


@_updates("ApplyAdaMax ResourceApplyAdaMax")
def _adamax(call: Call, handle: Any, mean: Any, peak: Any, *inputs: Tensor) -> Effects:
    power, rate, beta1, beta2, epsilon, gradient = inputs
    mean = variable_ops.assign_add(_held(mean), (gradient - _held(mean)) * (1 - beta1))
    peak = variable_ops.assign(_held(peak), maximum(beta2 * _held(peak), absolute(gradient)))
    return _descended(handle, rate / (1 - power) * mean / (peak + epsilon))


def _tag(tag: Tensor) -> str:
    if known(tag) is None or tag.spec.size != 1:
        raise ValueError("its tag must be one constant")
    return str(known(tag).item().decode(errors="replace"))


@converts("ScalarSummary HistogramSummary")
def _summary(call: Call, tag: Tensor, values: Tensor) -> Tensor:
    return emit(getattr(summaries, call.node.op)(_tag(tag)), values)


@converts("ImageSummary")
def _image_summary(call: Call, tag: Tensor, images: Tensor) -> Tensor:
    return emit(summaries.ImageSummary(_tag(tag), call.get("max_images", 3)), images)


@converts("MergeSummary")
def _merge_summaries(call: Call, *inputs: Tensor) -> Tensor:
    return emit(summaries.MergeSummary(), *inputs)
