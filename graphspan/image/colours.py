"""Changing the values of pixels: their type, colour space, brightness and the like."""

from collections.abc import Callable
from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.image.arguments import as_images
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.array.joining import concat, stack, unstack
from graphspan.ops.base.core import constant, convert_to_tensor, identity
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.elementwise.arithmetic import clip_by_value, maximum
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.no_nan import div_no_nan
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.elementwise.transcendental import rsqrt, sqrt
from graphspan.ops.math.reductions import reduce_max, reduce_mean, reduce_min, reduce_sum
from graphspan.ops.math.statistics import moments
from graphspan.ops.random.distributions import random_uniform

# ITU-R BT.601, as TensorFlow rounds it.
_LUMA = (0.2989, 0.5870, 0.1140)


def convert_image_dtype(
    image: Any, dtype: Any, saturate: bool = False, name: str | None = None
) -> Tensor:
    """The image as another type. Floats run from 0 to 1, and integers to their largest value.

    With `saturate`, what is outside the new type's range is clipped.
    """
    with name_scope(name, "convert_image", [image]) as scope:
        x, new = convert_to_tensor(image, name="image"), dtypes.as_dtype(dtype)
        old = x.dtype
        if not all(own.is_floating or own.is_integer for own in (old, new)):
            raise TypeError(f"images hold floats or integers; got {old.name} and {new.name}")
        if old is new or (old.is_floating and new.is_floating):
            return identity(cast(x, new), scope)
        if new.is_floating:
            return identity(cast(x, new) * (1 / int(old.max)), scope)
        if old.is_floating:
            x = x * (int(new.max) + 0.5)
            # In float32, the largest int32 rounds up, and would wrap.
            x = cast(x, dtypes.float64) if saturate and new.size > 1 else x
        elif old.max > new.max:
            x = x // ((int(old.max) + 1) // (int(new.max) + 1))
        if saturate:
            x = clip_by_value(x, max(new.min, old.min), min(new.max, old.max))
        x = cast(x, new)
        if old.is_integer and old.max < new.max:
            x = x * ((int(new.max) + 1) // (int(old.max) + 1))
        return identity(x, scope)


def _in_floats(image: Any, name: str, change: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply `change` to the image as floats, and go back to its type."""
    with name_scope(name, values=[image]) as scope:
        x = convert_to_tensor(image, name="image")
        real = x if x.dtype.is_floating else convert_image_dtype(x, dtypes.float32)
        return convert_image_dtype(change(real), x.dtype, True, scope)


def _like(number: Any, x: Tensor) -> Tensor:
    return cast(convert_to_tensor(number), x.dtype)


def adjust_brightness(image: Any, delta: Any) -> Tensor:
    """Add `delta`. An image of integers counts as floats from 0 to 1, and is clipped."""
    return _in_floats(image, "adjust_brightness", lambda x: x + _like(delta, x))


def adjust_contrast(images: Any, contrast_factor: Any) -> Tensor:
    """Multiply each pixel's distance from the mean of its channel in its image."""

    def change(x: Tensor) -> Tensor:
        mean = reduce_mean(x, [-3, -2], keepdims=True)
        return (x - mean) * _like(contrast_factor, x) + mean

    return _in_floats(as_images(images), "adjust_contrast", change)


def adjust_gamma(image: Any, gamma: Any = 1, gain: Any = 1) -> Tensor:
    """`gain * image ** gamma`."""
    return _in_floats(image, "adjust_gamma", lambda x: _like(gain, x) * x ** _like(gamma, x))


def _channels(images: Any) -> list[Tensor]:
    x = convert_to_tensor(images, name="images")
    if x.spec.shape is not None and x.spec.shape[-1:] not in ((3,), (None,)):
        raise ValueError(f"the last axis must have three channels; {x.name!r} is {x.spec}")
    return list(unstack(x, 3, -1))


def rgb_to_hsv(images: Any, name: str | None = None) -> Tensor:
    """Hue, saturation and value, from floats for red, green and blue. All run from 0 to 1."""
    with name_scope(name, "RGBToHSV", [images]) as scope:
        red, green, blue = _channels(images)
        value = reduce_max(images, -1)
        spread = value - reduce_min(images, -1)
        sixths = where_v2(
            equal(red, value),
            green - blue,
            where_v2(equal(green, value), blue - red + 2 * spread, red - green + 4 * spread),
        )
        saturation = where_v2(value > 0, div_no_nan(spread, value), 0)
        return stack([div_no_nan(sixths, 6 * spread) % 1, saturation, value], -1, scope)


def _from_hue(hue: Tensor, value: Tensor, spread: Tensor) -> Tensor:
    """Each channel falls from `value` by up to `spread`, as the hue turns away from its own."""
    turns = (shapes.expand_dims(hue, -1) * 6 + constant([5, 3, 1], hue.dtype)) % 6
    fall = clip_by_value(2 - arithmetic.abs(turns - 2), 0, 1)
    return arithmetic.subtract(value[..., None], spread[..., None] * fall)


def hsv_to_rgb(images: Any, name: str | None = None) -> Tensor:
    """The inverse of `rgb_to_hsv`."""
    with name_scope(name, "HSVToRGB", [images]) as scope:
        hue, saturation, value = _channels(images)
        return identity(_from_hue(hue, value, saturation * value), scope)


def adjust_hue(image: Any, delta: Any, name: str | None = None) -> Tensor:
    """Turn the hue of an RGB image by `delta`, where 1 is a full circle."""

    def change(x: Tensor) -> Tensor:
        hue, _, value = _channels(rgb_to_hsv(x))
        return _from_hue(hue + _like(delta, x), value, value - reduce_min(x, -1))

    return _in_floats(image, name or "adjust_hue", change)


def adjust_saturation(image: Any, saturation_factor: Any, name: str | None = None) -> Tensor:
    """Multiply the saturation of an RGB image, up to 1 at most."""

    def change(x: Tensor) -> Tensor:
        hue, saturation, value = _channels(rgb_to_hsv(x))
        return _from_hue(
            hue, value, clip_by_value(saturation * _like(saturation_factor, x), 0, 1) * value
        )

    return _in_floats(image, name or "adjust_saturation", change)


def _between(lower: float, upper: float, seed: int | None) -> Tensor:
    if not 0 <= lower < upper:
        raise ValueError(f"lower must be at least 0, and below upper; got {lower} and {upper}")
    return random_uniform([], lower, upper, seed=seed)


def _within(max_delta: float, most: float, seed: int | None) -> Tensor:
    if not 0 <= max_delta <= most:
        raise ValueError(f"max_delta must be between 0 and {most}; got {max_delta}")
    return random_uniform([], -max_delta, max_delta, seed=seed)


def random_brightness(image: Any, max_delta: float, seed: int | None = None) -> Tensor:
    """`adjust_brightness` by one random amount, of up to `max_delta` either way."""
    with name_scope("random_brightness", values=[image]):
        return adjust_brightness(image, _within(max_delta, float("inf"), seed))


def random_contrast(image: Any, lower: float, upper: float, seed: int | None = None) -> Tensor:
    """`adjust_contrast` by one random factor."""
    with name_scope("random_contrast", values=[image]):
        return adjust_contrast(image, _between(lower, upper, seed))


def random_hue(image: Any, max_delta: float, seed: int | None = None) -> Tensor:
    """`adjust_hue` by one random amount, of up to `max_delta` either way."""
    with name_scope("random_hue", values=[image]):
        return adjust_hue(image, _within(max_delta, 0.5, seed))


def random_saturation(image: Any, lower: float, upper: float, seed: int | None = None) -> Tensor:
    """`adjust_saturation` by one random factor."""
    with name_scope("random_saturation", values=[image]):
        return adjust_saturation(image, _between(lower, upper, seed))


def per_image_standardization(image: Any) -> Tensor:
    """Each image as float32, with a mean of 0 and a variance of 1. A plain image becomes zeros."""
    with name_scope("per_image_standardization", values=[image]):
        x = cast(as_images(image), dtypes.float32)
        mean, variance = moments(x, [-3, -2, -1], keepdims=True)
        count = cast(shapes.size(x) // maximum(shapes.size(mean), 1), x.dtype)
        return (x - mean) / maximum(sqrt(variance), rsqrt(count))


def rgb_to_grayscale(images: Any, name: str | None = None) -> Tensor:
    """One channel of brightness, from three of colour."""
    with name_scope(name, "rgb_to_grayscale", [images]) as scope:
        x = convert_to_tensor(images, name="images")
        _channels(x)
        grey = reduce_sum(convert_image_dtype(x, dtypes.float32) * _LUMA, -1, keepdims=True)
        return convert_image_dtype(grey, x.dtype, name=scope)


def grayscale_to_rgb(images: Any, name: str | None = None) -> Tensor:
    """Three equal channels, from one."""
    with name_scope(name, "grayscale_to_rgb", [images]) as scope:
        grey = shapes.expand_dims(shapes.squeeze(images, [-1]), -1)
        return concat([grey] * 3, -1, scope)
