"""Ops that only view, move or join elements."""

import itertools
import sys
from typing import Any

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.scope import onnx_op
from graphspan.onnx.values import (
    Dim,
    as_tensor,
    axis_of,
    counting,
    dim,
    dims,
    is_static,
    moved,
    rank,
    scalar,
    size_of,
)
from graphspan.ops.array import joining, padding, rearranging, shapes
from graphspan.ops.array.broadcast import broadcast_to
from graphspan.ops.base.core import stop_gradient
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.linalg.matrices import matrix_diag_part
from graphspan.torch.converting import Call, converts


def lengths(given: list[Dim]) -> Any:
    """A shape, as our ops take it."""
    return list(given) if is_static(given) else as_tensor(given)


def along(x: Tensor, axis: int, key: Any) -> Tensor:
    """`x` with this subscript on one axis."""
    return x[(*[slice(None)] * axis_of(x, axis), key)]


@converts("alias", "clone", "_to_copy", "lift_fresh_copy")
def _same(call: Call, x: Tensor) -> Tensor:
    return x


@converts("detach")
def _detach(call: Call, x: Tensor) -> Tensor:
    return stop_gradient(x)


@converts("sym_size.int")
def _length(call: Call, x: Tensor, axis: int) -> Dim:
    return dim(x, axis)


@converts("sym_numel")
def _size(call: Call, x: Tensor) -> Dim:
    return size_of(x)


@converts("_local_scalar_dense")
def _item(call: Call, x: Tensor) -> Tensor:
    dtype = dtypes.float64 if x.dtype.is_floating else x.dtype if x.dtype.is_bool else dtypes.int64
    return as_tensor(scalar(x), dtype)


@converts("view.default", "_unsafe_view")
def _view(call: Call, x: Tensor, shape: list[Dim]) -> Tensor:
    return shapes.reshape(x, lengths(shape))


@converts("permute")
def _permute(call: Call, x: Tensor, order: list[int]) -> Tensor:
    return shapes.transpose(x, [axis_of(x, axis) for axis in order]) if order else x


@converts("expand")
def _expand(call: Call, x: Tensor, shape: list[Dim]) -> Tensor:
    own = [None] * (len(shape) - rank(x)) + dims(x)
    shape = [
        old if is_static([new]) and new == -1 else new for old, new in zip(own, shape, strict=True)
    ]
    return (
        x if is_static(shape) and tuple(shape) == x.spec.shape else broadcast_to(x, lengths(shape))
    )


@converts("copy")
def _copy(call: Call, x: Tensor, source: Any, non_blocking: bool) -> Tensor:
    return broadcast_to(call.promoted(source), lengths(dims(x)))


@converts("repeat")
def _repeat(call: Call, x: Tensor, counts: list[Dim]) -> Tensor:
    return rearranging.tile(x[(None,) * (len(counts) - rank(x))], lengths(counts))


@converts("unsqueeze")
def _unsqueeze(call: Call, x: Tensor, axis: int) -> Tensor:
    return shapes.expand_dims(x, axis)


@converts("squeeze.dim", "squeeze.dims")
def _squeeze(call: Call, x: Tensor, axes: Any) -> Tensor:
    shape = call.node.args[0].meta["val"].shape
    listed = [axes] if isinstance(axes, int) else axes
    ones = [axis for axis in listed if shape and type(shape[axis]) is int and shape[axis] == 1]
    return shapes.squeeze(x, ones) if ones else x


@converts("slice.Tensor")
def _slice(call: Call, x: Tensor, axis: int, start: Dim, stop: Dim, step: Dim) -> Tensor:
    return along(
        x, axis, slice(start, None if is_static([stop]) and stop == sys.maxsize else stop, step)
    )


@converts("select.int")
def _select(call: Call, x: Tensor, axis: int, index: Dim) -> Tensor:
    return along(x, axis, index)


@converts("split_with_sizes")
def _split(call: Call, x: Tensor, sizes: list[Dim], axis: int) -> list[Tensor]:
    if is_static(sizes):
        return list(joining.split(x, list(sizes), axis))
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [along(x, axis, slice(*span)) for span in bounds]


@converts("cat")
def _join(call: Call, parts: list[Tensor], axis: int) -> Tensor:
    # An empty vector may stand beside tensors of any rank.
    kept = [part for part in parts if part.spec.shape != (0,)] or parts
    return joining.concat([*map(call.promoted, kept)], axis)


@converts("flip")
def _flip(call: Call, x: Tensor, axes: list[int]) -> Tensor:
    return rearranging.reverse(x, list(axes)) if rank(x) else x


@converts("roll")
def _roll(call: Call, x: Tensor, shifts: list[Dim], axes: list[int]) -> Tensor:
    if axes:
        return rearranging.roll(x, lengths(shifts), list(axes))
    return shapes.reshape(rearranging.roll(shapes.reshape(x, [-1]), shifts[0], 0), lengths(dims(x)))


@converts(
    "constant_pad_nd",
    *(f"{kind}_pad{n}d" for kind in ("reflection", "replication") for n in (1, 2, 3)),
)
def _pad(call: Call, x: Tensor, amounts: list[Dim], value: Any = 0) -> Tensor:
    pairs = [*zip(amounts[::2], amounts[1::2], strict=True), *[(0, 0)] * rank(x)][: rank(x)][::-1]
    widths = pairs if is_static(amounts) else joining.stack([*map(as_tensor, pairs)])
    mode = {"constant": "constant", "reflection": "reflect", "replication": "edge"}
    return padding.pad_or_crop(x, widths, mode[call.name.partition("_")[0]], call.promoted(value))


@converts("tril", "triu")
def _triangle(call: Call, x: Tensor, diagonal: Dim) -> Tensor:
    return onnx_op("Trilu", x, as_tensor(diagonal), upper=int(call.name == "triu"))


@converts("unfold")
def _unfold(call: Call, x: Tensor, axis: int, size: int, step: int) -> Tensor:
    axis = axis_of(x, axis)
    starts = along(counting(dim(x, axis) - size + 1), 0, slice(None, None, step))
    return moved(gather(x, starts[:, None] + counting(size), axis=axis), axis + 1, -1)


@converts("diagonal")
def _diagonal(call: Call, x: Tensor, offset: int, first: int, second: int) -> Tensor:
    pair = [axis_of(x, first), axis_of(x, second)]
    x = shapes.transpose(x, [*(axis for axis in range(rank(x)) if axis not in pair), *pair])
    return matrix_diag_part(x[..., max(-offset, 0) :, max(offset, 0) :])
