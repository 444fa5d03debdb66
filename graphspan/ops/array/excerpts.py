"""Giving each device a range of a split axis, where only the running step knows which.

The axis is cut evenly. Every device works out all devices' ranges, and sends each other one what
it has of its range. That is nothing for most, so only halos move. See `Rule.lengths`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Op, inputs_from, op_base, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.sharding.boxes import Range, clipped, even_range
from graphspan.sharding.rules import Label, Part, Shard

SCALAR = Spec(dtypes.int64, ())


def rows_of(x: Array, axis: int, start: int, stop: int) -> Array:
    """A view of that range of the axis."""
    return x[(*[slice(None)] * axis, slice(start, stop))]


def resized(x: Spec, axis: int) -> Spec:
    """The same, with an unknown length along the axis."""
    return Spec(x.dtype, x.shape and (*x.shape[:axis], None, *x.shape[axis + 1 :]))


@op_base
class OnShapes(Op):
    """Works out numbers from shapes and indices, on the host, for an axis that `count` share."""

    axis: int
    count: int

    constant_time = True
    host_inputs = inputs_from(0)


@op_base
class Wanted(OnShapes):
    """The ranges of an axis that the devices need, in their order, as rows of start and stop."""

    def ranges(self, index: int, *inputs: Array) -> Sequence[Range]:
        """Those of one device, which gets them joined. Each must have equally many."""
        raise NotImplementedError

    @property
    def ranges_each(self) -> int:
        """How many that is."""
        return 1

    def infer(self, *inputs: Spec) -> Spec:
        return Spec(dtypes.int64, (self.count * self.ranges_each, 2))

    def kernel(self, xp: ArrayModule, *inputs: Array) -> Array:
        spans = [span for index in range(self.count) for span in self.ranges(index, *inputs)]
        return np.array(spans, np.int64)


@register_op("_Overlaps")
class Overlaps(Op):
    """What part `index` of `count` has of each of `wanted` ranges, given the whole's shape."""

    axis: int
    index: int
    count: int
    wanted: int

    output_count_attr = "wanted"
    constant_time = True
    prepares_transfer = True
    host_inputs = (1, 2)

    def infer(self, part: Spec, shape: Spec, spans: Spec) -> list[Spec]:
        return [resized(part, self.axis)] * self.wanted

    def kernel(self, xp: ArrayModule, part: Array, shape: Array, spans: Array) -> Array:
        own = even_range(int(shape[self.axis]), self.index, self.count)
        pieces = [rows_of(part, self.axis, *clipped(span, *own)) for span in spans.tolist()]
        return pieces if self.wanted > 1 else pieces[0]


class Need(NamedTuple):
    """What the devices need along one axis of an input."""

    label: Label
    wanted: Wanted
    # A device's inputs for `wanted`, given the shape that `whole_shape` gives for this axis.
    inputs: Callable[[Shard, Part], Sequence[Part]] = lambda shard, shape: [shape]


def place_of(shard: Shard, label: Label) -> tuple[int, int]:
    """The device's index among those that split the label, and how many they are."""
    peers = shard.peers(label)
    return peers.index(shard), len(peers)


def is_split(shard: Shard, label: Label) -> bool:
    """Whether several devices share the label."""
    return len(shard.peers(label)) > 1


def whole_shape(shard: Shard, position: int, label: Label, axis: int) -> Part:
    """The shape of the device's part of an input, but with the whole's length along this axis."""
    return shard.joined_shape(position, {axis: label})


def excerpt(shard: Shard, position: int, needs: Sequence[Need]) -> Part:
    """What the device needs of an input. The halos are exchanged along one axis after another."""
    if not needs:
        return shard.inputs[position]
    *earlier, (label, wanted, inputs_on) = needs
    axis, each, (own, count) = wanted.axis, wanted.ranges_each, place_of(shard, label)
    offered = []
    for index, peer in enumerate(shard.peers(label)):
        shape = whole_shape(peer, position, label, axis)
        spans = peer.emit(wanted, *inputs_on(peer, shape))
        op = Overlaps(axis, index, count, count * each)
        offered.append(peer.emit_all(op, excerpt(peer, position, earlier), shape, spans))
    pieces = [overlaps[own * each + turn] for turn in range(each) for overlaps in offered]
    return shard.halo_exchange(pieces, axis)
