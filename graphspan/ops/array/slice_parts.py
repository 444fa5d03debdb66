"""Which elements of a slice lie in one device's part of the tensor that is sliced."""

import bisect
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

from graphspan.graph.types.spec import Spec
from graphspan.sharding.boxes import Range
from graphspan.sharding.rules import Label, Via

# An index is a tuple of entries: an integer, `(start, stop, step)`, None for a new axis, or
# `ELLIPSIS`. `INPUT` stands wherever an integer comes from the node's next input.
Index = tuple[Any, ...]
ELLIPSIS, INPUT = "...", "input"
ALL = (None, None, None)


class Entry(NamedTuple):
    """One entry of an index that has no ellipsis."""

    # The axis of the tensor that it takes from; None for a new axis.
    axis: int | None
    # As in an `Index`, with the inputs whose values are known filled in.
    given: Any
    # The positions, among the node's scalar inputs, of those that are not known.
    scalars: tuple[int, ...]
    # The indices that it takes, if they are known.
    taken: range | None

    @property
    def is_kept(self) -> bool:
        """Whether the slice has an axis for it."""
        return self.axis is None or isinstance(self.given, tuple)

    @property
    def is_range(self) -> bool:
        """Whether it takes some of an axis, and keeps the axis."""
        return isinstance(self.given, tuple) and not self.is_all

    @property
    def step_scalars(self) -> tuple[int, ...]:
        """Those of its `scalars` that are a range's step."""
        return self.scalars[-1:] if self.given[2] == INPUT else ()

    @property
    def is_all(self) -> bool:
        """Whether it takes the whole axis, however long that is."""
        return (
            isinstance(self.given, tuple)
            and self.given[1] is None
            and self.given[0] in (None, 0)
            and self.given[2] in (None, 1)
        )


def entries(index: Index, shape: Sequence[int | None], scalars: Sequence[Spec]) -> list[Entry]:
    """One for each axis of the tensor and each new axis."""
    spelled = list(index if ELLIPSIS in index else (*index, ELLIPSIS))
    at = spelled.index(ELLIPSIS)
    spelled[at : at + 1] = [ALL] * (len(shape) - len(spelled) + 1 + spelled.count(None))
    axes, inputs, found = iter(range(len(shape))), enumerate(scalars), []
    for entry in spelled:
        if entry is None:
            found.append(Entry(None, None, (), None))
            continue
        axis, unknown = next(axes), list[int]()
        bounds = tuple(_filled(entry if isinstance(entry, tuple) else (entry,), inputs, unknown))
        taken = None
        if not unknown and (length := shape[axis]) is not None:
            first = None if isinstance(entry, tuple) else bounds[0] % length
            taken = range(length)[slice(*bounds) if first is None else slice(first, first + 1)]
        given = bounds if isinstance(entry, tuple) else bounds[0]
        found.append(Entry(axis, given, tuple(unknown), taken))
    return found


def _filled(bounds: Index, inputs: Iterator[tuple[int, Spec]], unknown: list[int]) -> Iterator[Any]:
    for bound in bounds:
        if bound == INPUT:
            position, spec = next(inputs)
            unknown += [] if spec.has_value else [position]
            bound = int(spec.value) if spec.has_value else INPUT
        yield bound


def positions_in(taken: range, start: int, stop: int) -> Range:
    """Which of the taken indices, by their position among them, lie from `start` to `stop`."""
    if taken.step > 0:
        return bisect.bisect_left(taken, start), bisect.bisect_left(taken, stop)
    low, high = positions_in(taken[::-1], start, stop)
    return len(taken) - high, len(taken) - low


def source_axis(label: Label, taken: range) -> Via:
    """The axis that is sliced, where the label counts the slice's elements."""

    def needs(start: int, stop: int) -> Range:
        own = taken[start:stop]
        return (min(own[0], own[-1]), max(own[0], own[-1]) + 1) if own else (0, 0)

    return Via(label, needs, (lambda at: bisect.bisect_left(taken, at)) if taken.step > 0 else None)


def slice_axis(label: Label, taken: range) -> Via:
    """The axis of a slice, where the label counts the elements of what it is put into."""
    bound = (lambda at: taken.start + at * taken.step) if taken.step > 0 else None
    return Via(label, lambda start, stop: positions_in(taken, start, stop), bound)


def index_within(found: Sequence[Entry], range_of: Callable[[int], Range | None]) -> Index | None:
    """The index for a part that has these ranges of the axes. None if an integer lies outside."""
    index = []
    for entry in found:
        span = None if entry.axis is None else range_of(entry.axis)
        if span is None or entry.taken is None or entry.is_all:
            index.append(entry.given)
            continue
        own = entry.taken[slice(*positions_in(entry.taken, *span))]
        if not entry.is_kept and not own:
            return None
        start, last = (own[0] - span[0], own[-1] - span[0]) if own else (0, 0)
        stop = last + (1 if own.step > 0 else -1) * bool(own)
        index.append((start, None if stop < 0 else stop, own.step) if entry.is_kept else start)
    return tuple(index)


def embedding_axes(
    found: Sequence[Entry], others: Container[int | None] = ()
) -> tuple[list[Label | None], list[Any]]:
    """The labels of a tensor, and of a slice that is put into it. `others` can be split too."""
    labels = [
        e.axis if e.is_all or e.taken is not None or e.axis in others else None for e in found
    ]
    of_slice = [
        label if label is None or e.is_all or e.taken is None else slice_axis(label, e.taken)
        for e, label in zip(found, labels, strict=True)
        if e.is_kept
    ]
    return [label for e, label in zip(found, labels, strict=True) if e.axis is not None], of_slice
