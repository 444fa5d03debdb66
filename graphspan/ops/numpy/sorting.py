"""Sorting in NumPy's order, along an axis that may be split."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.arguments import Gradients
from graphspan.ops.base.core import add_node
from graphspan.ops.numpy.sorted_runs import merged, one_or_all
from graphspan.sharding.rules import Part, Rule, Shard, Specs, numbered

# With so many lanes, or another axis so long, it is better to split by lanes than to cut each one.
_MANY_LANES, _LONG_AXIS = 4096, 128
# Between these lengths, a vectorised sort and a second one for the ties beat a stable sort.
_VECTORISED = range(256, 1 << 31)


def _stable_order(rows: Array) -> Array:
    length = rows.shape[-1]
    if rows.dtype.kind == "c" or rows.itemsize < 4 or length not in _VECTORISED:
        return np.argsort(rows, kind="stable")
    order = np.argsort(rows)
    keys = np.take_along_axis(rows, order, -1)
    rises = (keys[..., 1:] != keys[..., :-1]) & (keys[..., :-1] == keys[..., :-1])
    if not rises.all():
        order[..., 1:] |= rises.cumsum(-1) << 32
        order.sort()
        order &= (1 << 32) - 1
    return order


@register_op("gs.SortAlong")
class SortAlong(Op):
    """Sorts the first input, and moves the elements of the others, which have its shape, alike.

    With an `origin`, one more output has each element's former place, counted from that. It is
    always stable if it has several outputs.
    """

    axis: int
    is_stable: bool = True
    origin: int | None = None

    cpu_only = True
    certain_shape = True

    def infer(self, keys: Spec, *others: Spec) -> Any:
        kinds = [x.dtype for x in (keys, *others)] + [dtypes.int64] * (self.origin is not None)
        return one_or_all([Spec(dtype, keys.shape) for dtype in kinds])

    def work(self, keys: Array, *others: Array) -> int:
        return int(keys.size * keys.shape[self.axis].bit_length())

    def kernel(self, xp: ArrayModule, *inputs: Array) -> Any:
        results = [np.moveaxis(x, self.axis, -1) for x in inputs]
        if len(results) == 1 and self.origin is None:
            results = [results[0].copy()]
            results[0].sort(stable=self.is_stable)
        else:
            order = _stable_order(results[0])
            results = [np.take_along_axis(rows, order, -1) for rows in results]
            if self.origin is not None:
                results.append(np.add(order, self.origin, out=order))
        return one_or_all([np.moveaxis(rows, -1, self.axis) for rows in results])

    def gradient(self, node: Operation, *slopes: Tensor | None) -> Gradients:
        ranking = add_node(SortAlong(self.axis, True, 0), [node.inputs[0]])
        given = {at: dy for at, dy in enumerate(slopes) if dy is not None}
        back = add_node(SortAlong(self.axis), [ranking.outputs[1], *given.values()]).outputs[1:]
        found = dict(zip(given, back, strict=True))
        return [found.get(at) for at in range(len(node.inputs))]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        shape = outputs[0].shape or ()
        length, *others = (
            n or 0 for n in (shape[self.axis], *shape[: self.axis], *shape[self.axis + 1 :])
        )
        has_few_lanes = 0 < math.prod(others) < _MANY_LANES
        is_cut = has_few_lanes and max(others, default=0) < min(length, _LONG_AXIS)
        labels = numbered(outputs[0], () if is_cut else [self.axis])
        results: dict[Shard, Sequence[Part]] = {}

        def own_run(shard: Shard) -> Sequence[Part]:
            start, _ = shard.range(self.axis) or (0, 0)
            origin = None if self.origin is None else self.origin + start
            return shard.emit_all(SortAlong(self.axis, self.is_stable, origin), *shard.inputs)

        def local(shard: Shard) -> Sequence[Part]:
            peers = shard.peers(self.axis)
            if len(peers) == 1 or not any(math.prod(peer.shape()) for peer in peers):
                return own_run(shard)
            if shard not in results:
                made = merged(peers, [*map(own_run, peers)], self.axis, self.is_stable)
                results.update(zip(peers, made, strict=True))
            return results[shard]

        return Rule([labels] * len(inputs), [labels] * len(outputs), local=local)
