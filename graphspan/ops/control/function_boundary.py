"""The marks where values enter and leave a function of an imported model."""

from graphspan.graph.op import register_op
from graphspan.graph.tensor import Tensor
from graphspan.ops.base.core import PassThrough, emit


@register_op("FunctionBoundary")
class FunctionBoundary(PassThrough):
    """No optimisation looks through it, unless `do_function_inlining` makes it an Identity."""


def function_boundary(x: Tensor, name: str) -> Tensor:
    """`x`, as an argument or a result of a function."""
    return emit(FunctionBoundary(), x, name=name)
