"""Picking elements by a mask."""

from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, compatible, format_shape
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.array.slicing import Embed
from graphspan.ops.base.arguments import Gradients, int_argument, leading, read_ints
from graphspan.ops.base.core import convert_to_tensor, emit
from graphspan.ops.base.rules import BOOL, check_kind, check_min_rank, normalize_axis
from graphspan.sharding.rules import Axes, Rule, Specs, numbered, with_shape_input


@register_op("_BooleanMask")
class BooleanMask(Op):
    axis: int

    def infer(self, x: Spec, mask: Spec) -> Spec:
        check_kind(BOOL, mask.dtype, "the mask")
        return Spec(x.dtype, self._masked_shape(x.shape, mask.shape))

    def _masked_shape(self, x: Shape, mask: Shape) -> Shape:
        check_min_rank(mask, 1, "the mask")
        if x is None or mask is None:
            return None
        start = normalize_axis(self.axis, len(x))
        stop = start + len(mask)
        if not compatible(x[start:stop], mask):
            raise ValueError(
                f"a mask of shape {format_shape(mask)} does not match "
                f"{format_shape(x)} from axis {start}"
            )
        return (*x[:start], None, *x[stop:])

    def kernel(self, xp: ArrayModule, x: Array, mask: Array) -> Array:
        self._masked_shape(x.shape, mask.shape)
        return x[_mask_key(self.axis, x.ndim, mask)]

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        x, mask = node.inputs
        return [emit(Unmask(self.axis), dy, shapes.shape(x), mask, name="unmask"), None]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule:
        whole, picked = _labels(self.axis, *inputs)
        return Rule([whole], [picked])


def _labels(axis: int, x: Spec, mask: Spec) -> tuple[Axes, Axes]:
    """Those of `x` and of what the mask picks. The axes that it covers stay whole."""
    start = axis % (x.rank or 1)
    stop = start + (mask.rank or 0)
    labels = numbered(x, range(start, stop))
    return labels, [*labels[:start], None, *labels[stop:]]


def _mask_key(axis: int, rank: int, mask: Array) -> tuple[Any, ...]:
    return (*[slice(None)] * (axis % rank), mask)


@register_op("_Unmask")
class Unmask(Embed):
    axis: int

    host_inputs = (1,)

    def kernel(self, xp: ArrayModule, dy: Array, shape: Array, mask: Array) -> Array:
        dx = xp.zeros(read_ints(None, shape, "shape"), dy.dtype)
        dx[_mask_key(self.axis, dx.ndim, mask)] = dy
        return dx

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return leading(node, boolean_mask(dy, node.inputs[2], axis=self.axis))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule:
        whole, picked = _labels(self.axis, outputs[0], inputs[2])
        return Rule([picked], [whole], local=with_shape_input(self, 1))


def boolean_mask(
    tensor: Any, mask: Any, name: str | None = "boolean_mask", axis: int | None = None
) -> Tensor:
    """The slices of `tensor` where `mask`, which covers the axes from `axis` on, is not zero."""
    at, _ = int_argument(axis if axis is not None else 0, "axis")
    if at is None:
        raise TypeError("the axis of boolean_mask must be an integer, not a tensor")
    with name_scope(name, "boolean_mask", [tensor, mask]) as scope:
        x, flags = convert_to_tensor(tensor, name="tensor"), convert_to_tensor(mask, name="mask")
        if flags.dtype.is_integer or flags.dtype.is_floating:
            flags = cast(flags, dtypes.bool)
        return emit(BooleanMask(at), x, flags, name=scope)
