"""Ops that make a tensor from a shape or from a few scalars."""

import math
from typing import Any, ClassVar

import numpy as np

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, op_base, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.graph.types.tensor_shape import truncate_floats
from graphspan.ops.array.broadcast import Unbroadcast
from graphspan.ops.base.arguments import (
    Gradients,
    Ints,
    all_known,
    ints_argument,
    leading,
    read_ints,
    static_ints,
)
from graphspan.ops.base.core import constant, convert_to_tensor, emit
from graphspan.ops.base.rules import check_dimensions, check_rank, with_value
from graphspan.sharding import rules
from graphspan.sharding.rules import Part, Rule, Shard, Specs, numbered

# Larger tensors of zeros or ones are filled by each step, so that they never travel with the graph.
_MAX_CONSTANT_SIZE = 1000


@register_op("Fill")
class Fill(Op):
    dims: Ints | None

    host_inputs = (1,)
    certain_shape = True
    traces_kernel = True

    def infer(self, value: Spec, dims: Spec | None = None) -> Spec:
        shape = static_ints(self.dims, dims, "dims")
        check_dimensions(shape)
        check_rank(value.shape, 0, "the value")
        return with_value(self, Spec(value.dtype, shape), read=[value, dims] if dims else [value])

    def result_shape(self, value: Array, dims: Array = None) -> Ints:
        shape = read_ints(self.dims, dims, "dims")
        check_dimensions(shape)
        return shape

    def work(self, value: Array, dims: Array = None) -> int:
        return math.prod(read_ints(self.dims, dims, "dims"))

    def kernel(
        self, xp: ArrayModule, value: Array, dims: Array = None, *, out: Array = None
    ) -> Array:
        check_rank(value.shape, 0, "the value")
        if out is None:
            out = xp.empty(self.result_shape(value, dims), value.dtype)
        out[...] = value
        return out

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return leading(node, emit(Unbroadcast(()), dy, name="unbroadcast"))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return Rule([], [numbered(outputs[0])], local=rules.with_shape_input(Fill(None), 1))


def zeros_part(shard: Shard, dtype: dtypes.DType, shape: Part | None = None) -> Part:
    """Zeros as a device's result. `shape` holds that of the whole, in case it is unknown."""
    return shard.emit(Fill(None), shard.constant(0, dtype.numpy), shard.shape_vector(shape))


def fill(dims: Any, value: Any, name: str | None = None) -> Tensor:
    """A tensor of shape `dims` with the scalar `value` everywhere."""
    with name_scope(name, "Fill", [dims, value]) as scope:
        shape, inputs = ints_argument(dims, "dims")
        return emit(Fill(shape), convert_to_tensor(value, name="value"), *inputs, name=scope)


def zeros(shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> Tensor:
    """A tensor of zeros: false for bool, and empty for strings."""
    with name_scope(name, "zeros", [shape]) as scope:
        return _uniform(shape, _scalar(0, dtypes.as_dtype(dtype)), scope)


def ones(shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> Tensor:
    """A tensor of ones: true for bool."""
    with name_scope(name, "ones", [shape]) as scope:
        return _uniform(shape, _scalar(1, dtypes.as_dtype(dtype)), scope)


def _scalar(number: int, dtype: dtypes.DType) -> Array:
    if dtype is not dtypes.string:
        return np.array(number, dtype.numpy)
    if number:
        raise TypeError(f"no string stands for {number}; use fill()")
    return np.array(b"", object)


def _uniform(shape: Any, value: Array, scope: str) -> Tensor:
    dims, inputs = ints_argument(truncate_floats(shape), "shape")
    check_dimensions(dims)
    if dims is not None and math.prod(dims) < _MAX_CONSTANT_SIZE:
        return constant(np.broadcast_to(value, dims), name=scope)
    return emit(Fill(dims), constant(value), *inputs, name=scope)


@op_base
class FillLike(Op):
    """Gives `number` in the shape of its input."""

    dtype: dtypes.DType
    number: ClassVar[int]

    in_place = True
    certain_shape = True
    traces_kernel = True

    def infer(self, x: Spec) -> Spec:
        _scalar(self.number, self.dtype)
        return Spec(self.dtype, x.shape)

    def result_shape(self, x: Array) -> Ints:
        return tuple(x.shape)

    def kernel(self, xp: ArrayModule, x: Array, *, out: Array = None) -> Array:
        if out is None:
            out = xp.empty(x.shape, self.dtype.numpy)
        out.fill(b"" if self.dtype is dtypes.string else self.number)
        return out

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [None]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return rules.along((), inputs, outputs)


@register_op("ZerosLike")
class ZerosLike(FillLike):
    number = 0


def zeros_like(
    tensor: Any, dtype: Any = None, name: str | None = None, optimize: bool = True
) -> Tensor:
    """Zeros in the shape of `tensor`. With `optimize`, a known shape spares computing it."""
    with name_scope(name, "zeros_like", [tensor]) as scope:
        return _like(ZerosLike, tensor, dtype, optimize, scope)


@register_op("OnesLike")
class OnesLike(FillLike):
    number = 1


def ones_like(
    tensor: Any, dtype: Any = None, name: str | None = None, optimize: bool = True
) -> Tensor:
    """Ones in the shape of `tensor`. With `optimize`, a known shape spares computing it."""
    with name_scope(name, "ones_like", [tensor]) as scope:
        return _like(OnesLike, tensor, dtype, optimize, scope)


def _like(
    op: type[ZerosLike | OnesLike], value: Any, dtype: Any, optimize: bool, scope: str
) -> Tensor:
    x = convert_to_tensor(value, name="tensor")
    dtype = x.dtype if dtype is None else dtypes.as_dtype(dtype)
    known = all_known(x.spec.shape)
    if optimize and known is not None:
        return _uniform(known, _scalar(op.number, dtype), scope)
    return emit(op(dtype), x, name=scope)


def is_zeros(tensor: Tensor) -> bool:
    """Whether `tensor` is evidently all zeros, as the gradient of an unused output is."""
    node = tensor.op
    if node.type == "Fill":
        node = node.inputs[0].op
    return node.type == "ZerosLike" or (node.type == "Const" and not node.get_attr("value").any())
