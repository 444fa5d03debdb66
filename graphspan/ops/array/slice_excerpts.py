"""Splitting a slice and its gradient where only the running step knows the length or the bounds."""

from collections.abc import Sequence

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Op, inputs_from, op_base, register_op
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.excerpts import SCALAR, Need, OnShapes, Wanted, excerpt, is_split, place_of
from graphspan.ops.array.slice_parts import INPUT, Entry, Index, positions_in, source_axis
from graphspan.ops.base.rules import check_rank
from graphspan.sharding.boxes import Range, clipped, even_range
from graphspan.sharding.rules import Part, Shard


@op_base
class Taking(OnShapes):
    """Inputs: a shape whose axis `sliced` is sliced, and a scalar for each `INPUT` in `bounds`."""

    sliced: int
    bounds: Index

    def _taken(self, shape: Array, *scalars: Array) -> range:
        for scalar in scalars:
            check_rank(scalar.shape, 0, "an index")
        given = map(int, scalars)
        bounds = [next(given) if bound == INPUT else bound for bound in self.bounds]
        return range(int(shape[self.sliced]))[slice(*bounds)]

    def _part(self, index: int, shape: Array) -> Range:
        return even_range(int(shape[self.sliced]), index, self.count)


@register_op("_SliceRanges")
class SliceRanges(Taking, Wanted):
    """What each device's part of the slice is taken from."""

    def ranges(self, index: int, *inputs: Array) -> Sequence[Range]:
        taken = self._taken(*inputs)
        return [source_axis(None, taken).needs(*even_range(len(taken), index, self.count))]


@register_op("_EmbedRanges")
class EmbedRanges(Taking, Wanted):
    """What goes of the slice into each device's part of the tensor."""

    def ranges(self, index: int, *inputs: Array) -> Sequence[Range]:
        return [positions_in(self._taken(*inputs), *self._part(index, inputs[0]))]


@register_op("_EmbedBounds")
class EmbedBounds(Taking):
    """The start and stop of that slice in the part of device `index`."""

    index: int

    def infer(self, *inputs: Spec) -> list[Spec]:
        return [SCALAR, SCALAR]

    def kernel(self, xp: ArrayModule, *inputs: Array) -> list[Array]:
        taken, (low, high) = self._taken(*inputs), self._part(self.index, inputs[0])
        start = stop = 0
        if own := taken[slice(*positions_in(taken, low, high))]:
            start, stop = own[0] - low, own[-1] - low + (1 if own.step > 0 else -1)
        # As a stop, -1 would count from the end.
        return [np.array(end, np.int64) for end in (start, low - high - 1 if stop < 0 else stop)]


@register_op("_RowBounds")
class RowBounds(Op):
    """The start, stop and length of what a part has of one row. Inputs: its index, and a `Span`."""

    constant_time = True
    host_inputs = inputs_from(0)

    def infer(self, *inputs: Spec) -> list[Spec]:
        return [SCALAR] * 3

    def kernel(self, xp: ArrayModule, index: Array, *span: Array) -> list[Array]:
        check_rank(index.shape, 0, "an index")
        row, first, size, length = map(int, (index, *span))
        if not -length <= row < length:
            raise ValueError(f"index {row} is out of range for a dimension of length {length}")
        start, stop = clipped((row % length, row % length + 1), first, first + size)
        return [np.array(value, np.int64) for value in (start, stop, stop - start)]


def axes_at_run_time(found: Sequence[Entry]) -> list[int]:
    """The axes of the sliced tensor that take what this module does."""
    return [e.axis for e in found if e.axis is not None and e.taken is None and e.is_range]


def taken_by(shard: Shard, found: Sequence[Entry], axes: Sequence[int]) -> tuple[Part, list[Entry]]:
    """What a device slices, and how. The node's scalar inputs follow its first."""

    def need(entry: Entry, axis: int) -> Need:
        wanted = SliceRanges(axis, place_of(shard, axis)[1], axis, entry.given)
        return Need(axis, wanted, lambda peer, shape: [shape, *_scalars(peer, entry, 1)])

    own, needs = list(found), []
    for at, entry in enumerate(found):
        if entry.axis is not None and entry.axis in axes and is_split(shard, entry.axis):
            needs.append(need(entry, entry.axis))
            own[at] = entry._replace(given=(None, None, entry.given[2]), scalars=entry.step_scalars)
    return excerpt(shard, 0, needs), own


def embedded_by(
    shard: Shard, found: Sequence[Entry], axes: Sequence[int]
) -> tuple[Part, list[Entry], list[Part]]:
    """What a device embeds, how, and with which scalars.

    The node's inputs are the slice, the tensor's shape and its scalars.
    """

    def inputs_on(peer: Shard, entry: Entry) -> list[Part]:
        return [peer.inputs[1], *_scalars(peer, entry, 2)]

    def need(entry: Entry, wanted: Wanted) -> Need:
        return Need(entry.axis, wanted, lambda peer, _: inputs_on(peer, entry))

    own, needs, scalars = list(found), [], list(shard.inputs[2:])
    for at, entry in enumerate(found):
        if entry.axis is not None and entry.axis in axes and is_split(shard, entry.axis):
            index, count = place_of(shard, entry.axis)
            fields = sum(e.is_kept for e in found[:at]), count, entry.axis, entry.given
            needs.append(need(entry, EmbedRanges(*fields)))
            added = len(scalars), len(scalars) + 1, *entry.step_scalars
            scalars += shard.emit_all(EmbedBounds(*fields, index), *inputs_on(shard, entry))
            own[at] = entry._replace(given=(INPUT, INPUT, entry.given[2]), scalars=added)
    return excerpt(shard, 0, needs), own, scalars


def _scalars(shard: Shard, entry: Entry, first: int) -> list[Part]:
    return [shard.inputs[first + position] for position in entry.scalars]
