"""Rectangular parts of an array: cutting one out of a stream, and joining a grid of them."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from graphspan.graph.op import Array, ArrayModule

# From a start up to a stop.
Range = tuple[int, int]
Box = tuple[Range, ...]
# For each of the first axes: None for all, a range, or `(index, count, None)` for an even one.
Selection = tuple[tuple[Any, ...] | None, ...]
# For each axis that is cut: that axis, and into how many pieces. The last varies fastest.
Grid = tuple[tuple[int, int], ...]
# An input's position, a box of that input, and its place in the result. A scalar fills its place.
BoxCopy = tuple[int, Box, Box]


def even_range(length: int, index: int, count: int) -> Range:
    """One of `count` ranges whose lengths differ by one at most. The longer ones come first."""
    each, longer = divmod(length, count)
    return index * each + min(index, longer), (index + 1) * each + min(index + 1, longer)


def even_bounds(length: int, count: int) -> tuple[int, ...]:
    """Where an axis is cut when it is split over so many devices."""
    return 0, *[even_range(length, index, count)[1] for index in range(count)]


def selected(selection: Selection, shape: Sequence[int | None]) -> list[Range | None]:
    """The range of each axis of an array of this shape, or None where that is not known."""
    box: list[Range | None] = []
    for entry, length in itertools.zip_longest(selection, shape):
        if entry is not None and len(entry) == 2:
            box.append(entry)
        else:
            box.append(None if length is None else even_range(length, *(entry or (0, 1))[:2]))
    return box


def selected_shape(selection: Selection, shape: Sequence[int | None]) -> tuple[int | None, ...]:
    """The length of each range of `selected`, or None where that is not known."""
    return tuple(span and span[1] - span[0] for span in selected(selection, shape))


def clipped(wanted: Range, start: int, stop: int) -> Range:
    """What lies of `wanted` between `start` and `stop`, counted from `start`."""
    low, high = wanted
    return min(max(low, start), stop) - start, min(max(low, high, start), stop) - start


def shape_of(box: Box) -> tuple[int, ...]:
    """The length of each range."""
    return tuple(stop - start for start, stop in box)


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """In elements, for C order."""
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def whole_box(shape: Sequence[int]) -> Box:
    """All of an array."""
    return tuple((0, length) for length in shape)


def key_of(box: Sequence[Range | None]) -> tuple[Any, ...]:
    """The box as a subscript that gives a view. None stands for all of an axis."""
    return *(slice(*span or (None,)) for span in box), ...


def blocks(shape: Sequence[int], limit: int) -> Iterator[tuple[int, Box]]:
    """Cut an array into contiguous boxes of at most `limit` elements, each with its flat index."""
    if math.prod(shape) <= limit:
        yield 0, whole_box(shape)
        return
    row = math.prod(shape[1:])
    step = max(limit // row, 1)
    for first in range(0, shape[0], step):
        for start, rest in blocks(shape[1:], limit):
            yield first * row + start, ((first, min(first + step, shape[0])), *rest)


def read_box(
    read: Callable[[int, int], Array], shape: Sequence[int], box: Box, result: Array, limit: int
) -> Array:
    """Fill `result` with a box of an array of which `read(start, stop)` gives those flat elements.

    It asks for at most `limit` at a time, in ascending order, and for none twice.
    """
    if not result.size:
        return result
    if not shape:
        result[...] = read(0, 1)[0]
        return result
    # Rows outside the box are never asked for.
    (top, bottom), row = box[0], math.prod(shape[1:])
    own = (0, bottom - top), *box[1:]
    for start, block in blocks((bottom - top, *shape[1:]), limit):
        source = tuple(clipped(span, *around) for span, around in zip(own, block, strict=True))
        if math.prod(shape_of(source)):
            target = [clipped(span, *around) for span, around in zip(block, own, strict=True)]
            first, dims = top * row + start, shape_of(block)
            values = read(first, first + math.prod(dims)).reshape(dims)
            result[key_of(target)] = values[key_of(source)]
    return result


def joined_shape(shapes: Sequence[Sequence[Any]], grid: Grid) -> tuple[Any, ...]:
    """The shape of `join`, for pieces whose lengths may be None."""
    shape = list(shapes[0])
    for axis, lengths in _lengths(shapes, grid):
        shape[axis] = None if None in lengths else sum(lengths)
    return tuple(shape)


def _lengths(shapes: Sequence[Sequence[Any]], grid: Grid) -> Iterator[tuple[int, list[Any]]]:
    step = len(shapes)
    for axis, count in grid:
        step //= count
        yield axis, [shapes[index * step][axis] for index in range(count)]


def _places(shapes: Sequence[Sequence[int]], grid: Grid) -> Iterator[dict[int, Range]]:
    """Each piece's range along each axis that is cut."""
    ranges = [
        [(axis, span) for span in itertools.pairwise(itertools.accumulate(lengths, initial=0))]
        for axis, lengths in _lengths(shapes, grid)
    ]
    return map(dict, itertools.product(*ranges))


def joined_boxes(shapes: Sequence[Sequence[int]], grid: Grid) -> list[BoxCopy]:
    """What `join` copies."""
    boxes = zip(map(whole_box, shapes), _places(shapes, grid), strict=True)
    return [
        (position, box, tuple(place.get(axis, span) for axis, span in enumerate(box)))
        for position, (box, place) in enumerate(boxes)
    ]


def viewed_box(box: Box) -> list[BoxCopy]:
    """What a slice of its first input copies."""
    return [(0, box, whole_box(shape_of(box)))]


def join(xp: ArrayModule, pieces: Sequence[Array], grid: Grid, out: Array = None) -> Array:
    """The array that these pieces are the grid of."""
    shapes = [piece.shape for piece in pieces]
    if out is None:
        out = xp.empty(joined_shape(shapes, grid), pieces[0].dtype)
    for piece, place in zip(pieces, _places(shapes, grid), strict=True):
        target = out[key_of([*map(place.get, range(out.ndim))])]
        if target.shape != piece.shape:
            raise ValueError(f"parts of the shapes {shapes} do not make one tensor")
        target[...] = piece
    return out
