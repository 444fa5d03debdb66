"""Reading and assigning by a mask whose true elements have been counted."""

import bisect
from collections.abc import Sequence
from typing import Any

from graphspan.graph.op import Array, ArrayModule, Op, op_base, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.creation import zeros_like
from graphspan.ops.base.arguments import Gradients, Ints
from graphspan.ops.base.core import emit
from graphspan.sharding.rules import Axes, Label, Part, Rule, Shard, Specs, Via, numbered

_BLOCK = "block"


def in_blocks(label: Label, bounds: Ints) -> Via:
    """An axis that may be cut only at these bounds. The label counts the blocks between them."""
    return Via(
        label,
        lambda start, stop: (bounds[start], bounds[stop]),
        lambda at: bisect.bisect_left(bounds, at),
    )


@op_base
class ByMask(Op):
    """The second input is a mask over the first one's axes from `axis` on.

    Before each of the mask's rows `bounds`, it has so many true elements as `counts` says. So each
    device's share of what it picks is known, and stays on that device.
    """

    axis: int
    bounds: Ints
    counts: Ints

    certain_shape = True

    def _key(self, mask: Array) -> tuple[Any, ...]:
        return *[slice(None)] * self.axis, mask

    def _picked(self, axes: Sequence[Any], mask: Spec, entry: Any) -> list[Any]:
        return [*axes[: self.axis], entry, *axes[self.axis + (mask.rank or 0) :]]

    def _labels(self, x: Spec, mask: Spec) -> tuple[Axes, Axes, Axes]:
        """Those of the first input, of the mask, and of what that picks."""
        of_mask = [in_blocks(_BLOCK, self.bounds), *[None] * ((mask.rank or 1) - 1)]
        labels: list[Any] = numbered(x)
        picked = self._picked(labels, mask, in_blocks(_BLOCK, self.counts))
        labels[self.axis : self.axis + len(of_mask)] = of_mask
        return labels, of_mask, picked

    def _rule(self, inputs: Sequence[Axes], output: Axes) -> Rule:
        def local(shard: Shard) -> Part:
            start, stop = shard.range(_BLOCK) or (0, -1)
            own = ((0, ends[stop] - ends[start]) for ends in (self.bounds, self.counts))
            return shard.emit(type(self)(self.axis, *own), *shard.inputs)

        return Rule(inputs, [output], local=local, lengths={_BLOCK: len(self.bounds) - 1})


@register_op("gs.TakeMasked")
class TakeMasked(ByMask):
    """`x[mask]`."""

    def infer(self, x: Spec, mask: Spec) -> Spec:
        return Spec(x.dtype, tuple(self._picked(x.shape or (), mask, self.counts[-1])))

    def kernel(self, xp: ArrayModule, x: Array, mask: Array) -> Array:
        return x[self._key(mask)]

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        x, mask = node.inputs
        return [emit(PutMasked(self.axis, self.bounds, self.counts), zeros_like(x), mask, dy), None]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        *given, picked = self._labels(*inputs)
        return self._rule(given, picked)


@register_op("gs.PutMasked")
class PutMasked(ByMask):
    """The first input after `x[mask] = values`, which have the shape of `x[mask]`."""

    def infer(self, x: Spec, mask: Spec, values: Spec) -> Spec:
        return Spec(x.dtype, x.shape)

    def kernel(self, xp: ArrayModule, x: Array, mask: Array, values: Array) -> Array:
        result = xp.array(x, order="C")
        result[self._key(mask)] = values
        return result

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        _, mask, values = node.inputs
        picked = emit(TakeMasked(self.axis, self.bounds, self.counts), dy, mask)
        return [emit(self, dy, mask, zeros_like(values)), None, picked]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        labels = self._labels(*inputs[:2])
        return self._rule(labels, labels[0])
