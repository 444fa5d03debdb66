"""A plan's prediction and cuts, as text."""

import os
from collections.abc import Iterator

from graphspan._wording import clipped, counted, duration, size
from graphspan.protocol.placement import DeviceLoad, PlannedTransfer
from graphspan.tracing.labels import short_name
from graphspan.tracing.plan import Plan
from graphspan.tracing.report import sharded

_CUTS, _LAYOUTS, _COLLECTIVES = 20, 10, 20
_NAMES = 3


def plan_summary(plan: Plan) -> str:
    """Lines for the time, for each device, and for the largest tensors, collectives and cuts."""
    lines = [
        f"Predicted step time: {duration(1e6 * plan.predicted_step_s)}, or a result every "
        f"{duration(1e6 * plan.predicted_interval_s)} when pipelined. {basis(plan)}",
        *(
            f"  {short_name(load.device)}: busy {duration(1e6 * load.busy_s)}, "
            f"peak memory {peak(load)}, with {size(load.weight_bytes)} of weights"
            for load in plan.devices
        ),
    ]
    lines += [*_layouts(plan), *_collectives(plan)]
    total = sum(transfer.wire_bytes or 0 for transfer in plan.transfers)
    if not plan.transfers:
        return "\n".join([*lines, "No cuts: nothing passes between devices."])
    lines.append(f"{counted(len(plan.transfers), 'cut')}, with {size(total)} in all:")
    ranked = sorted(plan.transfers, key=lambda transfer: -(transfer.wire_bytes or 0))
    lines += map(_cut, ranked[:_CUTS])
    if len(ranked) > _CUTS:
        lines.append(f"  and {len(ranked) - _CUTS:,} more")
    return "\n".join(lines)


def basis(plan: Plan) -> str:
    """What the prediction rests on."""
    source = "From measured costs." if plan.measured else "From estimated costs."
    if not plan.assumed_shapes:
        return source
    names = ", ".join(map(clipped, plan.assumed_shapes[:_NAMES]))
    rest = len(plan.assumed_shapes) - _NAMES
    return f"{source} Shapes are assumed for {names}{f' and {rest:,} more' if rest > 0 else ''}."


def peak(load: DeviceLoad) -> str:
    """Such as "1.1 GB of 1.3 GB"."""
    limit = "" if load.memory_limit is None else f" of {size(load.memory_limit)}"
    return size(load.peak_bytes) + limit


def _layouts(plan: Plan) -> Iterator[str]:
    if not (groups := sharded.largest_layouts(plan)):
        return
    yield f"{counted(len(plan.layouts), 'tensor')} on a mesh, the largest first:"
    for first, *others in groups[:_LAYOUTS]:
        more = f" and {len(others):,} more" if others else ""
        facts = "; ".join([sharded.type_of(first), *sharded.phrases(first)])
        yield f"  {clipped(first.name)}{more}: {facts}"
    if rest := sum(map(len, groups[_LAYOUTS:])):
        yield f"  and {rest:,} more"


def _collectives(plan: Plan) -> Iterator[str]:
    if not (groups := sharded.largest_collectives(plan)):
        return
    yield f"{counted(len(plan.collectives), 'collective')}, with {sharded.sent(plan.collectives)}:"
    for group in groups[:_COLLECTIVES]:
        first, more = group[0], f" and {len(group) - 1:,} more" if group[1:] else ""
        yield (
            f"  {first.kind} of {clipped(first.name)}{more}: {sharded.sent(group)}, "
            f"for {clipped(first.cause)} at {os.path.basename(first.origin)}"
            + (f"  <-- {first.no_rule} has no sharding rule" if first.no_rule else "")
        )
    if rest := sum(map(len, groups[_COLLECTIVES:])):
        yield f"  and {rest:,} more"


def _cut(transfer: PlannedTransfer) -> str:
    volume = "unknown size" if transfer.wire_bytes is None else size(transfer.wire_bytes)
    ends = f"{short_name(transfer.source)} -> {short_name(transfer.target)}"
    return f"  {clipped(transfer.name)}: {ends}, {volume}"
