"""Deciding whether a step that fits as it is would be clearly faster in parts."""

from collections.abc import Callable, Sequence

from graphspan.graph.node import Node
from graphspan.master.passes.sharding.step import is_annotation
from graphspan.master.placing.solving import Solved
from graphspan.master.placing.splits import NO_SPLITS, Candidates, Splits, room_for
from graphspan.placement.rules.devices import DeviceSet
from graphspan.protocol.partition import Feed

# Sharding for speed has to promise this share of the step, and these seconds. It takes longer to
# plan, so it also has to promise some time for each node on each device.
_SHARDING_GAIN, _SHARDING_GAIN_S, _SHARDING_GAIN_PER_NODE_S = 0.25, 1e-2, 1e-5


def faster_in_parts(
    needed: Sequence[Node],
    placed: Solved,
    solve: Callable[[Splits, bool], Solved],
    candidates: Callable[[], Candidates],
    devices: DeviceSet,
    has_profile: bool,
) -> Solved | None:
    """A sharded form of a step that fits as it is, if one is clearly faster.

    `solve` places the step with some splits, and with or without the measured costs.
    """
    problem, outcome, nodes, estimate, _ = placed
    if outcome.seconds < _SHARDING_GAIN_S or estimate.shapes.assumed:
        return None
    room = room_for([""], devices, problem.hardware)
    if room is None or not _may_shard_for_speed(needed):
        return None
    count = room.mesh.size
    gain_s = max(_SHARDING_GAIN_S, _SHARDING_GAIN_PER_NODE_S * len(nodes) * count)
    kind = problem.hardware.kind_of[problem.hardware.index[room.mesh.devices[0]]]
    ideal_s = sum(unit.seconds[kind] for unit in problem.work.units) / count
    share = min(1 - _SHARDING_GAIN, 1 - gain_s / outcome.seconds)
    if ideal_s >= share * outcome.seconds:
        return None
    if has_profile:  # It knows no parts, so both sides go without it.
        if len({problem.hardware.kind_named(name) for name in room.mesh.devices}) > 1:
            return None
        outcome = solve(NO_SPLITS, False).outcome
    requests = {node.device for node in nodes}
    narrow = {r for r in requests if not all(devices.allows(r, d) for d in room.mesh.devices)}
    pinned = {n.id for n in needed if n.device in narrow} & {node.id for node in nodes}
    trials = (solve(splits, False) for splits in candidates().for_speed())
    better = [
        trial
        for trial in trials
        if not any(trial.outcome.excess)
        and trial.outcome.seconds < share * outcome.seconds
        and pinned <= trial.devices().keys()
    ]
    return min(better, key=lambda trial: trial.outcome.score, default=None)


def _may_shard_for_speed(needed: Sequence[Node]) -> bool:
    """Not a step without feeds, one that is sharded, or one whose random draws could change."""
    return any(isinstance(node.op, Feed) for node in needed) and not any(
        is_annotation(node)
        or (node.op.stateful and not node.op.is_variable and not node.op.variable_inputs)
        for node in needed
    )
