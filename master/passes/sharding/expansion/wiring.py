"""Connecting each node to what the expansion has made of its inputs and controls."""

import collections
from collections.abc import Mapping, Sequence

from graphspan.graph.node import Node, Ref, RegionId
from graphspan.graph.region import BODY, CONDITION
from graphspan.graph.types.spec import Spec
from graphspan.master.passes.sharding.expansion.builder import Builder
from graphspan.master.passes.sharding.expansion.convert import Converter
from graphspan.master.passes.sharding.expansion.values import Value
from graphspan.master.passes.sharding.infer import Decision, Inference, Results, is_free
from graphspan.ops.control.control_flow import RESULTS, LoopVariable, Merge, NextIteration, While
from graphspan.sharding.conversions import hull_of
from graphspan.sharding.layout import Layout, elements_moved
from graphspan.sharding.rules import Part


class Wiring:
    """`values` has the outputs of the nodes that it has taken in so far."""

    def __init__(
        self,
        inference: Inference,
        specs: Mapping[Ref, Spec],
        builder: Builder,
        converter: Converter,
    ) -> None:
        self.specs, self.builder, self.converter = specs, builder, converter
        self.inference, self.devices_of = inference, converter.cutter.devices_of
        self._by_id = {node.id: node for node in inference.nodes}
        self.values: dict[Ref, Value] = {}
        # What has to run for a node to count as done: all that, and by device where it has those.
        self._done: dict[int, tuple[Sequence[int], Mapping[str, int]]] = {}
        self._uses: dict[Ref, list[Layout | None]] = collections.defaultdict(list)
        for node in reversed(inference.nodes):
            for index, layout in enumerate(inference.decisions[node.id].inputs):
                is_alias = isinstance(node.op, Results)
                self._uses[node.inputs[index]] += (
                    self._uses[node.id, index] if is_alias else [layout]
                )

    def _regions(self, node: Node, position: int) -> list[RegionId | None]:
        """Where to convert an input, and then the regions around that, out to the input's own.

        That is outside every loop that the input is outside of. It is inside every branch, since
        the input may be absent in a step that does not take the branch.
        """
        home, region = self.values[node.inputs[position]].node.region, node.region
        if isinstance(node.op, Merge):
            region = node.op.owner, node.op.regions[position]
        found: list[RegionId | None] = []
        while region is not None and region != home:
            owner = self._by_id[region[0]]
            is_loop = isinstance(owner.op, While)
            if is_loop and region[1] == BODY and home == (region[0], CONDITION):
                break
            if found or not is_loop:
                found.append(region)
            region = owner.region
        return [*found, region]

    def parts(self, node: Node, position: int, layout: Layout) -> Sequence[Part]:
        """One of the node's inputs, in this layout."""
        value = self.values[node.inputs[position]]
        return self.converter.to_layout(value, layout, self._regions(node, position))

    def whole(self, node: Node, position: int) -> Part:
        """One of the node's inputs, for the node's own device."""
        value = self.values[node.inputs[position]]
        return self.converter.to_device(value, node.device, self._regions(node, position))

    def controls(self, node: Node, device: str) -> tuple[int, ...]:
        """A device need only wait for its own part of a read or an update."""
        waits: list[int] = []
        for control in node.controls:
            everywhere, by_device = self._done[control]
            waits += [by_device[device]] if device in by_device else everywhere
        return tuple(dict.fromkeys(waits))

    def alias(self, node: Node, values: Sequence[Value]) -> None:
        """Take in a node whose outputs are values that exist already."""
        self.values.update(((node.id, index), value) for index, value in enumerate(values))
        made = [part.ref[0] for value in values for part in value.parts]
        self._done[node.id] = [*made, *self.controls(node, "")], {}

    def record(self, node: Node, index: int, layout: Layout | None, parts: Sequence[Part]) -> Value:
        """Take in one of the node's outputs."""
        ref = node.id, index
        value = self.values[ref] = Value(node, self.specs[ref], layout, parts)
        if layout is None:
            return value
        uses = self._uses[ref]
        if layout.partial and any(use is None or use == layout.summed for use in uses):
            self.converter.sums.owe(value)
        shifted = {use for use in uses if use and use != layout and use.pattern == layout.pattern}
        if len(shifted) > 1 and (hull := hull_of([*shifted])) is not None:
            moved = [elements_moved(value.spec.shape, layout, use) for use in (hull, *shifted)]
            value.hull = hull if 0 < moved[0] <= 2 * sum(moved[1:]) else None
        return value

    def finish(
        self,
        node: Node,
        decision: Decision,
        made: Sequence[Node],
        results: Sequence[Sequence[Part]],
    ) -> None:
        """Take in each device's last node and its results. A copy that nothing uses may go."""
        assert decision.on is not None
        op, mesh = node.op, decision.on.mesh
        ids = needed = [own.id for own in made]
        carries = isinstance(op, (LoopVariable, NextIteration, *RESULTS))
        if (
            decision.outputs
            and (first := decision.outputs[0])
            and not (op.updates_variables or carries)
        ):
            copied = first.copied_along
            needed = [
                i for i, at in zip(ids, mesh._places, strict=True) if not any(at[a] for a in copied)
            ]
        self.builder.need([] if op.is_variable else needed)
        is_local = op.variable_inputs or not op.stateful
        self._done[node.id] = (
            needed,
            dict(zip(self.devices_of(mesh), ids, strict=True)) if is_local else {},
        )
        for index, layout in enumerate(decision.outputs):
            self.record(node, index, layout, [own[index] for own in results])

    def at_home(self, node: Node) -> None:
        """Add a node that runs once, where it was placed."""
        inputs = tuple([self.whole(node, index).ref for index in range(len(node.inputs))])
        outputs = tuple([self.specs[node.id, index] for index in range(len(node.outputs))])
        own = node._replace(inputs=inputs, controls=self.controls(node, ""), outputs=outputs)
        for index, part in enumerate(self.builder.keep(own, needed=not is_free(node))):
            self.record(node, index, None, [part])
        self._done[node.id] = [node.id], {}
