"""Ops that only rearrange, repeat, join or cut."""

from typing import Any

import numpy as np

from graphspan.graph.tensor import Tensor, assume_spec
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.values import (
    Dim,
    as_tensor,
    counting,
    dim,
    dims,
    flat,
    is_static,
    items,
    known,
    larger,
    of_length,
    of_rank,
    product,
    rank,
    rank_of,
    scalar,
    shape,
    size_of,
)
from graphspan.ops.array import joining, rearranging, shapes
from graphspan.ops.array.broadcast import broadcast_to
from graphspan.ops.array.creation import fill, ones_like, zeros
from graphspan.ops.array.keeping_reshape import keeping_reshape
from graphspan.ops.array.padding import pad_or_crop
from graphspan.ops.array.slicing import subscript
from graphspan.ops.base.rules import normalize_axes
from graphspan.ops.indexing.gathering import gather, scatter_nd
from graphspan.ops.math.elementwise.logic import equal, not_equal
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.reductions import reduce_prod

_FAR = 2**63 - 1


@converts("Identity")
def _identity(call: Call, x: Any) -> Any:
    return x


@converts("Reshape")
def _reshape(call: Call, x: Tensor, lengths: Tensor) -> Tensor:
    wanted = known(lengths)
    given = lengths if wanted is None else wanted.tolist()
    if call.get("allowzero") or (wanted is not None and wanted.all()):
        return shapes.reshape(x, given)
    return keeping_reshape(x, given)


@converts("Flatten")
def _flatten(call: Call, x: Tensor) -> Tensor:
    return as_matrix(x, call["axis"])


def as_matrix(x: Tensor, axis: int) -> Tensor:
    """`x` with the axes before `axis` merged into one, and the others too."""
    if x.spec.shape is None:
        return shapes.reshape(x, [reduce_prod(shape(x)[:axis]), reduce_prod(shape(x)[axis:])])
    if not -rank(x) <= axis <= rank(x):
        raise ValueError(f"axis {axis} is out of range for rank {rank(x)}")
    static = x.spec.shape or ()
    if None in static[:axis] and all(static[axis:]):
        return shapes.reshape(x, [-1, product(static[axis:])])
    lengths = dims(x)
    return shapes.reshape(x, [product(lengths[:axis]), product(lengths[axis:])])


@converts("Transpose")
def _transpose(call: Call, x: Tensor) -> Tensor:
    perm = call.get("perm")
    return shapes.transpose(x, list(range(rank(x)))[::-1] if perm is None and x.shape else perm)


def spread(values: Any, axes: Any, count: int, default: Dim) -> list[Dim]:
    """A list for `count` axes, with `values` at `axes` and `default` at the others.

    Both are lists of `Dim`, or vectors.
    """
    if isinstance(axes, list) and is_static(axes):
        given = dict(zip(normalize_axes(axes, count), values, strict=True))
        return [given.get(axis, default) for axis in range(count)]
    placed = _scattered(as_tensor(values), axes, count)
    return items(where_v2(_is_among(axes, count), placed, as_tensor(default)))


def _scattered(rows: Tensor, axes: Any, count: Dim, *row: int) -> Tensor:
    """One row for each of `count` axes: `rows` at `axes`, and zeros at the others."""
    at = shapes.reshape(as_tensor(axes) % as_tensor(count), [-1, 1])
    return scatter_nd(at, rows, as_tensor([count, *row]))


def _is_among(axes: Any, count: Dim) -> Tensor:
    return _scattered(ones_like(flat(as_tensor(axes))), axes, count) > 0


def _other_axes(axes: Tensor, count: Dim) -> Tensor:
    """The axes of `count` that are not among `axes`."""
    others = where_v2(~_is_among(axes, count))[:, 0]
    if isinstance(count, int) and axes.spec.size is not None:
        others.set_shape([count - axes.spec.size])
    return others


@converts("Squeeze")
def _squeeze(call: Call, x: Tensor, given: Tensor | None = None) -> Tensor:
    if given is None or given.spec.size == 0:
        return shapes.squeeze(x, call.get("axes"))
    if known(given) is not None:
        return shapes.squeeze(x, items(given))
    kept = _other_axes(given, rank_of(x))
    if given.spec.size is None:  # An empty list stands for all axes of length 1.
        stays = not_equal(gather(shape(x), kept), 1) | (size_of(given) > 0)
        kept = gather(kept, where_v2(stays)[:, 0])
    return shapes.reshape(x, gather(shape(x), kept))


@converts("Unsqueeze")
def _unsqueeze(call: Call, x: Tensor, given: Tensor | None = None) -> Tensor:
    if given is not None and known(given) is None:
        count = rank_of(x) + size_of(given)
        return shapes.reshape(x, _scattered(shape(x) - 1, _other_axes(given, count), count) + 1)
    axes = call["axes"] if given is None else items(given)
    if len(axes) > 1 and min(axes) < 0:
        axes = normalize_axes(axes, rank(x) + len(axes))
    for axis in sorted(axes):
        x = shapes.expand_dims(x, axis)
    return x


@converts("Concat")
def _concat(call: Call, *parts: Tensor) -> Tensor:
    return joining.concat(parts, call["axis"])


@converts("Split")
def _split(call: Call, x: Tensor, sizes: Any = None) -> list[Tensor]:
    axis, count = call["axis"], call.output_count
    sizes = call.get("split") if sizes is None or sizes.spec.size == 0 else sizes
    if sizes is None and call.version >= 18 and count > 1:
        total = dim(x, axis)
        each = (total + count - 1) // count
        sizes = as_tensor([each] * (count - 1) + [total - each * (count - 1)])
    return joining.split(x, count if sizes is None else sizes, axis, count)


@converts("Slice")
def _slice(call: Call, x: Tensor, *given: Any) -> Tensor:
    if call.version < 10:
        starts, ends, axes, steps = call["starts"], call["ends"], call.get("axes"), None
    else:
        count = next((v.spec.size for v in given if v is not None and v.spec.size), None)
        starts, ends, axes, steps = (
            None if v is None else flat(v) if count is None else items(of_length(v, count))
            for v in [*given, None, None][:4]
        )
    if isinstance(starts, Tensor):
        axes = counting(size_of(starts)) if axes is None else axes
        steps = ones_like(starts) if steps is None else steps
    else:
        axes = list(range(len(starts))) if axes is None else axes
        steps = steps or [1] * len(starts)
    if isinstance(axes, Tensor) or not is_static(axes):
        count = rank(x)
        starts, ends, steps = (
            spread(values, axes, count, default)
            for values, default in [(starts, 0), (ends, _FAR), (steps, 1)]
        )
        axes = list(range(count))
    if x.spec.shape is not None:
        axes = list(normalize_axes(axes, rank(x)))
    starts = [_first_index(x, *cut) for cut in zip(axes, starts, steps, strict=True)]
    cuts = dict(zip(axes, map(slice, starts, ends, steps), strict=True))
    front = [cuts.get(axis, slice(None)) for axis in range(max(axes, default=-1) + 1)]
    back = [cuts.get(axis, slice(None)) for axis in range(min(axes, default=0), 0)]
    return subscript(x, (*front, ..., *back))


def _first_index(x: Tensor, axis: int, start: Dim, step: Dim) -> Dim:
    """Going backwards from before the front, ONNX takes the first element, and Python none."""
    if (is_static([step]) and step > 0) or (is_static([start]) and start >= -1):
        return start
    return larger(start, -dim(x, axis))


@converts("Expand")
def _expand(call: Call, x: Tensor, lengths: Tensor) -> Tensor:
    if x.spec.shape is None or lengths.spec.size is None:
        return where_v2(fill(lengths, True), x, x)
    have, want = dims(x), items(flat(lengths))
    have, want = [1] * (len(want) - len(have)) + have, [1] * (len(have) - len(want)) + want
    return broadcast_to(x, list(map(_stretched, have, want)))


def _stretched(have: Dim, want: Dim) -> Dim:
    if not isinstance(want, Tensor):
        return have if want == 1 else want
    if not isinstance(have, Tensor) and have == 1:
        return want
    length = where_v2(equal(want, 1), as_tensor(have), want)
    # Any other length fails the step.
    return length if isinstance(have, Tensor) else _known_as(length, have)


def _known_as(length: Tensor, value: int) -> Tensor:
    assume_spec(length, length.spec._replace(value=np.array(value, np.int64)))
    return length


@converts("Tile")
def _tile(call: Call, x: Tensor, repeats: Tensor) -> Tensor:
    return rearranging.tile(x, repeats)


@converts("DepthToSpace")
def _depth_to_space(call: Call, x: Tensor) -> Tensor:
    (batch, depth, height, width), size = dims(of_rank(x, 4)), call["blocksize"]
    depth //= size * size
    if call.choice("mode", "DCR", "CRD") == "DCR":
        blocks, order = [size, size, depth], [0, 3, 4, 1, 5, 2]
    else:
        blocks, order = [depth, size, size], [0, 1, 4, 2, 5, 3]
    x = shapes.transpose(shapes.reshape(x, [batch, *blocks, height, width]), order)
    return shapes.reshape(x, [batch, depth, height * size, width * size])


@converts("SpaceToDepth")
def _space_to_depth(call: Call, x: Tensor) -> Tensor:
    (batch, depth, height, width), size = dims(of_rank(x, 4)), call["blocksize"]
    height, width = height // size, width // size
    order = [0, 3, 5, 1, 2, 4] if call.choice("mode", "DCR", "CRD") == "DCR" else [0, 1, 3, 5, 2, 4]
    x = shapes.transpose(shapes.reshape(x, [batch, depth, height, size, width, size]), order)
    return shapes.reshape(x, [batch, depth * size * size, height, width])


@converts("Pad")
def _pad(call: Call, x: Tensor, pads: Any = None, value: Any = None, axes: Any = None) -> Tensor:
    count = x.spec.rank if axes is None else axes.spec.size
    pads = pads if pads is None or count is None else of_length(pads, 2 * count)
    if pads is not None and (pads.spec.size is None or (axes is not None and not x.spec.shape)):
        pairs: Any = shapes.transpose(shapes.reshape(pads, [2, -1]))
        pairs = pairs if axes is None else _scattered(pairs, axes, rank_of(x), 2)
    else:
        amounts = call["pads"] if pads is None else items(pads)
        half = len(amounts) // 2
        sides = [amounts[:half], amounts[half:]]
        if axes is not None:
            sides = [spread(side, items(of_length(axes, half)), rank(x), 0) for side in sides]
        pairs = _paired(*sides)
    if call.version < 11:
        value = as_tensor(call["value"], x.dtype)
    mode = call.choice("mode", "constant", "reflect", "edge", "wrap")
    value = zeros([], x.dtype) if value is None or value.spec.size == 0 else scalar(value)
    return pad_or_crop(x, pairs, mode, value)


def _paired(before: list[Dim], after: list[Dim]) -> Any:
    pairs = list(zip(before, after, strict=True))
    if is_static(before + after):
        return pairs
    return shapes.reshape(as_tensor([amount for pair in pairs for amount in pair]), [-1, 2])


@converts("CenterCropPad")
def _centre(call: Call, x: Tensor, lengths: Tensor) -> Tensor:
    x = x if call.get("axes") or lengths.spec.size is None else of_rank(x, lengths.spec.size)
    axes = call.get("axes") or list(range(rank(x)))
    pairs = zip(axes, items(of_length(lengths, len(axes))), strict=True)
    gains = spread([new - dim(x, axis) for axis, new in pairs], axes, rank(x), 0)
    before = [larger(gain, 0) // 2 - larger(-gain, 0) // 2 for gain in gains]
    after = [gain - part for gain, part in zip(gains, before, strict=True)]
    return pad_or_crop(x, _paired(before, after), "constant", zeros([], x.dtype))
