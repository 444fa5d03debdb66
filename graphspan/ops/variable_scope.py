"""`get_variable` and `variable_scope`: making variables by name, and sharing them."""

import contextlib
import copy
import dataclasses
import enum
import functools
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from graphspan.graph import dtypes
from graphspan.graph.defaults import GraphKeys, get_default_graph, graph_of, init_scope
from graphspan.graph.spec import Spec, compatible, format_shape
from graphspan.graph.tensor_shape import TensorShape, as_shape
from graphspan.graph.values import constant_array
from graphspan.ops.core import convert_to_tensor, is_tensor
from graphspan.ops.initializers import GlorotUniform, Zeros
from graphspan.ops.partitioned import PartitionedVariable, Partitioner, PartitionInfo, plan_shards
from graphspan.ops.reusable import reusable_contextmanager
from graphspan.ops.unsupported import warn_if_set
from graphspan.ops.variables import SaveSliceInfo, Variable, graph_state


class _Reuse(enum.Enum):
    AUTO_REUSE = enum.auto()


# For `reuse`: share a variable if it exists, and make it if it does not.
AUTO_REUSE = _Reuse.AUTO_REUSE


@dataclasses.dataclass(eq=False)
class VariableScope:
    """The name prefix and the defaults that `get_variable` uses. `variable_scope` makes these."""

    reuse: bool | _Reuse = False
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


class _SharedVariables(dict[str, Variable | PartitionedVariable]):
    """What `get_variable` has made in one graph, by full name."""


class _OpenScopes(threading.local):
    """One thread's current scope in one graph."""

    def __init__(self) -> None:
        self.current = VariableScope()
        # By a scope's name, the scopes opened directly in it: a `default_name` avoids those.
        self.children: dict[str, set[str]] = {}


def get_variable_scope() -> VariableScope:
    """The innermost open variable scope."""
    return graph_state(get_default_graph(), _OpenScopes).current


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
    reuse: bool | _Reuse | None = None,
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
    scopes = graph_state(graph, _OpenScopes)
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


def get_variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Callable[[Variable], Any] | None = None,
    trainable: bool | None = None,
    collections: Iterable[Any] | None = None,
    caching_device: Any = None,
    partitioner: Any = None,
    validate_shape: bool = True,
    use_resource: bool | None = None,
    custom_getter: Callable[..., Any] | None = None,
    constraint: Callable[..., Any] | None = None,
    synchronization: Any = None,
    aggregation: Any = None,
) -> Any:
    """Make the variable `name` in the current variable scope, or return it if the scope reuses.

    `initializer` is a value, or a function of shape and dtype; the default is Glorot uniform for
    floats and zeros for the rest. The result of `regularizer(variable)` joins the collection
    `GraphKeys.REGULARIZATION_LOSSES`. `custom_getter(getter, name, **options)` can replace the
    result. With a `partitioner`, all but a scalar is a `PartitionedVariable`. Raises ValueError if
    the variable exists without reuse, or is missing with it.
    """
    warn_if_set(
        caching_device=caching_device,
        use_resource=use_resource,
        synchronization=synchronization,
        aggregation=aggregation,
    )
    if not isinstance(name, str) or not name:
        raise ValueError(f"get_variable needs a name; got {name!r}")
    scope = get_variable_scope()
    initializer = scope.initializer if initializer is None else initializer
    if dtype is None and (initializer is None or callable(initializer)):
        dtype = scope.dtype
    custom_getter = custom_getter or scope.custom_getter
    getter = _get if custom_getter is None else functools.partial(custom_getter, _get)
    return getter(
        scope._full_name(name),
        shape=shape,
        dtype=None if dtype is None else dtypes.as_dtype(dtype),
        initializer=initializer,
        regularizer=regularizer or scope.regularizer,
        reuse=scope.reuse,
        trainable=trainable is None or trainable,
        collections=collections,
        partitioner=partitioner or scope.partitioner,
        validate_shape=validate_shape,
        constraint=constraint or scope.constraint,
    )


def get_local_variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Callable[[Variable], Any] | None = None,
    trainable: bool = False,
    collections: Iterable[Any] | None = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """`get_variable`, for a variable that is among the local ones and is never trainable."""
    warn_if_set(trainable=trainable or None)
    keys = [*(collections or ()), GraphKeys.LOCAL_VARIABLES]
    return get_variable(name, shape, dtype, initializer, regularizer, False, keys, *args, **kwargs)


def _get(
    name: str,
    shape: Any = None,
    dtype: Any = dtypes.float32,
    initializer: Any = None,
    regularizer: Callable[[Variable], Any] | None = None,
    reuse: bool | _Reuse | None = None,
    partitioner: Partitioner | None = None,
    **options: Any,
) -> Variable | PartitionedVariable:
    graph = get_default_graph()
    shared = graph_state(graph, _SharedVariables)
    if name in shared:
        _check_sharing(name, shared[name], shape, dtype, reuse)
        return shared[name]
    if reuse and reuse is not AUTO_REUSE:
        raise ValueError(
            f"variable {name!r} does not exist, or was not made by get_variable; "
            "use reuse=AUTO_REUSE to make it where it is missing"
        )
    if partitioner is not None:
        if initializer is not None and not callable(initializer):
            if not is_tensor(initializer):
                initializer = constant_array(initializer, dtype and dtypes.as_dtype(dtype))
            dims, dtype = TensorShape(initializer.shape).merge_with(shape), initializer.dtype
        else:
            dims = TensorShape(shape)
        if dims.rank != 0:
            make = functools.partial(_make, dtype=dtype, regularizer=regularizer, **options)
            shared[name] = _partitioned(name, dims, dtype, initializer, partitioner, make)
            return shared[name]
    initial_value = _initial_value(name, shape, dtype, initializer)
    return _make(name, shape, initial_value, dtype, regularizer, **options)


def _partitioned(
    name: str,
    shape: TensorShape,
    dtype: Any,
    initializer: Any,
    partitioner: Partitioner,
    make: Callable[..., Variable],
) -> PartitionedVariable:
    if not shape.is_fully_defined():
        raise ValueError(f"the partitioned variable {name!r} needs a known shape; got {shape}")
    dims = [int(dim) for dim in shape]
    partitions, boxes = plan_shards(name, dims, dtypes.as_dtype(dtype), partitioner)
    shards = []
    for index, box in enumerate(boxes):
        part = f"{name}/part_{index}"
        shards.append(make(part, box.var_shape, _shard_value(box, dtype, initializer)))
        shards[-1]._save_slice_info = box
    return PartitionedVariable(name, shards, partitions)


def _shard_value(box: SaveSliceInfo, dtype: Any, initializer: Any) -> Any:
    """Return what `Variable` takes for one shard."""
    key = tuple(slice(at, at + size) for at, size in zip(*box[2:], strict=True))
    if isinstance(initializer, np.ndarray):
        return initializer[key]
    if is_tensor(initializer):
        return lambda: initializer[key]
    info = PartitionInfo(box.full_shape, box.var_offset)
    value = _initial_value(box.full_name, box.var_shape, dtype, initializer, info)
    # A function without arguments can only build the whole value.
    return (lambda: convert_to_tensor(value(), dtype)[key]) if value is initializer else value


def _make(
    name: str,
    shape: Any,
    initial_value: Any,
    dtype: Any,
    regularizer: Callable[[Variable], Any] | None,
    **options: Any,
) -> Variable:
    graph = get_default_graph()
    with graph.name_scope(None):
        variable = graph_state(graph, _SharedVariables)[name] = Variable(
            initial_value, name=name, dtype=dtype, expected_shape=shape, **options
        )
    if regularizer is not None:
        with init_scope(), graph.colocate_with(variable), graph.name_scope(f"{name}/Regularizer/"):
            loss = regularizer(variable)
        if loss is not None:
            graph.add_to_collection(GraphKeys.REGULARIZATION_LOSSES, loss)
    return variable


def _check_sharing(
    name: str, variable: Variable | PartitionedVariable, shape: Any, dtype: Any, reuse: Any
) -> None:
    if not reuse:
        first = variable if isinstance(variable, Variable) else next(iter(variable))
        file, line = first.op._origin
        raise ValueError(
            f"variable {name!r} already exists, made at {file}:{line}; "
            "to share it, set reuse=True or reuse=AUTO_REUSE in its variable_scope"
        )
    spec, wanted = Spec(variable.dtype, as_shape(variable.shape)), as_shape(shape)
    if not compatible(wanted, spec.shape):
        raise ValueError(f"cannot share {name!r} with shape {format_shape(wanted)}: it is {spec}")
    if dtype is not None and spec.dtype != dtype:
        raise ValueError(f"cannot share {name!r} with dtype {dtype}: it is {spec}")


def _initial_value(
    name: str, shape: Any, dtype: Any, initializer: Any, info: PartitionInfo | None = None
) -> Any:
    """Return what `Variable` takes: a value, or a function without arguments."""
    if initializer is None:
        initializer = GlorotUniform if dtypes.as_dtype(dtype).is_floating else Zeros
    if not callable(initializer):
        if shape is not None:
            raise ValueError(f"the initializer of {name!r} is a value, so leave out the shape")
        return initializer
    if isinstance(initializer, type):
        initializer = initializer()
    parameters = inspect.signature(initializer).parameters
    if not parameters:
        return initializer
    dims = TensorShape(shape)
    if not dims.is_fully_defined():
        raise ValueError(f"the new variable {name!r} needs a fully known shape; got {dims}")
    extra = {"partition_info": info} if "partition_info" in parameters else {}
    return functools.partial(initializer, dims.as_list(), dtype=dtype, **extra)
