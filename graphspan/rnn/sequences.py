"""Batches of sequences whose lengths differ."""

from typing import Any

from graphspan.graph.defaults import control_dependencies, device, name_scope
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.base.core import convert_to_tensor, identity
from graphspan.ops.base.rules import check_rank
from graphspan.ops.control.checks import Assert
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.ranges import range as range_of
from graphspan.ops.math.reductions import reduce_all


def checked_lengths(lengths: Any, batch_size: Any, role: str) -> Tensor:
    """As a vector of int32. A step fails unless it has one for each example."""
    tensor = cast(convert_to_tensor(lengths, name=role), dtypes.int32)
    check_rank(tensor.spec.shape, 1, role)
    words = [f"{role} needs a length for each of", batch_size, "examples; it has the shape"]
    fits = reduce_all(equal(shapes.shape(tensor), batch_size))
    with device("/cpu:0"):
        check = Assert(fits, [*words, shapes.shape(tensor)])
    with control_dependencies([check]):
        return identity(tensor)


def moved_first(x: Tensor, first: int, second: int, back: bool = False) -> Tensor:
    """`x` with these two axes in front, or with `back` the other way round."""
    rank = x.spec.rank
    if rank is None or first == second or not (0 <= first < rank and 0 <= second < rank):
        raise ValueError(
            f"sequences need a known rank, with the batch and time along axes {first} and "
            f"{second}; {x.name!r} is {x.spec}"
        )
    order = [first, second, *(axis for axis in range(rank) if axis not in (first, second))]
    if order == sorted(order):
        return x
    return shapes.transpose(x, [order.index(axis) for axis in range(rank)] if back else order)


def reverse_sequence(
    input: Any,
    seq_lengths: Any,
    seq_axis: int | None = None,
    batch_axis: int | None = None,
    name: str | None = None,
    seq_dim: int | None = None,
    batch_dim: int | None = None,
) -> Tensor:
    """Reverse the first `seq_lengths[i]` items along `seq_axis`, for each `i` of `batch_axis`."""
    time_axis = seq_dim if seq_axis is None else seq_axis
    if time_axis is None:
        raise TypeError("reverse_sequence needs a seq_axis")
    axes = batch_axis or batch_dim or 0, time_axis
    with name_scope(name, "ReverseSequence", [input, seq_lengths]) as scope:
        x = convert_to_tensor(input, name="input")
        rows = moved_first(x, *axes)
        size = shapes.shape(rows)
        lengths = shapes.expand_dims(checked_lengths(seq_lengths, size[0], "seq_lengths"), 1)
        times = range_of(size[1])
        places = where_v2(times < lengths, lengths - 1 - times, times)
        result = identity(
            moved_first(gather(rows, places, axis=1, batch_dims=1), *axes, True), scope
        )
        result.set_shape(x.shape)
        return result
