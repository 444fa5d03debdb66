"""How the client cuts the feeds and constants of a sharded step, and joins its fetches.

So each task gets only its own part, and no task needs room for the whole.
"""

import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphspan.protocol.partition import LargeConst
from graphspan.sharding.boxes import Box, Grid, join, key_of, shape_of
from graphspan.sharding.layout import Cut, Layout
from graphspan.sharding.mesh import Mesh

_DIGEST_BYTES = 32
_RANGE = struct.Struct("<qq")


class Place(NamedTuple):
    """Where the workers store a value: a `Layout`, or with no `axes`, one device."""

    axes: tuple[tuple[str, int], ...]
    devices: tuple[str, ...]
    cuts: Sequence[Cut] = ()

    def layout(self) -> Layout | None:
        """None if it is on no mesh."""
        return Layout(Mesh(dict(self.axes), self.devices), (*self.cuts,)) if self.axes else None


class StoredFeed(NamedTuple):
    """The feed at `position` is a stored value. For `takes`, see `ReadStored`."""

    position: int
    shape: tuple[int, ...]
    place: Place
    takes: int = 0


class StepParts(NamedTuple):
    """What travels in place of a signature's feeds and fetches."""

    # For each array that the plan takes: one of the feeds, and which box of it, if not all.
    feeds: Sequence[tuple[int, Box | None]]
    # For each fetch, how its pieces lie. The plan returns them in this order.
    fetches: Sequence[Grid]
    # Where it leaves each value that it stores.
    kept: Sequence[Place] = ()
    # With stored values: the nodes that need a split tensor whole, with its size.
    gathers: Sequence[tuple[int, int]] = ()

    @property
    def fetch_count(self) -> int:
        """How many arrays the plan returns."""
        return sum(map(_count, self.fetches))

    def cut(self, feeds: Sequence[Any]) -> list[Any]:
        """The arrays to send."""
        return [
            feeds[index] if box is None else np.ascontiguousarray(feeds[index][key_of(box)])
            for index, box in self.feeds
        ]

    def joined(self, arrays: list[Any]) -> list[Any]:
        """An array for each fetch, and then whatever followed their pieces."""
        results = []
        for grid in self.fetches:
            pieces, arrays[: _count(grid)] = arrays[: _count(grid)], []
            results.append(join(np, pieces, grid) if grid else pieces[0])
        return results + arrays


def _count(grid: Grid) -> int:
    return math.prod(count for _, count in grid)


def constant_part(whole: LargeConst, box: Box) -> LargeConst:
    """A constant of its own, whose digest says which part of which it is."""
    suffix = b"".join(_RANGE.pack(*span) for span in box)
    return LargeConst(whole.digest + suffix, whole.dtype, shape_of(box))


def whole_and_box(digest: bytes) -> tuple[bytes, Box]:
    """The reverse of `constant_part`. The box is empty for a whole constant."""
    return digest[:_DIGEST_BYTES], tuple(_RANGE.iter_unpack(digest[_DIGEST_BYTES:]))
