"""Comparisons, tests of floating-point values, and logic."""

from typing import Any

from graphspan.graph.op import register_op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.base.arguments import apply
from graphspan.ops.base.rewrites import undoes_itself
from graphspan.ops.base.rules import ANY, BOOL, COMPLEX, FLOAT, NUMBER
from graphspan.ops.math.elementwise.base import Binary, Unary


class Comparison(Binary):
    """Gives bool for two tensors of one dtype."""

    kinds = NUMBER
    result_dtype = dtypes.bool


@register_op("Equal")
class Equal(Comparison):
    kernel_ufunc = "equal"
    kinds = ANY


def equal(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x == y` for each element. The `==` operator compares the handles instead."""
    return apply(Equal(), name, x=x, y=y)


@register_op("NotEqual")
class NotEqual(Comparison):
    kernel_ufunc = "not_equal"
    kinds = ANY


def not_equal(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x != y` for each element. The `!=` operator compares the handles instead."""
    return apply(NotEqual(), name, x=x, y=y)


@register_op("Less")
class Less(Comparison):
    kernel_ufunc = "less"


def less(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x < y` for each element."""
    return apply(Less(), name, x=x, y=y)


@register_op("LessEqual")
class LessEqual(Comparison):
    kernel_ufunc = "less_equal"


def less_equal(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x <= y` for each element."""
    return apply(LessEqual(), name, x=x, y=y)


@register_op("Greater")
class Greater(Comparison):
    kernel_ufunc = "greater"


def greater(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x > y` for each element."""
    return apply(Greater(), name, x=x, y=y)


@register_op("GreaterEqual")
class GreaterEqual(Comparison):
    kernel_ufunc = "greater_equal"


def greater_equal(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x >= y` for each element."""
    return apply(GreaterEqual(), name, x=x, y=y)


@register_op("IsNan")
class IsNan(Unary):
    kernel_ufunc = "isnan"
    kinds = FLOAT + COMPLEX
    result_dtype = dtypes.bool


def is_nan(x: Any, name: str | None = None) -> Tensor:
    """Which elements are NaN."""
    return apply(IsNan(), name, x=x)


@register_op("IsInf")
class IsInf(Unary):
    kernel_ufunc = "isinf"
    kinds = FLOAT + COMPLEX
    result_dtype = dtypes.bool


def is_inf(x: Any, name: str | None = None) -> Tensor:
    """Which elements are infinite."""
    return apply(IsInf(), name, x=x)


@register_op("IsFinite")
class IsFinite(Unary):
    kernel_ufunc = "isfinite"
    kinds = FLOAT + COMPLEX
    result_dtype = dtypes.bool


def is_finite(x: Any, name: str | None = None) -> Tensor:
    """Which elements are neither infinite nor NaN."""
    return apply(IsFinite(), name, x=x)


@register_op("LogicalNot")
class LogicalNot(Unary):
    kernel_ufunc = "logical_not"
    kinds = BOOL
    simplify = undoes_itself


def logical_not(x: Any, name: str | None = None) -> Tensor:
    """`not x` for each element."""
    return apply(LogicalNot(), name, x=x)


@register_op("LogicalAnd")
class LogicalAnd(Binary):
    kernel_ufunc = "logical_and"
    kinds = BOOL


def logical_and(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x and y` for each element."""
    return apply(LogicalAnd(), name, x=x, y=y)


@register_op("LogicalOr")
class LogicalOr(Binary):
    kernel_ufunc = "logical_or"
    kinds = BOOL


def logical_or(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x or y` for each element."""
    return apply(LogicalOr(), name, x=x, y=y)


@register_op("LogicalXor")
class LogicalXor(Binary):
    kernel_ufunc = "logical_xor"
    kinds = BOOL


def logical_xor(x: Any, y: Any, name: str | None = "LogicalXor") -> Tensor:
    """Where exactly one of `x` and `y` is true."""
    return apply(LogicalXor(), name, x=x, y=y)
