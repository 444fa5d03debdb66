"""The variables that a cluster holds."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from graphspan.graph.types import dtypes
from graphspan.protocol import messages
from graphspan.protocol.client import ask_once


class VariableInfo(NamedTuple):
    """A variable that has a value on its task."""

    name: str
    task: str
    container: str
    dtype: dtypes.DType
    shape: tuple[int, ...]
    nbytes: int


def variable_names(variables: Iterable[Any] | None) -> list[str] | None:
    """The names that tasks know variables by, given variables or their names."""
    if variables is None:
        return None
    if isinstance(variables, str) or hasattr(variables, "op"):
        variables = [variables]
    names = [getattr(variable, "name", variable) for variable in variables]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"expected variables or their names; got {variables!r}")
    return [name.removesuffix(":0") for name in names]


def variable_infos(held: Iterable[messages.HeldVariable]) -> list[VariableInfo]:
    """From the master's reply, largest first."""
    infos = [
        VariableInfo(v.name, v.task, v.container, dtypes.as_dtype(v.dtype), v.shape, v.nbytes)
        for v in held
    ]
    return sorted(infos, key=lambda info: (-info.nbytes, info.name, info.task))


def cluster_variables(
    target: str, names: Iterable[Any] | None = None, *, free: bool = False
) -> list[VariableInfo]:
    """List the shared variables at `target`, or those named. With `free`, also free them."""
    return variable_infos(ask_once(target, messages.Variables(None, variable_names(names), free)))
