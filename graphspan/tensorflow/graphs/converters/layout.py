"""Shapes, and the ops that join, cut, pad and rearrange tensors."""

from typing import Any

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.values import (
    as_tensor,
    counting,
    dim,
    dims,
    item,
    items,
    moved,
    of_rank,
    product,
    rank,
)
from graphspan.ops.array import broadcast, creation, joining, padding, rearranging, shapes, slicing
from graphspan.ops.array.casting import cast
from graphspan.ops.base.core import emit
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.math.elementwise.arithmetic import maximum
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.tensorflow.graphs.converting import Call, converts, directly

directly(
    Rank=shapes.rank,
    Reshape=shapes.reshape,
    Transpose=shapes.transpose,
    ConjugateTranspose=lambda x, order: shapes.transpose(x, order, conjugate=True),
    InvertPermutation=lambda order: emit(shapes.InvertPermutation(), order),
    ExpandDims=lambda x, axis: shapes.expand_dims(x, item(axis)),
    BroadcastTo=broadcast.broadcast_to,
    Tile=rearranging.tile,
    ReverseV2=rearranging.reverse,
    Roll=rearranging.roll,
    Slice=slicing.slice,
    Concat=lambda axis, *parts: joining.concat(list(parts), item(axis)),
    ConcatV2=lambda *inputs: joining.concat(list(inputs[:-1]), item(inputs[-1])),
    Pad=padding.pad,
    PadV2=lambda x, widths, value: padding.pad(x, widths, constant_values=value),
)


@converts("Shape ShapeN")
def _shapes(call: Call, *inputs: Tensor) -> list[Tensor]:
    return [shapes.shape(x, out_type=call.dtype("out_type", dtypes.int32)) for x in inputs]


@converts("Size")
def _size(call: Call, x: Tensor) -> Tensor:
    return shapes.size(x, out_type=call.dtype("out_type", dtypes.int32))


@converts("EnsureShape")
def _ensure_shape(call: Call, x: Tensor) -> Tensor:
    return shapes.ensure_shape(x, call["shape"])


@converts("Squeeze")
def _squeeze(call: Call, x: Tensor) -> Tensor:
    return shapes.squeeze(x, call.get("squeeze_dims") or None)


@converts("Pack")
def _pack(call: Call, *parts: Tensor) -> Tensor:
    return joining.stack(list(parts), call.get("axis", 0))


@converts("Unpack")
def _unpack(call: Call, x: Tensor) -> list[Tensor]:
    count = call.count("num")
    return joining.unstack(x, count, call.get("axis", 0)) if count else []


@converts("Split")
def _split(call: Call, axis: Tensor, x: Tensor) -> list[Tensor]:
    return joining.split(x, call.count("num_split"), item(axis))


@converts("SplitV")
def _split_by_sizes(call: Call, x: Tensor, sizes: Tensor, axis: Tensor) -> list[Tensor]:
    return joining.split(x, sizes, item(axis), call.count("num_split"))


@converts("MirrorPad")
def _mirror_pad(call: Call, x: Tensor, widths: Tensor) -> Tensor:
    return padding.pad(x, widths, call["mode"])


@converts("StridedSlice")
def strided_slice(call: Call, x: Tensor, *bounds: Tensor) -> Tensor:
    """`bounds` are the starts, the stops and the steps."""
    kinds = "begin", "end", "ellipsis", "new_axis", "shrink_axis"
    masks = [call.get(f"{kind}_mask", 0) for kind in kinds]
    # One of the vectors may tell the length of the others.
    count = next((own.spec.size for own in bounds if own.spec.size is not None), None)
    if count is not None and count > 64:
        raise ValueError(f"it has {count:,} indices")
    sized = [
        own if own.spec.size is not None else shapes.ensure_shape(own, [count]) for own in bounds
    ]
    begin, end, strides = map(items, sized)
    return slicing.strided_slice(x, begin, end, strides, *masks)


def aligned_shapes(first: Tensor, second: Tensor) -> list[Tensor]:
    """Two shapes, with ones before the shorter."""
    count = maximum(shapes.size(first), shapes.size(second))
    return [
        joining.concat([creation.ones([count - shapes.size(own)], own.dtype), own], 0)
        for own in (first, second)
    ]


@converts("BroadcastArgs")
def _broadcast_shape(call: Call, first: Tensor, second: Tensor) -> Tensor:
    first, second = aligned_shapes(first, second)
    return where_v2(equal(first, 1), second, first)


@converts("ReverseSequence")
def _reverse_sequence(call: Call, x: Tensor, lengths: Tensor) -> Tensor:
    batch, steps = (axis % rank(x) for axis in (call.get("batch_dim", 0), call["seq_dim"]))
    order = [batch, steps, *(axis for axis in range(rank(x)) if axis not in (batch, steps))]
    places, ends = counting(dim(x, steps))[None], cast(lengths, dtypes.int64)[:, None]
    sources = where_v2(places < ends, ends - 1 - places, places)
    y = gather(shapes.transpose(x, order), sources, axis=1, batch_dims=1)
    return shapes.transpose(y, [order.index(axis) for axis in range(len(order))])


def _reshaped(x: Tensor, lengths: list[Any]) -> Tensor:
    return shapes.reshape(x, as_tensor(lengths))


@converts("SpaceToDepth DepthToSpace")
def _depth(call: Call, x: Tensor) -> Tensor:
    size, axis = call["block_size"], 1 if call.get("data_format", "NHWC") == "NCHW" else 3
    x = moved(of_rank(x, 4), axis, 3)
    batch, height, width, depth = dims(x)
    if call.node.op == "SpaceToDepth":
        cut = [batch, height // size, size, width // size, size, depth]
        joined = [batch, height // size, width // size, depth * size * size]
    else:
        cut = [batch, height, width, size, size, depth // (size * size)]
        joined = [batch, height * size, width * size, depth // (size * size)]
    y = shapes.transpose(_reshaped(x, cut), [0, 1, 3, 2, 4, 5])
    return moved(_reshaped(y, joined), 3, axis)


@converts("SpaceToBatchND")
def _space_to_batch(call: Call, x: Tensor, block_shape: Tensor, paddings: Tensor) -> Tensor:
    blocks, pads = items(block_shape), items(paddings)
    count, others = len(blocks), rank(x) - len(blocks) - 1
    x = padding.pad(x, shapes.reshape(as_tensor([0, 0, *pads, *[0, 0] * others]), [-1, 2]))
    batch, *lengths = dims(x)
    grid = [length // block for length, block in zip(lengths, blocks, strict=False)]
    pairs = [n for pair in zip(grid, blocks, strict=True) for n in pair]
    y = _reshaped(x, [batch, *pairs, *lengths[count:]])
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2)]
    y = shapes.transpose(y, [*order, *range(len(order), len(order) + others)])
    return _reshaped(y, [batch * product(blocks), *grid, *lengths[count:]])


@converts("BatchToSpaceND")
def _batch_to_space(call: Call, x: Tensor, block_shape: Tensor, crops: Tensor) -> Tensor:
    blocks, cut = items(block_shape), items(crops)
    (batch, *lengths), count = dims(x), len(blocks)
    batch = batch // product(blocks)
    y = _reshaped(x, [*blocks, batch, *lengths])
    order = [count, *(axis for at in range(count) for axis in (count + 1 + at, at))]
    y = shapes.transpose(y, [*order, *range(len(order), count + 1 + len(lengths))])
    grown = [length * block for length, block in zip(lengths, blocks, strict=False)]
    y = _reshaped(y, [batch, *grown, *lengths[count:]])
    return y[
        (slice(None), *(slice(cut[2 * at], n - cut[2 * at + 1]) for at, n in enumerate(grown)))
    ]


@converts("SpaceToBatch BatchToSpace")
def _square_blocks(call: Call, x: Tensor, edges: Tensor) -> Tensor:
    convert = _space_to_batch if call.node.op == "SpaceToBatch" else _batch_to_space
    return convert(call, x, as_tensor([call["block_size"]] * 2), edges)
