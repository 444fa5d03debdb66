"""Where the elements of a view lie in its source, and whether that is within a patch of it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from graphspan.sharding.boxes import dense_strides

Dims = tuple[int, ...]
# The positions that are taken along each axis, in ascending order.
Ranges = tuple[range, ...]


class Index(NamedTuple):
    """A position along one axis: `start + step * i`, where another's is `i` along `axis`."""

    start: int
    step: int = 0
    axis: int = -1

    def through(self, outer: Sequence["Index"]) -> "Index":
        """The same, in terms of what the other's positions follow from."""
        if not self.step:
            return self
        start, step, axis = outer[self.axis]
        return Index(self.start + self.step * start, self.step * step, axis)


Indices = tuple[Index, ...]


class Cut(NamedTuple):
    """A view has to be taken in these pieces, along one of its axes."""

    axis: int
    pieces: Sequence[range]


def positions_of(ranges: Ranges) -> Indices:
    """Those of the view that takes these ranges."""
    return tuple(
        [
            Index(own.start, own.step, axis) if len(own) != 1 else Index(own.start)
            for axis, own in enumerate(ranges)
        ]
    )


def same_place(shape: Dims) -> Indices:
    """Each element at its own position."""
    return tuple([Index(0, 1, axis) if n != 1 else Index(0) for axis, n in enumerate(shape)])


def is_dense(shape: Dims, strides: Dims, itemsize: int = 1) -> bool:
    """Whether these strides are those of C order."""
    dense = zip(shape, strides, dense_strides(shape), strict=True)
    return all(n == 1 or stride == step * itemsize for n, stride, step in dense)


def through_memory(index: Indices, offset: int, strides: Dims, rank: int) -> tuple[int, Dims]:
    """The offset and strides of a view of this `rank`, given those of its source."""
    own = [0] * rank
    for (start, step, axis), stride in zip(index, strides, strict=True):
        offset += stride * start
        if step:
            own[axis] += stride * step
    return offset, tuple(own)


def index_of(source: Dims, offset: int, shape: Dims, strides: Dims) -> Indices | Cut | None:
    """For a view each of whose axes moves along one of the source's.

    It is cut where it runs off the end of a row into the next one. None is for any other view.
    """
    steps = dense_strides(source)
    index = [Index(offset // step % n) for step, n in zip(steps, source, strict=True)]
    for axis, (length, stride) in reversed([*enumerate(zip(shape, strides, strict=True))]):
        if length == 1 or not stride:
            continue
        for at, (start, taken, _) in enumerate(index):
            step, rest = divmod(stride, steps[at])
            if taken or rest:
                continue
            if 0 <= start + step * (length - 1) < source[at]:
                index[at] = Index(start, step, axis)
                break
            if step == 1 and length <= source[at]:
                return Cut(axis, [range(source[at] - start), range(source[at] - start, length)])
        else:
            return None
    return tuple(index)


def in_patch(patch: Ranges, index: Indices, shape: Dims) -> Indices | Cut | None:
    """Where the elements of a view of this `shape` lie in the patch. None if none does."""
    found, cut = [], None
    for (start, step, axis), own in zip(index, patch, strict=True):
        if not step:
            if start not in own:
                return None
            found.append(Index(own.index(start)))
            continue
        length, period = shape[axis], own.step // math.gcd(step, own.step)
        near, far = (own[0], own[-1]) if step > 0 else (own[-1], own[0])
        first, stop = max(-((start - near) // step), 0), min((far - start) // step + 1, length)
        if not any(start + step * at in own for at in range(first, stop)[:period]):
            return None
        if stop - first < length:
            cut = cut or Cut(axis, [range(first), range(first, stop), range(stop, length)])
        elif period > 1:
            cut = cut or Cut(axis, [range(at, length, period) for at in range(period)])
        else:
            found.append(Index(own.index(start), step // own.step, axis))
    return cut or tuple(found)
