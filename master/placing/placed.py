"""A step's placement, in terms of the user's nodes."""

import collections
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from graphspan.graph.node import Node
from graphspan.master.passes.sharding.step import is_annotation
from graphspan.master.placing.solving import Solved
from graphspan.master.placing.splits import NO_SPLITS, Splits
from graphspan.placement.model.work import Weight
from graphspan.placement.rules.placer import Choice


class Placed(NamedTuple):
    """One signature."""

    # By node id.
    choices: Mapping[int, Choice]
    # By name, since a read's id differs from plan to plan. Empty for the usual order.
    turns: Mapping[str, int]
    # By device.
    weights: Mapping[str, Mapping[Hashable, Weight]]
    # How many may be in flight before a task runs out of memory.
    max_steps: int | None = None
    splits: Splits = NO_SPLITS
    # The nodes that run on a mesh, and so settle nothing.
    on_meshes: Collection[int] = ()
    # If it is sharded only for speed, the sets of feeds' shapes that it has been planned for.
    shapes: frozenset[Hashable] | None = None


def placed_as(
    solved: Solved,
    needed: Sequence[Node],
    default: dict[int, Choice],
    locations: Mapping[int, str],
    objective: str,
) -> Placed:
    """`default` is the ordinary placement, and `locations` has the nodes whose state holds them."""
    (problem, outcome, nodes, *_), devices = solved, solved.devices()
    chosen = f"chosen for {objective}"
    choices = {}
    weights: dict[str, dict[Hashable, Weight]] = collections.defaultdict(dict)
    for node, unit, group in zip(nodes, problem.work.units, problem.group_of, strict=True):
        device = devices[node.id]
        weights[device].update((weight.key, weight) for weight in unit.weights)
        if node.id < 0:
            continue
        if node.op.variable_inputs:
            choices[node.id] = Choice(device, "it must sit with its variable")
        elif node.id in locations and not node.device:
            choices[node.id] = Choice(device, f"{chosen}, and its state stays there")
        elif len(problem.allowed[group]) == 1 and default[node.id].device == device:
            choices[node.id] = default[node.id]
        else:
            choices[node.id] = Choice(device, chosen)
    # The rest are copied to whoever needs them, and are listed with the first of those.
    feeds = {node.id for node in needed if node.id < 0}
    for node in needed:
        if node.id in devices:
            for other in (*(ref[0] for ref in node.inputs), *(node.region or ())[:1]):
                if other not in feeds:
                    choices.setdefault(other, Choice(devices[node.id], chosen))
    turns = {}
    if len(set(outcome.where)) > 1:
        # A variable's node does nothing, and must not hold up its reads.
        doing = (nodes[i] for i in outcome.order if not nodes[i].op.is_variable)
        turns = {node.name: turn for turn, node in enumerate(doing)}
    is_sharded = solved.splits or any(map(is_annotation, needed))
    on_meshes = {node.id for node in needed if is_sharded and node.id not in devices}
    chained = collections.ChainMap(choices, default)
    return Placed(chained, turns, weights, solved.max_steps(), solved.splits, on_meshes)
