"""Taking elements."""

from typing import Any

import numpy as np

from graphspan.numpy.core import masks
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import PYTHON_NUMBERS, apply, as_array, laid_out, result_type
from graphspan.numpy.functions.arguments import NOT_GIVEN, not_scalar
from graphspan.ops.math.elementwise.selection import SelectV2

__all__ = ["nonzero", "where"]


@implements(np.where)
def where(condition: Any, x: Any = NOT_GIVEN, y: Any = NOT_GIVEN, /) -> Any:
    """As `numpy.where`."""
    if x is NOT_GIVEN:
        return nonzero(condition)
    if y is NOT_GIVEN:
        raise ValueError("either both or neither of x and y should be given")
    given = [own if type(own) in PYTHON_NUMBERS else as_array(own) for own in (x, y)]
    dtype = result_type(*given)
    operands = [as_array(condition, bool), *[as_array(own, dtype) for own in given]]
    return not_scalar(laid_out(apply(SelectV2(), *operands), *operands))


@implements(np.nonzero)
def nonzero(a: Any) -> tuple[Array, ...]:
    """As `numpy.nonzero`."""
    return masks.nonzero(as_array(a))
