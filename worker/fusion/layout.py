"""How a group's values line up, once the shapes of its inputs are known."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from graphspan.graph.op import Op
from graphspan.graph.types.spec import Spec
from graphspan.ops.nn.softmax import Normalizer
from graphspan.worker.fusion.groups import REDUCTIONS, Group, is_total
from graphspan.worker.fusion.own_functions import StandIn

Dims = tuple[int, ...]
# A node's value, op and operands.
Member = tuple[int, Op, tuple[int, ...]]


class Layout(NamedTuple):
    """The fused nodes are those that can be computed block by block over the shape `full`."""

    # Of every value.
    shapes: list[Dims]
    full: Dims
    # No node mixes elements along the axes before this one, except to make a total.
    free_axes: int
    # Smaller than `full`, and needing no fused node: they run first, whole.
    early: list[Member]
    fused: list[Member]
    # The values that reduce all of `full` to one element.
    totals: frozenset[int]

    @property
    def size(self) -> int:
        """The elements of `full`."""
        return math.prod(self.full)

    def operands(self) -> list[int]:
        """The values that the fused nodes take from outside."""
        made = {value for value, _, _ in self.fused}
        used = dict.fromkeys(value for _, _, operands in self.fused for value in operands)
        return [value for value in used if value not in made]

    def padded(self, value: int) -> Dims:
        """A value's shape at the rank of `full`, as broadcasting sees it."""
        return (1,) * (len(self.full) - len(self.shapes[value])) + self.shapes[value]


def mixed_axes(op: Op, rank: int) -> Dims:
    """The axes along which an op that can be fused combines elements."""
    if isinstance(op, Normalizer):
        return ((op.axis or 0) % rank,)
    if isinstance(op, REDUCTIONS):
        return tuple(range(rank)) if op.axis is None else tuple(axis % rank for axis in op.axis)
    return ()


def lay_out(group: Group, input_shapes: Sequence[Dims]) -> Layout | None:
    """None if the shapes are wrong, which the nodes will say, or if the nodes do not line up."""
    shapes = list(input_shapes)
    try:
        for _, op, operands in group.members():
            spec = op.infer(*[Spec(group.dtypes[value], shapes[value]) for value in operands])
            shapes.append(spec.shape)  # type: ignore[union-attr, arg-type]
    except (TypeError, ValueError):
        return None
    full = max(shapes, key=lambda shape: (math.prod(shape), len(shape)))
    if not all(map(all, shapes)):
        return None
    free_axes, early, fused, totals = len(full), [], [], set()
    inner: set[int] = set()
    for value, op, operands in group.members():
        sized = op.at_size(math.prod(shapes[value])) if isinstance(op, StandIn) else op
        member = value, sized, operands
        # What the node works through: for a reduction, that is its input.
        covered = shapes[operands[0] if isinstance(op, REDUCTIONS) else value]
        if covered != full and inner.isdisjoint(operands):
            early.append(member)
            continue
        if len(covered) != len(full) or any(
            n not in (1, m) for n, m in zip(covered, full, strict=True)
        ):
            return None
        if is_total(op, len(full)):
            if covered != full or value not in group.outputs:
                return None
            totals.add(value)
        else:
            free_axes = min((free_axes, *mixed_axes(op, len(full))))
        if not totals.isdisjoint(operands):
            return None
        fused.append(member)
        inner.add(value)
    if len(fused) < 2:
        return None
    return Layout(shapes, full, free_axes, early, fused, frozenset(totals))
