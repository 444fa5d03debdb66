"""Constants, placeholders and identities, and the helpers that every op function builds with."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from graphspan.graph import habits, nest
from graphspan.graph.defaults import get_default_graph, graph_of, name_scope
from graphspan.graph.indexed_slices import IndexedSlices
from graphspan.graph.inference import spec_of
from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor, TensorLike
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, merge_shapes
from graphspan.graph.types.tensor_shape import as_shape, truncate_floats
from graphspan.graph.types.values import constant_array
from graphspan.sharding.rules import Rule, Specs, numbered


def add_node(op: Op, inputs: Sequence[Tensor], name: str | None = None) -> Operation:
    """Add a node to the graph of its inputs. A scope from `name_scope` is taken as its name."""
    return graph_of(inputs)._add(op, inputs, name)


def emit(op: Op, *inputs: Tensor, name: str | None = None) -> Tensor:
    """Add a node with one output, and return that."""
    return add_node(op, inputs, name).outputs[0]


@register_op("Const")
class Const(Op):
    """Has no kernel: the compiler binds the value itself."""

    value: NDArray[Any]
    # Always that of the value. It is a field so that `get_attr("dtype")` finds it.
    dtype: dtypes.DType | None = None

    constant_time = True
    certain_shape = True
    is_constant = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", dtypes.as_dtype(self.value.dtype))

    def infer(self) -> Spec:
        return spec_of(self.value)


def constant(
    value: Any,
    dtype: Any = None,
    shape: Any = None,
    name: str | None = "Const",
    verify_shape: bool = False,
) -> Tensor:
    """A tensor that holds a copy of `value`. With `shape`, the last element fills any rest."""
    array = constant_array(value, None if dtype is None else dtypes.as_dtype(dtype))
    if shape is not None:
        array = filled_array(array, as_shape(truncate_floats(shape)), verify_shape)
    array.flags.writeable = False
    return emit(Const(array), name=name)


def filled_array(array: NDArray[Any], shape: Shape, verify_shape: bool) -> NDArray[Any]:
    """A new array of `shape` with the elements of `array`, whose last one fills any rest."""
    dims = [dim for dim in shape or () if dim is not None]
    if shape is None or len(dims) < len(shape):
        raise ValueError(f"the shape of a constant must be fully known; got {shape}")
    if verify_shape and array.shape != shape:
        raise TypeError(f"expected a value of shape {shape}; got {array.shape}")
    filled = np.zeros(dims, array.dtype) if array.dtype != object else np.full(dims, b"", object)
    if array.size > filled.size:
        raise ValueError(f"{array.size} elements do not fit a constant of shape {shape}")
    if array.size:
        flat = filled.reshape(-1)
        flat[: array.size] = array.reshape(-1)
        flat[array.size :] = array.reshape(-1)[-1]
    return filled


def convert_to_tensor(
    value: Any,
    dtype: Any = None,
    name: str | None = None,
    preferred_dtype: Any = None,
    dtype_hint: Any = None,
) -> Tensor:
    """Return `value` as a tensor: itself, a constant, or a stack if a list holds tensors.

    A tensor of another `dtype` is a ValueError. `dtype_hint` is used only if the value allows it.
    """
    dtype = None if dtype is None else dtypes.as_dtype(dtype)
    if isinstance(value, TensorLike):
        if dtype is not None and value.dtype is not dtype:
            raise ValueError(f"expected {dtype.name}, but {value.name!r} is {value.dtype.name}")
        return value._as_tensor()
    if isinstance(value, list | tuple) and (inner := _first_tensor(value)) is not None:
        with name_scope(name, "packed", [inner]) as scope:
            dtype = dtype or inner.dtype
            parts = [convert_to_tensor(item, dtype, str(i)) for i, item in enumerate(value)]
            return emit(Pack(0), *parts, name=scope)
    hint = dtype_hint or preferred_dtype
    if dtype is None and hint is not None:
        try:
            return constant(value, hint, name=name)
        except TypeError:
            pass
    return constant(value, dtype, name=name)


def convert_alike(**values: Any) -> list[Tensor]:
    """Convert operands that must share a dtype, naming any constants after the keywords.

    Tensors are left as they are, for the shape rule to judge. Other values take the dtype of the
    first tensor, or of the first value.
    """
    first = _first_tensor(list(values.values()))
    dtype = None if first is None else first.dtype
    is_default = first is None and not hasattr(next(iter(values.values()), None), "dtype")
    tensors = []
    for name, value in values.items():
        tensors.append(convert_to_tensor(value, None if is_tensor(value) else dtype, name))
        dtype = dtype or tensors[0].dtype
        habits.warn_of_changed_values(value, dtype.numpy)
        if is_default:
            habits.warn_of_lost_digits(value, dtype.numpy)
    return tensors


def _first_tensor(values: Sequence[Any]) -> TensorLike | None:
    for value in values:
        if isinstance(value, TensorLike):
            return value
        if isinstance(value, list | tuple) and (inner := _first_tensor(value)) is not None:
            return inner
    return None


def is_tensor(x: Any) -> bool:
    """Whether `x` is a tensor or a variable."""
    return isinstance(x, TensorLike)


@register_op("Pack")
class Pack(Op):
    """Stacks tensors along a new axis. It is here because a list of tensors converts to it."""

    axis: int

    certain_shape = True
    traces_kernel = True

    def infer(self, *parts: Spec) -> Spec:
        shape = parts[0].shape
        for part in parts:
            if part.dtype is not parts[0].dtype:
                raise TypeError("all inputs must have the same dtype")
            shape = merge_shapes(shape, part.shape)
        if shape is None:
            return Spec(parts[0].dtype, None)
        if not -len(shape) - 1 <= self.axis <= len(shape):
            raise ValueError(f"axis {self.axis} is out of range for inputs of rank {len(shape)}")
        axis = self.axis % (len(shape) + 1)
        value = None
        if not shape and parts[0].dtype.is_integer:
            items = [None if part.value is None else part.value.item() for part in parts]
            value = np.array(items, object if None in items else parts[0].dtype.numpy)
        return Spec(parts[0].dtype, (*shape[:axis], len(parts), *shape[axis:]), value)

    def kernel(self, xp: ArrayModule, *parts: Array) -> Array:
        return xp.stack(parts, axis=self.axis)

    def gradient(self, node: Operation, dy: Tensor) -> list[Tensor]:
        axis = self.axis
        before = (slice(None),) * axis if axis >= 0 else (...,)
        after = (slice(None),) * (-axis - 1)
        return [dy[(*before, index, *after)] for index in range(len(node.inputs))]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        labels = numbered(inputs[0])
        at = self.axis % (len(labels) + 1)
        return Rule(
            [labels] * len(inputs), [[*labels[:at], None, *labels[at:]]], linear=len(inputs)
        )


@register_op("Placeholder")
class Placeholder(Op):
    """Has no kernel: a step that needs it and does not feed it fails when it is planned."""

    dtype: dtypes.DType
    shape: Shape

    def infer(self) -> Spec:
        return Spec(self.dtype, self.shape)


def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Tensor:
    """A tensor that each step that needs it must feed."""
    return emit(Placeholder(dtypes.as_dtype(dtype), as_shape(shape)), name=name)


class PassThrough(Op):
    """An op whose output is its input. The compiler renames the value and calls no kernel."""

    constant_time = True
    is_identity = True
    is_pure = False  # Most mark a place, such as a loop's edge, and have to stay.

    def infer(self, x: Spec) -> Spec:
        return x

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        return x

    def gradient(self, node: Operation, dy: Tensor) -> list[Tensor | None]:
        return [dy]


@register_op("PlaceholderWithDefault")
class PlaceholderWithDefault(PassThrough):
    dtype: dtypes.DType
    shape: Shape

    is_pure = True

    def infer(self, default: Spec) -> Spec:
        merge_shapes(default.shape, self.shape)
        return Spec(default.dtype, self.shape)


def placeholder_with_default(input: Any, shape: Any, name: str | None = None) -> Tensor:
    """A tensor of `shape` that is `input` unless it is fed."""
    with name_scope(name, "PlaceholderWithDefault", [input]) as scope:
        default = convert_to_tensor(input, name="input")
        return emit(PlaceholderWithDefault(default.dtype, as_shape(shape)), default, name=scope)


@register_op("Identity")
class Identity(PassThrough):
    is_pure = True


def identity(input: Any, name: str | None = None) -> Tensor:
    """The same value, as a new node under the current device and control dependencies."""
    if isinstance(input, IndexedSlices):
        return cast(Tensor, input._with_values(identity(input.values, name)))
    with name_scope(name, "Identity", [input]) as scope:
        return emit(Identity(), convert_to_tensor(input, name="input"), name=scope)


@register_op("StopGradient")
class StopGradient(PassThrough):
    is_pure = True

    def gradient(self, node: Operation, dy: Tensor) -> list[Tensor | None]:
        return [None]


def stop_gradient(input: Any, name: str | None = None) -> Tensor:
    """The same value, which `gradients` treats as a constant."""
    if isinstance(input, IndexedSlices):
        return cast(Tensor, input._with_values(stop_gradient(input.values, name)))
    with name_scope(name, "StopGradient", [input]) as scope:
        return emit(StopGradient(), convert_to_tensor(input, name="input"), name=scope)


@register_op("NoOp")
class NoOp(Op):
    """Has no kernel: it only gathers control edges."""

    constant_time = True

    def infer(self) -> list[Spec]:
        return []


def no_op(name: str | None = None) -> Operation:
    """An operation that does nothing but wait for the current control dependencies."""
    return get_default_graph()._add(NoOp(), [], name)


def group(*inputs: Any, name: str | None = None) -> Operation:
    """An operation that finishes when all of `inputs`, which may be nested, have."""
    members = nest.flatten(inputs)
    graph = graph_of(members)
    with graph.control_dependencies(members):
        return graph._add(NoOp(), [], name or "group_deps")
