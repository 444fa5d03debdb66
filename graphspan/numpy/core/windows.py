"""The view that any chain of slices, transposes and broadcasts comes to."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphspan.graph.tensor import Tensor
from graphspan.numpy.core.views import Ghost, ghost_of, stretched
from graphspan.numpy.deferred.recording import record
from graphspan.numpy.deferred.traces import context
from graphspan.numpy.deferred.values import Dims, Value, on_client
from graphspan.ops.array.broadcast import BroadcastTo
from graphspan.ops.array.shapes import ExpandDims, Squeeze, Transpose
from graphspan.ops.array.slice_parts import ALL
from graphspan.ops.array.slicing import StridedSlice
from graphspan.ops.base.core import emit
from graphspan.ops.numpy.index_arrays import check_bounds
from graphspan.ops.numpy.slices import Moving, SetSlice, SliceAt, bounds_of, span_of

NEW = -1

# A small window that has been seen at more offsets than this is moving, as `a[i]` is in a loop.
_MAX_OFFSETS = 16
_MAX_MOVING_BYTES = 4 << 20
# It is small along an axis that is at least so many times as long.
_MIN_ROOM = 4
_MAX_PATTERNS = 1024

_offsets_seen: dict[Any, set[Dims]] = {}


class Window(NamedTuple):
    """`entries` has the index or the range that it takes from each of the base's axes.

    `axes` has the base's axis for each of its own, or `NEW` where it repeats the same elements.
    """

    entries: tuple[Any, ...]
    axes: Dims
    shape: Dims

    def indexed(self, key: Sequence[Any]) -> "Window":
        """For a key of integers, slices and None, with an item for each axis."""
        entries, axes, shape, at = list(self.entries), [], [], 0
        for item in key:
            if item is None:
                axes.append(NEW)
                shape.append(1)
                continue
            axis, length = self.axes[at], self.shape[at]
            if type(item) is not slice and not -length <= item < length:
                check_bounds(item, item, at, length)
            taken = (range(length) if axis == NEW else entries[axis])[item]
            if axis != NEW:
                entries[axis] = taken
            if type(item) is slice:
                axes.append(axis)
                shape.append(len(taken))
            at += 1
        return Window(tuple(entries), tuple(axes), tuple(shape))

    def transposed(self, order: Sequence[int]) -> "Window":
        """With its axis `order[i]` as axis `i`."""
        axes, shape = (tuple(own[axis] for axis in order) for own in (self.axes, self.shape))
        return Window(self.entries, axes, shape)

    def broadcast(self, shape: Dims) -> "Window":
        """To a shape that its own fits."""
        extra, entries = len(shape) - len(self.shape), list(self.entries)
        axes = [*[NEW] * extra, *self.axes]
        for at, (axis, length) in enumerate(zip(self.axes, self.shape, strict=True), extra):
            if length != shape[at] and axis != NEW:
                entries[axis], axes[at] = entries[axis][0], NEW
        return Window(tuple(entries), tuple(axes), shape)

    def keeps_order(self, shape: Dims) -> bool:
        """Whether it shows all the elements of a base of this shape once, in row-major order."""
        own = [(axis, n) for axis, n in zip(self.axes, self.shape, strict=True) if n != 1]
        is_whole = own == [(axis, n) for axis, n in enumerate(shape) if n != 1]
        return is_whole and all(self.entries[axis].step == 1 for axis, _ in own)

    def read(self, base: Value) -> Value:
        dtype, shape = base.kind
        if self == whole(shape):
            return base
        window, moving, starts = self._as_moving(base)
        return record((_read, (window, moving)), (base, *starts), [(dtype, self.shape)])[0]

    def write(self, base: Value, new: Value) -> Value:
        if 0 in self.shape:
            return base
        if not self.entries:
            return Window((0,) * len(self.shape), (), ()).read(stretched(new, self.shape))
        window, moving, starts = self._as_moving(base)
        return record((_write, (window, moving)), (base, new, *starts), [base.kind])[0]

    def follow(self, ghost: Ghost) -> Ghost:
        steps = [0 if a == NEW else ghost.strides[a] * self.entries[a].step for a in self.axes]
        return ghost_of(self.shape, tuple(steps))

    def _as_moving(self, base: Value) -> tuple["Window", tuple[Moving, ...], tuple[Value, ...]]:
        """With its offsets as a feed if they keep changing, so that one plan serves them all.

        Fixed offsets are better where there are few: the plan then knows which device has what.
        """
        dtype, shape = base.kind
        is_fixed = context.trace is not None and context.trace.outer is None
        if is_fixed or not 0 < math.prod(self.shape) * dtype.itemsize <= _MAX_MOVING_BYTES:
            return self, (), ()
        entries, moving, starts = list(self.entries), [], []
        for axis, entry in enumerate(entries):
            taken = range(entry, entry + 1) if type(entry) is int else entry
            if len(taken) * _MIN_ROOM <= shape[axis] and (taken.step == 1 or len(taken) == 1):
                entries[axis] = 0 if type(entry) is int else range(len(taken))
                moving.append(Moving(axis, len(taken), shape[axis]))
                starts.append(taken[0])
        if not moving:
            return self, (), ()
        window = Window(tuple(entries), self.axes, self.shape)
        if len(_offsets_seen) >= _MAX_PATTERNS:
            _offsets_seen.clear()
        if len(seen := _offsets_seen.setdefault((shape, window), set())) <= _MAX_OFFSETS:
            seen.add(tuple(starts))
            return self, (), ()
        return window, tuple(moving), (on_client(np.array(starts)),)


@functools.lru_cache(1024)
def whole(shape: Dims) -> Window:
    """The window that changes nothing."""
    return Window(tuple(map(range, shape)), tuple(range(len(shape))), shape)


def _read(window: Window, moving: tuple[Moving, ...], x: Tensor, *starts: Tensor) -> Tensor:
    if moving:
        x = emit(SliceAt(moving, True), x, *starts)
    index = tuple(
        entry
        if type(entry) is int
        else ALL
        if entry == range(n or 0)
        else bounds_of(span_of(entry))
        for entry, n in zip(window.entries, x.shape.as_list(), strict=True)
    )
    if any(entry != ALL for entry in index):
        x = emit(StridedSlice(index), x)
    if (kept := [axis for axis in window.axes if axis != NEW]) != sorted(kept):
        x = emit(Transpose(tuple(map(sorted(kept).index, kept))), x)
    for at, axis in enumerate(window.axes):
        x = emit(ExpandDims(at), x) if axis == NEW else x
    return x if x.spec.shape == window.shape else emit(BroadcastTo(window.shape), x)


def _write(
    window: Window, moving: tuple[Moving, ...], x: Tensor, new: Tensor, *starts: Tensor
) -> Tensor:
    for _ in range(len(window.axes) - len(new.shape)):
        new = emit(ExpandDims(0), new)
    if added := tuple(at for at, axis in enumerate(window.axes) if axis == NEW):
        new = emit(Squeeze(added), new)
    if (kept := [axis for axis in window.axes if axis != NEW]) != sorted(kept):
        new = emit(Transpose(tuple(map(kept.index, sorted(kept)))), new)
    spans = []
    for axis, entry in enumerate(window.entries):
        new = emit(ExpandDims(axis), new) if type(entry) is int else new
        spans.append(span_of(range(entry, entry + 1) if type(entry) is int else entry))
    return emit(SetSlice(tuple(spans), moving, True), x, new, *starts)
