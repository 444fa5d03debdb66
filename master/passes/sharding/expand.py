"""Making each device's nodes, as the inference has decided."""

import collections
import dataclasses
import zlib
from collections.abc import Mapping, Sequence

from graphspan.graph.node import Node, Ref, RegionId
from graphspan.graph.region import BODY, CONDITION
from graphspan.graph.types.spec import Spec
from graphspan.master.passes.sharding.builder import Builder, Scope, parts_of_node
from graphspan.master.passes.sharding.convert import Converter, Value, hull_of
from graphspan.master.passes.sharding.infer import Decision, Inference, Results, is_free
from graphspan.master.passes.sharding.lengths import Alignment
from graphspan.master.passes.sharding.shards import DeviceShard, Shards
from graphspan.ops.base.core import Const, Identity
from graphspan.ops.control.control_flow import RESULTS, LoopVariable, Merge, NextIteration, While
from graphspan.ops.control.stacks import Pop
from graphspan.ops.distributed.pieces import Piece
from graphspan.ops.distributed.sharded import FromParts, PartOf, ShardOp
from graphspan.ops.distributed.stored import Keep, ReadStored
from graphspan.ops.state.variable_ops import ShardedVariable, VariablePart
from graphspan.protocol.partition import Fetch
from graphspan.sharding.boxes import Grid
from graphspan.sharding.layout import Layout, elements_moved
from graphspan.sharding.rules import BY_LOCAL, Part, Rule


class Expansion:
    """Adds the step's nodes to the builder. `fetches` has the grid of each fetch's pieces."""

    def __init__(
        self,
        inference: Inference,
        specs: Mapping[Ref, Spec],
        builder: Builder,
        converter: Converter,
    ) -> None:
        self.fetches: list[Grid] = []
        self._specs, self._builder, self._converter = specs, builder, converter
        self._devices_of = converter.devices_of
        self._by_id = {node.id: node for node in inference.nodes}
        self._values: dict[Ref, Value] = {}
        # What has to run for a node to count as done: all that, and by device where it has those.
        self._done: dict[int, tuple[Sequence[int], Mapping[str, int]]] = {}
        self._fetched = 0
        self._uses: dict[Ref, list[Layout | None]] = collections.defaultdict(list)
        for node in reversed(inference.nodes):
            for index, layout in enumerate(inference.decisions[node.id].inputs):
                is_alias = isinstance(node.op, Results)
                self._uses[node.inputs[index]] += (
                    self._uses[node.id, index] if is_alias else [layout]
                )
        for node in inference.nodes:
            builder.scope = Scope(node, node.region)
            self._expand(node, inference.decisions[node.id])

    def _expand(self, node: Node, decision: Decision) -> None:
        op = node.op
        if isinstance(op, Results):
            self._alias(node, [self._values[ref] for ref in node.inputs])
        elif op.reads_only_shape and (spec := self._specs[node.id, 0]).has_value:
            known = node._replace(op=Const(spec.value), inputs=())
            self._at_home(known if node.controls else known._replace(device="", region=None))
        elif isinstance(op, Fetch):
            self._fetch(node)
        elif decision.on is None and isinstance(op, ReadStored):
            self._at_home(node._replace(op=op.for_part(0, node.outputs[0])))
        elif decision.on is None:
            self._at_home(node._replace(op=Identity()) if isinstance(op, ShardOp) else node)
        elif isinstance(op, ShardOp | PartOf | FromParts) and not (
            node.controls and isinstance(op, ShardOp)
        ):
            self._annotation(node, decision.on)
        elif decision.rule is not None:
            self._by_rule(node, decision, decision.rule)
        else:
            self._on_each(node, decision, decision.on)

    def _regions(self, node: Node, position: int) -> list[RegionId | None]:
        """Where to convert an input, and then the regions around that, out to the input's own.

        That is outside every loop that the input is outside of. It is inside every branch, since
        the input may be absent in a step that does not take the branch.
        """
        home, region = self._values[node.inputs[position]].node.region, node.region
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

    def _parts(self, node: Node, position: int, layout: Layout) -> Sequence[Part]:
        value = self._values[node.inputs[position]]
        return self._converter.to_layout(value, layout, self._regions(node, position))

    def _whole(self, node: Node, position: int) -> Part:
        value = self._values[node.inputs[position]]
        return self._converter.to_device(value, node.device, self._regions(node, position))

    def _controls(self, node: Node, device: str) -> tuple[int, ...]:
        """A device need only wait for its own part of a read or an update."""
        waits: list[int] = []
        for control in node.controls:
            everywhere, by_device = self._done[control]
            waits += [by_device[device]] if device in by_device else everywhere
        return tuple(dict.fromkeys(waits))

    def _alias(self, node: Node, values: Sequence[Value]) -> None:
        self._values.update(((node.id, index), value) for index, value in enumerate(values))
        made = [part.ref[0] for value in values for part in value.parts]
        self._done[node.id] = [*made, *self._controls(node, "")], {}

    def _record(
        self, node: Node, index: int, layout: Layout | None, parts: Sequence[Part]
    ) -> Value:
        ref = node.id, index
        value = self._values[ref] = Value(node, self._specs[ref], layout, parts)
        if layout is None:
            return value
        uses = self._uses[ref]
        if layout.partial and any(use is None or use == layout.summed for use in uses):
            self._converter.owe(value)
        shifted = {use for use in uses if use and use != layout and use.pattern == layout.pattern}
        if len(shifted) > 1 and (hull := hull_of([*shifted])) is not None:
            moved = [elements_moved(value.spec.shape, layout, use) for use in (hull, *shifted)]
            value.hull = hull if 0 < moved[0] <= 2 * sum(moved[1:]) else None
        return value

    def _at_home(self, node: Node) -> None:
        inputs = tuple([self._whole(node, index).ref for index in range(len(node.inputs))])
        outputs = tuple([self._specs[node.id, index] for index in range(len(node.outputs))])
        own = node._replace(inputs=inputs, controls=self._controls(node, ""), outputs=outputs)
        for index, part in enumerate(self._builder.keep(own, needed=not is_free(node))):
            self._record(node, index, None, [part])
        self._done[node.id] = [node.id], {}

    def _fetch(self, node: Node) -> None:
        value = self._values[node.inputs[0]]
        value = value.origin or value
        if value.layout is not None and value.layout.cuts:
            pieces, grid = self._converter.pieces(self._converter.summed(value, [None]), (), "")
        else:
            pieces, grid = [self._whole(node, 0)], ()
        self.fetches.append(grid)
        for part in pieces:
            index, self._fetched = self._fetched, self._fetched + 1
            fetch = Node(next(self._builder.new_ids), f"_fetch_{index}", Fetch(index), (part.ref,))
            self._builder.keep(fetch._replace(device=part.device or node.device))

    def _annotation(self, node: Node, layout: Layout) -> None:
        """It adds no node of its own."""
        if isinstance(node.op, FromParts):
            parts = [self._whole(node, index) for index in range(len(node.inputs))]
            value = self._record(node, 0, layout, parts)
        elif isinstance(node.op, PartOf):
            value = self._record(node, 0, None, [self._parts(node, 0, layout)[node.op.device]])
        else:
            given = self._values[node.inputs[0]]
            value = self._record(node, 0, layout, self._parts(node, 0, layout))
            value.origin = given if given.is_free else given.origin
            value.lengths = {cut.axis: given.length(cut.axis) for cut in layout.cuts}
        self._alias(node, [value])

    def _on_each(self, node: Node, decision: Decision, on: Layout) -> None:
        """For a node that is the same on each device."""
        inputs = [
            self._parts(node, position, layout)
            if layout
            else [self._whole(node, position)] * on.mesh.size
            for position, layout in enumerate(decision.inputs)
        ]
        made = []
        for index, device in enumerate(self._devices_of(on.mesh)):
            own = self._on_device(node, decision, index, device)
            with self._builder.within(Scope(node, node.region, self._controls(node, device))):
                made.append(
                    self._builder.add(
                        own.op, [x[index] for x in inputs], device, own.outputs, own.name
                    )
                )
        self._finish(node, decision, made, [parts_of_node(own) for own in made])
        if node.op.is_identity and node.inputs:
            given, value = self._values[node.inputs[0]], self._values[node.id, 0]
            value.lengths = {cut.axis: given.length(cut.axis) for cut in on.cuts}

    def _on_device(self, node: Node, decision: Decision, index: int, device: str) -> Node:
        """The node with the op, name and outputs that it has on one device."""
        op, name = node.op, f"{node.name}/_part_{index}"
        specs = tuple(
            [
                layout.part_spec(self._specs[node.id, output], index)
                for output, layout in enumerate(decision.outputs)
                if layout is not None
            ]
        )
        if isinstance(op, ShardedVariable):
            # A graph that splits it in another way must not find these parts.
            assert decision.on is not None
            how = self._devices_of(decision.on.mesh), op.shape, decision.on.cuts
            name += f"_{zlib.crc32(repr(how).encode()):08x}"
            op = VariablePart(op.dtype, specs[0].shape, op.container, node.name)
        elif isinstance(op, LoopVariable):
            op = LoopVariable(specs[0].shape)
        elif isinstance(op, NextIteration):
            op = NextIteration(self._values[op.variable, 0].parts[index].ref[0])
        elif isinstance(op, Pop):
            saved = self._values[op.saved].parts[index].ref
            op = dataclasses.replace(op, saved=saved, shape=specs[0].shape)
        elif isinstance(op, ShardOp):
            op = Identity()
        elif isinstance(op, ReadStored):
            op = op.for_part(index, specs[0])
        elif isinstance(op, Keep):
            op = Keep(op.offset, None, index)
        return node._replace(op=op, name=name, outputs=specs)

    def _finish(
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
        self._builder.need([] if op.is_variable else needed)
        is_local = op.variable_inputs or not op.stateful
        self._done[node.id] = (
            needed,
            dict(zip(self._devices_of(mesh), ids, strict=True)) if is_local else {},
        )
        for index, layout in enumerate(decision.outputs):
            self._record(node, index, layout, [own[index] for own in results])

    def _by_rule(self, node: Node, decision: Decision, rule: Rule) -> None:
        builder, choice = self._builder, decision.choice
        assert choice is not None
        outputs = [self._specs[node.id, index] for index in range(len(node.outputs))]
        inputs = [self._parts(node, index, layout) for index, layout in enumerate(choice.inputs)]
        shards = Shards(
            builder, node, choice, outputs, Scope(node, node.region, self._controls(node, ""))
        )
        for index, device in enumerate(self._devices_of(choice.mesh)):
            scope = Scope(node, node.region, self._controls(node, device))
            DeviceShard(shards, device, [parts[index] for parts in inputs], scope)
        unknown = [label for label, split in choice.splits.items() if split.ranges is None]
        given = [self._values[ref] for ref in node.inputs]
        aligned = {k: Alignment(shards, rule, k, given) for k in unknown if k not in rule.lengths}
        made, results = [], []
        for index, shard in enumerate(shards):
            own = self._on_device(node, decision, index, shard.device)
            results.append(self._run(shard, rule, own, checks=bool(unknown)))
            last = shard.last if shard.last and not node.op.is_pure and not outputs else None
            made.append(last or builder.nodes[results[-1][0].ref[0]])
        for alignment in reversed(aligned.values()):
            results = alignment.folded(results)
        if rule.together:
            with builder.within(Scope(node, node.region, tuple(own.id for own in made))):
                results = [
                    [builder.emit(Identity(), [x], x.device)[0] for x in own] for own in results
                ]
        builder.need(
            [shard.last.id for shard in shards if shard.last and node.op.updates_variables]
        )
        if rule.combine not in (None, "add", BY_LOCAL):
            results = self._combined(node, choice.outputs, str(rule.combine), results)
        self._finish(node, decision, made, results)
        for index, axes in enumerate(rule.outputs):
            lengths = {a: aligned[label].length for a, label in enumerate(axes) if label in aligned}
            self._values[node.id, index].lengths = lengths

    def _run(self, shard: DeviceShard, rule: Rule, own: Node, checks: bool) -> Sequence[Part]:
        """One device's results, which are on that device and have the specs of `own`."""
        builder = self._builder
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
        self, node: Node, layouts: Sequence[Layout], ufunc: str, results: Sequence[Sequence[Part]]
    ) -> list[Sequence[Part]]:
        by_output: list[Sequence[Part]] = list(zip(*results, strict=True))
        with self._builder.collective("all-reduce", node.name, node):
            for index, layout in enumerate(layouts):
                for along in sorted(layout.partial):
                    by_output[index] = self._converter.all_reduce(
                        by_output[index], layout.mesh, along, ufunc
                    )
        return list(zip(*by_output, strict=True))
