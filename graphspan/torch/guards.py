"""What a module's code found to hold for the dynamic lengths while it was traced."""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from graphspan.graph.tensor import Tensor
from graphspan.onnx.values import Dim, as_tensor
from graphspan.ops.math.elementwise import arithmetic, logic
from graphspan.torch.lines import is_users

# By the names of SymPy's classes, and of those that PyTorch adds to it.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"Add": operator.add, "Mul": operator.mul, "Pow": operator.pow},
    **{"FloorDiv": operator.floordiv, "Mod": operator.mod, "PythonMod": operator.mod},
    **{"Max": arithmetic.maximum, "Min": arithmetic.minimum},
    **{"Equality": logic.equal, "Unequality": logic.not_equal},
    **{"LessThan": operator.le, "StrictLessThan": operator.lt},
    **{"GreaterThan": operator.ge, "StrictGreaterThan": operator.gt},
    **{"And": logic.logical_and, "Or": logic.logical_or},
}


def branch_tests(shape_env: Any, lengths: Mapping[Any, Dim]) -> Iterator[tuple[Tensor, str]]:
    """Each test of integers in the module's own code, and what to say if it turns out otherwise.

    `lengths` goes by PyTorch's symbols. Its own tests are left out: they choose among strides.
    """
    for guard in shape_env.guards:
        frame, test = guard.sloc.framework_loc, shape_env.replace(guard.expr)
        if is_users(getattr(frame, "filename", "<")) and _can_compute(test, lengths):
            where = f"{frame.filename}:{frame.lineno}"
            yield _computed(test, lengths), f"the lengths must take the examples' branch at {where}"


def _can_compute(term: Any, lengths: Mapping[Any, Dim]) -> bool:
    if term in lengths or getattr(term, "is_Integer", False):
        return True
    return type(term).__name__ in _FUNCTIONS and all(_can_compute(x, lengths) for x in term.args)


def _computed(term: Any, lengths: Mapping[Any, Dim]) -> Any:
    if term in lengths or not term.args:
        return as_tensor(lengths[term] if term in lengths else int(term))
    operands = [_computed(own, lengths) for own in term.args]
    return functools.reduce(_FUNCTIONS[type(term).__name__], operands)
