"""The ops that hold, read and change a variable."""

from typing import Any, ClassVar

from graphspan.graph import dtypes
from graphspan.graph.defaults import name_scope
from graphspan.graph.dtypes import DType
from graphspan.graph.op import Array, ArrayModule, Op, VariableRef, register_op
from graphspan.graph.spec import Shape, Spec, compatible, format_shape, merge_shapes
from graphspan.graph.tensor import Operation, Tensor, TensorLike
from graphspan.ops.core import convert_to_tensor, emit, is_tensor


@register_op("VariableV2")
class VariableOp(Op):
    """A variable, known on its task by its container and its node's name.

    It has no kernel. Its output can be an input like any other: the master gives each use a
    `ReadVariable`, except where the op takes the variable itself (`Op.variable_inputs`).
    """

    dtype: DType
    shape: Shape
    container: str

    stateful = True

    def infer(self) -> Spec:
        return Spec(self.dtype, self.shape)


@register_op("_ReadVariable")
class ReadVariable(Op):
    """Added by the master. The compiler writes its code, since it may have to wait for a lock."""

    stateful = True
    variable_inputs = 1
    constant_time = True

    def infer(self, variable: Spec) -> Spec:
        return variable


def variable_tensor(ref: Any) -> Tensor:
    """Return the output of the VariableV2 node that `ref` stands for. Raises TypeError."""
    if not isinstance(ref, TensorLike) or not isinstance(ref._as_tensor().op._op, VariableOp):
        raise TypeError(f"expected a variable, from Variable() or get_variable(); got {ref!r}")
    return ref._as_tensor()


def check_dtype(variable: Spec, value: Spec, role: str) -> None:
    """Raise TypeError unless an operand has the variable's dtype."""
    if value.dtype is not variable.dtype:
        raise TypeError(
            f"the variable is {variable.dtype.name} but the {role} is {value.dtype.name}; "
            "convert it with cast()"
        )


def check_shape(variable: Shape, value: Shape, role: str) -> None:
    """Raise ValueError unless an operand can have the variable's shape. Updates never broadcast."""
    if not compatible(variable, value):
        raise ValueError(
            f"the variable has shape {format_shape(variable)} "
            f"but the {role} has {format_shape(value)}"
        )


class Update(Op):
    """An op that changes the variable that is its first input."""

    stateful = True
    variable_inputs = 1
    updates_variables = True

    def gradient(self, node: Operation, *output_gradients: Any) -> list[None]:
        return [None] * len(node.inputs)


@register_op("Assign")
class Assign(Update):
    validate_shape: bool
    # It is a variable's initializer, whose value never travels as bfloat16.
    initializes: bool = False

    def infer(self, variable: Spec, value: Spec) -> Spec:
        check_dtype(variable, value, "value")
        if not self.validate_shape:
            return Spec(value.dtype, value.shape)
        check_shape(variable.shape, value.shape, "value")
        return Spec(value.dtype, merge_shapes(variable.shape, value.shape))

    def kernel(self, xp: ArrayModule, variable: VariableRef, value: Array) -> Array:
        return variable.assign(value, self.validate_shape)


class _Accumulate(Update):
    """Combines the variable with a value, in one atomic step."""

    ufunc: ClassVar[str]

    def infer(self, variable: Spec, value: Spec) -> Spec:
        if not (variable.dtype.is_floating or variable.dtype.is_integer):
            raise TypeError(f"the variable must hold numbers; it is {variable.dtype.name}")
        check_dtype(variable, value, "value")
        check_shape(variable.shape, value.shape, "value")
        return Spec(variable.dtype, merge_shapes(variable.shape, value.shape))

    def kernel(self, xp: ArrayModule, variable: VariableRef, value: Array) -> Array:
        def combine(old: Array, out: Array) -> None:
            check_shape(old.shape, value.shape, "value")
            getattr(xp, self.ufunc)(old, value, out=out)

        return variable.update(combine)


@register_op("AssignAdd")
class AssignAdd(_Accumulate):
    ufunc = "add"


@register_op("AssignSub")
class AssignSub(_Accumulate):
    ufunc = "subtract"


@register_op("AssignMul")
class AssignMul(_Accumulate):
    """For Adam's decay powers: a read and an Assign would lose the updates of concurrent steps."""

    ufunc = "multiply"


def initializer(variable: Tensor, value: Tensor) -> Operation:
    """The Assign node that gives a variable its first value."""
    return _update(Assign(validate_shape=True, initializes=True), variable, value, None).op


def assign(
    ref: Any,
    value: Any,
    validate_shape: bool | None = None,
    use_locking: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """Store a copy of `value` in a variable, and return the new value.

    It must fit the variable's static shape, unless `validate_shape` is False. Every update holds
    the variable's lock, so it gives what `use_locking` asks for in any case.
    """
    op = Assign(validate_shape is None or bool(validate_shape))
    return _update(op, variable_tensor(ref), value, name)


def assign_add(
    ref: Any, value: Any, use_locking: bool | None = None, name: str | None = None
) -> Tensor:
    """Add `value`, of the same shape, to a variable atomically, and return the new value."""
    return _update(AssignAdd(), variable_tensor(ref), value, name)


def assign_sub(
    ref: Any, value: Any, use_locking: bool | None = None, name: str | None = None
) -> Tensor:
    """Subtract `value`, of the same shape, from a variable atomically, and return the new value."""
    return _update(AssignSub(), variable_tensor(ref), value, name)


def _update(op: Update, variable: Tensor, value: Any, name: str | None) -> Tensor:
    with name_scope(name, op.type, [variable]) as scope:
        # A constant is made where the variable is, so that no step has to send it there.
        with variable.graph.colocate_with(variable, ignore_existing=True):
            operand = convert_to_tensor(
                value, None if is_tensor(value) else variable.dtype, "value"
            )
        return emit(op, variable, operand, name=scope)


@register_op("IsVariableInitialized")
class IsVariableInitialized(Op):
    stateful = True
    variable_inputs = 1
    constant_time = True

    def infer(self, variable: Spec) -> Spec:
        return Spec(dtypes.bool, ())

    def kernel(self, xp: ArrayModule, variable: VariableRef) -> Array:
        return xp.asarray(variable.initialized)


def is_variable_initialized(variable: Any) -> Tensor:
    """A bool scalar: whether the variable has a value."""
    return emit(IsVariableInitialized(), variable_tensor(variable))
