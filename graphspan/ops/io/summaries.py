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
from graphspan.graph.types.spec import Spec, format_shape

# TensorFlow's buckets: each is 10% wider than the last, on both sides of zero.
_SMALLEST_LIMIT, _LARGEST_LIMIT, _GROWTH = 1e-12, 1e20, 1.1
# Wire types, and the field numbers in Summary.Value.
_DOUBLE, _BYTES, _FLOAT = 1, 2, 5
_TAG, _SIMPLE_VALUE, _HISTOGRAM = 1, 2, 5


def _field(number: int, wire_type: int, payload: bytes) -> bytes:
    head = bytearray([number << 3 | wire_type])
    if wire_type == _BYTES:
        length = len(payload)
        while length >= 0x80:
            head.append(length & 0x7F | 0x80)
            length >>= 7
        head.append(length)
    return bytes(head) + payload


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
        value = _field(_TAG, _BYTES, self.tag.encode()) + self.describe(values)
        return np.array(_field(1, _BYTES, value), object)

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
