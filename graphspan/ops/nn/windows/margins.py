"""Splitting a sliding window over space, where only the running step knows a spatial length."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan.graph.op import Array, ArrayModule, op_base, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.excerpts import Need, OnShapes, Wanted, excerpt, place_of, whole_shape
from graphspan.ops.array.neighbourhoods import Neighbourhood, run_with_margins
from graphspan.ops.array.padding import Pad
from graphspan.ops.nn.windows.geometry import Windowed, span_of
from graphspan.sharding.boxes import Range, clipped, even_range
from graphspan.sharding.rules import Label, Part, Shard

# Longer than any window.
_LONG = 1 << 40


class Margins:
    """Takes the place of `Halos`. Each tensor is cut evenly along its own spatial axes."""

    def __init__(self, op: Windowed, window: Sequence[int]) -> None:
        self._op, self._window = op, window
        self._first = 1 if op.channels_last else 2
        self.labels: list[Label] = [("space", index) for index in range(len(window))]
        # For `Rule.lengths`.
        self.lengths: dict[Any, int | None] = dict.fromkeys(self.labels)

    @classmethod
    def of(cls, op: Windowed, x: Spec, window: Sequence[Any]) -> "Margins | None":
        """None unless the window is known, and a spatial length of the forward op's `x` is not."""
        return cls(op, window) if None in op._split(x.shape)[2] and None not in window else None

    def forward(self, shard: Shard, places: Sequence[int], steps: Sequence[int] = ()) -> Part:
        """A result with a value for each step. The inputs at these positions have one for each."""
        return run_with_margins(self._op, shard, self._axes(places, steps, False))

    def backward(
        self,
        shard: Shard,
        places: Sequence[int],
        steps: Sequence[int],
        shape: tuple[int, Part] | None = None,
    ) -> Part:
        """A result with a value for each place. For `shape`, see `run_with_margins`."""
        return run_with_margins(self._op, shard, self._axes(places, steps, True), shape)

    def _axes(
        self, places: Sequence[int], steps: Sequence[int], backward: bool
    ) -> list[Neighbourhood]:
        op, axes = self._op, []
        ceil_mode = getattr(op, "ceil_mode", False)
        for index, (label, window) in enumerate(zip(self.labels, self._window, strict=True)):
            stride = op.strides[index]
            padding = 0 if isinstance(op.padding, str) else sum(op.padding[index])
            margin = -(-(span_of(window, op.dilations[index]) + padding) // stride) + ceil_mode
            scales = dict.fromkeys(places, stride) | dict.fromkeys(steps, 1)
            own = Neighbourhood(label, self._first + index, margin, scales, stride)
            if not backward:
                # One more step fits with each stride, so the lengths within one give the offset.
                lengths = range(_LONG * stride, (_LONG + 1) * stride)
                counts = (op._axis(index, n, window, ceil_mode).steps - _LONG for n in lengths)
                own = own._replace(result_scale=1, offset=sum(counts), divisor=stride)
            axes.append(own)
        return axes

    def over_own_steps(self, shard: Shard, *rest: Part) -> Part:
        """The op on just what the device's steps reach of its first input, padded with zeros.

        That is for a sum over the steps, from which no margin could be dropped.
        """
        op, needs = self._op, []
        pads = shard.constant(np.zeros((len(self.labels) + 2, 2)), np.int64)
        for index, (label, window) in enumerate(zip(self.labels, self._window, strict=True)):
            own, count = place_of(shard, label)
            fields = *op._geometry(), self._first + index, count, index, window
            needs.append(Need(label, ReachRanges(*fields)))
            shape = whole_shape(shard, 0, label, self._first + index)
            pads = shard.emit(ReachPadding(*fields, own), shape, pads)
        x = excerpt(shard, 0, needs)
        zero = shard.constant(0, x.spec.dtype.numpy)
        padded = shard.emit(Pad(None, "CONSTANT", True), x, zero, pads)
        return shard.emit(dataclasses.replace(op, padding=((0, 0),) * len(needs)), padded, *rest)


@op_base
class Reaching(OnShapes, Windowed):
    """The first input is the shape of what the window slides over."""

    spatial_axis: int
    window: int

    def _reach(self, index: int, shape: Array) -> tuple[Range, int]:
        """The places that a device's steps cover, and the length of the axis."""
        axis = self._axis(self.spatial_axis, int(shape[self.axis]), self.window)
        return axis.reach(*even_range(axis.steps, index, self.count)), axis.length


@register_op("_ReachRanges")
class ReachRanges(Reaching, Wanted):
    def ranges(self, index: int, *shapes: Array) -> Sequence[Range]:
        reach, length = self._reach(index, shapes[0])
        return [clipped(reach, 0, length)]


@register_op("_ReachPadding")
class ReachPadding(Reaching):
    """The second input, with the padding that device `index` reaches along the axis."""

    index: int

    def infer(self, shape: Spec, pads: Spec) -> Spec:
        return Spec(dtypes.int64, pads.shape)

    def kernel(self, xp: ArrayModule, shape: Array, pads: Array) -> Array:
        (first, last), length = self._reach(self.index, shape)
        pads = pads.copy()
        pads[self.axis] = np.clip([-first, last - length], 0, last - first)
        return pads
