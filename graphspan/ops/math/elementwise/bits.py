"""Ops on the bits of each element."""

from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.rules import INTEGER, NOT_STRING, check_kind
from graphspan.ops.math.elementwise.base import Binary, Unary
from graphspan.sharding.rules import Specs


@register_op("BitwiseAnd")
class BitwiseAnd(Binary):
    kernel_ufunc = "bitwise_and"
    kinds = INTEGER


@register_op("BitwiseOr")
class BitwiseOr(Binary):
    kernel_ufunc = "bitwise_or"
    kinds = INTEGER


@register_op("BitwiseXor")
class BitwiseXor(Binary):
    kernel_ufunc = "bitwise_xor"
    kinds = INTEGER


@register_op("Invert")
class Invert(Unary):
    kernel_ufunc = "invert"
    kinds = INTEGER


@register_op("Shift")
class Shift(Binary):
    """A count that is negative, or the whole width or more, shifts every bit out."""

    left: bool

    kinds = INTEGER

    def kernel(self, xp: ArrayModule, x: Array, y: Array, *, out: Array = None) -> Array:
        shift, top = xp.left_shift if self.left else xp.right_shift, 8 * x.dtype.itemsize - 1
        # C leaves such counts undefined, so they take two shifts that are defined.
        beyond = (y < 0) | (y > top)
        first = xp.where(beyond, top, y).astype(x.dtype)
        return shift(shift(x, first), beyond.astype(x.dtype), out=out)


@register_op("Bitcast")
class Bitcast(Op):
    """The same bits as another dtype of the same width."""

    dtype: dtypes.DType

    constant_time = True

    def infer(self, x: Spec) -> Spec:
        if check_kind(NOT_STRING, x.dtype).size != check_kind(NOT_STRING, self.dtype).size:
            raise TypeError(f"{x.dtype.name} and {self.dtype.name} differ in width")
        return Spec(self.dtype, x.shape)

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        return x.view(self.dtype.numpy)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> str:
        return "... -> ..."
