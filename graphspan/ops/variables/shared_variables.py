"""`get_variable`: making variables by name, and sharing them."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from graphspan.graph.defaults import GraphKeys, get_default_graph, init_scope
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec, compatible, format_shape
from graphspan.graph.types.tensor_shape import TensorShape, as_shape
from graphspan.graph.types.values import constant_array
from graphspan.ops.base.core import convert_to_tensor, is_tensor
from graphspan.ops.base.unsupported import warn_if_set
from graphspan.ops.variables.initializers import GlorotUniform, Zeros
from graphspan.ops.variables.partitioned import (
    PartitionedVariable,
    Partitioner,
    PartitionInfo,
    plan_shards,
)
from graphspan.ops.variables.variable import SaveSliceInfo, Variable
from graphspan.ops.variables.variable_scope import AUTO_REUSE, Reuse, get_variable_scope
from graphspan.sharding.mesh import Sharding


class _SharedVariables(dict[str, Variable | PartitionedVariable]):
    """What `get_variable` has made in one graph, by full name."""


class _OfferedVariables(dict[str, Variable]):
    """What `share_or_make` has made. A scope that reuses finds these, and others ignore them."""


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
    sharding: Sharding | None = None,
) -> Any:
    """Make the variable `name` in the current variable scope, or return it if the scope reuses.

    `initializer` is a value, or a function of shape and dtype; the default is Glorot uniform for
    floats and zeros for the rest. The result of `regularizer(variable)` joins the collection
    `GraphKeys.REGULARIZATION_LOSSES`. `custom_getter(getter, name, **options)` can replace the
    result. With a `partitioner`, all but a scalar is a `PartitionedVariable`. For `sharding`, see
    `Variable`. Raises ValueError if the variable exists without reuse, or is missing with it.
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
    if sharding is not None and partitioner is not None:
        raise ValueError(f"give {name!r} a sharding or a partitioner, not both")
    partitioner = None if sharding else partitioner or scope.partitioner
    # Shards are planned before a function has built its value, and so shown its dtype.
    if dtype is None and (_takes_dtype(initializer) or (callable(initializer) and partitioner)):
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
        partitioner=partitioner,
        validate_shape=validate_shape,
        constraint=constraint or scope.constraint,
        # A custom getter need not know of it.
        **({} if sharding is None else {"sharding": sharding}),
    )


def _takes_dtype(initializer: Any) -> bool:
    """False for a value, and for a function without arguments: those have a dtype of their own."""
    if initializer is None or isinstance(initializer, type):
        return True
    return callable(initializer) and bool(inspect.signature(initializer).parameters)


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
    reuse: bool | Reuse | None = None,
    partitioner: Partitioner | None = None,
    **options: Any,
) -> Variable | PartitionedVariable:
    graph = get_default_graph()
    shared = graph._state(_SharedVariables)
    if (existing := _existing(name, shape, dtype, reuse)) is not None:
        return existing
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


def share_or_make(name: str, spec: Spec, make: Callable[[], Variable]) -> Any:
    """`get_variable` for a caller that makes its own. Without reuse, `name` may be in use."""
    scope = get_variable_scope()
    name = scope._full_name(name)
    variable = _existing(name, spec.shape, spec.dtype, scope.reuse) if scope.reuse else None
    if variable is None:
        variable = make()
        get_default_graph()._state(_OfferedVariables).setdefault(name, variable)
    return variable


def _existing(
    name: str, shape: Any, dtype: Any, reuse: bool | Reuse | None
) -> Variable | PartitionedVariable | None:
    """The variable to share, or None if one is to be made."""
    graph = get_default_graph()
    variable = graph._state(_SharedVariables).get(name)
    if variable is None and reuse:
        variable = graph._state(_OfferedVariables).get(name)
    if variable is not None:
        _check_sharing(name, variable, shape, dtype, reuse)
    elif reuse and reuse is not AUTO_REUSE:
        raise ValueError(
            f"variable {name!r} does not exist, or was not made by get_variable; "
            "use reuse=AUTO_REUSE to make it where it is missing"
        )
    return variable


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
        variable = graph._state(_SharedVariables)[name] = Variable(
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
        raise ValueError(
            f"variable {name!r} already exists, made at {first.op._origin_text}; "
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
