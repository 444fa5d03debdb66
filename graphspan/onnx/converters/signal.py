"""Fourier transforms and mel filters. A last axis holds real parts, or also imaginary ones."""

from typing import Any

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.reading.element_types import dtype_of
from graphspan.onnx.values import Dim, as_tensor, counting, dim, item, of_rank, rank, scalar
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.array.padding import pad_or_crop
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.elementwise.transcendental import exp, log
from graphspan.ops.math.fourier import fourier


def _fitted(x: Tensor, length: Dim) -> Tensor:
    """`x` as `length` complex numbers, cut off or filled up with zeros."""
    amounts = [0] * (2 * rank(x) - 3) + [length - dim(x, -2), 0, 2 - dim(x, -1)]
    return pad_or_crop(x, shapes.reshape(as_tensor(amounts), [-1, 2]), "constant", 0)


def _forward(x: Tensor, length: Dim, onesided: bool) -> Tensor:
    y = fourier(_fitted(x, length))
    return y[..., : length // 2 + 1, :] if onesided else y


def _inverse(x: Tensor, length: Dim, onesided: bool) -> Tensor:
    x = _fitted(x, length // 2 + 1 if onesided else length)
    if onesided:
        # The frequencies that are left out would add as much again as their mirror images.
        twice = counting(length // 2 + 1) * 2
        own_mirror = equal(twice, 0) | equal(twice, length)
        x = _fitted(where_v2(own_mirror[:, None], x, x * 2), length)
    y = fourier(x, inverse=True) / as_tensor(length, x.dtype)
    return y[..., :1] if onesided else y


@converts("DFT")
def _dft(call: Call, x: Tensor, given_length: Any = None, given_axis: Any = None) -> Tensor:
    count, onesided = rank(x), bool(call["onesided"])
    axis = (call.get("axis", -2) if given_axis is None else item(given_axis)) % count
    axes, target = counting(count), as_tensor(count - 2)
    swap = where_v2(equal(axes, axis), target, where_v2(equal(axes, target), axis, axes))
    order = (
        swap
        if isinstance(axis, Tensor)
        else [{axis: count - 2, count - 2: axis}.get(other, other) for other in range(count)]
    )
    x = shapes.transpose(x, order)
    length = 2 * (dim(x, -2) - 1) if onesided and call["inverse"] else dim(x, -2)
    length = length if given_length is None else item(given_length)
    return shapes.transpose((_inverse if call["inverse"] else _forward)(x, length, onesided), order)


@converts("STFT")
def _short_time(call: Call, x: Tensor, step: Tensor, window: Any = None, size: Any = None) -> Any:
    x = x[..., None] if rank(x, (2, 3)) == 2 else of_rank(x, 3)
    window = window if window is None else of_rank(window, 1)
    hop, total = item(step), dim(x, 1)
    length = item(size) if size is not None else total if window is None else dim(window, 0)
    starts = counting((total - length) // hop + 1) * hop
    frames = gather(x, starts[:, None] + counting(length), axis=1)
    frames = frames if window is None else frames * window[:, None]
    return _forward(frames, length, bool(call["onesided"]))


@converts("MelWeightMatrix")
def _mel_weights(call: Call, *inputs: Tensor) -> Tensor:
    count, length = (item(x) for x in inputs[:2])
    rate, lowest, highest = (cast(scalar(x), dtypes.float64) for x in inputs[2:])
    low, high = (log(1 + hertz / 700) for hertz in (lowest, highest))
    steps = cast(counting(count + 2), dtypes.float64) / as_tensor(count + 2, dtypes.float64)
    hertz = 700 * (exp(low + steps * (high - low)) - 1)
    edges = arithmetic.floor(as_tensor(length + 1, dtypes.float64) * hertz / rate)
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    bins = cast(counting(length // 2 + 1), dtypes.float64)[:, None]
    rising = (bins - left) / arithmetic.maximum(centre - left, 1)
    falling = (right - bins) / arithmetic.maximum(right - centre, 1)
    weights = where_v2(equal(bins, centre), 1, where_v2(bins < centre, rising, falling))
    return cast(arithmetic.maximum(weights, 0), dtype_of(call["output_datatype"]))
