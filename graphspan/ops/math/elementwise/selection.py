"""Choosing between two tensors by a condition, and finding where a condition holds."""

from typing import Any

import numpy as np

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, compatible, format_shape, merge_shapes
from graphspan.ops.array import creation
from graphspan.ops.array.broadcast import unbroadcast
from graphspan.ops.base.arguments import Gradients
from graphspan.ops.base.core import convert_alike, convert_to_tensor, emit
from graphspan.ops.base.rules import (
    ANY,
    BOOL,
    NOT_STRING,
    broadcast_shape,
    check_kind,
    common_dtype,
)
from graphspan.ops.math.elementwise.base import broadcast_size
from graphspan.sharding.rules import Rule, Specs, numbered


@register_op("Select")
class Select(Op):
    traces_kernel = True

    def infer(self, condition: Spec, x: Spec, y: Spec) -> Spec:
        check_kind(BOOL, condition.dtype, "the condition")
        return Spec(common_dtype(ANY, x, y), _selected_shape(condition.shape, x.shape, y.shape))

    def kernel(self, xp: ArrayModule, condition: Array, x: Array, y: Array) -> Array:
        if not condition.shape == x.shape == y.shape:
            _selected_shape(condition.shape, x.shape, y.shape)
            condition = condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim))
        return xp.where(condition, x, y)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        condition, zeros = node.inputs[0], creation.zeros_like(dy)
        return [None, where(condition, dy, zeros), where(condition, zeros, dy)]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return Rule([*map(numbered, inputs)], [numbered(outputs[0])])


def _selected_shape(condition: Shape, x: Shape, y: Shape) -> Shape:
    if not compatible(x, y):
        raise ValueError(
            f"x and y must have one shape, not {format_shape(x)} and {format_shape(y)}; "
            "where_v2() broadcasts them"
        )
    shape = merge_shapes(x, y)
    if not condition or (shape is None and len(condition) == 1):
        return shape
    covered = (*condition, *shape[1:]) if shape and len(condition) == 1 else condition
    if not compatible(covered, shape):
        raise ValueError(
            f"a condition of shape {format_shape(condition)} does not fit {format_shape(shape)}: "
            "it must be a scalar, have one element for each row, or have that same shape"
        )
    return merge_shapes(covered, shape)


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """Elements of `x` where `condition` holds and of `y` elsewhere. A vector chooses whole rows.

    With `condition` alone, the coordinates of its true elements: int64, one row for each.
    """
    return _where(Select(), condition, x, y, name)


@register_op("SelectV2")
class SelectV2(Op):
    is_elementwise = True

    def infer(self, condition: Spec, x: Spec, y: Spec) -> Spec:
        check_kind(BOOL, condition.dtype, "the condition")
        shape = broadcast_shape(condition.shape, broadcast_shape(x.shape, y.shape))
        return Spec(common_dtype(ANY, x, y), shape)

    def kernel(self, xp: ArrayModule, condition: Array, x: Array, y: Array) -> Array:
        return xp.where(condition, x, y)

    def work(self, *inputs: Array) -> int:
        return broadcast_size(*inputs)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        condition, x, y = node.inputs
        dx, dz = where_v2(condition, dy, 0), where_v2(condition, 0, dy)
        return [
            None,
            unbroadcast(dx, x, condition.spec.shape, y.spec.shape),
            unbroadcast(dz, y, condition.spec.shape, x.spec.shape),
        ]


def where_v2(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """Like `where`, but `condition`, `x` and `y` are broadcast together."""
    return _where(SelectV2(), condition, x, y, name)


@register_op("Where")
class Where(Op):
    def infer(self, condition: Spec) -> Spec:
        check_kind(NOT_STRING, condition.dtype, "the condition")
        return Spec(dtypes.int64, (None, condition.rank))

    def kernel(self, xp: ArrayModule, condition: Array) -> Array:
        return xp.argwhere(condition).astype(np.int64, copy=False)


def _where(select: Op, condition: Any, x: Any, y: Any, name: str | None) -> Tensor:
    if (x is None) != (y is None):
        raise ValueError("give both x and y, or neither")
    with name_scope(name, "Where" if x is None else select.type, [condition, x, y]) as scope:
        condition = convert_to_tensor(condition, name="condition")
        if x is None:
            return emit(Where(), condition, name=scope)
        return emit(select, condition, *convert_alike(t=x, e=y), name=scope)
