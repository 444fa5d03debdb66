"""The ops that describe tensors for TensorBoard, as serialized `Summary` messages.

They spell out the few protobuf fields that they need, so that no task needs the `summaries` extra.
"""

import functools
import struct
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphspan.graph.op import Array, ArrayModule, Op, op_base, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, format_shape

# TensorFlow's buckets: each is 10% wider than the last, on both sides of zero.
_SMALLEST_LIMIT, _LARGEST_LIMIT, _GROWTH = 1e-12, 1e20, 1.1
# Wire types, and the field numbers in Summary.Value.
_VARINT, _DOUBLE, _BYTES, _FLOAT = 0, 1, 2, 5
_TAG, _SIMPLE_VALUE, _IMAGE, _HISTOGRAM = 1, 2, 4, 5
# For pixels that are not finite: red, or white in a grey image.
_BAD_COLOUR = (255, 0, 0, 255)


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def _field(number: int, wire_type: int, payload: bytes) -> bytes:
    length = _varint(len(payload)) if wire_type == _BYTES else b""
    return bytes([number << 3 | wire_type]) + length + payload


def _value(tag: str, data: bytes) -> bytes:
    return _field(1, _BYTES, _field(_TAG, _BYTES, tag.encode()) + data)


@op_base
class _Describe(Op):
    """Makes a summary with one value, named `tag`."""

    tag: str

    cpu_only = True
    follows_input = True

    def infer(self, values: Spec) -> Spec:
        if not (values.dtype.is_floating or values.dtype.is_integer):
            raise TypeError(f"a summary takes numbers; got {values.dtype.name}, so use cast()")
        return Spec(dtypes.string, ())

    def kernel(self, xp: ArrayModule, values: Array) -> Array:
        return np.array(_value(self.tag, self.describe(values)), object)

    def describe(self, values: Array) -> bytes:
        """The field that holds the data."""
        raise NotImplementedError


@register_op("ScalarSummary")
class ScalarSummary(_Describe):
    def describe(self, values: Array) -> bytes:
        if values.shape:
            raise ValueError(
                f"summary.scalar takes a scalar, and {self.tag!r} has the shape "
                f"{format_shape(values.shape)}; reduce it, or use summary.histogram"
            )
        return _field(_SIMPLE_VALUE, _FLOAT, np.asarray(values, "<f4").tobytes())


@register_op("HistogramSummary")
class HistogramSummary(_Describe):
    def describe(self, values: Array) -> bytes:
        flat = np.asarray(values, np.float64).reshape(-1)
        if not np.isfinite(flat).all():
            kind = "Nan" if np.isnan(flat).any() else "Infinity"
            raise ValueError(f"{kind} in summary histogram for: {self.tag}")
        limits = _bucket_limits()
        counts = np.bincount(np.searchsorted(limits[:-1], flat, "right"), minlength=limits.size)
        # A run of empty buckets is kept as its last one.
        kept = (counts > 0) | np.append(counts[1:] > 0, True)
        lowest, highest = flat.min(initial=limits[-1]), flat.max(initial=limits[0])
        totals = lowest, highest, flat.size, flat.sum(), flat @ flat
        fields = [_field(n, _DOUBLE, struct.pack("<d", x)) for n, x in enumerate(totals, start=1)]
        for number, column in enumerate((limits, counts), start=len(totals) + 1):
            fields.append(_field(number, _BYTES, column[kept].astype("<f8").tobytes()))
        return _field(_HISTOGRAM, _BYTES, b"".join(fields))


@functools.cache
def _bucket_limits() -> NDArray[Any]:
    positive = [_SMALLEST_LIMIT]
    while (limit := positive[-1] * _GROWTH) < _LARGEST_LIMIT:
        positive.append(limit)
    positive.append(sys.float_info.max)
    return np.array([*(-limit for limit in reversed(positive)), 0.0, *positive])


@register_op("gs.ImageSummary")
class ImageSummary(_Describe):
    """Has a value for each of the first images of a batch."""

    max_outputs: int

    def infer(self, values: Spec) -> Spec:
        if not (values.dtype.is_floating or values.dtype is dtypes.uint8):
            raise TypeError(f"summary.image takes floats or uint8; got {values.dtype.name}")
        _check_images(values.shape)
        return Spec(dtypes.string, ())

    def work(self, values: Array) -> int:
        return sys.maxsize  # Loading the encoder would hold up the event loop.

    def kernel(self, xp: ArrayModule, values: Array) -> Array:
        _check_images(values.shape)
        tags = [
            f"{self.tag}/image" + f"/{index}" * (self.max_outputs > 1)
            for index in range(min(len(values), self.max_outputs))
        ]
        return np.array(b"".join(map(_value, tags, map(self.describe, values))), object)

    def describe(self, values: Array) -> bytes:
        from graphspan.tensorflow.images import encode

        png = encode(values if values.dtype == np.uint8 else _as_pixels(values), "PNG", "", {})
        sizes = [_field(n, _VARINT, _varint(size)) for n, size in enumerate(values.shape, start=1)]
        return _field(_IMAGE, _BYTES, b"".join(sizes) + _field(len(sizes) + 1, _BYTES, png))


def _check_images(shape: Shape) -> None:
    if shape is not None and (len(shape) != 4 or shape[3] not in (1, 3, 4, None) or 0 in shape[1:]):
        raise ValueError(
            "summary.image takes a batch [count, height, width, channels], with 1, 3 or 4 "
            f"channels; got {format_shape(shape)}"
        )


def _as_pixels(image: Array) -> NDArray[Any]:
    """The largest value becomes 255. If any is negative, zero becomes 128."""
    values = np.array(image, np.float32)
    bad = ~np.isfinite(values).all(-1)
    values[bad] = 0
    span, zero = (127, 128) if values.min() < 0 else (255, 0)
    largest = np.abs(values).max()
    pixels: NDArray[Any] = (values * (span / largest if largest >= 1e-6 else 0) + zero).astype(
        np.uint8
    )
    pixels[bad] = _BAD_COLOUR[: image.shape[-1]]
    return pixels


@register_op("MergeSummary")
class MergeSummary(Op):
    cpu_only = True

    def infer(self, *summaries: Spec) -> Spec:
        if any(spec.dtype is not dtypes.string for spec in summaries):
            raise TypeError("only summaries can be merged; use summary.scalar or summary.histogram")
        return Spec(dtypes.string, ())

    def kernel(self, xp: ArrayModule, *summaries: Array) -> Array:
        # Protobuf reads joined messages as one that has all their values.
        return np.array(b"".join(item for own in summaries for item in own.flat), object)
