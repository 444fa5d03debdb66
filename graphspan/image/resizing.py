"""Resizing images, one side at a time. Each new pixel is a weighted sum of gathered ones."""

from collections.abc import Callable
from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.image.arguments import as_images, requiring, sides, whole, with_sides
from graphspan.ops.array.casting import cast
from graphspan.ops.base.core import constant, convert_to_tensor, identity, is_tensor
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.elementwise.arithmetic import ceil, clip_by_value, floor, maximum, minimum
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.ranges import range as range_of
from graphspan.ops.math.reductions import reduce_sum

# TensorFlow looks its cubic weights up in a table of this many steps.
_CUBIC_STEPS = 1024


class ResizeMethod:
    """The values of `method`. Their names in lower case, such as "bilinear", also work."""

    BILINEAR = 0
    NEAREST_NEIGHBOR = 1
    BICUBIC = 2
    AREA = 3


def _real(value: Any) -> Tensor:
    return cast(convert_to_tensor(value), dtypes.float32)


class _Side:
    """Each method returns the old places that the new pixels read, and their weights.

    Those have a row for each pixel that is read, and a column for each new one.
    """

    def __init__(self, old: Any, new: Any, align_corners: bool, half_pixel: bool) -> None:
        self.last, count = _real(old - 1), _real(new)
        self._scale = _real(old) / count
        if align_corners:
            self._scale = where_v2(count > 1, self.last / maximum(count - 1, 1), self._scale)
        self._starts = _real(range_of(new))
        self._centres = (self._starts + 0.5 * half_pixel) * self._scale
        self._at = self._centres - 0.5 * half_pixel
        self._align_corners, self._half_pixel = align_corners, half_pixel

    def nearest(self) -> tuple[Tensor, None]:
        return floor(self._centres + 0.5 * self._align_corners), None

    def bilinear(self) -> tuple[Tensor, Tensor]:
        places = floor(self._at) + constant([[0.0], [1.0]])
        return places, 1 - arithmetic.abs(places - self._at)

    def bicubic(self) -> tuple[Tensor, Tensor]:
        offsets, first = constant([[-1.0], [0.0], [1.0], [2.0]]), floor(self._at)
        fraction = arithmetic.round((self._at - first) * _CUBIC_STEPS) / _CUBIC_STEPS
        places, d = first + offsets, arithmetic.abs(offsets - fraction)
        a = -0.5 if self._half_pixel else -0.75
        weights = where_v2(
            d > 1, a * (d - 1) * (d - 2) * (d - 2), (d - 1) * ((a + 2) * d * d - d - 1)
        )
        if self._half_pixel:
            weights = where_v2((places >= 0) & (places <= self.last), weights, 0)
            weights /= reduce_sum(weights, 0)
        return places, weights

    def area(self) -> tuple[Tensor, Tensor]:
        start, end = self._starts * self._scale, (self._starts + 1) * self._scale
        places = floor(start) + range_of(ceil(self._scale) + 1)[:, None]
        return places, maximum(minimum(places + 1, end) - maximum(places, start), 0) / self._scale


_METHODS: dict[Any, Callable[[_Side], tuple[Tensor, Tensor | None]]] = {
    key: method
    for number, method in enumerate([_Side.bilinear, _Side.nearest, _Side.bicubic, _Side.area])
    for key in (number, method.__name__)
}


def _target(size: Any) -> list[Any]:
    if is_tensor(size) and convert_to_tensor(size).spec.shape in (None, (None,), (2,)):
        size = [size[0], size[1]]
    if is_tensor(size) or not hasattr(size, "__len__") or len(size) != 2:
        raise ValueError(f"size must be [height, width]; got {size!r}")
    return [whole(side) for side in size]


def _resize(
    method: Any,
    images: Any,
    size: Any,
    align_corners: bool = False,
    name: str | None = None,
    half_pixel_centers: bool = False,
) -> Tensor:
    if method not in _METHODS:
        raise ValueError(f"method must be a ResizeMethod, such as BILINEAR; got {method!r}")
    if align_corners and half_pixel_centers:
        raise ValueError("align_corners and half_pixel_centers exclude each other")
    with name_scope(name, "resize", [images]) as scope:
        given, target = as_images(images), _target(size)
        x = requiring(given, [side > 0 for side in target], "cannot resize to", *target)
        for axis, old, new in zip((-3, -2), sides(given), target, strict=True):
            side = _Side(old, new, align_corners, half_pixel_centers)
            places, weights = _METHODS[method](side)
            x = gather(x, cast(clip_by_value(places, 0, side.last), dtypes.int32), axis=axis)
            if weights is not None:
                x = reduce_sum(_real(x) * weights[(..., *[None] * (-1 - axis))], axis - 1)
        return with_sides(identity(x, scope), given, *target)


def resize(
    images: Any,
    size: Any,
    method: Any = ResizeMethod.BILINEAR,
    align_corners: bool = False,
    preserve_aspect_ratio: bool = False,
    name: str | None = None,
) -> Tensor:
    """One image or a batch at `size`, `[height, width]`, with TensorFlow 1's sampling.

    The result is float32, unless the method is nearest neighbour or the size is known to stay.
    With `preserve_aspect_ratio` it is the largest that fits in `size`.
    """
    with name_scope(name, "resize", [images]) as scope:
        x, target = as_images(images), _target(size)
        if preserve_aspect_ratio:
            down, across = map(_ratio, target, sides(x))
            is_known = not (is_tensor(down) or is_tensor(across))
            scale = min(down, across) if is_known else minimum(_real(down), _real(across))
            rounded = arithmetic.round if is_tensor(scale) else round
            target = [whole(rounded(scale * _ratio(old, 1))) for old in sides(x)]
        if not any(map(is_tensor, [*target, *sides(x)])) and target == sides(x):
            return identity(x, scope)
        return _resize(method, x, target, align_corners, scope)


def _ratio(a: Any, b: Any) -> Any:
    return _real(a) / _real(b) if is_tensor(a) or is_tensor(b) else a / b


def resize_bilinear(
    images: Any,
    size: Any,
    align_corners: bool = False,
    name: str | None = None,
    half_pixel_centers: bool = False,
) -> Tensor:
    """`resize` by linear interpolation. `half_pixel_centers` gives TensorFlow 2's sampling."""
    return _resize("bilinear", images, size, align_corners, name, half_pixel_centers)


def resize_nearest_neighbor(
    images: Any,
    size: Any,
    align_corners: bool = False,
    name: str | None = None,
    half_pixel_centers: bool = False,
) -> Tensor:
    """Like `resize_bilinear`, but each pixel is a copy of an old one, in the same dtype."""
    return _resize("nearest", images, size, align_corners, name, half_pixel_centers)


def resize_bicubic(
    images: Any,
    size: Any,
    align_corners: bool = False,
    name: str | None = None,
    half_pixel_centers: bool = False,
) -> Tensor:
    """Like `resize_bilinear`, by cubic interpolation."""
    return _resize("bicubic", images, size, align_corners, name, half_pixel_centers)


def resize_area(
    images: Any, size: Any, align_corners: bool = False, name: str | None = None
) -> Tensor:
    """`resize`, where each pixel is the mean of the area that it covers."""
    return _resize("area", images, size, align_corners, name)
