"""Gathers, scatters and segments."""

from collections.abc import Callable
from typing import Any

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.values import as_tensor, counting, dim, dims, flat, item, product, rank
from graphspan.ops.array import broadcast, creation, joining, masking, shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.indexing import gathering, segments
from graphspan.ops.indexing.rows import put_rows
from graphspan.ops.indexing.unique import unique
from graphspan.ops.math import reductions
from graphspan.ops.math.elementwise.arithmetic import maximum
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.selection import where, where_v2
from graphspan.ops.math.elementwise.transcendental import sqrt
from graphspan.tensorflow.graphs.converters.layout import strided_slice
from graphspan.tensorflow.graphs.converting import Call, converts, directly

directly(
    Gather=gathering.gather,
    GatherNd=gathering.gather_nd,
    ScatterNd=gathering.scatter_nd,
    Where=lambda x: where(cast(x, dtypes.bool)),
    UnsortedSegmentSum=segments.unsorted_segment_sum,
)


@converts("GatherV2")
def _gather(call: Call, x: Tensor, indices: Tensor, axis: Tensor) -> Tensor:
    return gathering.gather(x, indices, axis=item(axis), batch_dims=call.get("batch_dims", 0))


def _rows(x: Tensor, depth: int) -> Tensor:
    """`x` with its first `depth` axes as one."""
    lengths = dims(x)
    return shapes.reshape(x, as_tensor([product(lengths[:depth]), *lengths[depth:]]))


def _put(x: Tensor, indices: Tensor, updates: Tensor, combine: str | None) -> Tensor:
    depth = dim(indices, -1)
    if not isinstance(depth, int):
        raise ValueError("the last dimension of its indices must be known")
    # Gathering from the numbered rows checks each coordinate.
    numbers = shapes.reshape(counting(product(dims(x)[:depth])), as_tensor(dims(x)[:depth]))
    places = flat(gathering.gather_nd(numbers, indices))
    rows = shapes.reshape(updates, as_tensor([dim(places, 0), *dims(x)[depth:]]))
    return shapes.reshape(put_rows(_rows(x, depth), places, rows, combine), as_tensor(dims(x)))


_COMBINATIONS = {"Update": None, "Add": "add", "Sub": "add", "Max": "maximum", "Min": "minimum"}


@converts(" ".join(f"TensorScatter{kind}" for kind in _COMBINATIONS))
def _tensor_scatter(call: Call, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    kind = call.node.op.removeprefix("TensorScatter")
    return _put(x, indices, -updates if kind == "Sub" else updates, _COMBINATIONS[kind])


@converts("TensorStridedSliceUpdate")
def _slice_update(call: Call, x: Tensor, *inputs: Tensor) -> Tensor:
    *bounds, value = inputs
    numbers = shapes.reshape(counting(product(dims(x))), as_tensor(dims(x)))
    places = strided_slice(call, numbers, *bounds)
    updates = flat(broadcast.broadcast_to(value, shapes.shape(places)))
    return shapes.reshape(put_rows(flat(x), flat(places), updates), as_tensor(dims(x)))


@converts("SparseToDense")
def _sparse_to_dense(call: Call, indices: Tensor, shape: Tensor, x: Tensor, rest: Tensor) -> Tensor:
    indices = indices if rank(indices) == 2 else shapes.reshape(indices, [-1, 1])
    given = gathering.scatter_nd(indices, creation.ones(shapes.shape(indices)[:1]), shape)
    values = broadcast.broadcast_to(x, shapes.shape(indices)[:1])
    return where_v2(given > 0, gathering.scatter_nd(indices, values, shape), rest)


def _count(ids: Tensor) -> Tensor:
    """The number of segments."""
    return reductions.reduce_max(joining.concat([flat(ids), as_tensor([-1], ids.dtype)], 0)) + 1


@converts("DynamicStitch ParallelDynamicStitch")
def _stitch(call: Call, *inputs: Tensor) -> Tensor:
    indices, data = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    places = joining.concat([flat(own) for own in indices], 0)
    rows = joining.concat([_rows(x, rank(own)) for own, x in zip(indices, data, strict=True)], 0)
    blank = creation.zeros(as_tensor([item(_count(places)), *dims(rows)[1:]]), rows.dtype)
    return put_rows(blank, places, rows)


@converts("DynamicPartition")
def _partition(call: Call, x: Tensor, parts: Tensor) -> list[Tensor]:
    rows, parts = _rows(x, rank(parts)), flat(parts)
    return [
        masking.boolean_mask(rows, equal(parts, n)) for n in range(call.count("num_partitions"))
    ]


def _extremes(x: Tensor, ids: Tensor, count: Any, kind: str) -> Tensor:
    lowest, highest = x.dtype.min, x.dtype.max
    combine, start = {"Max": ("maximum", lowest), "Min": ("minimum", highest)}.get(
        kind, ("multiply", 1)
    )
    kept = flat(ids) >= 0
    rows, ids = (masking.boolean_mask(own, kept) for own in (_rows(x, rank(ids)), flat(ids)))
    blank = creation.fill(as_tensor([count, *dims(rows)[1:]]), as_tensor(start, x.dtype))
    return put_rows(blank, ids, rows, combine)


@converts("UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd")
def _unsorted_segments(call: Call, x: Tensor, ids: Tensor, count: Tensor) -> Tensor:
    return _extremes(x, ids, item(count), call.node.op.removeprefix("UnsortedSegment"))


def _segments(kind: str, x: Tensor, ids: Tensor, count: Tensor) -> Tensor:
    if kind == "Prod":
        return _extremes(x, ids, count, kind)
    if kind == "Sum":
        return segments.unsorted_segment_sum(x, ids, count)
    sizes = segments.unsorted_segment_sum(creation.ones_like(ids, x.dtype), ids, count)
    sizes = sizes[(..., *[None] * (rank(x) - 1))]
    if kind in ("Max", "Min"):
        return where_v2(sizes > 0, _extremes(x, ids, count, kind), 0)
    scale: Callable[[Tensor], Tensor] = sqrt if kind == "SqrtN" else lambda own: own
    return cast(segments.unsorted_segment_sum(x, ids, count) / scale(maximum(sizes, 1)), x.dtype)


@converts("SegmentSum SegmentMean SegmentMax SegmentMin SegmentProd")
def _sorted_segments(call: Call, x: Tensor, ids: Tensor) -> Tensor:
    return _segments(call.node.op.removeprefix("Segment"), x, ids, _count(ids))


@converts(
    " ".join(
        f"SparseSegment{kind}{form}"
        for kind in ("Sum", "Mean", "SqrtN")
        for form in ("", "WithNumSegments")
    )
)
def _sparse_segments(call: Call, x: Tensor, indices: Tensor, ids: Tensor, *count: Tensor) -> Tensor:
    kind = call.node.op.removeprefix("SparseSegment").removesuffix("WithNumSegments")
    return _segments(kind, gathering.gather(x, indices), ids, count[0] if count else _count(ids))


@converts("Unique UniqueWithCounts", "y idx count")
def _unique(call: Call, x: Tensor) -> list[Tensor]:
    values, places = unique(x, call.dtype("out_idx", dtypes.int32))
    if call.node.op == "Unique":
        return [values, places]
    ones = creation.ones_like(places)
    return [values, places, segments.unsorted_segment_sum(ones, places, shapes.size(values))]


@converts("ListDiff", "out idx")
def _difference(call: Call, x: Tensor, y: Tensor) -> list[Tensor]:
    places = flat(where(~reductions.reduce_any(equal(x[:, None], y[None]), 1)))
    return [gathering.gather(x, places), cast(places, call.dtype("out_idx", dtypes.int32))]


@converts("LowerBound UpperBound")
def _search(call: Call, keys: Tensor, x: Tensor) -> Tensor:
    keys, x = keys[:, None, :], x[:, :, None]
    before = keys < x if call.node.op == "LowerBound" else keys <= x
    return reductions.reduce_sum(cast(before, call.dtype("out_type", dtypes.int32)), 2)


@converts("Bincount DenseBincount")
def _bincount(call: Call, x: Tensor, size: Tensor, weights: Tensor) -> Tensor:
    """An empty `weights` counts each once. The dense form counts in each row of a matrix."""
    by_rows = call.node.op == "DenseBincount" and rank(x) == 2
    x = x if by_rows else shapes.reshape(x, [1, -1])
    x, size = cast(x, dtypes.int64), cast(size, dtypes.int64)
    ids = flat(where_v2(x < size, x + counting(dim(x, 0))[:, None] * size, -1))
    ones = creation.ones_like(ids, weights.dtype)
    amounts = joining.concat([flat(weights), ones], 0)[: shapes.size(ids)]
    sums = segments.unsorted_segment_sum(amounts, ids, size * dim(x, 0))
    sums = cast(sums > 0, sums.dtype) if call.get("binary_output") else sums
    return shapes.reshape(sums, as_tensor([dim(x, 0), size])) if by_rows else sums
