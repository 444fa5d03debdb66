"""`case`: a choice among several branches."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphspan.graph import nest
from graphspan.graph.defaults import control_dependencies, name_scope
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.array.joining import stack
from graphspan.ops.array.shapes import reshape
from graphspan.ops.base.core import group, identity, is_tensor
from graphspan.ops.control.checks import Assert
from graphspan.ops.control.control_flow import cond
from graphspan.ops.math.ranking import argmax
from graphspan.ops.math.reductions import count_nonzero

Branch = Callable[[], Any]


def case(
    pred_fn_pairs: Any,
    default: Branch | None = None,
    exclusive: bool = False,
    strict: bool = False,
    name: str | None = "case",
) -> Any:
    """The result of the first function whose predicate holds, or else of `default`.

    The pairs are a list, or a dict, which is tried in the order of the predicates' names. Without
    `default`, the step fails if no predicate holds, and with `exclusive`, if several do. The
    functions and `strict` are as for `cond`.
    """
    pairs = _checked_pairs(pred_fn_pairs)
    if default is not None and not callable(default):
        raise TypeError(f"default must be a function without arguments; got {default!r}")
    with name_scope(name, "case", pairs):
        holds = stack([*[reshape(predicate, []) for predicate, _ in pairs], True])
        checks = []
        if exclusive:
            message = "case has exclusive=True, but several predicates hold:"
            checks.append(Assert(count_nonzero(holds[:-1]) <= 1, [message, holds[:-1]], -1))
        branches = [branch for _, branch in pairs]
        if default is None:
            message = "case has no default, and no predicate holds"
            checks.append(Assert(count_nonzero(holds[:-1]) > 0, [message]))
        else:
            branches.append(default)
        with control_dependencies(checks):
            index = argmax(holds)
            if len(branches) == 1:  # No `cond` will carry the check to the results.
                return nest.map_structure(_after_the_checks, branches[0]())
        return _choose(index, branches, 0, strict)


def _after_the_checks(result: Any) -> Any:
    if isinstance(result, Operation):
        return group(result)
    return None if result is None else identity(result)


def _checked_pairs(given: Any) -> list[tuple[Any, Branch]]:
    pairs = list(given.items() if isinstance(given, Mapping) else given)
    if not pairs:
        raise ValueError("case needs at least one pair of a predicate and a function")
    for pair in pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2 or not callable(pair[1]):
            raise TypeError(f"case takes pairs of a predicate and a function; got {pair!r}")
        if not is_tensor(pair[0]) or pair[0].dtype is not dtypes.bool:
            raise TypeError(f"a predicate must be a bool tensor; got {pair[0]!r}")
    return sorted(pairs, key=lambda pair: pair[0].name) if isinstance(given, Mapping) else pairs


def _choose(index: Tensor, branches: Sequence[Branch], first: int, strict: bool) -> Any:
    """Build `branches[index - first]` by halving, since `cond` nests only so deep."""
    if len(branches) == 1:
        return branches[0]()
    half = len(branches) // 2
    return cond(
        index < first + half,
        lambda: _choose(index, branches[:half], first, strict),
        lambda: _choose(index, branches[half:], first + half, strict),
        strict,
    )
