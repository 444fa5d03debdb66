"""How a group's values line up, once the shapes of its inputs are known."""

import functools
import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from graphspan.graph.inference import infer_outputs
from graphspan.graph.op import Op
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.rules import broadcast_shape
from graphspan.worker.codegen.instructions import Group
from graphspan.worker.fusion.groups import is_slow_alone, is_total, mixed_axes
from graphspan.worker.fusion.own_functions import StandIn
from graphspan.worker.memory.margins import Margins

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
    # The results that are made with room around them.
    margins: Mapping[int, Margins] = MappingProxyType({})

    @property
    def size(self) -> int:
        """The elements of `full`."""
        return math.prod(self.full)

    def loop_members(self) -> list[Member]:
        """The fused nodes but the totals, which are always left to their own kernels."""
        return [member for member in self.fused if member[0] not in self.totals]

    def operands(self) -> list[int]:
        """The values that the fused nodes take from outside."""
        made = {value for value, _, _ in self.fused}
        used = dict.fromkeys(value for _, _, operands in self.fused for value in operands)
        return [value for value in used if value not in made]

    def padded(self, value: int) -> Dims:
        """A value's shape at the rank of `full`, as broadcasting sees it."""
        return (1,) * (len(self.full) - len(self.shapes[value])) + self.shapes[value]


def lay_out(group: Group, input_shapes: Sequence[Dims]) -> Layout | None:
    """None if the shapes are wrong, which the nodes will say, or if the nodes do not line up."""
    shapes = list(input_shapes)
    # What each node works through, which for a reduction is more than its result.
    extents: dict[int, Dims] = {}
    try:
        for value, op, operands in group.members():
            [spec] = infer_outputs(op, [Spec(group.dtypes[v], shapes[v]) for v in operands])
            shapes.append(tuple(map(int, spec.shape)))  # type: ignore[arg-type]
            extents[value] = functools.reduce(broadcast_shape, [shapes[v] for v in operands])  # type: ignore[arg-type]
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
        covered = extents[value]
        if covered != full and inner.isdisjoint(operands):
            early.append(member)
            continue
        first_mixed = min(mixed_axes(op, len(full)), default=None)
        if (
            len(covered) != len(full)
            or any(n not in (1, m) for n, m in zip(covered, full, strict=True))
            or shapes[value][:first_mixed] != covered[:first_mixed]
            or any(v in inner and len(shapes[v]) != len(full) for v in operands)
        ):
            return None
        if is_total(op, len(full)):
            if covered != full or value not in group.outputs:
                return None
            totals.add(value)
        elif first_mixed is not None:
            free_axes = min(free_axes, first_mixed)
        if not totals.isdisjoint(operands):
            return None
        fused.append(member)
        inner.add(value)
    if len(fused) < 2 and not any(is_slow_alone(op, group.dtypes[v]) for v, op, _ in fused):
        return None
    return Layout(shapes, full, free_axes, early, fused, frozenset(totals))
