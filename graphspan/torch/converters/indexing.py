"""Ops that read, write or find elements by index."""

import functools
import math
import operator
from typing import Any

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.scope import onnx_op
from graphspan.onnx.values import (
    Dim,
    axis_of,
    counting,
    dim,
    dims,
    flat,
    moved,
    rank,
)
from graphspan.ops.array import joining, shapes
from graphspan.ops.array.broadcast import broadcast_to
from graphspan.ops.array.casting import cast
from graphspan.ops.array.creation import ones_like, zeros_like
from graphspan.ops.base.core import stop_gradient
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.indexing.rows import put_rows
from graphspan.ops.math.elementwise.arithmetic import maximum
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.torch.converters.layout import along, lengths
from graphspan.torch.converting import Call, converts

_COMBINES = {
    "sum": "add",
    "add": "add",
    "mean": "add",
    "prod": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}


@converts("embedding")
def _embed(
    call: Call, table: Tensor, indices: Tensor, padding: int, scaled: bool, sparse: bool
) -> Tensor:
    if scaled:
        raise ValueError("scale_grad_by_freq is not supported")
    rows = gather(table, indices)
    if padding < 0:
        return rows
    return where_v2(equal(indices, padding)[..., None], stop_gradient(rows), rows)


@converts("index_select")
def _select(call: Call, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    return gather(x, flat(indices), axis=axis)


@converts("gather.default")
def _gather(call: Call, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    return onnx_op("GatherElements", x, indices, axis=axis)


@converts("nonzero")
def _nonzero(call: Call, x: Tensor) -> Tensor:
    return where_v2(x)


class _Picks:
    """Advanced indices. `order` puts the axes that they index first."""

    def __init__(self, x: Tensor, given: list[Tensor | None]) -> None:
        each: list[Tensor | None] = []
        for index in given:
            is_mask = index is not None and index.dtype in (dtypes.bool, dtypes.uint8)
            each += joining.unstack(where_v2(index), axis=1) if is_mask else [index]
        found = {axis: cast(own, dtypes.int64) for axis, own in enumerate(each) if own is not None}
        self.axes, self.indices = list(found), list(found.values())
        self.order = [*found, *(axis for axis in range(rank(x)) if axis not in found)]
        self.rank = max(map(rank, self.indices))
        # As in NumPy, the picks take the place of their axes only if those are neighbours.
        self.first = self.axes[0] if self.axes[-1] - self.axes[0] < len(found) else 0

    def stacked(self) -> Tensor:
        """Broadcast together, along a new last axis."""
        zeros = functools.reduce(operator.add, map(zeros_like, self.indices))
        return joining.stack([own + zeros for own in self.indices], -1)

    def result_order(self, count: int) -> list[int]:
        """From the picks and then the other axes, to how PyTorch orders them."""
        others = list(range(self.rank, count))
        return [*others[: self.first], *range(self.rank), *others[self.first :]]


@converts("index.Tensor", "_unsafe_index")
def _index(call: Call, x: Tensor, given: list[Tensor | None]) -> Tensor:
    picks = _Picks(x, given)
    if len(picks.axes) == 1:
        return onnx_op("Gather", x, *picks.indices, axis=picks.axes[0])
    found = onnx_op("GatherND", shapes.transpose(x, picks.order), picks.stacked())
    return shapes.transpose(found, picks.result_order(rank(found)))


@converts("index_put")
def _put(call: Call, x: Tensor, given: list[Any], values: Tensor, adds: bool) -> Tensor:
    values, mask = call.promoted(values), given[0]
    if len(given) == 1 and mask.dtype.is_bool and values.spec.size == 1:  # The shapes stay known.
        value = shapes.reshape(values, [])
        return where_v2(
            mask[(..., *[None] * (rank(x) - rank(mask)))], x + value if adds else value, x
        )
    picks = _Picks(x, given)
    places, table = picks.stacked(), shapes.transpose(x, picks.order)
    shape = [*dims(places)[:-1], *dims(table)[len(picks.axes) :]]
    order = picks.result_order(len(shape))
    values = broadcast_to(values, lengths([shape[axis] for axis in order]))
    values = shapes.transpose(values, shapes.inverse_order(tuple(order)))
    table = onnx_op("ScatterND", table, places, values, reduction="add" if adds else "none")
    return shapes.transpose(table, shapes.inverse_order(tuple(picks.order)))


@converts("scatter", "scatter_add", "scatter_reduce")
def _scatter(
    call: Call, x: Tensor, axis: int, indices: Tensor, source: Any, *others: Any
) -> Tensor:
    source, shape = call.promoted(source), dims(indices)
    source = (
        source[tuple(map(slice, shape))] if rank(source) else broadcast_to(source, lengths(shape))
    )
    how = "sum" if call.name == "scatter_add" else call.keywords.get("reduce")

    def put(into: Tensor, values: Tensor, combine: str = "none") -> Tensor:
        return onnx_op("ScatterElements", into, indices, values, axis=axis, reduction=combine)

    if how is None:
        return put(x, source)
    if not (has_own := call.keywords.get("include_self", True)):
        neutral = {"add": 0, "mul": 1, "max": -math.inf, "min": math.inf}[_COMBINES[how]]
        # Any of the values would do for an extreme too, but would take a share of its gradient.
        fits = x.dtype.is_floating or math.isfinite(neutral)
        x = put(x, broadcast_to(call.promoted(neutral), lengths(shape)) if fits else source)
    result = put(x, source, _COMBINES[how])
    if how != "mean":
        return result
    count = maximum(put(zeros_like(x) + int(has_own), ones_like(source), "add"), 1)
    return result / count if x.dtype.is_floating else result // count


@converts("slice_scatter")
def _set_slice(
    call: Call, x: Tensor, values: Tensor, axis: int, start: Dim, stop: Dim, step: Dim
) -> Tensor:
    values = call.promoted(values)
    if isinstance(step, int) and step == 1:
        before = along(x, axis, slice(0 if start is None else start))
        after = along(x, axis, slice(dim(before, axis) + dim(values, axis), None))
        return joining.concat([before, values, after], axis)
    places = counting(dim(x, axis))[start:stop:step]
    return moved(put_rows(moved(x, axis, 0), places, moved(values, axis, 0)), 0, axis)


@converts("select_scatter")
def _set_row(call: Call, x: Tensor, values: Tensor, axis: int, index: Dim) -> Tensor:
    return _set_slice(call, x, shapes.expand_dims(values, axis_of(x, axis)), axis, index, None, 1)
