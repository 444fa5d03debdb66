"""Convolution, pooling and resampling."""

import math
from typing import Any

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.scope import onnx_op
from graphspan.onnx.values import (
    Dim,
    as_tensor,
    counting,
    dim,
    dims,
    is_static,
    moved,
    product,
    rank,
)
from graphspan.ops.array.casting import cast
from graphspan.ops.linalg.matmul import matmul
from graphspan.ops.math.reductions import reduce_mean, reduce_sum
from graphspan.ops.nn.windows.pooling import pool_average, pool_max, pool_max_indices
from graphspan.torch.converting import Call, converts

_RESIZES = {
    **{f"upsample_nearest{n}d.vec": "nearest" for n in (1, 2, 3)},
    **{f"upsample_{kind}.vec": "linear" for kind in ("linear1d", "bilinear2d", "trilinear3d")},
    "upsample_bicubic2d.vec": "cubic",
}


def _each(given: Any, count: int) -> list[int]:
    """One number may stand for all axes."""
    listed = [given] if isinstance(given, int) else list(given)
    return listed * (count // len(listed))


def _count(call: Call) -> int:
    """The spatial axes, by the op's name."""
    return next(int(letter) for letter in call.name if letter.isdigit())


@converts("convolution")
def _convolve(call: Call, x: Tensor, filters: Tensor, bias: Tensor | None, *others: Any) -> Tensor:
    count = rank(filters) - 2
    strides, pads, dilations = (
        _each(call[key], count) for key in ("stride", "padding", "dilation")
    )
    options = {
        "strides": strides,
        "pads": pads * 2,
        "dilations": dilations,
        "group": call["groups"],
    }
    if call["transposed"]:
        options["output_padding"] = _each(call["output_padding"], count)
    return onnx_op("ConvTranspose" if call["transposed"] else "Conv", x, filters, bias, **options)


@converts("max_pool2d_with_indices", "max_pool3d_with_indices", "avg_pool2d", "avg_pool3d")
def _pool(call: Call, x: Tensor, window: Any, strides: Any, padding: Any, *others: Any) -> Any:
    count = _count(call)
    window, dilations = _each(window, count), _each(call.keywords.get("dilation", 1), count)
    pads = [(amount, amount) for amount in _each(padding, count)]
    geometry = window, _each(strides or window, count), dilations, pads, call["ceil_mode"]
    batch = x if rank(x) == count + 2 else x[None]
    if call.name.startswith("max"):
        pooled = pool_max(batch, *geometry)
        found = [pooled, pool_max_indices(pooled) % product(dims(x)[-count:])]
        return found if batch is x else [own[0] for own in found]
    if (divisor := call["divisor_override"]) and call["ceil_mode"]:
        raise ValueError("divisor_override is not supported together with ceil_mode")
    pooled = pool_average(batch, *geometry, bool(divisor or call["count_include_pad"]))
    pooled = pooled * (math.prod(window) / divisor) if divisor else pooled
    return pooled if batch is x else pooled[0]


@converts("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def _adaptive_pool(call: Call, x: Tensor, wanted: list[Dim]) -> Tensor:
    for axis, count in enumerate(wanted, -len(wanted)):
        if is_static([count]) and count == 1:
            x = reduce_mean(x, axis, True)
            continue
        length = dim(x, axis)
        places, steps = counting(length)[:, None], counting(count)
        is_inside = (places >= steps * length // count) & (places * count < (steps + 1) * length)
        weights = cast(is_inside, x.dtype)
        x = moved(matmul(moved(x, axis, -1), weights / reduce_sum(weights, 0)), -1, axis)
    return x


@converts(*_RESIZES)
def _resize(call: Call, x: Tensor, sizes: list[Dim] | None, *others: Any) -> Tensor:
    mode = _RESIZES[f"{call.name}.vec"]
    transform = "align_corners" if call.keywords.get("align_corners") else "half_pixel"
    scales = None if sizes else as_tensor(call["scale_factors"], dtypes.float32)
    if (
        transform == "align_corners" and scales is not None
    ):  # The corners are those of whole lengths.
        old = as_tensor(dims(x)[2:], dtypes.float64)
        sizes, scales = old * as_tensor(call["scale_factors"], dtypes.float64), None  # type: ignore[assignment]
    return onnx_op(
        "Resize",
        *(x, None, scales, None if scales is not None else as_tensor(sizes)),
        axes=list(range(2, rank(x))),
        mode=mode,
        nearest_mode="floor",
        coordinate_transformation_mode="asymmetric" if mode == "nearest" else transform,
    )


@converts("grid_sampler_2d", "grid_sampler_3d")
def _sample(call: Call, x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Tensor:
    return onnx_op(
        "GridSample",
        *(x, grid),
        mode=("linear", "nearest", "cubic")[mode],
        padding_mode=("zeros", "border", "reflection")[padding],
        align_corners=int(corners),
    )
