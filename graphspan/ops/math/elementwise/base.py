"""The base classes of ops that compute each element of the result on its own."""

import functools
import itertools
import math
from typing import Any, ClassVar

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Kernel, KernelContext, Op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.broadcast import unbroadcast
from graphspan.ops.base.arguments import Gradients, Ints
from graphspan.ops.base.rules import FLOAT, broadcast_shape, common_dtype, with_value


class Elementwise(Op):
    """An elementwise op whose inputs have one dtype. A subclass needs only a `kernel`.

    If it has a `result_shape`, then `out` may be an input, so its kernel writes to `out` only once
    it has read every input.
    """

    # The dtypes that the inputs may have. They all have the same one.
    kinds: ClassVar[str] = FLOAT
    # The dtype of the result, if it is not that of the inputs.
    result_dtype: ClassVar[dtypes.DType | None] = None

    is_elementwise = True
    in_place = True
    certain_shape = True

    def infer(self, *inputs: Any, **unused: Any) -> Spec:
        """Check the dtypes against `kinds`, and broadcast the shapes."""
        dtype = common_dtype(self.kinds, *inputs)
        shape = functools.reduce(broadcast_shape, [x.shape for x in inputs])
        return with_value(self, Spec(self.result_dtype or dtype, shape), read=inputs)

    def bind(self, context: KernelContext) -> Kernel:
        """The array module's `kernel_ufunc` if there is one, or else the kernel."""
        return (
            getattr(context.xp, self.kernel_ufunc) if self.kernel_ufunc else super().bind(context)
        )


class Unary(Elementwise):
    """A function of one tensor."""

    def kernel(self, xp: ArrayModule, x: Array, *, out: Array = None) -> Array:
        return getattr(xp, str(self.kernel_ufunc))(x, out=out)

    def result_shape(self, x: Array) -> Ints:
        return tuple(x.shape)


class Binary(Elementwise):
    """A function of two tensors, which are broadcast together."""

    def kernel(self, xp: ArrayModule, x: Array, y: Array, /, *, out: Array = None) -> Array:
        return getattr(xp, str(self.kernel_ufunc))(x, y, out=out)

    def result_shape(self, x: Array, y: Array) -> Ints:
        if x.shape == y.shape or not y.ndim:
            return tuple(x.shape)
        return np.broadcast_shapes(x.shape, y.shape)

    def work(self, x: Array, y: Array) -> int:
        if x.shape == y.shape[y.ndim - x.ndim :] or y.shape == x.shape[x.ndim - y.ndim :]:
            return int(max(x.size, y.size))
        return broadcast_size(x, y)


def broadcast_size(*inputs: Array) -> int:
    """At least the number of elements that the arrays broadcast to. Never raises."""
    columns = itertools.zip_longest(*[x.shape[::-1] for x in inputs], fillvalue=1)
    return math.prod(map(max, columns))


def unbroadcast_pair(node: Operation, dx: Tensor, dy: Tensor) -> Gradients:
    """The gradients of a `Binary` node, given those for its inputs as they were broadcast."""
    x, y = node.inputs
    if x is y:
        return [dx, dy]
    return [unbroadcast(dx, x, y.spec.shape), unbroadcast(dy, y, x.spec.shape)]
