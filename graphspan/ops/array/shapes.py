"""Ops that report a tensor's shape, or view the same elements under another."""

import math
from typing import Any

import numpy as np

from graphspan.graph import hooks
from graphspan.graph.defaults import name_scope
from graphspan.graph.inference import infer_outputs, try_infer
from graphspan.graph.op import Array, ArrayModule, Op, Operand, Rewrite, inputs_from, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import (
    Shape,
    Spec,
    common_shape,
    compatible,
    format_shape,
    merge_shapes,
)
from graphspan.graph.types.tensor_shape import as_shape
from graphspan.ops.array import reshape_parts
from graphspan.ops.base.arguments import (
    Gradients,
    Ints,
    all_known,
    apply,
    int_argument,
    ints_argument,
    leading,
    read_int,
    read_ints,
    renamed,
    static_int,
    static_ints,
)
from graphspan.ops.base.core import Const, constant, convert_to_tensor, emit
from graphspan.ops.base.rules import (
    INDEX,
    check_kind,
    normalize_axes,
    normalize_axis,
    static_value,
    unknown_dims,
    with_value,
)
from graphspan.sharding import rules
from graphspan.sharding.boxes import Grid, joined_shape
from graphspan.sharding.rules import BY_LOCAL, Part, Rule, Shard, Specs, numbered


class Measure(Op):
    """An op that looks only at the shape of its input."""

    constant_time = True
    follows_input = True
    certain_shape = True
    shape_only = True
    reads_only_shape = True

    def simplify(self, x: Operand) -> Rewrite:
        [result] = infer_outputs(self, [x.spec])
        return (Const(result.value), []) if result.has_value else None

    def is_view_of(self, source: Op) -> bool:
        return False


class Reshaper(Op):
    """An op that gives its first input back if the result has that input's shape."""

    certain_shape = True
    shape_only = True
    traces_kernel = True

    def simplify(self, x: Operand, *arguments: Operand) -> Rewrite:
        given = x.spec
        if given.size is None or not all(argument.spec.has_value for argument in arguments):
            return None
        results = try_infer(self, [given, *(argument.spec for argument in arguments)])
        return x if results and results[0].shape == given.shape else None


@register_op("Shape")
class ShapeOp(Measure):
    out_type: dtypes.DType

    def infer(self, x: Spec) -> Spec:
        dtype = check_kind(INDEX, self.out_type, "out_type")
        return Spec(dtype, (x.rank,), static_value(x.shape, dtype))

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        return np.array(x.shape, self.out_type.numpy)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        labels = numbered(inputs[0])

        def local(shard: Shard) -> Part:
            grid = tuple((axis, len(shard.peers(axis))) for axis in range(len(labels)))
            own = [peer.emit(self, *peer.inputs) for peer in shard.peers(*labels)]
            return shard.emit(JoinedShape(grid), *own)

        return Rule([labels], [[None]], BY_LOCAL, local=local)


@register_op("_JoinedShape")
class JoinedShape(Op):
    """The shape of a tensor, given those of its parts."""

    grid: Grid

    constant_time = True
    host_inputs = inputs_from(0)

    def infer(self, *parts: Spec) -> Spec:
        return Spec(parts[0].dtype, parts[0].shape)

    def kernel(self, xp: ArrayModule, *parts: Array) -> Array:
        return np.array(joined_shape(parts, self.grid), parts[0].dtype)


def shape(input: Any, name: str | None = None, out_type: Any = dtypes.int32) -> Tensor:
    """The dimensions of `input`, as a vector."""
    return _measure(ShapeOp(dtypes.as_dtype(out_type)), input, name)


@register_op("Size")
class Size(Measure):
    out_type: dtypes.DType

    def infer(self, x: Spec) -> Spec:
        dtype = check_kind(INDEX, self.out_type, "out_type")
        return Spec(dtype, (), static_value(x.size, dtype))

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        return np.array(x.size, self.out_type.numpy)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return Rule([numbered(inputs[0])], [[]], "add")


def size(input: Any, name: str | None = None, out_type: Any = dtypes.int32) -> Tensor:
    """The number of elements of `input`."""
    return _measure(Size(dtypes.as_dtype(out_type)), input, name)


@register_op("Rank")
class Rank(Measure):
    def infer(self, x: Spec) -> Spec:
        return Spec(dtypes.int32, (), static_value(x.rank, dtypes.int32))

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        return np.array(x.ndim, np.int32)


def rank(input: Any, name: str | None = None) -> Tensor:
    """The number of dimensions of `input`."""
    return _measure(Rank(), input, name)


def _measure(op: ShapeOp | Size | Rank, value: Any, name: str | None) -> Tensor:
    """Add the node, or a constant if the answer is known: then no step has to compute `value`."""
    with name_scope(name, op.type, [value]) as scope:
        x = convert_to_tensor(value, name="input")
        if (known := op.infer(x.spec)).has_value:
            return constant(known.value, name=scope)
        return emit(op, x, name=scope)


def shape_of(x: Tensor) -> Ints | Tensor:
    """The shape to pass to another op function: plain integers if it is fully known."""
    known = all_known(x.spec.shape)
    return shape(x) if known is None else known


def lengths_of(x: Tensor, rank: int) -> list[Any]:
    """The length of each of `rank` axes: an integer where it is known, and otherwise a tensor."""
    measured, known = shape(x), x.spec.shape or (None,) * rank
    return [measured[axis] if dim is None else dim for axis, dim in enumerate(known)]


@register_op("Reshape")
class Reshape(Reshaper):
    """Not constant-time: it has to copy an input that is not contiguous."""

    shape: Ints | None

    host_inputs = (1,)

    def infer(self, x: Spec, shape: Spec | None = None) -> Spec:
        dims = static_ints(self.shape, shape, "shape")
        if dims is None:
            return Spec(x.dtype, None)
        _check_wildcard(dims)
        wanted, given = all_known(dims), all_known(x.shape)
        if wanted is not None and given is not None:
            dims = _resolve_wildcard(given, wanted)
        result = Spec(x.dtype, tuple(None if dim == -1 else dim for dim in dims))
        return with_value(self, result, moved=[x], read=[shape] if shape else [])

    def kernel(self, xp: ArrayModule, x: Array, shape: Array = None) -> Array:
        dims = self.shape
        if dims is None:
            dims = read_ints(None, shape, "shape")
            _check_wildcard(dims)
        try:
            return x.reshape(dims)
        except ValueError:
            return x.reshape(_resolve_wildcard(x.shape, dims))

    def work(self, x: Array, shape: Array = None) -> int:
        return 0 if x.flags.c_contiguous else int(x.size)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return leading(node, reshape(dy, shape_of(node.inputs[0])))

    def is_view_of(self, source: Op) -> bool:
        return not isinstance(source, Transpose)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return reshape_parts.rule(self, Reshape, inputs[0], outputs[0])


def _check_wildcard(dims: tuple[int | None, ...]) -> None:
    if [dim for dim in dims if dim is not None and dim < 0] not in ([], [-1]):
        raise ValueError(f"one dimension may be -1 and no other negative; got {format_shape(dims)}")


def _resolve_wildcard(given: Ints, wanted: Ints) -> Ints:
    """Replace -1 by the length that fits. Empty dimensions on both sides cancel out."""
    total = math.prod(dim for dim in given if dim or 0 not in wanted)
    rest = math.prod(dim for dim in wanted if dim > 0)
    resolved = tuple(total // rest if dim == -1 else dim for dim in wanted)
    if math.prod(resolved) != math.prod(given):
        raise ValueError(
            f"cannot reshape the {math.prod(given)} elements of shape {format_shape(given)} "
            f"to {format_shape(wanted)}"
        )
    return resolved


def reshape(tensor: Any, shape: Any, name: str | None = None) -> Tensor:
    """The same elements, in row-major order, under `shape`. One dimension may be -1: the rest."""
    with name_scope(name, "Reshape", [tensor, shape]) as scope:
        x = convert_to_tensor(tensor, name="tensor")
        dims, inputs = ints_argument(shape, "shape")
        return emit(Reshape(dims), x, *inputs, name=scope)


@register_op("Transpose")
class Transpose(Op):
    """With neither the attribute nor a second input, it reverses the axes."""

    perm: Ints | None

    constant_time = True
    host_inputs = (1,)
    certain_shape = True

    def infer(self, x: Spec, perm: Spec | None = None) -> Spec:
        if perm is None and self.perm is None:
            return Spec(x.dtype, None if x.shape is None else x.shape[::-1])
        axes = static_ints(self.perm, perm, "perm")
        if axes is None:
            return Spec(x.dtype, unknown_dims(x.rank))
        dims = (None,) * len(axes) if x.shape is None else x.shape
        if len(axes) != len(dims):
            raise ValueError(f"perm {format_shape(axes)} must list each of {len(dims)} axes")
        normalize_axes([axis for axis in axes if axis is not None], len(dims))
        return Spec(x.dtype, tuple(None if axis is None else dims[axis] for axis in axes))

    def kernel(self, xp: ArrayModule, x: Array, perm: Array = None) -> Array:
        axes = self.perm if perm is None else read_ints(None, perm, "perm")
        if axes is None:
            return x.T
        if len(axes) != x.ndim:
            raise ValueError(f"perm {format_shape(axes)} must list each of {x.ndim} axes")
        return x.transpose(axes)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        if len(node.inputs) > 1:
            return [transpose(dy, emit(InvertPermutation(), node.inputs[1])), None]
        return [transpose(dy, None if self.perm is None else inverse_order(self.perm))]

    def simplify(self, x: Operand, perm: Operand | None = None) -> Rewrite:
        if perm is not None:
            return None
        axes = self.axes(x.spec.rank)
        if axes is not None and axes == sorted(axes):
            return x
        if not isinstance(inner := x.op, Transpose):
            return None
        first = inner.axes(x.input.spec.rank)
        undone = first and axes and [first[axis] for axis in axes] == sorted(axes)
        return x.input if undone or (self.perm is None and inner.perm is None) else None

    def axes(self, rank: int | None) -> list[int] | None:
        """The order of the axes, if a node with one input is certain to accept this rank."""
        if rank is None:
            return None
        if self.perm is None:
            return list(reversed(range(rank)))
        axes = [axis + rank if axis < 0 else axis for axis in self.perm]
        return axes if sorted(axes) == list(range(rank)) else None

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        perm = static_ints(self.perm, rules.optional(inputs, 1), "perm")
        axes = None if None in (perm or ()) else Transpose(perm).axes(inputs[0].rank)  # type: ignore[arg-type]
        if axes is None or (perm is None and len(inputs) > 1):
            return None
        return Rule([numbered(inputs[0])], [axes], linear=1)


@register_op("InvertPermutation")
class InvertPermutation(Op):
    host_inputs = (0,)

    def infer(self, perm: Spec) -> Spec:
        return with_value(self, Spec(perm.dtype, perm.shape), read=[perm])

    def kernel(self, xp: ArrayModule, perm: Array) -> Array:
        return np.array(inverse_order(read_ints(None, perm, "perm")), perm.dtype)


def inverse_order(perm: Ints) -> Ints:
    """The permutation that undoes this one."""
    return tuple(map(normalize_axes(perm, len(perm)).index, range(len(perm))))


def transpose(
    a: Any, perm: Any = None, name: str | None = "transpose", conjugate: bool = False
) -> Tensor:
    """`a` with axis `perm[i]` as axis `i`; by default reversed. It can `conjugate` as well."""
    with name_scope(name, "transpose", [a, perm]) as scope:
        x = convert_to_tensor(a, name="a")
        if conjugate and x.dtype.is_complex:
            x = hooks.operators["conj"](x)
        axes, inputs = (None, []) if perm is None else ints_argument(perm, "perm")
        return emit(Transpose(axes), x, *inputs, name=scope)


@register_op("ExpandDims")
class ExpandDims(Op):
    axis: int | None

    constant_time = True
    host_inputs = (1,)
    certain_shape = True

    def infer(self, x: Spec, axis: Spec | None = None) -> Spec:
        at = static_int(self.axis, axis, "axis")
        if x.shape is None:
            return Spec(x.dtype, None)
        if at is None:
            return Spec(x.dtype, unknown_dims(len(x.shape) + 1))
        result = Spec(x.dtype, _expanded(x.shape, at))
        return with_value(self, result, moved=[x], read=[axis] if axis else [])

    def kernel(self, xp: ArrayModule, x: Array, axis: Array = None) -> Array:
        return x.reshape(_expanded(x.shape, read_int(self.axis, axis, "axis")))

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        if self.axis is None:
            return [reshape(dy, shape_of(node.inputs[0])), None]
        return [squeeze(dy, self.axis)]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        if (at := static_int(self.axis, rules.optional(inputs, 1), "axis")) is None:
            return None
        labels = numbered(inputs[0])
        at %= len(labels) + 1
        return Rule([labels], [[*labels[:at], None, *labels[at:]]], linear=1)


def _expanded(dims: tuple[int | None, ...], axis: int) -> Shape:
    axis = normalize_axis(axis, len(dims) + 1)
    return (*dims[:axis], 1, *dims[axis:])


def expand_dims(input: Any, axis: Any = None, name: str | None = None, dim: Any = None) -> Tensor:
    """`input` with a new dimension of length 1, which is `axis` of the result."""
    axis = renamed("axis", axis, "dim", dim)
    if axis is None:
        raise ValueError("expand_dims needs an axis")
    with name_scope(name, "ExpandDims", [input, axis]) as scope:
        x = convert_to_tensor(input, name="input")
        at, inputs = int_argument(axis, "dim")
        return emit(ExpandDims(at), x, *inputs, name=scope)


@register_op("Squeeze")
class Squeeze(Reshaper):
    """With no axes, it drops every dimension of length 1."""

    squeeze_dims: Ints

    constant_time = True

    def infer(self, x: Spec) -> Spec:
        if x.shape is None or (None in x.shape and not self.squeeze_dims):
            return Spec(x.dtype, None)
        return with_value(self, Spec(x.dtype, self._squeezed(x.shape)), moved=[x])

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        return x.reshape(self._squeezed(x.shape))

    def _squeezed(self, dims: tuple[int | None, ...]) -> Shape:
        if not self.squeeze_dims:
            return tuple([dim for dim in dims if dim != 1])
        axes = [normalize_axis(axis, len(dims)) for axis in self.squeeze_dims]
        for axis in axes:
            if dims[axis] not in (1, None):
                raise ValueError(f"cannot squeeze axis {axis} of {format_shape(dims)}: it is not 1")
        return tuple([dim for axis, dim in enumerate(dims) if axis not in axes])

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        if len(self.squeeze_dims) == 1:
            return [expand_dims(dy, self.squeeze_dims)]
        return [reshape(dy, shape_of(node.inputs[0]))]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        dims = inputs[0].shape or ()
        ones = tuple(axis for axis, dim in enumerate(dims) if dim == 1)
        axes = tuple(axis % len(dims) for axis in self.squeeze_dims) or ones

        def local(shard: Shard) -> Part:  # A part may have the length 1 where the whole has not.
            return shard.emit(Squeeze(axes), *shard.inputs) if axes else shard.inputs[0]

        kept = rules.reduced(inputs[0], axes, keep_dims=False)
        return Rule([numbered(inputs[0], axes)], [kept], linear=1, local=local)


def squeeze(
    input: Any, axis: Any = None, name: str | None = None, squeeze_dims: Any = None
) -> Tensor:
    """`input` without the dimensions `axis`, which must be 1; by default, without all such."""
    axis = renamed("axis", axis, "squeeze_dims", squeeze_dims)
    axes, _ = ints_argument(() if axis is None else axis, "axis")
    if axes is None:
        raise TypeError("the axis of squeeze must be integers, not a tensor")
    return apply(Squeeze(axes), name, input=input)


@register_op("EnsureShape")
class EnsureShape(Reshaper):
    shape: Shape

    constant_time = True

    def infer(self, x: Spec) -> Spec:
        return x._replace(shape=merge_shapes(x.shape, self.shape))

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        if not compatible(x.shape, self.shape):
            raise ValueError(
                f"expected shape {format_shape(self.shape)}, but got {format_shape(x.shape)}"
            )
        return x

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [dy]

    def simplify(self, x: Operand, *arguments: Operand) -> Rewrite:
        return x if common_shape(x.spec.shape, self.shape) == self.shape else None

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        def local(shard: Shard) -> Part:
            return shard.emit(EnsureShape(shard.shape()), *shard.inputs)

        return Rule([numbered(inputs[0])], [numbered(inputs[0])], linear=1, local=local)


def ensure_shape(x: Any, shape: Any, name: str | None = None) -> Tensor:
    """`x`, known to have `shape`. Unlike with `set_shape`, each step checks that it does."""
    return apply(EnsureShape(as_shape(shape)), name, input=x)
