"""`variable_scope`: the name prefix and the defaults that `get_variable` uses."""

import contextlib
import copy
import dataclasses
import enum
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from graphspan.graph.defaults import GraphKeys, get_default_graph, graph_of
from graphspan.graph.types import dtypes
from graphspan.ops.base.unsupported import warn_if_set
from graphspan.ops.variables.partitioned import Partitioner
from graphspan.ops.variables.reusable import reusable_contextmanager
from graphspan.ops.variables.variable import Variable


class Reuse(enum.Enum):
    """The value of `reuse` that is neither True nor False."""

    AUTO_REUSE = enum.auto()


# For `reuse`: share a variable if it exists, and make it if it does not.
AUTO_REUSE = Reuse.AUTO_REUSE


@dataclasses.dataclass(eq=False)
class VariableScope:
    """The name prefix and the defaults that `get_variable` uses. `variable_scope` makes these."""

    reuse: bool | Reuse = False
    name: str = ""
    initializer: Any = None
    regularizer: Callable[[Variable], Any] | None = None
    custom_getter: Callable[..., Any] | None = None
    original_name_scope: str = ""
    dtype: dtypes.DType = dtypes.float32
    constraint: Callable[..., Any] | None = None
    partitioner: Partitioner | None = None

    def reuse_variables(self) -> None:
        """From now on, make `get_variable` in this scope return existing variables."""
        self.reuse = True

    def set_initializer(self, initializer: Any) -> None:
        """Change the default initializer."""
        self.initializer = initializer

    def set_regularizer(self, regularizer: Callable[[Variable], Any] | None) -> None:
        """Change the default regularizer."""
        self.regularizer = regularizer

    def set_partitioner(self, partitioner: Partitioner | None) -> None:
        """Change the default partitioner."""
        self.partitioner = partitioner

    def set_caching_device(self, caching_device: Any) -> None:
        """Warn: a step fetches a variable once for each device that reads it, without a cache."""
        warn_if_set(caching_device=caching_device)

    def set_custom_getter(self, custom_getter: Callable[..., Any] | None) -> None:
        """Change the function that `get_variable` goes through."""
        self.custom_getter = custom_getter

    def set_dtype(self, dtype: Any) -> None:
        """Change the default dtype."""
        self.dtype = dtypes.as_dtype(dtype)

    def get_collection(self, name: Any) -> list[Any]:
        """The items of a collection whose names are inside this scope."""
        return get_default_graph().get_collection(name, f"{self.name}/" if self.name else None)

    def global_variables(self) -> list[Variable]:
        """The global variables inside this scope."""
        return self.get_collection(GraphKeys.GLOBAL_VARIABLES)

    def local_variables(self) -> list[Variable]:
        """The local variables inside this scope."""
        return self.get_collection(GraphKeys.LOCAL_VARIABLES)

    def trainable_variables(self) -> list[Variable]:
        """The trainable variables inside this scope."""
        return self.get_collection(GraphKeys.TRAINABLE_VARIABLES)

    def _full_name(self, name: str) -> str:
        return f"{self.name}/{name}" if self.name else name


class _OpenScopes(threading.local):
    """One thread's current scope in one graph."""

    def __init__(self) -> None:
        self.current = VariableScope()
        # By a scope's name, the scopes opened directly in it: a `default_name` avoids those.
        self.children: dict[str, set[str]] = {}


def get_variable_scope() -> VariableScope:
    """The innermost open variable scope."""
    return get_default_graph()._state(_OpenScopes).current


@reusable_contextmanager
def variable_scope(
    name_or_scope: str | VariableScope | None,
    default_name: str | None = None,
    values: Iterable[Any] | None = None,
    initializer: Any = None,
    regularizer: Callable[[Variable], Any] | None = None,
    caching_device: Any = None,
    partitioner: Any = None,
    custom_getter: Callable[..., Any] | None = None,
    reuse: bool | Reuse | None = None,
    dtype: Any = None,
    use_resource: bool | None = None,
    constraint: Callable[..., Any] | None = None,
    auxiliary_name_scope: bool = True,
) -> Iterator[VariableScope]:
    """Prefix the names that `get_variable` uses, set its defaults, and yield the scope.

    A name nests in the current scope and inherits from it, `reuse` too. A `VariableScope` is
    entered as it is, from anywhere. With None, `default_name` is made unique. A name scope is
    opened as well, unless `auxiliary_name_scope` is False.
    """
    warn_if_set(caching_device=caching_device, use_resource=use_resource)
    if reuse not in (True, False, None, AUTO_REUSE):
        raise ValueError(f"reuse must be True, False, None or AUTO_REUSE; got {reuse!r}")
    graph = graph_of(values or ())
    scopes = graph._state(_OpenScopes)
    outer = scopes.current
    if isinstance(name_or_scope, VariableScope):
        scope = copy.copy(name_or_scope)
        label = scope.name.rpartition("/")[2]
        children_after = set(scopes.children.get(scope.name, ()))
    else:
        label = _label(name_or_scope, default_name, reuse)
        name = outer._full_name(label)
        siblings = scopes.children.setdefault(outer.name, set())
        name = _unused(name, siblings) if name_or_scope is None else name
        siblings.add(name)
        scope = dataclasses.replace(outer, name=name)
        children_after = set()
    scope.reuse = reuse or scope.reuse
    scope.initializer = scope.initializer if initializer is None else initializer
    scope.regularizer = regularizer or scope.regularizer
    scope.custom_getter = _chain(custom_getter, scope.custom_getter)
    scope.dtype = scope.dtype if dtype is None else dtypes.as_dtype(dtype)
    scope.constraint = constraint or scope.constraint
    scope.partitioner = partitioner or scope.partitioner

    with graph.as_default(), contextlib.ExitStack() as stack:
        if auxiliary_name_scope and label:
            stack.enter_context(graph.name_scope(label))
        if not isinstance(name_or_scope, VariableScope):
            prefix = graph.get_name_scope()
            scope.original_name_scope = prefix and f"{prefix}/"
        scopes.current = scope
        try:
            yield scope
        finally:
            scopes.current = outer
            # Entering the scope again must give its unnamed children the same names again.
            scopes.children[scope.name] = children_after


def _label(name: Any, default_name: str | None, reuse: Any) -> str:
    if name is None and reuse:
        raise ValueError("reuse needs a scope's name: default_name always opens a new scope")
    label = default_name if name is None else name
    if not isinstance(label, str):
        raise TypeError(f"a variable scope needs a name, a scope or a default_name; got {label!r}")
    return label


def _unused(name: str, used: set[str]) -> str:
    candidate, suffix = name, 0
    while candidate in used:
        suffix += 1
        candidate = f"{name}_{suffix}"
    return candidate


def _chain(
    inner: Callable[..., Any] | None, outer: Callable[..., Any] | None
) -> Callable[..., Any] | None:
    """A custom getter in which `inner` gets its variables through `outer`."""
    if inner is None or outer is None:
        return inner or outer
    return lambda getter, *args, **kwargs: inner(functools.partial(outer, getter), *args, **kwargs)
