"""Splitting a sliding window over space: each device takes the halo that its own steps reach."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.padding import Pad
from graphspan.ops.nn.windows.geometry import Axis, Windowed
from graphspan.sharding.boxes import Range, clipped
from graphspan.sharding.rules import Label, Part, Shard, Via

_W = TypeVar("_W", bound=Windowed)


class Halos:
    """The labels of one node's spatial axes, which count its steps, or if `backward` its places."""

    def __init__(
        self, op: Windowed, x: Spec, window: Sequence[Any], backward: bool = False
    ) -> None:
        """`x` is the input of the forward op."""
        lengths = op._split(x.shape)[2]
        self._backward, self._channels_last = backward, op.channels_last
        self._ceil_mode = getattr(op, "ceil_mode", False) and not isinstance(op.padding, str)
        is_known = None not in (*lengths, *window)
        self._axes = op._axes(lengths, tuple(window), self._ceil_mode) if is_known else []
        # For the tensor that the labels count: the forward op's result, or the gradient for `x`.
        self.labels: list[Label] = [("space", i) if is_known else None for i in range(len(lengths))]

    def _steps(self, axis: Axis, start: int, stop: int) -> Range:
        if not self._backward or start >= stop:
            return (start, stop) if start < stop else (0, 0)
        first = -((axis.span - 1 - start - axis.before) // axis.stride)
        return clipped((first, (stop - 1 + axis.before) // axis.stride + 1), 0, axis.steps)

    def _places(self, axis: Axis, start: int, stop: int) -> Range:
        return clipped(axis.reach(*self._steps(axis, start, stop)), 0, axis.length)

    def of_places(self) -> list[Any]:
        """For an input that is shaped like `x`."""

        def via(label: Label, axis: Axis) -> Via:
            centre = (axis.span - 1) // 2 - axis.before
            bound = (
                (lambda at: at) if self._backward else lambda at: -((centre - at) // axis.stride)
            )
            return Via(label, lambda *span: self._places(axis, *span), bound)

        return [*map(via, self.labels, self._axes)] or self.labels

    def of_steps(self) -> list[Any]:
        """For an input that is shaped like the forward op's result."""

        def via(label: Label, axis: Axis) -> Via:
            return Via(label, lambda *span: self._steps(axis, *span), lambda at: at * axis.stride)

        return (
            [*map(via, self.labels, self._axes)] if self._backward and self._axes else self.labels
        )

    def local(self, op: _W, shard: Shard) -> _W:
        """The op with only the padding that lies in the device's reach."""
        spans = [shard.range(label) for label in self.labels]
        if not any(spans):
            return op
        pads = []
        for axis, span in zip(self._axes, spans, strict=True):
            first, last = axis.reach(*self._steps(axis, *span)) if span else (0, 0)
            before = min(max(-first, 0), last - first)
            after = min(max(last - axis.length, 0), last - first)
            # What hangs over the padding is not part of it.
            after = min(after, axis.after) if self._ceil_mode else after
            pads.append((before, after) if span else (axis.before, axis.after))
        changes: dict[str, Any] = {"ceil_mode": self._ceil_mode} if hasattr(op, "ceil_mode") else {}
        return dataclasses.replace(op, padding=tuple(pads), **changes)

    def reached_shape(self, shard: Shard) -> tuple[Any, ...]:
        """For a gradient: the shape of all the places that the device's steps reach."""
        shape = list(shard.shape())
        for at, (start, stop), _ in self._split_axes(shard):
            shape[at] = stop - start
        return tuple(shape)

    def trimmed(self, shard: Shard, reached: Part, dtype: DType) -> Part:
        """A gradient of `reached_shape`, for the device's own places."""
        amounts = [(0, 0)] * len(shard.shape())
        for at, (first, last), (start, stop) in self._split_axes(shard):
            amounts[at] = first - start, stop - last
        if not any(map(any, amounts)):
            return reached
        return shard.emit(
            Pad(tuple(amounts), "CONSTANT", False), reached, shard.constant(0, dtype.numpy)
        )

    def _split_axes(self, shard: Shard) -> list[tuple[int, Range, Range]]:
        numbered = enumerate(
            zip(self.labels, self._axes, strict=False), 1 if self._channels_last else 2
        )
        return [
            (at, self._places(axis, *span), span)
            for at, (label, axis) in numbered
            if (span := shard.range(label))
        ]


def has_nothing(shard: Shard, *parts: Part) -> bool:
    """Whether the device's result has a known shape, and it or one of these parts is empty."""
    shapes = shard.shape(), *(part.spec.shape or () for part in parts)
    return None not in shapes[0] and any(0 in shape for shape in shapes)
