"""Ops that read, write or find elements by index."""

import math
from typing import Any

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.converters.sources import diagonals
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.values import (
    along,
    as_tensor,
    axis_of,
    counting,
    dim,
    dims,
    flat,
    moved,
    of_one_rank,
    product,
    rank,
    scalar,
    shape,
    wrapped,
)
from graphspan.ops.array import joining, rearranging, shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.array.creation import ones_like, zeros
from graphspan.ops.base.core import add_node, emit
from graphspan.ops.indexing.gathering import gather, gather_nd
from graphspan.ops.indexing.rows import DistinctRows, put_rows
from graphspan.ops.math import ranges
from graphspan.ops.math.elementwise.logic import not_equal
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.reductions import reduce_prod
from graphspan.ops.math.sorting import extremes
from graphspan.ops.nn.suppression import NonMaxSuppression

_UFUNCS = {"none": None, "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


@converts("Gather")
def _gather(call: Call, x: Tensor, indices: Tensor) -> Tensor:
    axis = call["axis"]
    return gather(x, wrapped(indices, lambda: dim(x, axis)), axis=axis)


@converts("GatherElements")
def _gather_elements(call: Call, x: Tensor, indices: Tensor) -> Tensor:
    return _take_along(x, indices, call["axis"])


def _take_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    x, indices = of_one_rank(x, indices)
    picks = moved(wrapped(indices, lambda: dim(x, axis)), axis, -1)
    rows = moved(x, axis, -1)[tuple(slice(length) for length in dims(picks)[:-1])]
    return moved(gather(rows, picks, batch_dims=rank(picks) - 1), -1, axis)


@converts("GatherND")
def _gather_nd(call: Call, x: Tensor, indices: Tensor) -> Tensor:
    return _take_at(x, indices, call.get("batch_dims", 0))


def _take_at(x: Tensor, indices: Tensor, batch: int = 0) -> Tensor:
    indices = wrapped(indices, lambda: shape(x)[batch : batch + dim(indices, -1)])
    return gather_nd(x, indices, batch_dims=batch)


def _places(lengths: list[Any]) -> Tensor:
    """A tensor of this shape that holds each element's position in row-major order."""
    return shapes.reshape(counting(product(lengths)), lengths)


@converts("Scatter", "ScatterElements")
def _scatter_elements(call: Call, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    x, indices, updates = of_one_rank(x, indices, updates)
    places = _take_along(_places(dims(x)), indices, call["axis"])
    return shapes.reshape(_put(call, flat(x), flat(places), flat(updates)), shape(x))


@converts("ScatterND")
def _scatter_nd(call: Call, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    depth = dim(indices, -1)
    if x.spec.shape is None or not isinstance(depth, int):
        lead, width = shape(x)[:depth], reduce_prod(shape(x)[depth:])
        count = reduce_prod(lead)
        places = flat(_take_at(shapes.reshape(counting(count), lead), indices))
        updates = shapes.reshape(updates, [dim(places, 0), width])
        result = _put(call, shapes.reshape(x, [count, width]), places, updates)
        return shapes.reshape(result, shape(x))
    lengths = dims(x)
    places, row = flat(_take_at(_places(lengths[:depth]), indices)), lengths[depth:]
    rows = shapes.reshape(x, [product(lengths[:depth]), *row])
    result = _put(call, rows, places, shapes.reshape(updates, [dim(places, 0), *row]))
    return shapes.reshape(result, lengths)


def _put(call: Call, x: Tensor, places: Tensor, updates: Tensor) -> Tensor:
    reduction = call.choice("reduction", *_UFUNCS, "mean")
    if reduction != "mean":
        return put_rows(x, places, updates, _UFUNCS[reduction])
    integer = dtypes.uint64 if x.dtype.is_unsigned else dtypes.int64
    dtype = dtypes.float64 if x.dtype.is_floating else integer
    total = put_rows(cast(x, dtype), places, cast(updates, dtype), "add")
    count = put_rows(ones_like(x, dtype), places, ones_like(updates, dtype), "add")
    return cast(total / count if x.dtype.is_floating else total // count, x.dtype)


@converts("TensorScatter")
def _update_cache(call: Call, cache: Tensor, update: Tensor, starts: Any = None) -> Tensor:
    cache, update = of_one_rank(cache, update)
    axis = axis_of(cache, call["axis"])
    cache, update = moved(cache, axis, 1), moved(update, axis, 1)
    batch, length, *row = dims(cache)
    steps = (
        counting(dim(update, 1)) + (zeros([batch], "int64") if starts is None else starts)[:, None]
    )
    if call.choice("mode", "linear", "circular") == "circular":
        steps %= length
    places = flat(gather(_places([batch, length]), steps, batch_dims=1))
    rows, updates = (shapes.reshape(x, [-1, *row]) for x in (cache, update))
    return moved(shapes.reshape(put_rows(rows, places, updates), shape(cache)), 1, axis)


@converts("Compress")
def _compress(call: Call, x: Tensor, condition: Tensor) -> Tensor:
    axis = call.get("axis")
    return gather(flat(x) if axis is None else x, where_v2(condition)[:, 0], axis=axis or 0)


@converts("NonZero")
def _nonzero(call: Call, x: Tensor) -> Tensor:
    return shapes.transpose(where_v2(not_equal(x, "") if x.dtype is dtypes.string else x))


@converts("OneHot")
def _one_hot(call: Call, indices: Tensor, depth: Tensor, values: Tensor) -> Tensor:
    count = cast(scalar(depth), dtypes.int64)
    indices = wrapped(cast(indices, dtypes.int64), lambda: count)
    axis = call["axis"] % (rank(indices) + 1) if call["axis"] < -1 else call["axis"]
    return ranges.one_hot(indices, count, values[1], values[0], axis)


@converts("Trilu")
def _triangle(call: Call, x: Tensor, k: Tensor | None = None) -> Tensor:
    above, limit = diagonals(dim(x, -2), dim(x, -1)), 0 if k is None else scalar(k)
    return where_v2(above >= limit if call["upper"] else above <= limit, x, zeros([], x.dtype))


@converts("ReverseSequence")
def _reverse_sequence(call: Call, x: Tensor, lengths: Tensor) -> Tensor:
    if {call["batch_axis"], call["time_axis"]} != {0, 1}:
        raise ValueError("batch_axis and time_axis must be 0 and 1, in either order")
    return reversed_in_time(x, lengths, call["batch_axis"])


def reversed_in_time(x: Tensor, lengths: Tensor | None, batch_axis: int = 1) -> Tensor:
    """`x` with the first `lengths[i]` steps of sequence `i` reversed. Time is the other of 0, 1."""
    if lengths is None:
        return rearranging.reverse(x, [1 - batch_axis])
    x = moved(x, batch_axis, 0)
    steps, ends = counting(dim(x, 1)), along(cast(lengths, dtypes.int64), 0, 2)
    picks = where_v2(steps < ends, ends - 1 - steps, steps)
    return moved(gather(x, picks, batch_dims=1), 0, batch_axis)


@converts("TopK")
def _top_k(call: Call, x: Tensor, k: Tensor | None = None) -> list[Tensor]:
    count = call["k"] if k is None else scalar(k)
    return list(extremes(x, count, call["axis"], call.get("largest", True), dtypes.int64))


@converts("Unique")
def _unique(call: Call, x: Tensor) -> list[Tensor]:
    x, axis = (flat(x), 0) if call.get("axis") is None else (x, call["axis"])
    found = add_node(DistinctRows(bool(call["sorted"])), [moved(x, axis, 0)]).outputs
    return [gather(x, found[0], axis=axis), *found]


@converts("NonMaxSuppression")
def _suppress(call: Call, boxes: Tensor, scores: Tensor, *given: Tensor | None) -> Tensor:
    defaults = as_tensor(0), as_tensor(0, boxes.dtype), as_tensor(-math.inf, scores.dtype)
    pairs = zip([*given, None, None, None], defaults, strict=False)
    limits = [default if limit is None else scalar(limit) for limit, default in pairs]
    if call["center_point_box"]:
        centres, halves = boxes[..., :2], boxes[..., 2:] / 2
        boxes = joining.concat([centres - halves, centres + halves], -1)
    return emit(NonMaxSuppression(), boxes, scores, *limits)
