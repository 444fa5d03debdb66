"""The layouts that lie between two others, and which parts hold a range."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from graphspan.sharding.boxes import Range, clipped
from graphspan.sharding.layout import Cut, Layout
from graphspan.sharding.mesh import Mesh


def scattered(source: Layout, target: Layout, along: int) -> Layout | None:
    """The layout after a reduce-scatter along this mesh axis, if that leads towards the target."""
    for cut in target.cuts if source.mesh == target.mesh else ():
        if cut.along == along and source.cut(cut.axis) is None and _is_disjoint(cut):
            return Layout(source.mesh, tuple(sorted([*source.cuts, cut])), source.partial - {along})
    return None


def _is_disjoint(cut: Cut) -> bool:
    ranges = cut.ranges or ((0, 0),)
    return not ranges[0][0] and all(a[1] == b[0] for a, b in itertools.pairwise(ranges))


def known_first(source: Layout, target: Layout) -> Layout:
    """A cut at an unknown length can only stay or go, so it goes before another takes its place."""
    mesh = source.mesh

    def is_direct(cut: Cut) -> bool:
        other = target.cut(cut.axis)
        if other is None or (cut.ranges is not None and other.ranges is not None):
            return True
        return mesh == target.mesh and cut == other

    return source._replace(cuts=tuple(filter(is_direct, source.cuts)))


def hull_of(layouts: Sequence[Layout]) -> Layout | None:
    """The least layout in which each device has what it has in any of these, if they are alike."""
    first = layouts[0]
    if any(own.pattern != first.pattern or own.partial for own in layouts):
        return None
    cuts = []
    for alike in zip(*(own.cuts for own in layouts), strict=True):
        ranges = [cut.ranges for cut in alike if cut.ranges is not None]
        if len(ranges) < len(alike):
            return None
        filled = [[s for s in own if s[0] < s[1]] or own[:1] for own in zip(*ranges, strict=True)]
        spans = [(min(s[0] for s in own), max(s[1] for s in own)) for own in filled]
        cuts.append(alike[0]._replace(ranges=tuple(spans)))
    return Layout(first.mesh, tuple(cuts))


def overlaps(cut: Cut, wanted: Any, own: int, mesh: Mesh) -> Iterator[tuple[int, Range | None]]:
    """Each place along the mesh that has some of the wanted range, and which of its part."""
    if cut.ranges is None:
        yield from ((place, None) for place in ([own] if wanted else range(mesh._sizes[cut.along])))
        return
    start, stop = wanted or (0, cut.ranges[-1][1])
    if start >= stop:
        yield own, (0, 0)
        return
    for place in range(bisect.bisect_right(cut.ranges, start, key=lambda s: s[1]), len(cut.ranges)):
        low, high = cut.ranges[place]
        if low >= stop:
            return
        if low < high:
            yield place, clipped((start, stop), low, high)
