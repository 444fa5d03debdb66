"""Exactly which elements of a tensor each device holds, and what it costs to change that."""

import functools
import math
from typing import Any, NamedTuple

from graphspan.graph.op import ASSUMED_DIMENSION
from graphspan.graph.types.spec import Shape, Spec
from graphspan.sharding.boxes import Box, Range, Selection, even_range, selected
from graphspan.sharding.mesh import Mesh, Sharding

# One range for each place along a mesh axis. None if the length is not known until the step runs;
# the ranges are then those of `even_ranges`.
Ranges = tuple[Range, ...] | None


class Cut(NamedTuple):
    """A tensor's `axis` is split `along` an axis of the mesh.

    A result's ranges follow one another and cover the axis. Those that an op asks of an input may
    overlap, as a halo does, or leave gaps.
    """

    axis: int
    along: int
    ranges: Ranges


class Layout(NamedTuple):
    """Along each mesh axis a tensor is cut, or `partial` (the sum of the parts), or else copied."""

    mesh: Mesh
    # In the order of the tensor's axes.
    cuts: tuple[Cut, ...] = ()
    partial: frozenset[int] = frozenset()

    def cut(self, axis: int) -> Cut | None:
        """How this axis of the tensor is split, if it is."""
        return next((cut for cut in self.cuts if cut.axis == axis), None)

    @property
    def pattern(self) -> tuple[Mesh, list[tuple[int, int]]]:
        """What is left of it without the ranges."""
        return self.mesh, [cut[:2] for cut in self.cuts]

    @property
    def summed(self) -> "Layout":
        """The same, with no sum still owed."""
        return Layout(self.mesh, self.cuts) if self.partial else self

    @property
    def copied_along(self) -> list[int]:
        """The mesh axes along which devices hold the same."""
        used = {*self.partial, *(cut.along for cut in self.cuts)}
        return [along for along in range(len(self.mesh._sizes)) if along not in used]

    def originals(self) -> list[int]:
        """One device for each different part, in the order of a `Grid` of the cuts."""
        devices = [0]
        for cut in self.cuts:
            devices = [other for device in devices for other in self.mesh._line(device, cut.along)]
        return devices

    def range(self, cut: Cut, device: int) -> Range | None:
        """What a device has of an axis, if that is known."""
        return None if cut.ranges is None else cut.ranges[self.mesh._places[device][cut.along]]

    def box(self, shape: Shape, device: int) -> Box:
        """What a device has of a tensor whose shape is known."""
        box = [(0, length or 0) for length in shape or ()]
        for cut in self.cuts:
            box[cut.axis] = self.range(cut, device) or box[cut.axis]
        return tuple(box)

    def selection(self, device: int) -> Selection:
        """What a device has, also where the lengths are not known."""
        entries: dict[int, tuple[Any, ...]] = {}
        for cut in self.cuts:
            place, count = self.mesh._places[device][cut.along], self.mesh._sizes[cut.along]
            entries[cut.axis] = self.range(cut, device) or (place, count, None)
        return tuple(map(entries.get, range(max(entries, default=-1) + 1)))

    def part_spec(self, spec: Spec, device: int) -> Spec:
        """The spec of a device's part."""
        if not self.cuts or spec.shape is None:
            return spec._replace(value=None) if self.partial else spec
        shape = list(spec.shape)
        for cut in self.cuts:
            span = self.range(cut, device)
            shape[cut.axis] = span and span[1] - span[0]
        return Spec(spec.dtype, tuple(shape))

    def sharding(self) -> Sharding:
        """As the user would write it."""
        names = list(self.mesh._axes)
        by_axis = {cut.axis: names[cut.along] for cut in self.cuts}
        return Sharding(self.mesh, map(by_axis.get, range(max(by_axis, default=-1) + 1)))


@functools.lru_cache(maxsize=1024)
def even_ranges(length: int | None, count: int) -> Ranges:
    """The ranges of a tensor that nothing has shifted."""
    return None if length is None else tuple(even_range(length, i, count) for i in range(count))


def layout_of(sharding: Sharding, shape: tuple[int | None, ...]) -> Layout:
    """With even ranges."""
    mesh, names = sharding.mesh, list(sharding.mesh._axes)
    cuts = [
        Cut(axis, names.index(name), even_ranges(shape[axis], mesh._axes[name]))
        for axis, name in enumerate(sharding.axes)
        if name is not None
    ]
    return Layout(mesh, tuple(cuts))


def covers(cut: Cut, length: int | None) -> bool:
    """Whether the ranges follow one another and cover the axis."""
    if cut.ranges is None:
        return True
    starts, stops = zip(*cut.ranges, strict=True)
    return (0, *stops) == (*starts, length)


@functools.lru_cache(maxsize=4096)
def elements_moved(shape: Shape, source: Layout | None, target: Layout) -> int:
    """About how many elements all devices receive. A `source` of None is on none of them."""
    if source == target:
        return 0
    dims = tuple(ASSUMED_DIMENSION if n is None else n for n in shape or ())
    mesh, total = target.mesh, 0
    has = source if source is not None and source.mesh == mesh else None
    for device in range(mesh.size):
        wanted = _box(target, dims, device)
        total += math.prod(stop - start for start, stop in wanted)
        if has is not None:
            pairs = zip(wanted, _box(has, dims, device), strict=True)
            total -= math.prod(max(min(a[1], b[1]) - max(a[0], b[0]), 0) for a, b in pairs)
    for along in () if source is None else source.partial - target.partial:
        assert source is not None
        is_scattered = has is not None and any(cut.along == along for cut in target.cuts)
        total += math.prod(dims) * (source.mesh._sizes[along] - 1) * (1 if is_scattered else 2)
    return total


def _box(layout: Layout, dims: tuple[int, ...], device: int) -> list[Any]:
    return selected(layout.selection(device), dims)
