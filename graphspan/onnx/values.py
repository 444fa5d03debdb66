"""What converters know of values and shapes while they build.

A `Dim` is a plain integer where it is known, and otherwise an int64 scalar tensor. Python's
operators work on both, so one formula serves static and dynamic shapes.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from graphspan.graph.tensor import Tensor, assume_spec
from graphspan.graph.types import dtypes
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast, widen
from graphspan.ops.base.core import constant, convert_to_tensor, placeholder
from graphspan.ops.base.rules import normalize_axis
from graphspan.ops.math import ranges
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.selection import where_v2

Dim = Any

_RANKS = range(9)


class UnknownShapeError(ValueError):
    """A converter needs the rank of `tensor`, or its length if it is a vector.

    `open_shapes.py` catches this, and converts the node for each of the `possible` shapes.
    """

    def __init__(self, tensor: Tensor, counts: Iterable[int] = _RANKS) -> None:
        unranked = tensor.spec.shape is None
        super().__init__(f"the {'rank' if unranked else 'length'} of {tensor.name!r} is unknown")
        self.tensor = tensor
        self.possible = [(None,) * count if unranked else (count,) for count in counts]


def known(x: Tensor) -> Any:
    """The array of a small tensor that follows from constants, or else None."""
    value = x.spec.value
    return None if value is None or value.dtype != x.dtype.numpy else value


def rank(x: Tensor, possible: Iterable[int] = _RANKS) -> int:
    """The number of dimensions. `possible` are those to provide for if only a step knows it."""
    if x.spec.shape is None:
        raise UnknownShapeError(x, possible)
    return len(x.spec.shape)


def rank_of(x: Tensor) -> Dim:
    """The number of dimensions, for a converter that can leave it to the step."""
    return as_tensor(shapes.rank(x)) if x.spec.shape is None else len(x.spec.shape)


def size_of(x: Tensor) -> Dim:
    """The number of elements."""
    return shapes.size(x, out_type=dtypes.int64) if x.spec.size is None else x.spec.size


def of_rank(x: Tensor, count: int) -> Tensor:
    """`x`, for an op that takes only this rank. If it was unknown, each step checks it."""
    return shapes.ensure_shape(x, [None] * count) if x.spec.shape is None else x


def of_one_rank(*tensors: Tensor) -> list[Tensor]:
    """The inputs of an op that needs them to have one rank, so that any of them tells it."""
    ranks = [rank(x) for x in tensors if x.spec.shape is not None]
    return [of_rank(x, ranks[0]) if ranks else x for x in tensors]


def of_length(vector: Tensor, count: int | None) -> Tensor:
    """A vector whose length the op fixes, if `count` is given. Each step checks an unknown one."""
    is_news = vector.spec.size is None and count is not None
    return shapes.ensure_shape(vector, [count]) if is_news else vector


def axes_from(x: Tensor, first: int) -> Any:
    """The axes of `x` from `first` on: a list, or a tensor if only a step knows their number."""
    if first >= 0 and x.spec.shape is None:
        return ranges.range(first, shapes.rank(x))
    return list(range(first if first < 0 else first - rank(x), 0))


def axis_of(x: Tensor, axis: int) -> int:
    """An axis of `x`, counted from the front."""
    return axis if axis >= 0 and x.spec.shape is None else normalize_axis(axis, rank(x))


def shape(x: Tensor) -> Tensor:
    """The shape as an int64 vector."""
    return shapes.shape(x, out_type=dtypes.int64)


def dim(x: Tensor, axis: int) -> Dim:
    """The length of one axis."""
    length = None if x.spec.shape is None else x.spec.shape[axis_of(x, axis)]
    return shape(x)[axis] if length is None else length


def dims(x: Tensor) -> list[Dim]:
    """The length of each axis."""
    rank(x)
    static = x.spec.shape or ()
    return items(shape(x)) if None in static else list(static)


def items(vector: Tensor, possible: Iterable[int] = _RANKS) -> list[Dim]:
    """The elements of an integer vector or scalar. `possible` are lengths, as for `rank`."""
    count, value = vector.spec.size, vector.spec.value
    if count is None:
        if rank(vector, (0, 1)) > 1:
            raise ValueError(f"{vector.name!r} must be a vector; got {vector.spec}")
        raise UnknownShapeError(vector, possible)
    found = [None] * count if value is None else value.reshape(-1).tolist()
    if None in found:
        vector = cast(vector if vector.spec.rank == 1 else flat(vector), dtypes.int64)
    return [vector[index] if n is None else int(n) for index, n in enumerate(found)]


def item(x: Tensor) -> Dim:
    """The one element of an integer tensor."""
    return items(x if x.spec.size == 1 else scalar(x))[0]


def is_static(values: Iterable[Any]) -> bool:
    """Whether all are plain numbers."""
    return not any(isinstance(value, Tensor) for value in values)


def as_tensor(value: Any, dtype: dtypes.DType = dtypes.int64) -> Tensor:
    """A number, a `Dim` or a list of them as a tensor of `dtype`."""
    if isinstance(value, Tensor):
        return cast(value, dtype)
    if isinstance(value, list | tuple) and not is_static(value):
        return convert_to_tensor([as_tensor(each, dtype) for each in value])
    return constant(np.asarray(value), dtype)


def product(factors: Sequence[Dim]) -> Dim:
    """The product of dimensions."""
    return functools.reduce(operator.mul, factors) if factors else 1


def larger(a: Dim, b: Dim) -> Dim:
    """The larger of two dimensions."""
    return max(a, b) if is_static([a, b]) else arithmetic.maximum(a, b)


def flat(x: Tensor) -> Tensor:
    """`x` as a vector."""
    return shapes.reshape(x, [-1])


def scalar(x: Tensor) -> Tensor:
    """The one element of `x`, with rank 0."""
    return x if x.spec.shape == () else shapes.reshape(x, [])


def along(vector: Tensor, axis: int, count: int) -> Tensor:
    """A vector shaped to broadcast along `axis` of a tensor with `count` dimensions."""
    trailing = count - 1 - normalize_axis(axis, count)
    return shapes.reshape(vector, [-1] + [1] * trailing) if trailing else vector


def along_axis_of(vector: Tensor, axis: int, x: Tensor) -> Tensor:
    """A vector shaped to broadcast along `axis` of `x`, whose rank need not be known.

    If `x` ends before that axis, the vector must have one element, and becomes a scalar.
    """
    if x.spec.shape is not None:
        return along(vector, axis, rank(x)) if axis < rank(x) else scalar(vector)
    is_first = equal(ranges.range(shapes.size(shape(x)[axis:])), 0)
    return shapes.reshape(vector, where_v2(is_first, -1, 1))


def moved(x: Tensor, source: int, target: int) -> Tensor:
    """`x` with the axis `source` moved to `target`."""
    if x.spec.shape is None and source != target:
        axes = ranges.range(shapes.rank(x))
        old, new = axes[source], axes[target]
        others = axes - cast(axes > new, axes.dtype)
        others += cast(others >= old, axes.dtype)
        return shapes.transpose(x, where_v2(equal(axes, new), old, others))
    if x.spec.shape is not None:
        source, target = axis_of(x, source), axis_of(x, target)
    if source == target:
        return x
    order = [axis for axis in range(rank(x)) if axis != source]
    order.insert(target, source)
    return shapes.transpose(x, order)


def wrapped(indices: Tensor, length: Callable[[], Any]) -> Tensor:
    """Indices with the negative ones counted from the end of `length()`."""
    value = known(indices)
    if value is not None and not (value < 0).any():
        return indices
    end = length()
    if value is not None and isinstance(end, int):
        return constant(np.where(value < 0, value + end, value))
    return where_v2(indices < 0, indices + as_tensor(end, indices.dtype), indices)


def floating(x: Tensor) -> Tensor:
    """`widen`, and float64 for anything that is not floating-point."""
    return widen(x) if x.dtype.is_floating else cast(x, dtypes.float64)


def plus(x: Tensor, bias: Tensor | None) -> Tensor:
    """The sum with an input that may be left out."""
    return x if bias is None else x + bias


def magnitude(x: Tensor) -> Tensor:
    """`abs`, also for unsigned integers."""
    return x if x.dtype.is_unsigned else arithmetic.abs(x)


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Apply `function` to a tensor, or to each tensor that makes up a sequence."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, tuple):
        return tuple(map_tensors(function, each) for each in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {name: map_tensors(function, field) for name, field in vars(value).items()}
        return dataclasses.replace(value, **fields)
    return value


def stand_in(x: Tensor) -> Tensor:
    """A placeholder in the default graph of which as much is known as of `x`."""
    result = placeholder(x.dtype)
    assume_spec(result, x.spec)
    return result


def counting(count: Dim) -> Tensor:
    """The int64 numbers from 0 up to `count`."""
    return ranges.range(as_tensor(count))
