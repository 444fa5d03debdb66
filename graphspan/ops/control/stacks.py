"""Stacks that carry one value of each iteration out of a loop.

To the graph a stack is an integer scalar, but its value is a Python object that cannot travel. So
whoever builds these nodes colocates all those of one stack.
"""

from typing import Any

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Op, op_base, register_op
from graphspan.graph.tensor import Operation
from graphspan.graph.types import dtypes
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import Shape, Spec

_STACK = Spec(dtypes.int64, ())


class _Cell:
    """A stack never changes, so any number of gradients can walk one. It measures as a scalar."""

    __slots__ = ("below", "top")

    shape, ndim, size, nbytes, dtype = (), 0, 1, 0, np.dtype(np.int64)

    def __init__(self, top: Any, below: Any) -> None:
        self.top = top
        self.below = below


_EMPTY = _Cell(None, None)


@register_op("_EmptyStack")
class EmptyStack(Op):
    stateful = True  # Or it would be folded into a constant.
    constant_time = True
    handles_objects = True

    def infer(self) -> Spec:
        return _STACK

    def kernel(self, xp: ArrayModule) -> _Cell:
        return _EMPTY


@register_op("_StackPush")
class Push(Op):
    constant_time = True
    handles_objects = True

    def infer(self, stack: Spec, value: Spec) -> Spec:
        return _STACK

    def kernel(self, xp: ArrayModule, stack: _Cell, value: Array) -> _Cell:
        return _Cell(value, stack)


@op_base
class FromStack(Op):
    """Its first output holds values of the tensor `saved`, though no edge shows that."""

    saved: tuple[int, int]

    def no_gradient(self, node: Operation) -> LookupError:
        """The error for a gradient that reaches this node."""
        return LookupError(
            f"{node.name!r} is part of the gradient of a while_loop, which has no gradient itself; "
            "for a second derivative, unroll the loop in Python"
        )


@register_op("_StackPop")
class Pop(FromStack):
    """Gives the top value and the rest."""

    dtype: DType
    shape: Shape

    constant_time = True
    handles_objects = True

    def infer(self, stack: Spec) -> list[Spec]:
        return [Spec(self.dtype, self.shape), _STACK]

    def kernel(self, xp: ArrayModule, stack: _Cell) -> tuple[Array, _Cell]:
        return stack.top, stack.below


@register_op("_StackConcat")
class ConcatStack(FromStack):
    """Joins `start` and all values along axis 0."""

    handles_objects = True

    def infer(self, stack: Spec, start: Spec) -> Spec:
        return Spec(start.dtype, start.shape and (None, *start.shape[1:]))

    def work(self, stack: _Cell, start: Array) -> int:
        return sum(int(value.size) for value in _values(stack))

    def kernel(self, xp: ArrayModule, stack: _Cell, start: Array) -> Array:
        return xp.concatenate([start, *map(xp.asarray, _values(stack))])


def _values(stack: _Cell) -> list[Array]:
    values = []
    while stack is not _EMPTY:
        values.append(stack.top)
        stack = stack.below
    return values
