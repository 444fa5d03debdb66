"""The ops that hold, read and change a variable."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from graphspan.graph.defaults import name_scope
from graphspan.graph.inference import spec_of
from graphspan.graph.op import Array, ArrayModule, Op, VariableRef, inputs_from, register_op
from graphspan.graph.tensor import Operation, Tensor, TensorLike
from graphspan.graph.types import dtypes
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import Shape, Spec, compatible, format_shape, merge_shapes
from graphspan.ops.array import slice_parts
from graphspan.ops.array.slice_parts import Index
from graphspan.ops.array.slicing import StridedSlice, read_key
from graphspan.ops.base.core import PassThrough, convert_to_tensor, emit, is_tensor
from graphspan.ops.base.rules import broadcast_shape
from graphspan.sharding import rules
from graphspan.sharding.boxes import Box, key_of
from graphspan.sharding.mesh import Encoded, Sharding, decode_sharding
from graphspan.sharding.rules import BY_LOCAL, Part, Rule, Shard, Specs, numbered

SESSION_CONTAINER = "<session>"
"""The container whose variables no session shares with another. They go when it closes."""


@register_op("VariableV2")
class VariableOp(Op):
    """A variable, known on its task by its container and its node's name.

    It has no kernel. Its output can be an input like any other: the master gives each use a
    `ReadVariable`, except where the op takes the variable itself (`Op.variable_inputs`).
    """

    dtype: DType
    shape: Shape
    container: str

    is_variable = True
    stateful = True

    def infer(self) -> Spec:
        return Spec(self.dtype, self.shape)


def is_private(variable: Op) -> bool:
    """Whether it belongs to its session, even if that shares its other variables."""
    return isinstance(variable, VariableOp) and variable.container == SESSION_CONTAINER


@register_op("gs.ShardedVariable")
class ShardedVariable(VariableOp):
    """The master replaces it by a `VariablePart` on each device of the mesh."""

    sharding: Encoded
    # What the tasks know it by, if not by its node's name.
    shared_name: str = ""

    def infer(self) -> Spec:
        if self.shape is None or None in self.shape:
            raise ValueError(
                f"a sharded variable needs a fully known shape; got {format_shape(self.shape)}"
            )
        decode_sharding(self.sharding)._check_fits(self.shape, "the variable")
        return super().infer()


@register_op("_VariablePart")
class VariablePart(VariableOp):
    """One device's part of the sharded variable that is called `whole`."""

    whole: str


@register_op("_ReadVariable")
class ReadVariable(Op):
    """Added by the master. The compiler writes its code, since it may have to wait for a lock."""

    stateful = True
    variable_inputs = 1
    constant_time = True

    def infer(self, variable: Spec) -> Spec:
        return variable

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return rules.along((), inputs, outputs)


@register_op("_Snapshot")
class Snapshot(PassThrough):
    """The value of a variable that the node `reader` got, if the step runs that node."""

    reader: int


def variable_tensor(ref: Any) -> Tensor:
    """Return the output of the VariableV2 node that `ref` stands for. Raises TypeError."""
    if not isinstance(ref, TensorLike) or not isinstance(ref._as_tensor().op._op, VariableOp):
        raise TypeError(f"expected a variable, from Variable() or get_variable(); got {ref!r}")
    return ref._as_tensor()


def sharding_of(ref: Any) -> Sharding | None:
    """How a variable lies on a mesh, if it does."""
    op = variable_tensor(ref).op._op
    return decode_sharding(op.sharding) if isinstance(op, ShardedVariable) else None


def check_dtype(variable: Spec, value: Spec, role: str) -> None:
    """Raise TypeError unless an operand has the variable's dtype."""
    if value.dtype is not variable.dtype:
        raise TypeError(
            f"the variable is {variable.dtype.name} but the {role} is {value.dtype.name}; "
            "convert it with cast()"
        )


def check_shape(variable: Shape, value: Shape, role: str, target: str = "the variable") -> None:
    """Raise ValueError unless an operand can have the variable's shape. Updates never broadcast."""
    if not compatible(variable, value):
        raise ValueError(
            f"{target} has shape {format_shape(variable)} but the {role} has {format_shape(value)}"
        )


class Update(Op):
    """An op that changes the variable that is its first input."""

    stateful = True
    variable_inputs = 1
    updates_variables = True


def _whole_update(inputs: Specs) -> Rule | None:
    labels = numbered(inputs[0])
    return (
        Rule([labels, labels], [labels]) if compatible(inputs[0].shape, inputs[1].shape) else None
    )


@register_op("Assign")
class Assign(Update):
    validate_shape: bool
    # It is a variable's initializer, whose value never travels as bfloat16.
    initializes: bool = False

    stores_last_input = True

    def infer(self, variable: Spec, value: Spec) -> Spec:
        check_dtype(variable, value, "value")
        if not self.validate_shape:
            return Spec(value.dtype, value.shape)
        check_shape(variable.shape, value.shape, "value")
        return Spec(value.dtype, merge_shapes(variable.shape, value.shape))

    def kernel(
        self, xp: ArrayModule, variable: VariableRef, value: Array, spare: bool = False
    ) -> Array:
        return variable.assign(value, self.validate_shape, spare)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return _whole_update(inputs)


class _Accumulate(Update):
    """Combines the variable with a value, in one atomic step."""

    ufunc: ClassVar[str]

    def infer(self, variable: Spec, value: Spec) -> Spec:
        if not (variable.dtype.is_inexact or variable.dtype.is_integer):
            raise TypeError(f"the variable must hold numbers; it is {variable.dtype.name}")
        check_dtype(variable, value, "value")
        check_shape(variable.shape, value.shape, "value")
        return Spec(variable.dtype, merge_shapes(variable.shape, value.shape))

    def kernel(self, xp: ArrayModule, variable: VariableRef, value: Array) -> Array:
        def combine(old: Array, out: Array) -> None:
            check_shape(old.shape, value.shape, "value")
            getattr(xp, self.ufunc)(old, value, out=out)

        return variable.update(combine)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return _whole_update(inputs)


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


@register_op("StridedSliceAssign")
class StridedSliceAssign(Update):
    index: Index

    host_inputs = inputs_from(2)

    def infer(self, variable: Spec, value: Spec, *scalars: Spec) -> Spec:
        check_dtype(variable, value, "value")
        return Spec(variable.dtype, variable.shape)

    def kernel(
        self, xp: ArrayModule, variable: VariableRef, value: Array, *scalars: Array
    ) -> Array:
        key = read_key(self.index, scalars)

        def overwrite(old: Array, out: Array) -> None:
            part = old[key].shape
            if broadcast_shape(part, value.shape) != part:
                check_shape(part, value.shape, "value", "the slice")
            if out is not old:
                out[...] = old
            out[key] = value

        return variable.update(overwrite)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        shape, dims = inputs[0].shape or (), inputs[1].shape
        found = slice_parts.entries(self.index, shape, inputs[2:])
        _, of_slice = slice_parts.embedding_axes(found)
        lengths = [len(e.taken) if e.taken is not None else 1 for e in found if e.is_kept]
        is_known = dims is not None and None not in dims and not any(e.scalars for e in found)
        pairs = [*zip(of_slice[::-1], lengths[::-1], (dims or ())[::-1], strict=False)][::-1]
        # What does not fit goes whole to each device too, and all of them refuse it.
        is_known = (
            is_known and len(pairs) == inputs[1].rank and all(n in (1, own) for _, own, n in pairs)
        )

        def local(shard: Shard) -> Part:
            box = tuple(shard.range(axis) or (0, length or 0) for axis, length in enumerate(shape))
            if not is_known:
                return shard.emit(
                    AssignToPart(self.index, tuple(n or 0 for n in shape), box), *shard.inputs
                )
            if (index := slice_parts.index_within(found, shard.range)) is None:
                return shard.emit(ReadVariable(), shard.inputs[0])
            return shard.emit(StridedSliceAssign(index), *shard.inputs[:2])

        value = [None if n == 1 else label for label, _, n in pairs] if is_known else None
        return Rule([numbered(inputs[0]), value], [numbered(inputs[0])], local=local)


@register_op("_AssignToPart")
class AssignToPart(StridedSliceAssign):
    """For a variable that is `box` of one of `shape`. The value is that for the whole slice."""

    shape: tuple[int, ...]
    box: Box

    def kernel(
        self, xp: ArrayModule, variable: VariableRef, value: Array, *scalars: Array
    ) -> Array:
        part = np.broadcast_to(0, self.shape)[read_key(self.index, scalars)].shape
        if broadcast_shape(part, value.shape) != part:
            check_shape(part, value.shape, "value", "the slice")
        found = slice_parts.entries(self.index, self.shape, [*map(spec_of, scalars)])
        spans = [None if entry.axis is None else self.box[entry.axis] for entry in found]
        if (index := slice_parts.index_within(found, self.box.__getitem__)) is None:
            return variable.read()
        own = [
            span and slice_parts.positions_in(entry.taken or range(0), *span)
            for entry, span in zip(found, spans, strict=True)
            if entry.is_kept
        ]
        return StridedSliceAssign(index).kernel(
            xp, variable, xp.broadcast_to(value, part)[key_of(own)]
        )


class VariableSlice(Tensor):
    """What `variable[...]` gives: a tensor that can also be assigned to."""

    __slots__ = ()

    def assign(self, value: Any, name: str | None = None) -> Tensor:
        """Store `value`, broadcast, in this part of the variable atomically; return all of it."""
        assert isinstance(self.op._op, StridedSlice)
        variable, *scalars = self.op.inputs
        return build_update(StridedSliceAssign(self.op._op.index), variable, value, name, scalars)


def assignable(part: Tensor) -> Tensor:
    """Give a new subscript of a variable its `assign` method. A boolean mask gets none."""
    if isinstance(part.op._op, StridedSlice):
        part.op.outputs[0] = VariableSlice(part.op, 0, part.spec)
    return part.op.outputs[0]


def initializer(variable: Tensor, value: Tensor) -> Operation:
    """The Assign node that gives a variable its first value."""
    return build_update(Assign(validate_shape=True, initializes=True), variable, value, None).op


def assign(
    ref: Any,
    value: Any,
    validate_shape: bool | None = None,
    use_locking: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """Store a copy of `value` in a variable, and return the new value.

    It must fit the variable's static shape, unless `validate_shape` is False. Every update holds
    the variable's lock, so it gives what `use_locking` asks for in any case. `ref` can
    also be a subscript of a variable or, as for `assign_add`, the result of an earlier update.
    """
    if isinstance(ref, VariableSlice):
        return ref.assign(value, name)
    return build_update(Assign(validate_shape is None or bool(validate_shape)), ref, value, name)


def assign_add(
    ref: Any, value: Any, use_locking: bool | None = None, name: str | None = None
) -> Tensor:
    """Add `value`, of the same shape, to a variable atomically, and return the new value."""
    return build_update(AssignAdd(), ref, value, name)


def assign_sub(
    ref: Any, value: Any, use_locking: bool | None = None, name: str | None = None
) -> Tensor:
    """Subtract `value`, of the same shape, from a variable atomically, and return the new value."""
    return build_update(AssignSub(), ref, value, name)


def resolve(ref: Any) -> tuple[Tensor, list[Operation]]:
    """Return the variable and what to wait for: an update's result stands for its variable."""
    if isinstance(ref, Tensor) and isinstance(ref.op._op, Update):
        return ref.op.inputs[0], [ref.op]
    return variable_tensor(ref), []


def build_update(
    op: Update, ref: Any, value: Any, name: str | None, indices: Sequence[Tensor] = ()
) -> Tensor:
    variable, earlier = resolve(ref)
    with name_scope(name, op.type, [variable]) as scope:
        # A constant is made where the variable is, so that no step has to send it there.
        with variable.graph.colocate_with(variable, ignore_existing=True):
            operand = convert_to_tensor(
                value, None if is_tensor(value) else variable.dtype, "value"
            )
        with variable.graph.control_dependencies(earlier):
            return emit(op, variable, operand, *indices, name=scope)


@register_op("IsVariableInitialized")
class IsVariableInitialized(Op):
    stateful = True
    variable_inputs = 1
    constant_time = True

    def infer(self, variable: Spec) -> Spec:
        return Spec(dtypes.bool, ())

    def kernel(self, xp: ArrayModule, variable: VariableRef) -> Array:
        return np.asarray(variable.initialized)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        def local(shard: Shard) -> Part:  # One copy may be lost while the others are not.
            return shard.all_reduce(
                [peer.emit(self, *peer.inputs) for peer in shard.peers()], "logical_and"
            )

        return Rule([numbered(inputs[0])], [[]], BY_LOCAL, local=local)


def is_variable_initialized(variable: Any) -> Tensor:
    """A bool scalar: whether the variable has a value."""
    tensor, earlier = resolve(variable)
    with tensor.graph.control_dependencies(earlier):
        return emit(IsVariableInitialized(), tensor)
