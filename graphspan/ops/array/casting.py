"""Changing a tensor's dtype."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, Operand, Rewrite, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.graph.types.values import constant_array
from graphspan.ops.base.accumulation import accumulator
from graphspan.ops.base.arguments import Gradients, Ints, holds_tensor
from graphspan.ops.base.conversions import convert_natively, converted
from graphspan.ops.base.core import constant, convert_to_tensor, emit
from graphspan.ops.base.rules import with_value


@register_op("Cast")
class Cast(Op):
    dtype: dtypes.DType

    is_cast = True
    is_elementwise = True
    certain_shape = True

    def infer(self, x: Spec) -> Spec:
        if dtypes.string in (x.dtype, self.dtype):
            raise TypeError("strings cannot be cast; use as_string() or string_to_number()")
        if x.value is not None and x.value.dtype == object and self.dtype is dtypes.int64:
            return x._replace(dtype=self.dtype)  # A partly known shape, made wider.
        return with_value(self, Spec(self.dtype, x.shape), read=[x])

    def result_shape(self, x: Array) -> Ints:
        return tuple(x.shape)

    def kernel(self, xp: ArrayModule, x: Array, *, out: Array = None) -> Array:
        if x.dtype.kind == "c" and not (self.dtype.is_complex or self.dtype.is_bool):
            x = x.real  # NumPy would warn.
        if out is None:
            return converted(x, self.dtype.numpy, copy=True)
        if not convert_natively(x, out):
            xp.copyto(out, x, casting="unsafe")
        return out

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        source = node.inputs[0].dtype
        return [cast(dy, source) if source.is_inexact and self.dtype.is_inexact else None]

    def simplify(self, x: Operand) -> Rewrite:
        if isinstance(x.op, Cast) and x.input.dtype is self.dtype:
            between = x.op.dtype
            # NumPy also calls int64 to float64 safe.
            is_wider = between.real_dtype.size > self.dtype.real_dtype.size
            if is_wider and np.can_cast(self.dtype.numpy, between.numpy):
                return x.input
        return x if x.dtype is self.dtype else None


def cast(x: Any, dtype: Any, name: str | None = None) -> Tensor:
    """`x` as `dtype`. Floats become integers by dropping the fraction, and nonzero is true.

    Complex numbers become real by dropping the imaginary part. A Python float is rounded only
    once, so `cast(0.1, float64)` is 0.1.
    """
    dtype = dtypes.as_dtype(dtype)
    with name_scope(name, "Cast", [x]) as scope:
        if not (dtype is dtypes.float32 or hasattr(x, "__array__") or holds_tensor(x)):
            array = constant_array(x)
            if array.dtype == np.float32:
                return emit(Cast(dtype), constant(x, dtypes.float64, name="x"), name=scope)
            x = array
        tensor = convert_to_tensor(x, name="x")
        return tensor if tensor.dtype is dtype else emit(Cast(dtype), tensor, name=scope)


def widen(x: Tensor) -> Tensor:
    """`x` in the dtype that its sums are accumulated in, for a function made of several nodes."""
    wide = wide_dtype(x.dtype)
    return x if wide is x.dtype else cast(x, wide)


def wide_dtype(dtype: dtypes.DType) -> dtypes.DType:
    """The dtype that `widen` gives."""
    return dtypes.as_dtype(accumulator(dtype.numpy))


def fine_dtype(dtype: dtypes.DType) -> dtypes.DType:
    """The dtype of the rates and running means that go with a tensor of `dtype`.

    In bfloat16, a decay of 0.999 would be 1, and a mean that moves by a thousandth would not move.
    """
    return dtypes.float32 if dtype is dtypes.bfloat16 else dtype


def narrow(build: Callable[[str | None], Tensor], dtype: dtypes.DType, name: str | None) -> Tensor:
    """The result of `build(name)` on widened tensors, as `dtype`. The last node gets the name."""
    return build(name) if wide_dtype(dtype) is dtype else cast(build(None), dtype, name)
