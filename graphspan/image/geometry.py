"""Cropping, padding, flipping and turning images."""

from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.image.arguments import as_images, requiring, sides, whole, with_sides
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.array.padding import pad
from graphspan.ops.array.rearranging import reverse
from graphspan.ops.array.slicing import slice as slice_of
from graphspan.ops.base.core import convert_to_tensor, is_tensor
from graphspan.ops.control.case import case
from graphspan.ops.math.elementwise.arithmetic import maximum
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.reductions import reduce_all
from graphspan.ops.random.distributions import random_uniform


def _batch_axes(x: Tensor) -> int:
    return (x.spec.rank or 3) - 3


def random_crop(value: Any, size: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    """A part of the shape `size`, from a random place. `size` has a length for every axis."""
    with name_scope(name, "random_crop", [value, size]) as scope:
        x = convert_to_tensor(value, name="value")
        lengths = cast(convert_to_tensor(size, name="size"), dtypes.int32)
        if None not in (x.spec.rank, lengths.spec.size) and x.spec.rank != lengths.spec.size:
            raise ValueError(f"size needs a length for each axis of {x.spec}; got {size!r}")
        spare = shapes.shape(x) - lengths
        fits = reduce_all(spare >= 0)
        spare = requiring(spare, [fits], "cannot crop", lengths, "from the shape", shapes.shape(x))
        draws = random_uniform(shapes.shape(lengths), 0, dtypes.int32.max, dtypes.int32, seed)
        return slice_of(x, draws % (spare + 1), lengths, scope)


def crop_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """The box of the target's size whose top left corner is at the offsets."""
    with name_scope("crop_to_bounding_box", values=[image]):
        x = as_images(image)
        top, left, height, width = map(
            whole, (offset_height, offset_width, target_height, target_width)
        )
        rows, columns = sides(x)
        x = requiring(
            x,
            [
                top >= 0,
                left >= 0,
                height > 0,
                width > 0,
                top + height <= rows,
                left + width <= columns,
            ],
            "a box of",
            [height, width],
            "at",
            [top, left],
            "is not inside",
            [rows, columns],
        )
        lead = _batch_axes(x)
        box = slice_of(x, [*[0] * lead, top, left, 0], [*[-1] * lead, height, width, -1])
        return with_sides(box, x, height, width)


def pad_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """Zeros of the target's size, with the image's top left corner at the offsets."""
    with name_scope("pad_to_bounding_box", values=[image]):
        x = as_images(image)
        top, left, height, width = map(
            whole, (offset_height, offset_width, target_height, target_width)
        )
        rows, columns = sides(x)
        bottom, right = height - top - rows, width - left - columns
        x = requiring(
            x,
            [margin >= 0 for margin in (top, left, bottom, right)],
            "an image of",
            [rows, columns],
            "at",
            [top, left],
            "is not inside",
            [height, width],
        )
        margins = [*[[0, 0]] * _batch_axes(x), [top, bottom], [left, right], [0, 0]]
        return with_sides(pad(x, margins), x, height, width)


def _at_least_zero(value: Any) -> Any:
    return maximum(value, 0) if is_tensor(value) else max(value, 0)


def resize_with_crop_or_pad(image: Any, target_height: Any, target_width: Any) -> Tensor:
    """The middle of the image, at the target's size, padded with zeros where it is smaller."""
    with name_scope("resize_image_with_crop_or_pad", values=[image]):
        x = as_images(image)
        target = [whole(target_height), whole(target_width)]
        spare = [side - wanted for side, wanted in zip(sides(x), target, strict=True)]
        lacking = [_at_least_zero(-own) for own in spare]
        kept = [wanted - own for wanted, own in zip(target, lacking, strict=True)]
        x = crop_to_bounding_box(x, *(_at_least_zero(own) // 2 for own in spare), *kept)
        return pad_to_bounding_box(x, *(own // 2 for own in lacking), *target)


def central_crop(image: Any, central_fraction: float) -> Tensor:
    """The middle of the image, with this fraction of each side."""
    if not 0 < central_fraction <= 1:
        raise ValueError(f"central_fraction must be above 0 and at most 1; got {central_fraction}")
    with name_scope("central_crop", values=[image]):
        x = as_images(image)
        rows, columns = sides(x)
        real = (cast(own, dtypes.float64) if is_tensor(own) else own for own in (rows, columns))
        top, left = (whole((own - own * central_fraction) / 2) for own in real)
        return crop_to_bounding_box(x, top, left, rows - 2 * top, columns - 2 * left)


def flip_left_right(image: Any) -> Tensor:
    """The image, mirrored along its width."""
    return reverse(as_images(image), [-2], "flip_left_right")


def flip_up_down(image: Any) -> Tensor:
    """The image, mirrored along its height."""
    return reverse(as_images(image), [-3], "flip_up_down")


def _random_flip(image: Any, axis: int, seed: int | None, name: str) -> Tensor:
    with name_scope(name, values=[image]) as scope:
        x = as_images(image)
        draws = random_uniform([shapes.shape(x)[0], 1, 1, 1] if _batch_axes(x) else [], seed=seed)
        flipped = where_v2(draws < 0.5, reverse(x, [axis]), x, scope)
        flipped.set_shape(x.shape)
        return flipped


def random_flip_left_right(image: Any, seed: int | None = None) -> Tensor:
    """`flip_left_right` for half of the images, at random."""
    return _random_flip(image, -2, seed, "random_flip_left_right")


def random_flip_up_down(image: Any, seed: int | None = None) -> Tensor:
    """`flip_up_down` for half of the images, at random."""
    return _random_flip(image, -3, seed, "random_flip_up_down")


def transpose(image: Any, name: str | None = None) -> Tensor:
    """The image, with its height and width swapped."""
    x = as_images(image)
    return shapes.transpose(x, [0, 2, 1, 3] if _batch_axes(x) else [1, 0, 2], name)


def rot90(image: Any, k: Any = 1, name: str | None = None) -> Tensor:
    """The image, turned counter-clockwise by `k` quarters."""
    with name_scope(name, "rot90", [image]):
        x, quarters = as_images(image), whole(k) % 4
        turns = [
            lambda: x,
            lambda: transpose(flip_left_right(x)),
            lambda: reverse(x, [-3, -2]),
            lambda: transpose(flip_up_down(x)),
        ]
        turned: Tensor = (
            case([(equal(quarters, n), turns[n]) for n in (1, 2, 3)], turns[0])
            if is_tensor(quarters)
            else turns[quarters]()
        )
        return turned
