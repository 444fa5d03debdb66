"""Listing the variables of a graph, and initialising or checking many at once."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from graphspan.graph.defaults import GraphKeys, get_collection, name_scope
from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.joining import stack
from graphspan.ops.array.shapes import rank
from graphspan.ops.base.core import emit, group, identity
from graphspan.ops.state.variable_ops import is_variable_initialized
from graphspan.ops.variables.variable import Variable


def global_variables(scope: str | None = None) -> list[Variable]:
    """The default graph's global variables; with `scope`, those whose name starts with it."""
    return get_collection(GraphKeys.GLOBAL_VARIABLES, scope)


def local_variables(scope: str | None = None) -> list[Variable]:
    """The variables that were made with `collections=[GraphKeys.LOCAL_VARIABLES]`."""
    return get_collection(GraphKeys.LOCAL_VARIABLES, scope)


def trainable_variables(scope: str | None = None) -> list[Variable]:
    """The variables that optimizers update by default."""
    return get_collection(GraphKeys.TRAINABLE_VARIABLES, scope)


def variables_initializer(var_list: Iterable[Variable], name: str = "init") -> Operation:
    """An operation that gives each of these variables its initial value."""
    return group([variable.initializer for variable in as_variables(var_list)], name=name)


def global_variables_initializer() -> Operation:
    """An operation that initialises the global variables made so far."""
    return variables_initializer(global_variables())


def local_variables_initializer() -> Operation:
    """An operation that initialises the local variables made so far."""
    return variables_initializer(local_variables())


def tables_initializer(name: str = "init_all_tables") -> Operation:
    """An operation that runs those in `GraphKeys.TABLE_INITIALIZERS`, as a `Scaffold` does.

    graphspan has no lookup tables, so it does nothing unless the program has added something
    there, such as an iterator's `initializer`.
    """
    return group(get_collection(GraphKeys.TABLE_INITIALIZERS), name=name)


def as_variables(var_list: Iterable[Any]) -> list[Variable]:
    """Return `var_list` as a list. Raises TypeError unless it holds only variables."""
    if isinstance(var_list, Variable):
        raise TypeError(f"expected a list of variables; put {var_list.name!r} in one")
    variables = list(var_list)
    for item in variables:
        if not isinstance(item, Variable):
            raise TypeError(f"expected a variable, from Variable() or get_variable(); got {item!r}")
    return variables


@register_op("UninitializedNames")
class UninitializedNames(Op):
    """The `names` whose input, one bool for each, is false."""

    names: tuple[bytes, ...]

    cpu_only = True

    def infer(self, *initialized: Spec) -> Spec:
        return Spec(dtypes.string, (None,))

    def kernel(self, xp: ArrayModule, *initialized: Array) -> Array:
        pairs = zip(self.names, initialized, strict=True)
        return np.array([name for name, ready in pairs if not ready], object)


def report_uninitialized_variables(
    var_list: Iterable[Variable] | None = None, name: str = "report_uninitialized_variables"
) -> Tensor:
    """The names of the variables that have no value; by default, of the global and local ones."""
    variables = global_variables() + local_variables() if var_list is None else var_list
    variables = as_variables(variables)
    with name_scope(name, values=variables) as scope:
        op = UninitializedNames(tuple(variable.op.name.encode() for variable in variables))
        return emit(op, *map(is_variable_initialized, variables), name=scope)


def assert_variables_initialized(var_list: Iterable[Variable] | None = None) -> Tensor | None:
    """A tensor that fails the step with FailedPreconditionError if a variable has no value.

    It holds their ranks, or is None without variables. The default is the global and local ones.
    """
    variables = global_variables() + local_variables() if var_list is None else var_list
    ranks = []
    for variable in as_variables(variables):
        with variable.graph.colocate_with(variable, ignore_existing=True):
            value = identity(variable)
            # A known rank is a constant, which would not read the variable.
            with variable.graph.control_dependencies([value]):
                ranks.append(rank(value))
    if not ranks:
        return None
    return ranks[0] if len(ranks) == 1 else stack(ranks)
