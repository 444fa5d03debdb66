"""Expanding a node as its op's sharding rule says."""

from collections.abc import Sequence

from graphspan.graph.node import Node
from graphspan.master.passes.sharding.expansion.builder import Builder, Scope, parts_of_node
from graphspan.master.passes.sharding.expansion.lengths import Alignment
from graphspan.master.passes.sharding.expansion.on_device import on_device
from graphspan.master.passes.sharding.expansion.shards import DeviceShard, Shards
from graphspan.master.passes.sharding.expansion.wiring import Wiring
from graphspan.master.passes.sharding.infer import Decision
from graphspan.ops.base.core import Identity
from graphspan.ops.distributed.pieces import Piece
from graphspan.sharding.layout import Layout
from graphspan.sharding.rules import BY_LOCAL, Part, Rule


def expand_by_rule(wiring: Wiring, node: Node, decision: Decision, rule: Rule) -> None:
    """Add the nodes of every device."""
    builder, choice = wiring.builder, decision.choice
    assert choice is not None
    outputs = [wiring.specs[node.id, index] for index in range(len(node.outputs))]
    inputs = [wiring.parts(node, index, layout) for index, layout in enumerate(choice.inputs)]
    shards = Shards(
        builder, node, choice, outputs, Scope(node, node.region, wiring.controls(node, ""))
    )
    for index, device in enumerate(wiring.devices_of(choice.mesh)):
        scope = Scope(node, node.region, wiring.controls(node, device))
        DeviceShard(shards, device, [parts[index] for parts in inputs], scope)
    unknown = [label for label, split in choice.splits.items() if split.ranges is None]
    given = [wiring.values[ref] for ref in node.inputs]
    aligned = {k: Alignment(shards, rule, k, given) for k in unknown if k not in rule.lengths}
    made, results = [], []
    for index, shard in enumerate(shards):
        own = on_device(wiring, node, decision, index)
        results.append(_run(builder, shard, rule, own, checks=bool(unknown)))
        last = shard.last if shard.last and not node.op.is_pure and not outputs else None
        made.append(last or builder.nodes[results[-1][0].ref[0]])
    for alignment in reversed(aligned.values()):
        results = alignment.folded(results)
    if rule.together:
        with builder.within(Scope(node, node.region, tuple(own.id for own in made))):
            results = [[builder.emit(Identity(), [x], x.device)[0] for x in own] for own in results]
    builder.need([shard.last.id for shard in shards if shard.last and node.op.updates_variables])
    if rule.combine not in (None, "add", BY_LOCAL):
        results = _combined(wiring, node, choice.outputs, str(rule.combine), results)
    wiring.finish(node, decision, made, results)
    for index, axes in enumerate(rule.outputs):
        lengths = {a: aligned[label].length for a, label in enumerate(axes) if label in aligned}
        wiring.values[node.id, index].lengths = lengths


def _run(
    builder: Builder, shard: DeviceShard, rule: Rule, own: Node, checks: bool
) -> Sequence[Part]:
    """One device's results, which are on that device and have the specs of `own`."""
    if rule.local is None:
        with builder.within(shard.scope):
            shard.last = builder.add(own.op, shard.inputs, shard.device, own.outputs, own.name)
        results = parts_of_node(shard.last)
    else:
        returned = rule.local(shard)
        results = [returned] if isinstance(returned, Part) else list(returned)
    for index, (part, spec) in enumerate(zip(results, own.outputs, strict=True)):
        if checks and spec.size is not None and own.op.is_pure:
            part = shard.emit(Piece(spec.shape, ()), part)  # The length may be only a claim.
        elif not part.device:
            part = shard.emit(Identity(), part)
        results[index] = builder.claim(part, spec)
    return results


def _combined(
    wiring: Wiring,
    node: Node,
    layouts: Sequence[Layout],
    ufunc: str,
    results: Sequence[Sequence[Part]],
) -> list[Sequence[Part]]:
    by_output: list[Sequence[Part]] = list(zip(*results, strict=True))
    with wiring.builder.collective("all-reduce", node.name, node):
        for index, layout in enumerate(layouts):
            for along in sorted(layout.partial):
                by_output[index] = wiring.converter.sums.all_reduce(
                    by_output[index], layout.mesh, along, ufunc
                )
    return list(zip(*by_output, strict=True))
