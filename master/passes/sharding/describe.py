"""What the pass has decided, in terms of the user's nodes, for `Session.explain`."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from graphspan.graph.node import Node, Ref
from graphspan.graph.types.spec import Shape, Spec
from graphspan.master.passes.sharding.expansion.builder import Exchange
from graphspan.master.passes.sharding.infer import Inference, Results, is_free
from graphspan.ops.distributed.sharded import ShardOp
from graphspan.protocol.partition import Feed
from graphspan.protocol.placement import PlannedCollective, PlannedLayout, PlannedSpread
from graphspan.sharding.layout import Layout, covers
from graphspan.sharding.mesh import Mesh

_SPLIT, _COPIED = "each device of its mesh has a part", "each device of its mesh has a copy"


class Description(NamedTuple):
    """`collectives` has the row of each collective node, by its id, as yet without the bytes."""

    layouts: Sequence[PlannedLayout] = ()
    spreads: Sequence[PlannedSpread] = ()
    collectives: Mapping[int, PlannedCollective] = {}


def describe(
    inference: Inference,
    specs: Mapping[Ref, Spec],
    devices: Mapping[Mesh, Sequence[str]],
    exchanges: Mapping[int, Exchange],
) -> Description:
    """Nodes that are alike share a row, since each row names all the devices of its mesh."""
    by_id = {node.id: node for node in inference.nodes}
    alike: dict[tuple[Layout, str, Shape], list[int]] = collections.defaultdict(list)
    spread: dict[tuple[Mesh, str], list[int]] = collections.defaultdict(list)
    handed_out = dict(_handed_out(inference, specs, by_id))
    for node in inference.nodes:
        node_id = node.user_id if isinstance(node.op, Feed) else node.id
        if node_id < 0 or (node.id != node_id and node_id in by_id):
            continue
        decision = inference.decisions[node.id]
        if layout := inference.layouts.get((node.id, 0)) or handed_out.get(node.id):
            spec = specs[node.id, 0]
            alike[layout, spec.dtype.name, spec.shape].append(node_id)
        if on := decision.on or layout:
            sides = (
                [layout] if isinstance(node.op, ShardOp | Results) else [layout, *decision.inputs]
            )
            is_split = any(own and (own.cuts or own.partial) for own in sides)
            spread[on.mesh, _SPLIT if is_split else _COPIED].append(node_id)
    layouts = [
        PlannedLayout(
            nodes,
            layout.sharding()._encoded(),
            tuple(devices[layout.mesh]),
            dtype,
            shape,
            tuple((cut.axis, cut.ranges) for cut in layout.cuts),
            tuple(list(layout.mesh.axes)[along] for along in sorted(layout.partial)),
        )
        for (layout, dtype, shape), nodes in alike.items()
    ]
    spreads = [PlannedSpread(own, devices[mesh], why) for (mesh, why), own in spread.items()]
    rows = {node_id: _row(own, inference, by_id) for node_id, own in exchanges.items()}
    return Description(layouts, spreads, rows)


def _handed_out(
    inference: Inference, specs: Mapping[Ref, Spec], by_id: Mapping[int, Node]
) -> Iterator[tuple[int, Layout]]:
    """The feeds and constants that go out annotated or in parts. Annotations come last."""
    for node in sorted(inference.nodes, key=lambda node: isinstance(node.op, ShardOp)):
        for ref, layout in zip(node.inputs, inference.decisions[node.id].inputs, strict=True):
            if layout is None or not is_free(by_id[ref[0]]):
                continue
            shape = specs[ref].shape or ()
            is_cut = layout.cuts and all(covers(cut, shape[cut.axis]) for cut in layout.cuts)
            if is_cut or isinstance(node.op, ShardOp):
                yield ref[0], layout


def _row(exchange: Exchange, inference: Inference, by_id: Mapping[int, Node]) -> PlannedCollective:
    kind, tensor, cause = exchange
    no_rule = cause.op.type if kind == "all-gather" and inference.lacks_rule(cause) else ""
    while cause.user_id < 0:  # A fetch has no line of its own.
        cause = by_id[cause.inputs[0][0]]
    return PlannedCollective(kind, tensor, cause.user_id, None, no_rule)
