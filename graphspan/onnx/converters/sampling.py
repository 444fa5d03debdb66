"""Ops that read an image between its pixels."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.converters.resize import tap_weights
from graphspan.onnx.converters.windows import window_places, with_bias
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.values import (
    Dim,
    along,
    as_tensor,
    counting,
    dims,
    floating,
    items,
    moved,
    of_length,
    of_one_rank,
    of_rank,
    product,
    rank,
)
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast, widen
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.linalg.matmul import matmul
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.reductions import reduce_max, reduce_sum

# Those to provide for if only a step knows the rank. Each further axis multiplies the nodes.
_IMAGE_RANKS = (3, 4, 5)


class _Tap(NamedTuple):
    """Along one axis: a pixel for each sample, and its weight."""

    pixel: Tensor
    weight: Tensor


def _taps(at: Tensor, length: Dim, mode: str, padding: str, corners: bool = False) -> list[_Tap]:
    """The pixels that make up the samples at these coordinates."""
    taps, last = [], as_tensor(length - 1)
    base = arithmetic.round(at) if mode == "nearest" else arithmetic.floor(at)
    for offset in {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]:
        distance = (base if mode == "nearest" else at) - (base + offset)
        weight = tap_weights(distance, -0.75 if mode == "cubic" else None)
        index = cast(base, dtypes.int64) + offset
        if padding == "zeros":
            weight = where_v2((index >= 0) & (index <= last), weight, 0)
        elif padding == "reflection":
            # The mirrors are at the centres of the outer pixels, or else at their edges.
            period = arithmetic.maximum(2 * last, 1) if corners else 2 * last + 2
            index %= period
            index = where_v2(index > last, period - index - int(not corners), index)
        taps.append(_Tap(arithmetic.clip_by_value(index, 0, last), weight))
    return taps


def _terms(x: Tensor, images: Tensor, axes: list[list[_Tap]]) -> Iterator[Tensor]:
    """Yield the weighted pixels whose sum is each sample, with the channels last.

    `x` is `[batch, channels, *spatial]`, and `images` says which of the batch each sample reads.
    """
    batch, channels, *lengths = dims(x)
    pixels = shapes.reshape(moved(x, 1, -1), [batch * product(lengths), channels])
    for taps in itertools.product(*axes):
        index = images
        for length, tap in zip(lengths, taps, strict=True):
            index = index * length + tap.pixel
        weight = product([tap.weight for tap in taps])
        yield gather(pixels, index) * cast(weight, x.dtype)[..., None]


def _sum(terms: Iterator[Tensor]) -> Tensor:
    return functools.reduce(arithmetic.add, terms)


@converts("GridSample")
def _grid_sample(call: Call, x: Tensor, grid: Tensor) -> Tensor:
    mode = call.choice("mode", "linear", "bilinear", "nearest", "cubic", "bicubic")
    padding = call.choice("padding_mode", "zeros", "border", "reflection")
    x, grid = of_one_rank(x, grid)
    count = rank(x, _IMAGE_RANKS)
    corners, (batch, _, *lengths), grid = bool(call["align_corners"]), dims(x), widen(grid)
    axes = []
    for axis, length in enumerate(lengths):
        size, unit = as_tensor(length, grid.dtype), grid[..., len(lengths) - 1 - axis] + 1
        at = unit / 2 * (size - 1) if corners else (unit * size - 1) / 2
        axes.append(_taps(at, length, mode.removeprefix("bi"), padding, corners))
    y = _sum(_terms(floating(x), along(counting(batch), 0, count - 1), axes))
    return cast(moved(y, -1, 1), x.dtype)


@converts("AffineGrid")
def _affine_grid(call: Call, theta: Tensor, size: Tensor) -> Tensor:
    theta, corners = of_rank(theta, 3), bool(call["align_corners"])
    rows = theta.shape.as_list()[1]
    _, _, *lengths = items(of_length(size, rows and rows + 2), (4, 5))
    matrix = widen(theta)[(slice(None), *[None] * len(lengths))]
    grid = matrix[..., -1]
    for axis, length in enumerate(lengths):
        steps, count = cast(counting(length), grid.dtype), as_tensor(length, grid.dtype)
        at = 2 * steps / arithmetic.maximum(count - 1, 1) if corners else (2 * steps + 1) / count
        grid += along(at - 1, axis, len(lengths) + 1) * matrix[..., len(lengths) - 1 - axis]
    return cast(grid, theta.dtype)


@converts("RoiAlign")
def _roi_align(call: Call, x: Tensor, regions: Tensor, images: Tensor) -> Tensor:
    """Samples are laid out as [region, row, sample in it, column, sample in it]."""
    x, regions = of_rank(x, 4), of_rank(regions, 2)
    transform = call.get("coordinate_transformation_mode", "output_half_pixel")
    regions = widen(regions) * call["spatial_scale"] - 0.5 * (transform == "half_pixel")
    dtype, axes, counts, masks = regions.dtype, [], [], []
    for axis, bins in enumerate([call["output_height"], call["output_width"]]):
        start, end = (along(regions[:, 1 - axis + side], 0, 5) for side in (0, 2))
        size = (
            end - start if transform == "half_pixel" else arithmetic.maximum(end - start, 1)
        ) / bins
        count: Any = as_tensor(call["sampling_ratio"], dtype)
        if call["sampling_ratio"] <= 0:
            count = arithmetic.ceil(size)
        # Each region takes as many samples as the largest needs, and masks the rest.
        most = cast(arithmetic.maximum(reduce_max(count), 1), dtypes.int64)
        samples = along(cast(counting(most), dtype), 2 * axis + 2, 5)
        cells = along(cast(counting(bins), dtype), 2 * axis + 1, 5)
        counts.append(arithmetic.maximum(count, 1))
        at = start + cells * size + (samples + 0.5) * size / counts[-1]
        length = dims(x)[2 + axis]
        inside = (at >= -1) & (at <= as_tensor(length, dtype))
        at = arithmetic.clip_by_value(at, 0, as_tensor(length - 1, dtype))
        taps = _taps(at, length, "linear", "border")
        axes.append([tap._replace(weight=where_v2(inside, tap.weight, 0)) for tap in taps])
        masks.append(samples < count)
    terms = _terms(widen(x), along(cast(images, dtypes.int64), 0, 5), axes)
    used = (masks[0] & masks[1])[..., None]
    if call.choice("mode", "avg", "max") == "avg":
        shares = _sum(terms) / (counts[0] * counts[1])[..., None]
        y = reduce_sum(where_v2(used, shares, 0), [2, 4])
    else:
        # As ONNX defines it: the largest weighted pixel, and not the largest sample.
        largest = functools.reduce(arithmetic.maximum, terms)
        y = reduce_max(where_v2(used, largest, dtype.min), [2, 4])
        y = where_v2(y > dtype.min, y, 0)
    return cast(moved(y, -1, 1), x.dtype)


@converts("DeformConv")
def _deformable_conv(
    call: Call, x: Tensor, filters: Tensor, offsets: Tensor, bias: Any = None, mask: Any = None
) -> Tensor:
    x, filters, offsets = of_one_rank(x, filters, offsets)
    spatial = rank(x, _IMAGE_RANKS) - 2
    (batch, channels, *lengths), (count, depth, *window) = dims(x), dims(filters)
    steps, groups, parts = dims(offsets)[2:], call["group"], call["offset_group"]
    # Each group of channels that shares offsets counts as an image of its own.
    images = batch * parts
    x = shapes.reshape(x, [images, channels // parts, *lengths])
    offsets = shapes.reshape(widen(offsets), [images, *window, spatial, *steps])
    shifts = moved(offsets, spatial + 1, 0)
    axes = [
        _taps(cast(places, offsets.dtype) + shifts[axis], lengths[axis], "linear", "zeros")
        for axis, places in enumerate(window_places(call, lengths, window))
    ]
    patches = _sum(_terms(x, along(counting(images), 0, 2 * spatial + 1), axes))
    if mask is not None:
        patches *= shapes.reshape(mask, [images, *window, *steps, 1])
    terms = depth * product(window)
    patches = shapes.reshape(moved(patches, -1, 1), [batch, groups, terms, product(steps)])
    y = matmul(shapes.reshape(filters, [groups, count // groups, terms]), patches)
    return with_bias(shapes.reshape(y, [batch, count, *steps]), bias)
