"""Making each device's nodes, as the inference has decided."""

from graphspan.graph.node import Node
from graphspan.master.passes.sharding.expansion.builder import Scope, parts_of_node
from graphspan.master.passes.sharding.expansion.by_rule import expand_by_rule
from graphspan.master.passes.sharding.expansion.on_device import on_device
from graphspan.master.passes.sharding.expansion.wiring import Wiring
from graphspan.master.passes.sharding.infer import Decision, Results
from graphspan.ops.base.core import Const, Identity
from graphspan.ops.distributed.sharded import FromParts, PartOf, ShardOp
from graphspan.ops.distributed.stored import ReadStored
from graphspan.protocol.partition import Fetch
from graphspan.sharding.boxes import Grid
from graphspan.sharding.layout import Layout


class Expansion:
    """Adds the step's nodes to the builder. `fetches` has the grid of each fetch's pieces."""

    def __init__(self, wiring: Wiring) -> None:
        self.fetches: list[Grid] = []
        self._wiring, self._fetched = wiring, 0
        for node in wiring.inference.nodes:
            wiring.builder.scope = Scope(node, node.region)
            self._expand(node, wiring.inference.decisions[node.id])

    def _expand(self, node: Node, decision: Decision) -> None:
        op, wiring = node.op, self._wiring
        if isinstance(op, Results):
            wiring.alias(node, [wiring.values[ref] for ref in node.inputs])
        elif op.reads_only_shape and (spec := wiring.specs[node.id, 0]).has_value:
            known = node._replace(op=Const(spec.value), inputs=())
            wiring.at_home(known if node.controls else known._replace(device="", region=None))
        elif isinstance(op, Fetch):
            self._fetch(node)
        elif decision.on is None and isinstance(op, ReadStored):
            wiring.at_home(node._replace(op=op.for_part(0, node.outputs[0])))
        elif decision.on is None:
            wiring.at_home(node._replace(op=Identity()) if isinstance(op, ShardOp) else node)
        elif isinstance(op, ShardOp | PartOf | FromParts) and not (
            node.controls and isinstance(op, ShardOp)
        ):
            self._annotation(node, decision.on)
        elif decision.rule is not None:
            expand_by_rule(wiring, node, decision, decision.rule)
        else:
            self._on_each(node, decision, decision.on)

    def _fetch(self, node: Node) -> None:
        wiring = self._wiring
        value = wiring.values[node.inputs[0]]
        value = value.origin or value
        if value.layout is not None and value.layout.cuts:
            pieces, grid = wiring.converter.cutter.pieces(
                wiring.converter.summed(value, [None]), (), ""
            )
        else:
            pieces, grid = [wiring.whole(node, 0)], ()
        self.fetches.append(grid)
        for part in pieces:
            index, self._fetched = self._fetched, self._fetched + 1
            fetch = Node(next(wiring.builder.new_ids), f"_fetch_{index}", Fetch(index), (part.ref,))
            wiring.builder.keep(fetch._replace(device=part.device or node.device))

    def _annotation(self, node: Node, layout: Layout) -> None:
        """It adds no node of its own."""
        wiring = self._wiring
        if isinstance(node.op, FromParts):
            parts = [wiring.whole(node, index) for index in range(len(node.inputs))]
            value = wiring.record(node, 0, layout, parts)
        elif isinstance(node.op, PartOf):
            value = wiring.record(node, 0, None, [wiring.parts(node, 0, layout)[node.op.device]])
        else:
            given = wiring.values[node.inputs[0]]
            value = wiring.record(node, 0, layout, wiring.parts(node, 0, layout))
            value.origin = given if given.is_free else given.origin
            value.lengths = {cut.axis: given.length(cut.axis) for cut in layout.cuts}
        wiring.alias(node, [value])

    def _on_each(self, node: Node, decision: Decision, on: Layout) -> None:
        """For a node that is the same on each device."""
        wiring = self._wiring
        inputs = [
            wiring.parts(node, position, layout)
            if layout
            else [wiring.whole(node, position)] * on.mesh.size
            for position, layout in enumerate(decision.inputs)
        ]
        made = []
        for index, device in enumerate(wiring.devices_of(on.mesh)):
            own = on_device(wiring, node, decision, index)
            with wiring.builder.within(Scope(node, node.region, wiring.controls(node, device))):
                made.append(
                    wiring.builder.add(
                        own.op, [x[index] for x in inputs], device, own.outputs, own.name
                    )
                )
        wiring.finish(node, decision, made, [parts_of_node(own) for own in made])
        if node.op.is_identity and node.inputs:
            given, value = wiring.values[node.inputs[0]], wiring.values[node.id, 0]
            value.lengths = {cut.axis: given.length(cut.axis) for cut in on.cuts}
