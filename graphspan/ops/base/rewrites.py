"""Rules for `Op.simplify` that several ops share."""

from collections.abc import Callable

import numpy as np

from graphspan._bfloat16 import kind_of
from graphspan.graph.op import Op, Operand, Rewrite


def drops_neutral(neutral: float) -> Callable[..., Rewrite]:
    """For an op that gives x back when y is `neutral`. A zero's sign counts: -0.0 + 0.0 is 0.0.

    Only a scalar will do: any other constant might broadcast x, or refuse to. A complex one
    will not: `(inf + 0j) * 1` has a NaN in it.
    """

    def is_neutral(operand: Operand) -> bool:
        value = operand.constant
        if value is None or value.ndim or operand.dtype.is_complex or value.item() != neutral:
            return False
        return bool(kind_of(value.dtype) != "f" or np.signbit(value) == np.signbit(neutral))

    def simplify(op: Op, x: Operand, y: Operand) -> Rewrite:
        if is_neutral(y):
            return x
        return y if op.is_commutative and is_neutral(x) else None

    return simplify


def undoes_itself(op: Op, x: Operand) -> Rewrite:
    """For an op that is its own inverse, and cannot fail."""
    return x.input if type(x.op) is type(op) else None
