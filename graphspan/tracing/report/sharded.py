"""Choosing and wording the layouts and collectives that a plan's text and page show."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

from graphspan._wording import clipped, quoted, size
from graphspan.graph.types.spec import format_shape
from graphspan.tracing.plan import Collective, Plan, TensorLayout

# For ranking and drawing, a length that only the data decides counts as this.
ASSUMED_LENGTH = 1024


def largest_layouts(plan: Plan) -> list[list[TensorLayout]]:
    """Tensors that have one type and lie alike are a group. That of the largest ones is first."""
    groups: dict[Hashable, list[TensorLayout]] = defaultdict(list)
    for own in plan.layouts:
        groups[own.sharding, own.dtype, own.shape, own.partial, *own.ranges.items()].append(own)
    return sorted(groups.values(), key=lambda group: -_likely_bytes(group[0]))


def _likely_bytes(layout: TensorLayout) -> int:
    shape = tuple(ASSUMED_LENGTH if n is None else n for n in layout.shape or ())
    return layout._replace(shape=shape).nbytes or 0


def largest_collectives(plan: Plan) -> list[list[Collective]]:
    """Those of one kind and line are a group. Gathers for want of a rule are first, then by size.

    A size that is not known counts as large.
    """
    groups: dict[Hashable, list[Collective]] = defaultdict(list)
    for own in plan.collectives:
        groups[own.kind, own.origin, own.no_rule].append(own)

    def rank(group: list[Collective]) -> tuple[bool, float]:
        total = sum(math.inf if own.wire_bytes is None else own.wire_bytes for own in group)
        return not group[0].no_rule, -total

    return sorted(groups.values(), key=rank)


def sent(collectives: Sequence[Collective]) -> str:
    """Their bytes together, as far as they are known."""
    known = sum(own.wire_bytes or 0 for own in collectives)
    if all(own.wire_bytes is not None for own in collectives):
        return size(known)
    return f"at least {size(known)}" if known else "unknown size"


def type_of(layout: TensorLayout) -> str:
    """Such as "float32[512, 64], 131 kB"."""
    text = f"{layout.dtype}{format_shape(layout.shape)}"
    return text if layout.nbytes is None else f"{text}, {size(layout.nbytes)}"


def phrases(layout: TensorLayout) -> list[str]:
    """How it lies, such as "axis 0 in 4 parts over 'data'" and "2 copies over 'model'"."""
    sizes, axes = layout.sharding.mesh.axes, layout.sharding.axes
    copied = [name for name in sizes if name not in (*axes, *layout.partial)]
    ways = [
        *(
            (f"axis {axis} in {{}} parts", [name])
            for axis, name in enumerate(axes)
            if name is not None
        ),
        ("{} partial sums", list(layout.partial)),
        ("{} copies", copied),
    ]
    return [
        f"{what.format(count)} over {clipped(quoted(names), 40)}"
        for what, names in ways
        if (count := math.prod(sizes[name] for name in names)) > 1
    ] or ["whole"]
