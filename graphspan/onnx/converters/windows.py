"""Convolution and pooling."""

import math
from typing import Any

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.values import (
    Dim,
    along,
    as_tensor,
    axes_from,
    counting,
    dims,
    flat,
    is_static,
    items,
    larger,
    of_length,
    of_one_rank,
    of_rank,
    product,
    rank,
)
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast, widen
from graphspan.ops.array.creation import zeros
from graphspan.ops.array.padding import pad_or_crop
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.indexing.rows import put_rows
from graphspan.ops.indexing.segments import unsorted_segment_sum
from graphspan.ops.math import reductions
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.nn.windows.convolution import convolve, convolve_transposed
from graphspan.ops.nn.windows.pooling import pool_average, pool_max, pool_max_indices

_PADDINGS = {"NOTSET": None, "VALID": "VALID", "SAME_UPPER": "SAME", "SAME_LOWER": "SAME_LOWER"}


def _steps_of(call: Call, count: int) -> tuple[list[int], list[int]]:
    """The strides and the dilations along `count` spatial axes."""
    return call.get("strides") or [1] * count, call.get("dilations") or [1] * count


def _pads_of(call: Call, count: int) -> list[tuple[int, int]]:
    """The explicit padding before and after each spatial axis."""
    pads = call.get("pads") or [0] * 2 * count
    if len(pads) != 2 * count:
        raise ValueError(f"pads must have {2 * count} numbers; got {pads}")
    return list(zip(pads[:count], pads[count:], strict=True))


def _geometry(call: Call, count: int) -> tuple[list[int], list[int], Any]:
    automatic = _PADDINGS[call.choice("auto_pad", *_PADDINGS)]
    return *_steps_of(call, count), automatic or _pads_of(call, count)


def convolved(call: Call, x: Tensor, filters: Tensor) -> Tensor:
    """The convolution that the node's attributes describe."""
    x, filters = of_one_rank(x, filters)
    return convolve(x, filters, *_geometry(call, rank(filters) - 2), groups=call["group"])


def with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    """`y` plus one bias for each channel."""
    return y if bias is None else y + along(bias, 1, rank(y))


@converts("Conv")
def _conv(call: Call, x: Tensor, filters: Tensor, bias: Tensor | None = None) -> Tensor:
    return with_bias(convolved(call, x, filters), bias)


@converts("ConvTranspose")
def _conv_transpose(call: Call, x: Tensor, filters: Tensor, bias: Tensor | None = None) -> Tensor:
    x, filters = of_one_rank(x, filters)
    _, depth, *window = dims(filters)
    lengths, count, groups = dims(x)[2:], len(window), call["group"]
    strides, dilations = _steps_of(call, count)
    automatic = call.choice("auto_pad", *_PADDINGS)
    wanted = call.get("output_shape")
    if not wanted and automatic.startswith("SAME"):
        wanted = [length * stride for length, stride in zip(lengths, strides, strict=True)]
    extras = call.get("output_padding") or [0] * count
    whole, crops = [], [[0, 0], [0, 0]]
    for at, (before, after) in enumerate(_pads_of(call, count)):
        whole.append((lengths[at] - 1) * strides[at] + (window[at] - 1) * dilations[at] + 1)
        if wanted:
            excess = whole[at] + extras[at] - wanted[at - count]
            before = larger(excess + (automatic != "SAME_UPPER"), 0) // 2
            after = excess - before
        crops.append([-before, extras[at] - after])
    y = convolve_transposed(
        x, filters, as_tensor([-1, depth * groups, *whole]), strides, dilations, groups=groups
    )
    amounts = [amount for pair in crops for amount in pair]
    if not is_static(amounts) or any(amounts):
        y = pad_or_crop(y, shapes.reshape(as_tensor(amounts), [-1, 2]), "constant", 0)
    return with_bias(y, bias)


def _pooling(call: Call) -> tuple[list[int], list[int], list[int], Any, bool]:
    window = call["kernel_shape"]
    strides, dilations, padding = _geometry(call, len(window))
    return window, strides, dilations, padding, bool(call.get("ceil_mode"))


@converts("MaxPool")
def _max_pool(call: Call, x: Tensor) -> list[Tensor]:
    y = pool_max(x, *_pooling(call))
    if call.output_count < 2:
        return [y]
    indices = pool_max_indices(y)
    if call["storage_order"]:
        lengths = dims(of_rank(x, len(call["kernel_shape"]) + 2))
        order = [0, 1, *range(len(lengths) - 1, 1, -1)]
        places = shapes.reshape(counting(product(lengths)), [lengths[axis] for axis in order])
        indices = gather(flat(shapes.transpose(places, order)), indices)
    return [y, indices]


@converts("AveragePool")
def _average_pool(call: Call, x: Tensor) -> Tensor:
    return pool_average(x, *_pooling(call), bool(call.get("count_include_pad")))


@converts("LpPool")
def _norm_pool(call: Call, x: Tensor) -> Tensor:
    window, strides, dilations, padding, ceil_mode = _pooling(call)
    padding = [(0, 0)] * len(window) if padding == "VALID" else padding
    if ceil_mode and not isinstance(padding, str):
        # A window that hangs over the padding would be averaged over fewer elements.
        count = dims(pool_max(x, window, strides, dilations, padding, True))[2:]
        padding = [(a, b + s - 1) for (a, b), s in zip(padding, strides, strict=True)]
    else:
        count = [None] * len(window)
    powers = arithmetic.abs(widen(x)) ** call["p"]
    mean = pool_average(powers, window, strides, dilations, padding, count_include_pad=True)
    total = mean[(..., *map(slice, count))] * math.prod(window)
    return cast(total ** (1 / call["p"]), x.dtype)


@converts("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _global_pool(call: Call, x: Tensor) -> Tensor:
    axes = axes_from(x, 2)
    if call.op_type == "GlobalLpPool":
        total = reductions.reduce_sum(arithmetic.abs(widen(x)) ** call["p"], axes, True)
        return cast(total ** (1 / call["p"]), x.dtype)
    is_max = call.op_type == "GlobalMaxPool"
    return (reductions.reduce_max if is_max else reductions.reduce_mean)(x, axes, True)


@converts("MaxUnpool")
def _unpool(call: Call, x: Tensor, indices: Tensor, wanted: Tensor | None = None) -> Tensor:
    window = call["kernel_shape"]
    lengths = dims(of_rank(x, len(window) + 2))
    strides, pads = _steps_of(call, len(window))[0], _pads_of(call, len(window))
    for at, size in enumerate(window):
        lengths[at + 2] = (lengths[at + 2] - 1) * strides[at] + size - sum(pads[at])
    lengths = lengths if wanted is None else items(of_length(wanted, len(lengths)))
    y = put_rows(zeros([product(lengths)], x.dtype), flat(indices), flat(x))
    return shapes.reshape(y, lengths)


def window_places(call: Call, lengths: list[Dim], window: list[Dim]) -> list[Tensor]:
    """For each spatial axis, where each element of the window is at each step.

    The tensors broadcast to `[*window, *steps]`. Places in the padding are out of range.
    """
    count, places = len(window), []
    strides, dilations = _steps_of(call, count)
    for at, (before, after) in enumerate(_pads_of(call, count)):
        room = lengths[at] + (before + after - 1) - (window[at] - 1) * dilations[at]
        starts = counting(room // strides[at] + 1) * strides[at] - before
        taps = counting(window[at]) * dilations[at]
        places.append(along(taps, at, 2 * count) + along(starts, count + at, 2 * count))
    return places


@converts("Col2Im")
def _columns_to_image(call: Call, x: Tensor, image: Tensor, block: Tensor) -> Tensor:
    lengths = items(of_length(image, block.spec.size))
    window = items(of_length(block, len(lengths)))
    index, inside = as_tensor(0), as_tensor(True, dtypes.bool)
    for length, places in zip(lengths, window_places(call, lengths, window), strict=True):
        index, inside = index * length + places, inside & (places >= 0) & (places < length)
    index = flat(where_v2(inside, index, -1))
    batch, depth, steps = dims(of_rank(x, 3))
    channels = depth // product(window)
    columns = shapes.transpose(shapes.reshape(x, [batch * channels, product(window) * steps]))
    total = unsorted_segment_sum(columns, index, product(lengths))
    return shapes.reshape(shapes.transpose(total), [batch, channels, *lengths])
