"""Resize, one axis at a time: each output is a weighted sum of gathered inputs."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.values import (
    Dim,
    as_tensor,
    axis_of,
    counting,
    dims,
    is_static,
    items,
    known,
    of_length,
    of_rank,
    rank,
)
from graphspan.ops.array.casting import cast, widen
from graphspan.ops.base.core import identity
from graphspan.ops.control.control_flow import cond
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.reductions import reduce_max, reduce_min, reduce_sum

# Those to provide for if only a step knows the rank.
_RANKS = range(1, 6)
_TRANSFORMS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"),
    *("asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"),
)
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda x: arithmetic.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: arithmetic.floor(x + 0.5),
    "floor": arithmetic.floor,
    "ceil": arithmetic.ceil,
}


class _Axis(NamedTuple):
    """The scale is `grown / given`. As a fraction it keeps whole coordinates whole."""

    axis: int
    length: Dim
    new_length: Dim
    grown: Tensor
    given: Tensor
    # The part of the axis that `tf_crop_and_resize` takes, as fractions of it.
    region: tuple[Tensor, Tensor] | None = None


@converts("Resize", "Upsample")
def _resize(call: Call, x: Tensor, *inputs: Tensor | None) -> Tensor:
    present = [None if t is None or t.spec.size == 0 else t for t in inputs]
    roi, scales, sizes = ([None] * (call.version < 11) + [*present, None, None, None])[:3]
    if call.get("scales"):
        scales = as_tensor(call["scales"], dtypes.float32)
    if (given := scales if sizes is None else sizes) is None:
        raise ValueError("it needs scales or sizes")
    if given.spec.size and not call.get("axes"):
        x = of_rank(x, given.spec.size)
    count = rank(x, _RANKS)
    axes = [axis_of(x, axis) for axis in call.get("axes") or range(count)]
    given, roi = of_length(given, len(axes)), roi if roi is None else of_rank(roi, 1)
    plans = _by_scales(x, axes, given) if sizes is None else _by_sizes(call, x, axes, given)
    crops = _transform(call) == "tf_crop_and_resize"
    if crops and roi is None:
        raise ValueError("tf_crop_and_resize needs a roi")
    dtype, nearest = x.dtype, call["mode"] == "nearest"
    x = x if nearest else widen(x) if dtype.is_floating else cast(x, dtypes.float32)
    for at, plan in enumerate(plans):
        if crops and roi is not None:
            x = _resampled(call, x, plan._replace(region=(roi[at], roi[at + len(axes)])))
            continue
        same = equal(plan.grown, plan.given)
        if known(same) is None:
            # Exporters list the batch size too, and it should cost nothing.
            x = cond(
                same, functools.partial(identity, x), functools.partial(_resampled, call, x, plan)
            )
            x.set_shape(_known_shape(x, plan))
        elif not known(same):
            x = _resampled(call, x, plan)
    if dtype.is_integer and not nearest:
        x = arithmetic.clip_by_value(arithmetic.round(x), int(dtype.min), int(dtype.max))
    return cast(x, dtype)


def _known_shape(x: Tensor, plan: _Axis) -> list[int | None]:
    length = plan.new_length if is_static([plan.new_length]) else None
    return [length if axis == plan.axis else None for axis in range(rank(x))]


def _transform(call: Call) -> str:
    old = call.version < 11
    return "asymmetric" if old else call.choice("coordinate_transformation_mode", *_TRANSFORMS)


def _whole(x: Tensor) -> Dim:
    return items(cast(arithmetic.floor(x), dtypes.int64))[0]


def _by_scales(x: Tensor, axes: list[int], scales: Any) -> list[_Axis]:
    lengths, plans = dims(x), []
    for at, axis in enumerate(axes):
        length, scale = lengths[axis], scales[at]
        new_length = _whole(as_tensor(length, scale.dtype) * scale)
        plans.append(_Axis(axis, length, new_length, scale, as_tensor(1, scale.dtype)))
    return plans


def _by_sizes(call: Call, x: Tensor, axes: list[int], sizes: Tensor) -> list[_Axis]:
    lengths, real = [dims(x)[axis] for axis in axes], dtypes.float64
    policy = call.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if policy == "stretch":
        return [
            _Axis(axis, old, new, as_tensor(new, real), as_tensor(old, real))
            for axis, old, new in zip(axes, lengths, items(sizes), strict=True)
        ]
    ratios = cast(sizes, real) / cast(as_tensor(lengths), real)
    scale = (reduce_min if policy == "not_larger" else reduce_max)(ratios)
    return [
        _Axis(axis, old, _whole(as_tensor(old, real) * scale + 0.5), scale, as_tensor(1, real))
        for axis, old in zip(axes, lengths, strict=True)
    ]


def _coordinates(call: Call, plan: _Axis) -> Tensor:
    """Where each output lies in the input."""
    dtype, transform = plan.grown.dtype, _transform(call)
    steps, length = cast(counting(plan.new_length), dtype), as_tensor(plan.length, dtype)
    new_length = as_tensor(plan.new_length, dtype)
    several = new_length > 1
    if transform == "asymmetric":
        return steps * plan.given / plan.grown
    if transform == "align_corners":
        return where_v2(several, steps * (length - 1) / (new_length - 1), 0)
    if plan.region is not None:
        start, end = (cast(edge, dtype) for edge in plan.region)
        progress = where_v2(several, steps / (new_length - 1), 0.5)
        return (start + progress * (end - start)) * (length - 1)
    centres = (steps + 0.5) * plan.given / plan.grown
    if transform == "tf_half_pixel_for_nn":
        return centres
    if transform == "half_pixel_symmetric":
        centres += (length - new_length * plan.given / plan.grown) / 2
    return where_v2(several, centres - 0.5, 0) if transform.startswith("pytorch") else centres - 0.5


def tap_weights(distances: Tensor, cubic_a: float | None) -> Tensor:
    """The weights of inputs at these distances: linear, or cubic with the coefficient `cubic_a`."""
    d, a = arithmetic.abs(distances), cubic_a
    if a is None:
        return arithmetic.maximum(1 - d, 0)
    near, far = (d * (a + 2) - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    return where_v2(d <= 1, near, where_v2(d < 2, far, 0))


def _resampled(call: Call, x: Tensor, plan: _Axis) -> Tensor:
    at, last = _coordinates(call, plan), as_tensor(plan.length - 1, plan.grown.dtype)
    trailing = (..., *[None] * (rank(x) - 1 - plan.axis))
    mode = call.choice("mode", "nearest", "linear", "bilinear", "cubic")

    def taken(places: Tensor) -> Tensor:
        indices = cast(arithmetic.clip_by_value(places, 0, last), dtypes.int64)
        return gather(x, indices, axis=plan.axis)

    if mode == "nearest" and call.version < 11:
        y = taken(where_v2(plan.grown < plan.given, arithmetic.ceil(at), arithmetic.floor(at)))
    elif mode == "nearest":
        y = taken(_ROUNDINGS[call.choice("nearest_mode", *_ROUNDINGS)](at))
    else:
        cubic_a, reach = (call["cubic_coeff_a"], 2) if mode == "cubic" else (None, 1)
        shrink: Any = 1.0
        if call.get("antialias"):
            shrink = arithmetic.minimum(plan.grown / plan.given, 1)
            reach = -_whole(-reach / shrink)
        offsets = cast(counting(2 * reach) - (reach - 1), at.dtype)
        places = arithmetic.floor(at) + offsets[:, None]
        weights = tap_weights((places - at) * shrink, cubic_a)
        if call.get("exclude_outside"):
            weights = where_v2((places >= 0) & (places <= last), weights, 0)
        if call.get("exclude_outside") or call.get("antialias"):
            weights /= reduce_sum(weights, 0)
        y = reduce_sum(taken(places) * cast(weights, x.dtype)[trailing], plan.axis)
    if plan.region is None:
        return y
    outside = as_tensor(call["extrapolation_value"], x.dtype)
    return where_v2(((at >= 0) & (at <= last))[trailing], y, outside)
