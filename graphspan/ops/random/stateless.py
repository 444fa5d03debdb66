"""Random tensors that follow from their seed alone, however they are placed or sharded."""

from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.base.arguments import convert_indices
from graphspan.ops.base.core import convert_to_tensor, emit
from graphspan.ops.base.rules import FLOAT, check_kind
from graphspan.ops.math.elementwise.arithmetic import add
from graphspan.ops.random import parts
from graphspan.ops.random.distributions import is_number


def stateless_uniform(
    shape: Any,
    seed: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Like `uniform`, but the same for the same `seed`: two integers, or a tensor of two."""
    dtype = dtypes.as_dtype(dtype)
    if dtype.is_integer and maxval is None:
        raise ValueError(f"stateless_uniform needs maxval to make {dtype.name} values")
    with name_scope(name, "stateless_random_uniform", [shape, seed, minval, maxval]) as scope:
        if (
            not dtype.is_integer
            and is_number(minval, 0)
            and (maxval is None or is_number(maxval, 1))
        ):
            return _draw(parts.UNIFORM, dtype, shape, seed, scope)
        low = convert_to_tensor(minval, dtype, "min")
        high = convert_to_tensor(1 if maxval is None else maxval, dtype, "max")
        if dtype.is_integer:
            return _draw(parts.INTEGERS, dtype, shape, seed, scope, low, high)
        return add(_draw(parts.UNIFORM, dtype, shape, seed, None) * (high - low), low, scope)


def stateless_normal(
    shape: Any,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Like `normal`, but the same for the same `seed`: two integers, or a tensor of two."""
    with name_scope(name, "stateless_random_normal", [shape, seed, mean, stddev]) as scope:
        return _scaled(parts.NORMAL, dtypes.as_dtype(dtype), shape, seed, mean, stddev, scope)


def stateless_truncated_normal(
    shape: Any,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Like `stateless_normal`, but no value is more than two `stddev` from the mean."""
    with name_scope(name, "stateless_truncated_normal", [shape, seed, mean, stddev]) as scope:
        return _scaled(parts.TRUNCATED, dtypes.as_dtype(dtype), shape, seed, mean, stddev, scope)


def _scaled(
    kind: str, dtype: dtypes.DType, shape: Any, seed: Any, mean: Any, stddev: Any, scope: str
) -> Tensor:
    if is_number(mean, 0) and is_number(stddev, 1):
        return _draw(kind, dtype, shape, seed, scope)
    spread = _draw(kind, dtype, shape, seed, None) * convert_to_tensor(stddev, dtype, "stddev")
    return add(spread, convert_to_tensor(mean, dtype, "mean"), scope)


def _draw(
    kind: str, dtype: dtypes.DType, shape: Any, seed: Any, name: str | None, *bounds: Tensor
) -> Tensor:
    if kind != parts.INTEGERS:
        check_kind(FLOAT, dtype, "the result")
    given = convert_to_tensor(seed, name="seed"), convert_indices(shape, "shape")
    return emit(parts.StatelessRandom(kind, dtype), *given, *bounds, name=name or "draw")
