"""Reshaping as in ONNX, where a 0 in the shape keeps the input's dimension."""

from typing import Any

from graphspan.graph.op import Array, ArrayModule, register_op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, format_shape
from graphspan.ops.array.shapes import Reshape
from graphspan.ops.base.arguments import Ints, ints_argument, read_ints, static_ints
from graphspan.ops.base.core import emit
from graphspan.ops.base.rules import static_value


@register_op("KeepingReshape")
class KeepingReshape(Reshape):
    shape: Ints | None

    def infer(self, x: Spec, shape: Spec | None = None) -> Spec:
        dims = static_ints(self.shape, shape, "shape")
        if dims is None:
            return Spec(x.dtype, None)
        given = x.shape
        if given is not None and -1 in dims:
            # A kept dimension cancels out, so -1 can be resolved without knowing it.
            given = tuple(1 if dims[at : at + 1] == (0,) else n for at, n in enumerate(given))
            if given != x.shape and None not in given and None not in dims:
                resolved: Any = Reshape(_kept(dims, given)).infer(Spec(x.dtype, given)).shape
                dims = tuple(new if old else 0 for old, new in zip(dims, resolved, strict=True))
        dims = _kept(dims, x.shape)
        wanted = Spec(dtypes.int64, (len(dims),), static_value(dims, dtypes.int64))
        return Reshape(None).infer(x, wanted)

    def kernel(self, xp: ArrayModule, x: Array, shape: Array = None) -> Array:
        dims = read_ints(self.shape, shape, "shape")
        if 0 in dims:
            dims = _kept(dims, x.shape)
        if dims and min(dims) < -1:
            raise ValueError(f"a dimension cannot be under -1; got {format_shape(dims)}")
        try:
            return x.reshape(dims)
        except ValueError:
            return Reshape(dims).kernel(xp, x)


def _kept(dims: tuple[Any, ...], given: Shape) -> tuple[Any, ...]:
    if given is None:
        return tuple([dim or None for dim in dims])
    if 0 in dims[len(given) :]:
        raise ValueError(f"{format_shape(dims)} keeps an axis that {format_shape(given)} lacks")
    return tuple([given[at] if dim == 0 else dim for at, dim in enumerate(dims)])


def keeping_reshape(x: Tensor, shape: Any) -> Tensor:
    """`reshape`, where a 0 at position `i` of `shape` stands for dimension `i` of `x`."""
    dims, inputs = ints_argument(shape, "shape")
    return emit(KeepingReshape(dims), x, *inputs, name="Reshape")
